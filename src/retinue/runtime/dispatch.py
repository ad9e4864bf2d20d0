"""How a run gets a driver: when it is new, when it is resumed, and when somebody has a word for it."""

import asyncio
import time
from functools import partial

from retinue.definitions.limits import Caps
from retinue.definitions.workflow import Workflow
from retinue.errors import Conflict, InputError, NotFound, RetinueError, suggest
from retinue.kernel import events as e
from retinue.kernel.fold import fold
from retinue.kernel.messages import as_text
from retinue.kernel.past import inherit
from retinue.kernel.phrases import NO_INPUT
from retinue.kernel.state import Past, RunState
from retinue.kernel.world import Stop
from retinue.runtime import secrets
from retinue.runtime.driver import Driver
from retinue.runtime.equipment import equip
from retinue.runtime.host import Host
from retinue.runtime.journal import Journal
from retinue.runtime.options import RunOptions, as_caps, as_data, as_message, as_params, check, new_id
from retinue.runtime.secrets import Secrets
from retinue.runtime.stage import Stage, empty_stage, operators_concern, reset_stage, set_stage, tracer_for
from retinue.store import due, leases, ledger, mail, requests, runs
from retinue.store.appends import Opening
from retinue.store.leases import Lease
from retinue.store.requests import Request
from retinue.store.runs import RunRow
from retinue.store.sql import Transaction, lock, lock_run
from retinue.tools.files import unpack

POLL_SECONDS = 0.05
PASTS_KEPT = 256


async def prepare(
    host: Host, target: str, text: str, options: RunOptions, *, traced: bool = True
) -> tuple[Journal, Stage]:
    """A new run, checked but not yet stored."""
    db = host.db
    check(options)
    user, conversation, given = options.get("user"), options.get("conversation"), options.get("secrets")
    await host.refresh()
    tenant, cast = await host.rosters.get(options.get("tenant"), options.get("model"))
    if not isinstance(target, str):
        raise InputError(f'the target is an agent\'s name, such as "{getattr(target, "name", "concierge")}".')
    member = cast.roster.agents.get(target)
    if member is None or member.guard_only:
        if target in host.catalog.targets:
            empty = ", is empty, or needs something that is not" * (target in host.catalog.flows)
            raise NotFound(f'"{target}" is not in the plan of tenant "{tenant.name}"{empty}.')
        raise NotFound(f'the agent, team or workflow "{target}" does not exist.{suggest(target, cast.roster.agents)}')
    limits = cast.roster.limits_for(target, as_caps(options.get("limits")))
    with operators_concern():
        found = await secrets.gather(host.secrets, tenant.name, user, given)
        redact, cast = host.redactor(found), await equip(host, cast, [target], found)
    context, params = (redact(as_data(key, options.get(key) or {})) for key in ("context", "params"))
    if member.flow and member.input:
        params = as_params(member, params)
    if text == "" and isinstance(host.catalog.flows.get(target), Workflow):
        text = as_text(params) if params else NO_INPUT
    attachments, files = unpack(attached) if (attached := options.get("attachments")) else ((), {})
    started = e.RunStarted(
        *(
            target,
            tenant.name,
            redact(as_message(text)),
            cast.hash,
            limits,
            user,
            conversation,
            context,
            params,
        ),
        model=options.get("model"),
        secrets=tuple(given or ()),
        attachments=attachments,
        workflow_id=target if member.flow else None,
    )
    stage = await set_stage(host, tenant, cast, started, limits, found, [target])
    started.time = host.clock.now()
    opening = Opening(host.catalog.config.name, conversation, target, cast.hash, cast.body, started.time.timestamp())
    opening.if_busy, opening.replaces = options.get("if_busy", "queue"), options.get("replaces")
    if opening.if_busy == "steer" and (opening.replaces or not cast.roster.is_steerable(target)):
        opening.if_busy = "queue"
    if stage.quota:
        opening.runs_per_minute, opening.runs_at_once = stage.quota.runs_per_minute, stage.quota.runs_at_once
    run_id = new_id("run")
    if traced and (tracer := tracer_for(started, run_id)):
        stage.tracer, started.trace = tracer, tracer.begin(started)
    journal = Journal.begin(db, run_id, started, opening)
    journal.blobs = files
    return journal, stage


