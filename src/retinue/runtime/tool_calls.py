"""One attempt at a tool, or at the check that comes before an approval."""

from copy import deepcopy
from typing import Any

from retinue.definitions import templates
from retinue.definitions.shape import Shape
from retinue.definitions.tool import AnyTool
from retinue.errors import InputError, OutcomeUnknown, Question, ToolError
from retinue.kernel import events as e
from retinue.kernel import phrases, window
from retinue.kernel.messages import as_text
from retinue.kernel.state import Node, RunState
from retinue.kernel.world import Stop
from retinue.runtime.host import Host
from retinue.runtime.model_calls import shape_of
from retinue.runtime.remembering import AgentMemory
from retinue.runtime.stage import Stage
from retinue.threads import call
from retinue.tools.context import Answer, Context
from retinue.tools.files import File, unpack
from retinue.tools.results import plain

Site = tuple[str, str, str]
"""A call's node, id and name: how each of its events begins."""


class ToolCalls:
    def __init__(self, host: Host, stage: Stage) -> None:
        self._host, self._stage = host, stage

    async def run(self, state: RunState, site: Site, tool: AnyTool, arguments: dict[str, Any]) -> e.Event:
        validated = self.validate(site, tool, arguments)
        if isinstance(validated, e.Event):
            return validated
        try:
            value = await tool.invoke(self._context(state, site), validated)
        except Question as question:
            return self._asked(site, question)
        except BaseException as error:
            if isinstance(error, OutcomeUnknown) and not self._stage.world.roster.tools[tool.name].idempotent:
                return e.ToolInterrupted(*site, "outcome_unknown")
            return e.ToolFailed(*site, "error", self._stage.describe(error))
        try:
            return self._completed(state, site, value)
        except (ValueError, RecursionError, InputError) as error:
            problem = self._stage.describe(error, quiet=True)
            return e.ToolFailed(*site, "bad_result", phrases.BAD_RESULT.format(problem=problem))

    def _asked(self, site: Site, question: Question) -> e.Event:
        try:
            asked = {"question": str(question)} | ({"schema": Shape(question.schema).schema} if question.schema else {})
            asked, kept = self._stage.redact(plain([asked, question.state]))
        except (ValueError, RecursionError) as error:
            return e.ToolFailed(
                *site, "error", f"Its question cannot be asked: {self._stage.describe(error, quiet=True)}"
            )
        return e.ToolInterrupted(*site, "question", ran=False, question=asked, state=kept)

    def _completed(self, state: RunState, site: Site, value: Any) -> e.Event:
        items = value if isinstance(value, list | tuple) else [value]
        attachments, found = (
            unpack(files) if (files := [item for item in items if isinstance(item, File)]) else ((), {})
        )
        if attachments:
            rest = [item for item in items if not isinstance(item, File)]
            value = rest[0] if len(rest) == 1 else rest or phrases.SEE_ATTACHED
        result, world, node = self._stage.redact(plain(value)), self._stage.world, state.nodes[site[0]]
        shown = window.shown_of(state, world, node, as_text(result))
        self._stage.blobs.update(found)
        guards = world.roster.tools[site[2]].guards.output
        return e.ToolCompleted(
            *site, result, attachments, None if node.calls_only else shown, guards, sealed=bool(guards)
        )

    def timed_out(self, site: Site, tool: AnyTool) -> e.Event:
        if self._stage.world.roster.tools[tool.name].idempotent:
            return e.ToolFailed(*site, "timeout", phrases.TIMED_OUT.format(seconds=tool.timeout))
        return e.ToolInterrupted(*site, "timeout")

    async def check(self, state: RunState, site: Site) -> e.Event:
        node: Node = state.nodes[site[0]]
        offer, context = self._stage.world.briefing.offer(node, node.open[site[1]]), self._context(state, site)
        assert offer
        arguments, rule = deepcopy(node.open[site[1]].arguments), offer.approval
        owner: Any = self._host.catalog.targets.get(offer.target)
        if offer.kind in ("tool", "question"):
            owner = self._stage.tools[offer.target]
            validated = self.validate(site, owner, arguments)
            if isinstance(validated, e.Event):
                return validated
            arguments = validated
        elif offer.typed:
            try:
                shape_of(self._host, offer.target, "input", offer.parameters).validate(arguments)
            except Exception as error:
                return self._invalid(site, error)
        try:
            needed = rule is not None or offer.kind == "question"
            if rule and rule.coded:
                needed = bool(await call(owner.approval.when, context, arguments))
            elif rule and rule.condition:
                roster = self._stage.world.roster
                tenant = {"name": roster.tenant, "title": roster.title, "plan": roster.plan}
                values = {"args": plain(arguments), "tenant": tenant, "user": context.user, "context": context.context}
                needed = templates.holds(rule.condition, values)
        except BaseException as error:
            return e.ApprovalChecked(*site[:2], True, self._stage.describe(error))
        return e.ApprovalChecked(*site[:2], needed)

    def _context(self, state: RunState, site: Site) -> Context[Any]:
        started, node = state.started, state.nodes[site[0]]
        job, member = node.open[site[1]], self._stage.world.roster.agents[node.agent]
        return Context(
            memory=AgentMemory(self._host, self._stage, state, member) if member.memory else None,
            answer=Answer(*deepcopy((job.answer.answer, job.question.state))) if job.answer and job.question else None,
            deps=self._host.deps,
            tenant=started.tenant,
            user=started.user,
            conversation=started.conversation,
            context=started.context,
            params=started.params,
            secrets=dict(self._stage.secrets),
            run_id=state.id,
            agent=node.agent,
            idempotency_key=f"{job.origin or state.id}.{site[1]}",
        )

    def validate(self, site: Site, tool: AnyTool, arguments: dict[str, Any]) -> dict[str, Any] | e.Event:
        try:
            return tool.validate(arguments)
        except Exception as error:
            offered = self._stage.world.roster.tools[tool.name].parameters
            if offered == tool.parameters or not _fits(offered, arguments):
                return self._invalid(site, error)
            problem = self._stage.describe(error)
        stop = Stop(
            "tool_changed", f'the tool "{tool.name}" has changed, and an earlier call no longer fits ({problem}).'
        )
        self._stage.stops["call", site[1]] = self._stage.world.stops["call", site[1]] = stop
        return e.ToolInterrupted(*site, "tool_changed", ran=False)

    def _invalid(self, site: Site, error: Exception) -> e.Event:
        return e.ToolFailed(*site, "invalid_arguments", phrases.INVALID.format(problem=self._stage.describe(error)))


def _fits(schema: dict[str, Any], arguments: dict[str, Any]) -> bool:
    try:
        Shape(schema).validate(arguments)
    except ToolError:
        return False
    return True
