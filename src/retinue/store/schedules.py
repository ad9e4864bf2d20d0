"""Schedules, and which of them a worker should look at."""

import time
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

from retinue.errors import Conflict, InputError
from retinue.store.runs import matching
from retinue.store.sql import Row, Transaction
from retinue.store.ticks import GOING

Source = Literal["file", "operator", "tenant"]
ANY_EDITION = ""
HOLD_SECONDS = 30.0
"""A hold only spares others the work. What is done under it is safe to do twice."""


class ScheduleRow(Struct):
    id: str
    app: str
    tenant: str
    user_id: str
    name: str
    source: Source
    body: bytes | None = None
    seat: int | None = None
    edition: str | None = None
    timing: str = ""
    paused: int = 0
    next_tick: float | None = None
    planned: float = 0
    due: float | None = None
    behind: str | None = None


_FIELDS = ScheduleRow.__struct_fields__
_COLUMNS = ", ".join(_FIELDS)
_INSERT = f"""INSERT INTO schedules ({_COLUMNS}) VALUES ({", ".join(f"${n + 1}" for n in range(len(_FIELDS)))})
    ON CONFLICT DO NOTHING RETURNING id"""
_UPDATE = f"UPDATE schedules SET {', '.join(f'{name} = ${n}' for n, name in enumerate(_FIELDS[1:], 2))} WHERE id = $1"


def select(limit: int, after: str = "", **filters: object) -> Transaction[list[ScheduleRow]]:
    """Oldest first."""
    where, values = matching(**filters)
    if after:
        where, values = f"{where} AND id > ${len(values) + 1}", (*values, after)
    rows = yield f"SELECT {_COLUMNS} FROM schedules WHERE {where} ORDER BY id LIMIT {limit:d}", values
    return [ScheduleRow(*row) for row in rows]


def lock(schedule_id: str) -> Transaction[ScheduleRow | None]:
    """Whatever changes a schedule or its ticks begins with this, so that such transactions go one at a time."""
    return next(iter((yield from _lock("id = $1", (schedule_id,)))), None)


def lock_operators(app: str) -> Transaction[list[ScheduleRow]]:
    return _lock("app = $1 AND source != 'tenant'", (app,))


def _lock(where: str, values: Row) -> Transaction[list[ScheduleRow]]:
    rows = yield f"UPDATE schedules SET paused = paused WHERE {where} RETURNING {_COLUMNS}", values
    return [ScheduleRow(*row) for row in rows]


def operators_names(app: str) -> Transaction[set[Row]]:
    """Each as its tenant and its name."""
    return set((yield "SELECT tenant, name FROM schedules WHERE app = $1 AND source != 'tenant'", (app,)))


def add_missing(rows: list[ScheduleRow]) -> Transaction[None]:
    yield _INSERT, [astuple(row) for row in rows]


def add(row: ScheduleRow, seats: int) -> Transaction[None]:
    """A tenant's own takes one of so many seats. Their unique key keeps the cap when several are added at once."""
    while True:
        if row.source == "tenant":
            sql = "SELECT seat, user_id, name FROM schedules WHERE app = $1 AND tenant = $2 AND seat IS NOT NULL"
            taken = yield sql, (row.app, row.tenant)
            if any(each[1:] == (row.user_id, row.name) for each in taken):
                break
            if len(taken) >= seats:
                raise InputError(f"a tenant may have {seats} schedules of its own. Remove one first.")
            row.seat = min(set(range(seats)) - {each[0] for each in taken})
        if (yield _INSERT, astuple(row)):
            return
        if row.source != "tenant":
            break
    raise Conflict(f'there is already a schedule named "{row.name}".')


def save(row: ScheduleRow) -> Transaction[None]:
    yield _UPDATE, astuple(row)


def remove(schedule_id: str) -> Transaction[None]:
    yield "DELETE FROM schedules WHERE id = $1", (schedule_id,)
    yield "DELETE FROM schedule_ticks WHERE schedule = $1", (schedule_id,)


def _free(now: str) -> str:
    """A hold that reaches too far was taken before the machine's clock was put back."""
    return f"held_until NOT BETWEEN {now} AND {now} + {2 * HOLD_SECONDS}"


def wanting(app: str, edition: str, now: float, future: float, limit: int) -> Transaction[list[str]]:
    """Those that are due, that were planned in what is now the `future`, or that waited for a run which is over."""
    over = f"behind IS NOT NULL AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = behind AND {GOING})"
    found: list[Row] = []
    for condition, more in (("due <= $4 ORDER BY due", (now,)), ("planned > $4", (future,)), (over, ())):
        where = f"app = $1 AND edition = $2 AND {_free('$3')} AND {condition}"
        values: list[Row] = [(app, each, time.time(), *more) for each in (edition, ANY_EDITION)]
        found += yield f"SELECT id FROM schedules WHERE {where} LIMIT {limit:d}", values
    return list(dict.fromkeys(schedule_id for (schedule_id,) in found))


def hold(ids: list[str], worker: str) -> Transaction[list[str]]:
    """Returns those that nobody else was quicker to."""
    now = time.time()
    sql = f"UPDATE schedules SET held_by = $2, held_until = $4 WHERE id = $1 AND {_free('$3')} RETURNING id"
    return [held for (held,) in (yield sql, [(each, worker, now, now + HOLD_SECONDS) for each in ids])]


def release(worker: str, schedule_id: str | None = None) -> Transaction[None]:
    where, values = matching(held_by=worker, id=schedule_id)
    yield f"UPDATE schedules SET held_by = NULL, held_until = 0 WHERE {where}", values


def erase(tenant: str, user: str | None) -> Transaction[None]:
    """A row of the file's holds no content, and stays, or an erasure would end its pause."""
    where, values = matching(tenant=tenant, user_id=user)
    yield f"DELETE FROM schedules WHERE {where} AND source != 'file'", values
    yield f"DELETE FROM schedule_ticks WHERE {where}", values
