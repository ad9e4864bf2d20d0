"""A new run from the first events of another."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec.structs import replace

from retinue.errors import Conflict, InputError
from retinue.kernel import events as e
from retinue.kernel.fold import apply, fold
from retinue.kernel.state import ROOT, RunState
from retinue.kernel.stopping import interrupt
from retinue.runtime import dispatch, secrets
from retinue.runtime.host import Host
from retinue.runtime.options import as_message, new_id
from retinue.runtime.secrets import Secrets
from retinue.runtime.stage import empty_stage
from retinue.store import blobs, copies, runs
from retinue.store.copies import Copy


async def fork(
    host: Host, run_id: str, at: int | None, message: str | None, model: str | None, given: Secrets | None
) -> RunState:
    row = await dispatch.find(host, run_id)
    journal = await host.db.read(runs.journal(row.key, run_id))
    if at is not None and not 1 <= at <= len(journal):
        raise InputError(f"{run_id} has events 1 to {len(journal)}, so it cannot be forked at {at}.")
    if row.follows and (name := row.info.conversation):
        unfinished = await host.db.read(runs.in_conversation(row.info.tenant, row.info.user, name, unfinished=True))
        if unfinished and unfinished[0].key < row.key:
            raise Conflict(f"{run_id} is behind {unfinished[0].info.id}, so its history is not settled yet.")
    source, kept, fork_id = fold(journal), list(_before_the_end(journal[:at])), new_id("run")
    started = replace(source.started, conversation=fork_id, run_id=fork_id, trace=None)
    if message is not None:
        found = await secrets.gather(host.secrets, started.tenant, started.user, given)
        message = host.redactor(found)(as_message(message))
        if not any(isinstance(event, e.ModelCompleted) for event in kept):
            started.input, kept, message = message, kept[:1], None
        elif started.workflow_id or (source.root and source.root.guards.input):
            what = "a workflow" if started.workflow_id else "an agent whose input is guarded"
            raise InputError(f"{what} takes no further message. To change its input, fork it at 1.")
    roster = await host.db.read(runs.roster(source.roster))
    if model is not None:
        await host.rosters.get(started.tenant, model)  # Refuses one that is unknown, or outside the plan.
        roster = replace(
            roster,
            agents={
                name: replace(member, model=member.model and model, fallbacks=())
                for name, member in roster.agents.items()
            },
        )
    roster_hash, roster_body = roster.encode()
    events = [started, *kept[1:]]
    state, now = fold(events), host.clock.now()
    extend(state, events, interrupt(state, empty_stage(host).world, "fork"), state.time)
    # What is kept of a fork may be older than that fork, and then its calls were made in the run before.
    older = (x.origin for x in journal[len(kept) :] if isinstance(x, e.RunCopied) and x.reason == "fork")
    copied = e.RunCopied(
        "fork", run_id, roster_hash, model or source.model, _doubtful(state, source), next(older, run_id)
    )
    extend(state, events, [copied, *([e.RunSteered(message)] if message else [])], now)
    follows = (await host.db.read(runs.select("key = $1", (row.follows,))))[0].info.id if row.follows else None
    files = await host.db.read(blobs.get((started.tenant, started.user or ""), blobs.hashes_in(events)))
    copy = Copy(state, events, roster_body, follows, run_id, files)
    await host.db.write(copies.insert(row.info.app, [copy], now.timestamp()))
    return state


def extend(state: RunState, journal: list[e.Event], more: Iterable[e.Event], time: datetime | None) -> None:
    for event in more:
        event.time, event.run_id, event.seq = time, state.id, state.seq + 1
        journal.append(event)
        apply(state, event)


def _before_the_end(journal: list[e.Event]) -> Iterator[e.Event]:
    for event in journal:
        if isinstance(event, e.RunCancelled) or (
            isinstance(event, e.NodeCompleted | e.NodeFailed) and event.node_id == ROOT
        ):
            return
        yield event


def _doubtful(state: RunState, source: RunState) -> tuple[str, ...]:
    """The source or another fork may make any call that a fork inherits, unless it still needs a first approval."""
    unapproved = {request.call_id for request in source.approvals.values() if request.reason != "outcome_unknown"}
    jobs = (job for node in state.nodes.values() for job in (*node.todo, *node.open.values()))
    return tuple(job.call.id for job in jobs if job.call.id not in unapproved and not (job.gate or job.held))