def start(host: Host, journal: Journal, stage: Stage) -> Driver:
    turn = partial(_take_turn, host, may_replace=bool(journal.opening and journal.opening.replaces))
    return Driver(host, journal, stage, turn=turn if journal.state.started.conversation else None)


async def store_pending(host: Host, journal: Journal) -> None:
    assert journal.opening
    if journal.opening.attended:
        journal.opening.runs_at_once = None
    await host.refuse_if_switched_off(journal.lease.tenant, journal.opening.target)
    await journal.commit(release=True)


async def find(host: Host, run_id: str, tenant: str | None = None, user: str | None = None) -> RunRow:
    row = await host.db.read(runs.find(run_id)) if isinstance(run_id, str) and run_id.isascii() else None
    if row is None or tenant not in (None, row.info.tenant) or user not in (None, row.info.user):
        raise NotFound(f"the run {run_id!r:.80} does not exist.")
    return row


async def load(host: Host, row: RunRow) -> RunState:
    journal = await host.db.read(runs.journal(row.key, row.info.id))
    if not journal:
        raise NotFound(f"the run {row.info.id!r} no longer exists.")
    return fold(journal)


async def snapshot(host: Host, run_id: str) -> tuple[RunRow, RunState]:
    """A run's row and its state, as of one moment."""

    def both() -> Transaction[tuple[RunRow, list[e.Event]]]:
        if (row := (yield from runs.find(run_id))) is None:
            raise NotFound(f"the run {run_id!r} no longer exists.")
        return row, (yield from runs.journal(row.key, run_id))

    row, journal = await host.db.read(both())
    return row, fold(journal)


async def resume(
    host: Host, run_id: str, limits: Caps, given: Secrets | None, *, steps: int | None = None
) -> Driver | RunState:
    """Waits for the run's lease and drives it. Gives only its state if it has ended."""
    while True:
        row = await find(host, run_id)
        if row.ended:
            return await load(host, row)
        if row.info.app != host.catalog.config.name:
            raise Conflict(f'{run_id} belongs to the app "{row.info.app}", and this is "{host.catalog.config.name}".')
        if not row.info.driven and (driver := await _take_over(host, row, limits, given, steps=steps, admit=True)):
            return driver
        await _wait_for(host, run_id)


async def take_due(host: Host, row: RunRow, halt: Stop | None = None) -> Driver | None:
    """A worker's drive, as whoever woke the run asked for it. None if it is too late."""
    if (taken := await host.db.write(_lease_if_due(row))) is None:
        return None
    lease, orders, events = taken
    journal = await _open(host, row, lease, events)
    if halt:
        return Driver(host, journal, empty_stage(host, halt))
    return await _drive(host, journal, orders.limits, None, steps=orders.steps, admit=True, can_retry=True)


def _lease_if_due(row: RunRow) -> Transaction[tuple[Lease, due.Orders, list[e.Event]] | None]:
    yield lock_run(row.key)
    orders = yield from due.orders(row.key, time.time())
    lease = None if orders is None else (yield from leases.acquire(row))
    return (lease, orders, (yield from runs.journal(row.key, row.info.id))) if lease and orders else None


async def _take_over(
    host: Host, row: RunRow, limits: Caps, given: Secrets | None, *, steps: int | None = None, admit: bool = False
) -> Driver | None:
    if (lease := await host.db.write(leases.acquire(row, to_drive=True))) is None:
        return None
    return await _drive(host, await _open(host, row, lease), limits, given, steps=steps, admit=admit)


async def _drive(
    host: Host,
    journal: Journal,
    limits: Caps,
    given: Secrets | None,
    *,
    steps: int | None,
    admit: bool,
    can_retry: bool = False,
) -> Driver:
    lease = journal.lease
    try:
        stage = await reset_stage(host, journal.state, limits, given, can_retry=can_retry)
        if admit and stage.quota and stage.quota.runs_at_once is not None:
            await host.db.read(ledger.admit(lease.tenant, 0, None, stage.quota.runs_at_once, lease.key))
    except BaseException:
        host.keeper.drop(lease)
        await host.db.write(leases.release(lease))
        raise
    stage.world.actions_left = steps
    # One that replaces the first of its conversation follows nothing, yet has to see the others out.
    in_line = journal.follows or (journal.state.started.conversation and not journal.state.root)
    return Driver(host, journal, stage, limits=limits, turn=partial(_take_turn, host) if in_line else None)


