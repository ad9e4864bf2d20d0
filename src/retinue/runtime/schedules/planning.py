"""Turns the time that has passed into ticks, and decides which of them goes next. These are transactions."""

from retinue.definitions.schedule import Schedule
from retinue.runtime.options import as_seconds
from retinue.runtime.submission import own_key
from retinue.store import ticks
from retinue.store.schedules import ScheduleRow
from retinue.store.sql import Transaction
from retinue.store.ticks import Kind, TickRow

SET_BACK_SECONDS = 3600
"""A clock that goes back by more than this is taken to have been wrong, and we do not wait for it to catch up."""
LONGEST_RETRY_SECONDS = 60


def new_tick(row: ScheduleRow, schedule: Schedule, kind: Kind, time: float, now: float, mark: str = "") -> TickRow:
    return TickRow(row.id, row.tenant, schedule.user or "", own_key("tick", row.id, int(time), mark), kind, time, now)


def enqueue(tick: TickRow, schedule: Schedule) -> Transaction[None]:
    if len((yield from ticks.pending(tick.schedule))) >= schedule.backlog:
        tick.outcome, tick.reason = "skipped", "backlog_full"
    yield from ticks.add(tick)


def advance(row: ScheduleRow, schedule: Schedule, now: float) -> Transaction[None]:
    """Records each tick that has come, as pending or as missed, and moves the row past them."""
    first, cron = row.next_tick, schedule.ticks
    if row.planned > now + SET_BACK_SECONDS:
        row.next_tick, row.planned = first and cron.next(now), now
    if first is None or first > now:
        return
    most = schedule.backlog if schedule.missed == "all" else 1
    come = cron.newest(most + 1, first, now)
    kept = [tick for tick in come[-most:] if schedule.missed != "skip" or now - tick <= as_seconds(schedule.grace)]
    if len(kept) < len(come):
        gap = new_tick(row, schedule, "cron", first, now, "missed")
        gap.outcome, gap.through = "missed", come[-len(kept) - 1]
        yield from ticks.add(gap)
    for time in kept:
        yield from enqueue(new_tick(row, schedule, "catch_up" if len(kept) > 1 else "cron", time, now), schedule)
    row.next_tick, row.planned = cron.next(now), now


def choose(row: ScheduleRow, schedule: Schedule, now: float) -> Transaction[TickRow | None]:
    """The tick to start now. If there is none, the row says what it waits for."""
    waited, row.behind, row.due = row.behind, None, row.next_tick
    for tick in (yield from ticks.pending(row.id)):
        going = [] if schedule.overlap == "allow" else (yield from ticks.going(tick))
        # Ticks that catch up all come at once, and would otherwise skip or replace each other.
        if going and (schedule.overlap == "queue" or tick.kind == "catch_up"):
            row.behind = going[0]
            yield from ticks.settle(tick, "pending", "overlap", f"it waits for {going[0]}.")
            return None
        if going and schedule.overlap == "skip":
            yield from ticks.settle(tick, "skipped", "overlap", f"{going[0]} was still going.")
            continue
        if waited:
            tick.since = now
            yield from ticks.set_free(row.id, now)
        if tick.retry and now < tick.retry <= now + LONGEST_RETRY_SECONDS:
            row.due = min(tick.retry, row.next_tick or tick.retry)
            return None
        row.due = now  # So that if this process dies, another goes on from here.
        return tick
    return None
