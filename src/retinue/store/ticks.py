"""The ticks of schedules: those that wait to start, and the history of the rest."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

from retinue.kernel.state import Status
from retinue.store.runs import matching
from retinue.store.sql import UNFINISHED, Transaction

Kind = Literal["cron", "catch_up", "manual"]
Outcome = Literal["pending", "started", "skipped", "missed", "refused", "failed"]
KEPT = 200
GOING = f"{UNFINISHED} AND (status != 'halted' OR runs.due IS NOT NULL)"
"""A halted run may never be resumed, and must not stop its schedule for good."""


class TickRow(Struct):
    schedule: str
    tenant: str
    user_id: str
    request: str
    kind: Kind
    time: float
    since: float
    outcome: Outcome = "pending"
    reason: str | None = None
    detail: str | None = None
    through: float | None = None
    retry: float | None = None
    run: str | None = None
    id: int = 0
    status: Status | None = None
    """Its run's."""


_STORED = TickRow.__struct_fields__[:-2]
_COLUMNS = ", ".join(f"t.{name}" for name in (*_STORED, "id"))


def add(tick: TickRow) -> Transaction[None]:
    """Unless it is there already, as it is when the clock passes its time again."""
    marks = ", ".join(f"${n + 1}" for n in range(len(_STORED)))
    sql = f"INSERT INTO schedule_ticks ({', '.join(_STORED)}) VALUES ({marks}) ON CONFLICT DO NOTHING"
    yield sql, astuple(tick)[:-2]
    # The last that has a run stays however old it is, as later ticks overlap with it.
    yield (
        f"""DELETE FROM schedule_ticks WHERE schedule = $1 AND outcome != 'pending'
        AND id <= (SELECT id FROM schedule_ticks WHERE schedule = $1 ORDER BY id DESC LIMIT 1 OFFSET {KEPT:d})
        AND id != (SELECT coalesce(max(id), 0) FROM schedule_ticks WHERE schedule = $1 AND run IS NOT NULL)""",
        (tick.schedule,),
    )


def newest(limit: int, before: int | None = None, **filters: object) -> Transaction[list[TickRow]]:
    where, values = matching(**filters)
    rows = yield (
        f"""SELECT {_COLUMNS}, status FROM schedule_ticks AS t LEFT JOIN runs ON runs.id = t.run
        WHERE {where} AND t.id < ${len(values) + 1} ORDER BY t.id DESC LIMIT {limit:d}""",
        (*values, 2**62 if before is None else before),
    )
    return [TickRow(*row) for row in rows]


def pending(schedule: str) -> Transaction[list[TickRow]]:
    """Oldest first."""
    return (yield from newest(2**31, schedule=schedule, outcome="pending"))[::-1]


def going(tick: TickRow) -> Transaction[list[str]]:
    """The runs of earlier ticks that it would overlap."""
    rows = yield (
        f"""SELECT run FROM schedule_ticks AS t JOIN runs ON runs.id = t.run
        WHERE schedule = $1 AND t.id < $2 AND {GOING} ORDER BY t.id DESC""",
        (tick.schedule, tick.id),
    )
    return [run for (run,) in rows]


def settle(
    tick: TickRow, outcome: Outcome, reason: str | None = None, detail: str | None = None, retry: float | None = None
) -> Transaction[None]:
    """If the tick has a run, whoever started it, that is its outcome. Otherwise the first final one stands."""
    if runs := (yield "SELECT runs.id FROM requests JOIN runs ON key = run WHERE requests.id = $1", (tick.request,)):
        sql = "UPDATE schedule_ticks SET outcome = 'started', reason = NULL, detail = NULL, run = $2 WHERE id = $1"
        yield sql, (tick.id, runs[0][0])
        return
    yield (
        "UPDATE schedule_ticks SET outcome = $2, reason = $3, detail = $4, retry = $5"
        " WHERE id = $1 AND outcome = 'pending'",
        (tick.id, outcome, reason, detail, retry),
    )


def drop_pending(schedule: str, reason: str) -> Transaction[None]:
    for tick in (yield from pending(schedule)):
        yield from settle(tick, "skipped", reason)


def set_free(schedule: str, now: float) -> Transaction[None]:
    yield "UPDATE schedule_ticks SET since = $2 WHERE schedule = $1 AND outcome = 'pending'", (schedule, now)
