"""What this app's definitions and code would do to its unfinished runs, were they resumed now.

Each run's stage is set as for a resume, and the kernel is asked about its pending calls. Nothing is driven.
"""

from collections.abc import Container, Iterator, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Literal

from msgspec import Struct, structs

from retinue.definitions.provider import LOCAL
from retinue.definitions.roster import Member, Roster
from retinue.errors import RetinueError, StoreError
from retinue.kernel import events as e
from retinue.kernel.calls import next_for_call
from retinue.kernel.fold import fold
from retinue.kernel.state import ROOT, Job, Node, RunState
from retinue.kernel.world import EVERYTHING, Stop
from retinue.runtime.host import Host
from retinue.runtime.stage import Stage, empty_stage, reset_stage
from retinue.runtime.tool_calls import ToolCalls
from retinue.store import runs
from retinue.store.runs import RunRow
from retinue.store.sql import UNFINISHED, Transaction

PAGE = 200
STAGES_KEPT = 1024
Effect = Literal["breaks", "changes"]
Cause = tuple[Effect, str, str]


class Impact(Struct, frozen=True, rename="camel"):
    """A run that `breaks` would halt or fail. One that `changes` would go on, with less than it had.

    `reason` names the worst cause, and `message` tells them all.
    """

    run_id: str
    tenant: str
    status: str
    effect: Effect
    reason: str
    message: str


class Forecast(Struct, frozen=True):
    checked: int
    affected: list[Impact]

    @property
    def broken(self) -> list[Impact]:
        return [impact for impact in self.affected if impact.effect == "breaks"]


async def check_waiting(host: Host) -> Forecast:
    """It writes nothing and calls no model. Resolvers are called and MCP servers are listed, as for a resume."""
    await host.refresh(now=True)
    rehearsal, checked, affected, after = _Rehearsal(host), 0, [], 0
    while page := await host.db.read(_unfinished(host.catalog.config.name, after)):
        checked, after = checked + len(page), page[-1][0].key
        for row, journal in page:
            try:
                causes = [journal] if isinstance(journal, tuple) else await rehearsal.causes(fold(journal))
            except StoreError as error:
                causes = [("breaks", "unreadable", str(error))]
            if causes := sorted(dict.fromkeys(causes), key=lambda cause: cause[0]):
                info, message = row.info, " ".join(cause[2] for cause in causes)
                affected.append(Impact(info.id, info.tenant, info.status, causes[0][0], causes[0][1], message))
    return Forecast(checked, affected)


def _unfinished(app: str, after: int) -> Transaction[list[tuple[RunRow, list[e.Event] | Cause]]]:
    page: list[tuple[RunRow, list[e.Event] | Cause]] = []
    where = f"app = $1 AND key > $2 AND {UNFINISHED} ORDER BY key LIMIT {PAGE}"
    for row in (yield from runs.select(where, (app, after))):
        try:
            page.append((row, (yield from runs.journal(row.key, row.info.id))))
        except StoreError as error:
            page.append((row, ("breaks", "unreadable", str(error))))
    return page


class _Dormant:
    """Stands in for a part of the host, but for some of its attributes."""

    def __init__(self, real: object, **instead: object) -> None:
        vars(self).update(instead, _real=real)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


def _without_downloads(host: Host) -> Any:
    """Setting a stage would otherwise start a local model and an embedder, and read the catalog for each run."""

    async def nothing(**_: object) -> None:
        pass

    async def get(name: str, keys: Mapping[str, str]) -> object:
        return None if name.partition(":")[0] == LOCAL else await host.models.get(name, keys)

    return _Dormant(host, refresh=nothing, models=_Dormant(host.models, get=get), memory=_Dormant(None, ready=nothing))


