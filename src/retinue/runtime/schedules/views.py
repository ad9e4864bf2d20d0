"""Schedules and their ticks, as they are shown."""

from datetime import UTC, datetime
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from retinue.definitions.schedule import Missed, Overlap, Schedule
from retinue.kernel.state import Status
from retinue.runtime.options import as_caps, as_seconds
from retinue.runtime.schedules.declared import timing_of
from retinue.store.schedules import ScheduleRow, Source
from retinue.store.ticks import Kind, Outcome, TickRow


class ScheduleView(Struct, kw_only=True, rename="camel"):
    """`source` says who made it. `nextTick` is null while it is paused, and in the past while no worker runs."""

    id: str
    name: str
    source: Source
    tenant: str
    user: str | None
    cron: str
    timezone: str
    target: str
    input: str
    params: dict[str, Any]
    context: dict[str, Any]
    limits: dict[str, int | float]
    overlap: Overlap
    missed: Missed
    grace: float
    backlog: int
    paused: bool
    next_tick: datetime | None


class TickView(Struct, kw_only=True, rename="camel"):
    """A line of a history. Missed ticks share one, from `time` to `through`. Only the operator is shown `detail`."""

    id: int
    time: datetime
    through: datetime | None
    kind: Kind
    outcome: Outcome
    reason: str | None
    run_id: str | None
    run_status: Status | None
    detail: str | UnsetType | None = UNSET


def of_schedule(row: ScheduleRow, schedule: Schedule, now: float) -> ScheduleView:
    in_force = row.edition is not None and row.timing == timing_of(schedule)
    next_tick = None if row.paused else row.next_tick if in_force else schedule.ticks.next(now)
    plain = "cron", "timezone", "target", "input", "params", "context", "user", "overlap", "missed", "backlog"
    return ScheduleView(
        id=row.id,
        name=row.name,
        source=row.source,
        tenant=row.tenant,
        limits=as_caps(schedule.limits),
        grace=as_seconds(schedule.grace),
        paused=bool(row.paused),
        next_tick=_moment(next_tick),
        **{key: getattr(schedule, key) for key in plain},
    )


def of_tick(tick: TickRow, *, for_operator: bool) -> TickView:
    return TickView(
        id=tick.id,
        time=datetime.fromtimestamp(tick.time, UTC),
        through=_moment(tick.through),
        kind=tick.kind,
        outcome=tick.outcome,
        reason=tick.reason,
        run_id=tick.run,
        run_status=tick.status,
        detail=tick.detail if for_operator else UNSET,
    )


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
