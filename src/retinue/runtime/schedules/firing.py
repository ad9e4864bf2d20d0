"""Starts the runs of one schedule's ticks.

A tick is stored as pending, its run is submitted under the tick's idempotency key, and then the outcome is stored.
Any process may repeat any of those steps, so a crash or a race between them neither loses a run nor makes a second.
"""

import asyncio
from typing import NamedTuple

from retinue.definitions.roster import Roster
from retinue.definitions.schedule import Schedule
from retinue.errors import Conflict, InputError, NotFound, Refused, RetinueError, StoreError
from retinue.runtime import submission
from retinue.runtime.host import Host
from retinue.runtime.options import RunOptions, as_seconds
from retinue.runtime.schedules import planning
from retinue.runtime.schedules.checks import check_target
from retinue.runtime.schedules.declared import Declared
from retinue.runtime.stage import MAX_ERROR_CHARACTERS, log
from retinue.store import schedules, ticks
from retinue.store.schedules import ANY_EDITION, ScheduleRow
from retinue.store.sql import Transaction
from retinue.store.ticks import Outcome, TickRow
from retinue.tools.results import plain_text

START_SECONDS = 900
"""Long enough to download a local model."""
PASSING = "runs_per_minute", "runs_at_once", "backlog"


class Start(NamedTuple):
    row: ScheduleRow
    schedule: Schedule
    tick: TickRow


class Verdict(NamedTuple):
    outcome: Outcome
    reason: str | None = None
    detail: str = ""
    retry_after: float | None = None


async def fire(host: Host, declared: Declared, schedule_id: str, worker: str | None) -> None:
    """Starts every tick that can start. Without a `worker`, it looks only at those that are stored already."""
    while start := await host.db.write(_step(declared, schedule_id, worker, host.clock.now().timestamp())):
        verdict = await _try(host, start)
        outcome, retry, now = verdict.outcome, None, host.clock.now().timestamp()
        if verdict.retry_after is not None and (age := now - start.tick.since) < as_seconds(start.schedule.grace):
            outcome = "pending"
            retry = now + min(max(1, verdict.retry_after, age / 4), planning.LONGEST_RETRY_SECONDS)
        elif outcome in ("refused", "failed"):
            log.warning("A tick of %s did not start: %s", schedule_id, verdict.reason)
        detail = host.redactor({})(plain_text(verdict.detail))[:MAX_ERROR_CHARACTERS] or None
        await host.db.write(ticks.settle(start.tick, outcome, verdict.reason, detail, retry))


def _step(declared: Declared, schedule_id: str, worker: str | None, now: float) -> Transaction[Start | None]:
    if (row := (yield from schedules.lock(schedule_id))) is None:
        return None
    if not worker or row.edition in (ANY_EDITION, declared.edition):
        schedule = declared.definition(row)
        if worker:
            yield from planning.advance(row, schedule, now)
        tick = yield from planning.choose(row, schedule, now)
        yield from schedules.save(row)
        if tick:
            return Start(row, schedule, tick)
    if worker:
        yield from schedules.release(worker, schedule_id)
    return None


async def _try(host: Host, start: Start) -> Verdict:
    try:
        async with asyncio.timeout(START_SECONDS):
            await _submit(host, start)
    except StoreError:
        raise
    except Refused as error:
        if error.reason == "draining":  # It stays pending, for another process.
            raise
        return Verdict("refused", error.reason, str(error), error.retry_after if error.reason in PASSING else None)
    except NotFound as error:
        return Verdict("refused", "unavailable", str(error))
    except InputError as error:
        return Verdict("failed", "invalid", str(error))
    except RetinueError as error:  # Such as a tenant's resolver or an MCP server that is down.
        return Verdict("failed", "not_ready", str(error), 1)
    except TimeoutError:
        return Verdict("failed", "not_ready", "it took too long to start.", 1)
    except Exception as error:
        log.exception("A tick of %s failed.", start.row.id)
        return Verdict("failed", "internal", f"{type(error).__name__}. The worker's log has the cause.")
    return Verdict("started")


async def _submit(host: Host, start: Start) -> None:
    row, schedule, tick = start

    async def last_word(roster: Roster) -> list[str]:
        check_target(schedule.target, roster, only_public=row.source == "tenant")
        if not await host.db.read(ticks.newest(1, request=tick.request, outcome="pending")):
            raise Conflict("it was paused, removed or erased while its run was being prepared.")
        return await host.db.read(ticks.going(tick)) if schedule.overlap == "replace" else []

    options = RunOptions(
        tenant=row.tenant, user=schedule.user, params=schedule.params, context=schedule.context, limits=schedule.limits
    )
    await submission.submit_once(host, schedule.target, schedule.input, options, tick.request, last_word)