async def _open(host: Host, row: RunRow, lease: Lease, events: list[e.Event] | None = None) -> Journal:
    try:
        state = fold(events) if events else await load(host, row)
    except BaseException:
        await host.db.write(leases.release(lease))
        raise
    host.keeper.keep(lease, lambda: None)  # Setting the stage may mean downloading a model.
    return Journal(host.db, lease, state, row.follows)


async def _wait_for(host: Host, run_id: str) -> None:
    """Until it is worth looking again at a run that somebody else is driving."""
    if driver := host.drivers.get(run_id):
        await asyncio.wait([driver.task])
    else:
        await asyncio.sleep(POLL_SECONDS)


async def send(host: Host, row: RunRow, letter: mail.Letter, request: Request | None = None) -> bool:
    """Returns once the letter is in the journal: its driver puts it there, or else we do. False if it came too late."""
    if (letter_id := await host.db.write(_post(row.key, letter, request))) is None:
        return False
    await _deliver(host, row, letter_id)
    return True


def _post(key: int, letter: mail.Letter, request: Request | None) -> Transaction[int | None]:
    if request:
        yield lock("request", request.id)
        yield from requests.refuse_repeat(request)
    if (letter_id := (yield from mail.post(key, letter))) is not None and request:
        yield from requests.remember(request, key)
    return letter_id


async def _deliver(host: Host, row: RunRow, letter_id: int) -> None:
    pause = 0.002
    while letter_id in await host.db.read(mail.unread(row.key)):
        if driver := host.drivers.get(row.info.id):
            driver.notify()
        elif not (await find(host, row.info.id)).info.driven and (lease := await host.db.write(leases.acquire(row))):
            await asyncio.shield(Driver(host, await _open(host, row, lease), empty_stage(host), only_mail=True).task)
            host.bulletin.work_is_due()
            continue
        await asyncio.sleep(pause := min(2 * pause, POLL_SECONDS))


async def _take_turn(host: Host, journal: Journal, *, may_replace: bool = True) -> Past | e.RunPaused:
    """A conversation's runs go in the order in which they were accepted. One that nobody drives is driven from here."""
    if journal.follows is None and not may_replace:
        return Past()
    started, tried = journal.state.started, set()
    while started.conversation:
        unfinished = await host.db.read(
            runs.in_conversation(started.tenant, started.user, started.conversation, unfinished=True)
        )
        ahead = [row for row in unfinished if row.key < journal.lease.key]
        if not ahead:
            break
        row, info = ahead[0], ahead[0].info
        ours = info.app == host.catalog.config.name
        if letters := await host.db.read(mail.unread(row.key)):
            await _deliver(host, row, max(letters))
        elif row.info.driven:
            await _wait_for(host, ahead[-1].info.id if ahead[-1].info.driven else info.id)
        elif ours and info.status == "halted" and (info.reason == "quota" or str(info.reason).startswith("max_")):
            # Otherwise one long turn would shut a person out of their conversation for good.
            await send(host, row, mail.Cancel("A newer message took its place."))
        elif info.id in tried or not ours or not await _can_move(host, row):
            state = f"halted ({info.reason})" if info.status == "halted" else info.status
            return e.RunPaused("queued", f"it is queued behind {info.id}, which is {state}.")
        else:
            try:
                driver = await _take_over(host, row, {}, None)
            except RetinueError as error:  # This message is stored already, so its caller must get its run.
                return e.RunPaused("queued", f"it is queued behind {info.id}, which cannot go on: {error}")
            if driver:
                tried.add(info.id)
                await asyncio.wait([driver.task])
    return await _past(host, journal.follows) if journal.follows else Past()


async def _past(host: Host, key: int) -> Past:
    """What a run that has ended leaves. Usually its own past is still at hand, and only its journal is read."""
    if key not in host.pasts:
        kept = dict(host.pasts)
        known, journals = await host.db.read(runs.lineage(key, kept))
        host.pasts.pop(known, None)
        host.pasts[key] = inherit(journals, kept.get(known))
        if len(host.pasts) > PASTS_KEPT:
            del host.pasts[next(iter(host.pasts))]
    return host.pasts[key]


async def _can_move(host: Host, row: RunRow) -> bool:
    state, now = await load(host, row), host.clock.now()
    if state.status == "halted":
        return False
    return state.status != "waiting" or any(r.expires and r.expires <= now for r in state.approvals.values())
