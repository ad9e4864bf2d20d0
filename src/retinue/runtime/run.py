"""A handle on one run."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Mapping
from decimal import Decimal
from typing import Any, Self

from msgspec import Struct, to_builtins
from msgspec.structs import asdict

from retinue.errors import Conflict, NotFound, RunError, ToolError
from retinue.kernel import events as e
from retinue.kernel.messages import Message, Usage, for_people
from retinue.kernel.past import passed_answer
from retinue.kernel.projection import Audience
from retinue.kernel.state import ROOT, RunState, Status, Tally
from retinue.runtime import archive, decisions, dispatch, forks, steering, watch
from retinue.runtime.driver import Driver
from retinue.runtime.host import Host
from retinue.runtime.options import LimitsLike, as_caps
from retinue.runtime.secrets import Secrets
from retinue.store import due, runs
from retinue.store.mail import Cancel


class NodeInfo(Struct, frozen=True, rename="camel"):
    """One agent's thread in a run. `messages` leaves out those of earlier runs."""

    id: str
    parent_id: str | None
    name: str
    agent: str
    status: str
    output: Any
    tokens: int
    messages: tuple[Message, ...]


class Run:
    """Its attributes are as of the last call that was awaited on it. `refresh` reads them again."""

    def __init__(self, host: Host, state: RunState, secrets: Secrets | None = None) -> None:
        self._host, self._state, self._secrets = host, state, secrets
        self.id = state.id
        self.target, self.input = state.started.target, state.started.input
        self.tenant, self.user, self.conversation = state.started.tenant, state.started.user, state.started.conversation

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.target}: {self.status}>"

    @property
    def status(self) -> Status:
        return self._state.status

    @property
    def reason(self) -> str | None:
        """Why it stopped short, as a name such as "max_model_calls"."""
        return self._state.reason

    @property
    def explanation(self) -> str:
        """Its status, and the cause, in a sentence."""
        match self._state.stopped:
            case e.RunFailed(error=error):
                return f"failed: {error}"
            case e.RunHalted(message=message):
                return f"halted: {message}"
            case e.RunPaused(message=message) if message:
                return f"is pending: {message}"
            case e.RunWaiting():
                return f"is waiting for a decision on {', '.join(request.tool for request in self.approvals)}."
            case e.RunCancelled(reason=reason):
                return f"was cancelled. {reason}"
        return f"is {self.status}."

    @property
    def output(self) -> Any:
        """The answer. Raises RunError, saying why, unless the run completed."""
        if not isinstance(self._state.stopped, e.RunCompleted):
            raise RunError(f"{self.id} has no output, as it {self.explanation}")
        value, shape = self._state.stopped.output, getattr(self._host.catalog.agents.get(self.agent), "output", None)
        try:
            return shape.validate(value) if shape and self._state.root and self._state.root.typed else value
        except ToolError as error:
            raise RunError(
                f"the output of {self.id} no longer fits its type ({error}). describe() has it as data."
            ) from None

    @property
    def outputs(self) -> dict[str, Any]:
        """For a team or a workflow, those of the steps that have finished."""
        root = self._state.root
        return dict(root.flow.outputs) if root and root.flow and (not root.sealed or root.status == "completed") else {}

    @property
    def agent(self) -> str:
        """The agent that holds the conversation."""
        return self._state.root.agent if self._state.root else self.target

    @property
    def usage(self) -> Usage:
        return self._state.total.usage

    @property
    def cost(self) -> Decimal | None:
        """In US dollars; None if a model had no price."""
        return self._state.total.cost

    @property
    def breakdown(self) -> dict[tuple[str, str], Tally]:
        """Calls, usage and cost by (agent, model)."""
        return dict(self._state.tallies)

    @property
    def counts(self) -> dict[str, int]:
        names = "model_calls", "tool_calls", "delegations", "transfers"
        return {name: self._state.bound.used[f"max_{name}"] for name in names}

    @property
    def limits(self) -> dict[str, int | float]:
        return dict(self._state.bound.limits)

    @property
    def approvals(self) -> list[e.ApprovalRequested]:
        """Those that are pending."""
        return list(self._state.approvals.values())

    @property
    def nodes(self) -> list[NodeInfo]:
        return [
            NodeInfo(n.id, n.parent_id, n.name, n.agent, n.status, n.answer, n.tokens, tuple(n.messages[n.inherited :]))
            for n in self._state.nodes.values()
        ]

    @property
    def messages(self) -> list[Message]:
        """What this run added to its conversation."""
        root = self._state.root
        if root and root.sealed:
            return [root.messages[root.inherited], *passed_answer(root)]
        return for_people(root.messages[root.inherited :]) if root else []

    def describe(self) -> dict[str, Any]:
        """All of the above as JSON data."""
        names = ["id", "status", "reason", "target", "agent", "tenant", "user", "conversation", "input", "usage"]
        names += ["cost", "counts", "limits", "approvals", "outputs", "nodes"]
        data = {name: getattr(self, name) for name in names}
        data["output"] = getattr(self._state.stopped, "output", None)
        data["breakdown"] = [{"agent": a, "model": m, **asdict(tally)} for (a, m), tally in self.breakdown.items()]
        return dict(to_builtins(data))

    async def refresh(self) -> Self:
        self._state = await dispatch.load(self._host, await dispatch.find(self._host, self.id))
        return self

    async def events(self, *, after: int = 0, audience: Audience = "operator") -> list[e.Event]:
        """The stored events."""
        row = await dispatch.find(self._host, self.id)
        return watch.shown(await self._host.db.read(runs.journal(row.key, self.id, after)), audience)

    async def watch(self, *, after: int = 0, audience: Audience = "operator") -> AsyncIterator[e.Event]:
        """The stored events, then new ones until it stops. It never drives the run itself."""
        async for events in watch.Watch(self._host, self.id, after, audience):
            for event in events:
                yield event
        await self.refresh()

    async def wait(self) -> Self:
        """Until whoever is driving it, or is due to, has stopped."""
        await watch.Watch(self._host, self.id, self._state.seq).wait()
        return await self.refresh()

    async def submit(self, *, limits: LimitsLike | None = None, step: bool = False) -> Self:
        """Has a worker resume it, or step it, and returns at once."""
        row, orders = await dispatch.find(self._host, self.id), due.Orders(as_caps(limits), 1 if step else None)
        if row.info.driven or not await self._host.db.write(due.wake(row.key, time.time(), orders)):
            raise Conflict(f"{self.id} {'is being driven' if row.info.driven else 'has ended'} already.")
        self._host.bulletin.work_is_due()
        return self

    async def steer(self, message: str) -> Self:
        """A further message from the user, which the root agent reads before its next reply."""
        await steering.tell(self._host, (await self.refresh())._state, message, self._secrets)
        return await self.refresh()

    async def resume(self, *, limits: LimitsLike | None = None, secrets: Secrets | None = None) -> Self:
        """Drives it until it ends, waits or halts. If another process is driving it, that comes first."""
        return await self._finish(await self._take(limits, secrets))

    async def step(self, *, limits: LimitsLike | None = None, secrets: Secrets | None = None) -> Self:
        """Makes one model call or one tool call."""
        return await self._finish(await self._take(limits, secrets, steps=1))

    async def stream(
        self,
        *,
        limits: LimitsLike | None = None,
        secrets: Secrets | None = None,
        audience: Audience = "operator",
        step: bool = False,
    ) -> AsyncIterator[e.Event]:
        """`resume`, or `step`, as events."""
        driver = await self._take(limits, secrets, 1 if step else None)
        if isinstance(driver, Driver):
            async for events in watch.drive(driver, audience):
                for event in events:
                    yield event
        await self._finish(driver)
        if not isinstance(driver, Driver) and driver.stopped:
            yield watch.shown([driver.stopped], audience)[0]

    async def approve(
        self,
        approval_id: str,
        *,
        arguments: Mapping[str, Any] | None = None,
        note: str | None = None,
        by: str | None = None,
        scopes: Collection[str] | None = None,
    ) -> Self:
        """Records the decision; `resume` carries on. `by` names who decided, and `scopes` what they may do."""
        await decisions.decide(
            self._host,
            self.id,
            approval_id,
            True,
            note=note,
            arguments=arguments,
            by=by,
            scopes=scopes,
            given=self._secrets,
        )
        return await self.refresh()

    async def deny(
        self, approval_id: str, *, note: str | None = None, by: str | None = None, scopes: Collection[str] | None = None
    ) -> Self:
        """The model is told, with the note."""
        await decisions.decide(
            self._host, self.id, approval_id, False, note=note, by=by, scopes=scopes, given=self._secrets
        )
        return await self.refresh()

    async def answer(self, approval_id: str, answer: Any, *, by: str | None = None) -> Self:
        """Answers a question: with text, or with data if its arguments have a `schema`."""
        await decisions.decide(
            self._host, self.id, approval_id, True, note=None, answer=answer, by=by, scopes=None, given=self._secrets
        )
        return await self.refresh()

    async def cancel(self, node: str | None = None) -> Self:
        """Cancels the run, or one node and all below it, from any process. What has ended stays as it is."""
        if node not in (None, ROOT) and node not in (await self.refresh())._state.nodes:
            raise NotFound(f"{self.id} has no node {node!r:.40}.")
        await dispatch.send(self._host, await dispatch.find(self._host, self.id), Cancel("Cancelled on request.", node))
        return await self.refresh()

    async def fork(self, at: int | None = None, *, message: str | None = None, model: str | None = None) -> "Run":
        """A pending run that starts from this one's events up to the seq `at`, in a conversation of its own.

        Before the first reply, `message` replaces the input; after it, it is a further message from the user.
        """
        return Run(self._host, await forks.fork(self._host, self.id, at, message, model, self._secrets), self._secrets)

    async def export(self) -> str:
        """One JSON document, with the history that the run inherits, for `Retinue.import_run`."""
        return await archive.export(self._host, [(await dispatch.find(self._host, self.id)).key])

    async def _take(
        self, limits: LimitsLike | None, secrets: Secrets | None, steps: int | None = None
    ) -> Driver | RunState:
        self._secrets = {**(self._secrets or {}), **(secrets or {})}
        return await dispatch.resume(self._host, self.id, as_caps(limits), self._secrets, steps=steps)

    async def _finish(self, driver: Driver | RunState) -> Self:
        self._state = await finish(driver) if isinstance(driver, Driver) else driver
        return self


async def finish(driver: Driver) -> RunState:
    """Waits for a drive to stop. Cancelling the waiter, as a timeout or Ctrl-C does, cancels the run."""
    try:
        return await asyncio.shield(driver.task)
    except asyncio.CancelledError:
        driver.cancel("Its caller was cancelled.")
        await asyncio.wait([driver.task])
        raise