class _Rehearsal:
    def __init__(self, host: Host) -> None:
        self._host: Host = _without_downloads(host)
        self._stages: dict[object, tuple[Stage, Roster | None, list[Cause]]] = {}

    async def causes(self, state: RunState) -> list[Cause]:
        live = [node for node in state.nodes.values() if node.status == "running"]
        jobs = [(node, job) for node in live for job in (*node.todo, *node.open.values())]
        started, holders = state.started, [node.agent for node in live] or [state.started.target]
        # Runs that agree in all that a stage is set from share one.
        alike = (
            *(started.tenant, callable(self._host.secrets) and started.user, started.target, state.model, state.roster),
            *(tuple(holders), tuple(state.bound.limits), tuple((job.call.id, job.call.name) for _, job in jobs)),
        )
        if alike not in self._stages:
            if len(self._stages) >= STAGES_KEPT:
                del self._stages[next(iter(self._stages))]
            self._stages[alike] = await self._set(state, holders)
        shared, pinned, losses = self._stages[alike]
        if stop := shared.stops.get(EVERYTHING):
            return [("breaks", stop.reason, stop.message)]
        assert pinned
        stage = replace(shared, stops=dict(shared.stops), world=structs.replace(shared.world, stops=dict(shared.stops)))
        roster = stage.world.roster
        if (root := state.root.agent if state.root else started.target) not in roster.agents:
            return [("breaks", "agent_withdrawn", _gone(root))]
        causes = [cause for node in live for cause in _of_node(node, roster)]
        if not live and (flow := roster.agents[root].flow):
            causes += _of_steps(root, flow.steps.keys(), roster)
        for node, job in jobs:
            if node.agent in roster.agents and job.stage != "delegated":
                causes += self._of_call(state, stage, pinned, node, job)
        return [*causes, *_of_ceilings(state, roster), *losses]

    async def _set(self, state: RunState, holders: list[str]) -> tuple[Stage, Roster | None, list[Cause]]:
        # Secrets that came with the call are for whoever resumes it to bring, before a deploy as after it.
        state = structs.replace(state, started=copy(state.started))
        state.started.secrets = ()
        try:
            stage = await reset_stage(self._host, state, {}, None)
        except StoreError:
            raise
        except RetinueError as error:
            return empty_stage(self._host, Stop("not_ready", str(error))), None, []
        if EVERYTHING in stage.stops:
            return stage, None, []
        pinned, now = await self._host.db.read(runs.roster(state.roster)), stage.world.roster
        members = {member.name: member for holder in holders for member in now.reachable(holder)}
        losses = [text for member in members.values() for text in _losses(member, pinned, now)]
        return stage, pinned, [("changes", "narrowed", text) for text in losses]

    def _of_call(self, state: RunState, stage: Stage, pinned: Roster, node: Node, job: Job) -> Iterator[Cause]:
        name, world = job.call.name, stage.world
        move = next_for_call(state, world, node, job)
        to_run = isinstance(move, e.ToolStarted | e.ApprovalChecking | e.ApprovalRequested)
        if to_run and name in world.roster.tools and (tool := stage.tools.get(name)):
            ToolCalls(self._host, stage).validate((node.id, job.call.id, name), tool, job.arguments)
            move = world.stops.get(("call", job.call.id), move)
        if isinstance(move, Stop):
            yield "breaks", move.reason, move.message
        elif isinstance(move, e.ToolFailed) and move.reason == "no_such_tool" and (job.request or name in pinned.tools):
            # No model made a step's call, so there is none to find another way.
            effect: Effect = "breaks" if node.calls_only else "changes"
            yield effect, "call_refused", f'its pending call to "{name}" would be refused.'


def _gone(agent: str) -> str:
    return f'"{agent}" is no longer available to this tenant.'


def _of_node(node: Node, roster: Roster) -> Iterator[Cause]:
    if node.agent not in roster.agents:  # A delegate's failure is told to the agent that asked it.
        asked = node.id != ROOT and node.step is None and not node.checks
        yield "changes" if asked else "breaks", "agent_withdrawn", _gone(node.agent)
    elif node.flow and node.flow.kind == "graph" and (flow := roster.agents[node.agent].flow):
        yield from _of_steps(node.agent, flow.steps.keys() - node.flow.outputs.keys(), roster)


def _of_steps(workflow: str, unfinished: Container[str], roster: Roster) -> Iterator[Cause]:
    flow = roster.agents[workflow].flow
    for name, step in flow.steps.items() if flow else ():
        for needed, kept in ((step.target, roster.agents), (step.tool, roster.tools)):
            if name in unfinished and needed and needed not in kept:
                effect: Effect = "breaks" if step.on_failure == "fail" else "changes"
                yield effect, "step_withdrawn", f'the step "{name}" needs "{needed}", which is gone.'


def _of_ceilings(state: RunState, roster: Roster) -> Iterator[Cause]:
    bound = state.bound
    for name, cap in roster.ceilings.items():
        if bound.limits.get(name, cap + 1) > cap:
            used = {"max_cost": float(bound.cost), "max_seconds": state.seconds}.get(name, bound.used[name])
            # Once it has used as much as that, it halts at its next model call. Other limits it may never meet again.
            halts = used >= cap and name in ("max_model_calls", "max_total_tokens", "max_cost", "max_seconds")
            yield "breaks" if halts else "changes", name, f"its plan lowers {name} to {cap:,}."


def _losses(member: Member, pinned: Roster, now: Roster) -> Iterator[str]:
    if (was := pinned.agents.get(member.name)) is None:
        return
    kept = {*member.tools, *({*member.delegates, *member.transfers} & now.agents.keys()), *member.fallbacks}
    if lost := [name for name in (*was.tools, *was.delegates, *was.transfers, *was.fallbacks) if name not in kept]:
        yield f'"{member.name}" loses {", ".join(dict.fromkeys(lost))}.'
    if member.model != was.model:
        yield f'"{member.name}" moves from {was.model} to {member.model}.'
    pairs: list[tuple[Any, Any]] = [(was, member), *((pinned.tools[name], now.tools[name]) for name in member.tools)]
    for before, after in pairs:
        if (before.approval, before.guards) != (after.approval, after.guards):
            yield f'the approval or the guards of "{after.name}" change.'
