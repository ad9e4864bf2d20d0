"""Runs in the order in which they last changed."""

from collections.abc import Callable

from retinue.store import runs
from retinue.store.runs import RunRow
from retinue.store.sql import Transaction

Position = tuple[float, str]
"""When a run last changed, and its id."""
_STOPPED = "status IN ('waiting', 'halted')"
_STANDS = {
    "pending": f"(status = 'pending' OR ({_STOPPED} AND due IS NOT NULL))",
    "stopped": f"{_STOPPED} AND due IS NULL",
}


def latest(
    limit: int,
    before: Position | None,
    since: float,
    status: str | None,
    keep: Callable[[str], bool] | None,
    **filters: object,
) -> Transaction[tuple[list[RunRow], Position | None, int]]:
    """A page, where the next one starts, and how many there are in all. `stopped` is waiting or halted.

    `keep` is asked about every id, so it is for a status that few runs have.
    """
    where, values = runs.matching(**filters, status=None if status in _STANDS else status)
    where += f" AND {_STANDS.get(status or '', 'TRUE')} AND updated >= ${len(values) + 1}"
    where += " AND user_id != ''" if filters.get("user_id") else ""  # So that the index by user is seen to serve.
    values, newest = (*values, since), "ORDER BY updated DESC, id DESC"
    if keep:
        found = [row for row in (yield f"SELECT updated, id FROM runs WHERE {where} {newest}", values) if keep(row[1])]
        total, found = len(found), [row for row in found if before is None or tuple(row) < before]
    else:
        ((total,),) = yield f"SELECT count(*) FROM runs WHERE {where}", values
        if before:
            where, values = f"{where} AND (updated, id) < (${len(values) + 1}, ${len(values) + 2})", (*values, *before)
        found = yield f"SELECT updated, id FROM runs WHERE {where} {newest} LIMIT {limit + 1:d}", values
    rows = []
    for _, run_id in found[:limit]:
        rows += yield from runs.select("id = $1", (run_id,))
    return rows, (found[limit - 1][0], found[limit - 1][1]) if len(found) > limit else None, total
