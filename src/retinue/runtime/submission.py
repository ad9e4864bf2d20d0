"""Accepts a run on behalf of the workers. Once it is accepted it is on disk, and somebody will drive it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

import msgspec

from retinue.definitions.roster import Roster
from retinue.errors import NotFound, Refused
from retinue.kernel import events as e
from retinue.kernel.decide import next_events
from retinue.kernel.fold import apply, fold
from retinue.runtime import dispatch, steering
from retinue.runtime.host import Host
from retinue.runtime.journal import Journal
from retinue.runtime.options import RunOptions, check_ids
from retinue.runtime.stage import Stage
from retinue.store import due, ledger, requests
from retinue.store.mail import Cancel
from retinue.store.requests import Repeated, Request
from retinue.tools.files import unpack

MOST_QUEUED = 10_000
Joined = Callable[[str, int], object]
"""Told the run's id, and the seq after which its events are news, before any of them happens."""
LastWord = Callable[[Roster], Awaitable[list[str]]]
"""Awaited when the run is ready to be stored. It may raise to stop that, and gives the runs that are to make way."""


async def submit(
    host: Host, target: str, text: str, options: RunOptions, key: str | None, joined: Joined = lambda *_: None
) -> str:
    """The id of a new run, or of an earlier one if the request is a repeat or steers it."""
    request = _request(host, key, target, text, options) if key is not None else None
    return await _submit(host, target, text, options, request, joined)


def own_key(*parts: object) -> str:
    """An idempotency key for `submit_once`, which none of a caller's can equal."""
    return f"own-{_digest(parts)}"


async def submit_once(host: Host, target: str, text: str, options: RunOptions, key: str, last_word: LastWord) -> str:
    """For a run that the app starts by itself. The same key gives the same run, even if the request has changed."""
    return await _submit(host, target, text, options, Request(key, ""), lambda *_: None, last_word)


async def _submit(
    host: Host,
    target: str,
    text: str,
    options: RunOptions,
    request: Request | None,
    joined: Joined,
    last_word: LastWord | None = None,
) -> str:
    host.refuse_if_closing()
    try:
        if request:  # Before anything that could refuse it now, though it was accepted then.
            await host.db.read(requests.refuse_repeat(request))
        journal, stage = await dispatch.prepare(host, target, text, options)
        started, opening = journal.state.started, journal.opening
        assert opening
        opening.attended, opening.request = False, request
        if steered := await steering.steer(host, journal):
            joined(*steered)
            return steered[0]
        await _check_quota(host, journal, stage)
        if last_word and (earlier := await last_word(stage.world.roster)):
            await _make_way(host, journal, earlier)
        joined(started.run_id, 0)
        await _accept(host, journal, stage)
    except Repeated as repeat:
        joined(repeat.run_id, 0)
        return repeat.run_id
    return started.run_id


async def _make_way(host: Host, journal: Journal, earlier: list[str]) -> None:
    """Nothing is cancelled for a run that would then be refused."""
    opening, tenant = journal.opening, journal.lease.tenant
    assert opening
    await host.refuse_if_switched_off(tenant, opening.target)
    await host.db.read(due.refuse_backlog(opening.app, tenant, MOST_QUEUED))
    await host.db.read(ledger.refuse_rate(tenant, opening.created, opening.runs_per_minute))
    for run_id in earlier:
        with suppress(NotFound):
            await dispatch.send(host, await dispatch.find(host, run_id), Cancel("A later tick replaced it."))


async def _accept(host: Host, journal: Journal, stage: Stage) -> None:
    started, worker = journal.state.started, host.worker
    assert journal.opening
    if worker and worker.has_room(started.tenant):
        driver = dispatch.start(host, journal, stage)
        worker.hold(started.run_id, started.tenant, driver.task, then_claim=bool(started.conversation))
        either: list[asyncio.Future[Any]] = [driver.accepted, driver.task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not driver.accepted.done():
            driver.task.result()
        return
    journal.opening.most_queued = MOST_QUEUED
    try:
        await dispatch.store_pending(host, journal)
    finally:
        if stage.tracer:
            stage.tracer.close(journal.state)
    host.bulletin.work_is_due()


async def _check_quota(host: Host, journal: Journal, stage: Stage) -> None:
    """Refuses a run whose very first call the quota would halt."""
    if (period := stage.period()) is None:
        return
    started, world = journal.state.started, stage.world
    world.allowance, trial = await host.db.read(ledger.allowance(0, started.tenant, period)), fold([started])
    for event in next_events(trial, world):
        if isinstance(event, e.RunHalted) and event.reason == "quota":
            end = datetime.fromtimestamp(period.end * ledger.DAY, UTC)
            problem = f'tenant "{started.tenant}" has used up its quota, which is renewed on {end:%Y-%m-%d}.'
            raise Refused(problem, reason="quota", retry_after=(end - world.now).total_seconds())
        if isinstance(event, e.ModelStarted | e.ToolStarted):
            break
        event.time = world.now
        apply(trial, event)


def _request(host: Host, key: str, target: str, text: str, options: RunOptions) -> Request:
    whose = request_id(host, options.get("tenant"), options.get("user"), key)
    names = "conversation", "params", "context", "limits", "if_busy", "model", "replaces"
    asked = [options.get(name) for name in names]
    return Request(whose, _digest([target, text, asked, unpack(options.get("attachments") or ())[0]]))


def request_id(host: Host, tenant: str | None, user: str | None, key: str) -> str:
    check_ids(idempotency_key=key)
    return _digest((host.catalog.config.name, tenant, user, key))


def _digest(value: object) -> str:
    return sha256(msgspec.json.encode(value, order="sorted", enc_hook=repr)).hexdigest()[:32]
