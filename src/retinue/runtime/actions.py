"""Performs what committed events announce: model calls, tool calls and approval checks."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import ParamSpec

from retinue.errors import ModelError
from retinue.kernel import events as e
from retinue.kernel.state import RunState
from retinue.runtime.clock import Timer
from retinue.runtime.feed import Feed
from retinue.runtime.host import Host
from retinue.runtime.model_calls import Answer, ModelCalls
from retinue.runtime.remembering import recall_for
from retinue.runtime.stage import Stage
from retinue.runtime.tool_calls import ToolCalls

P = ParamSpec("P")
Outcome = e.Event | Answer | ModelError
CHECK_SECONDS = 30


class Actions:
    """An action's key is its node's id for a model call, and otherwise its call's."""

    def __init__(self, host: Host, stage: Stage, feeds: list[Feed], wake: Callable[[], None]) -> None:
        self._host, self._stage, self._wake = host, stage, wake
        self._models, self._tools = ModelCalls(host, stage, feeds), ToolCalls(host, stage)
        self._loop = asyncio.get_running_loop()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._timers: dict[str, Timer] = {}
        self.finished: dict[str, Outcome] = {}
        self.unstarted = False
        """A task has been made that the event loop has not run yet."""

    def follow(self, state: RunState, event: e.Event) -> None:
        """Starts the action that a committed event announces, or drops the one that it ends."""
        match event:
            case e.ModelStarted():
                self._start(event.node_id, self._models.ask, state, state.nodes[event.node_id], event)
            case e.ModelCompleted() | e.ModelFailed():
                self._drop(event.node_id)
                self._stage.world.streamed.pop(event.node_id, None)
            case e.ToolStarted():
                site, tool = (event.node_id, event.call_id, event.tool), self._stage.tools[event.tool]
                self._start(event.call_id, self._tools.run, state, site, tool, event.arguments)
                self._limit(event.call_id, tool.timeout, lambda: self._tools.timed_out(site, tool))
            case e.ApprovalChecking():
                site = event.node_id, event.call_id, event.tool
                self._start(event.call_id, self._tools.check, state, site)
                self._limit(event.call_id, CHECK_SECONDS, lambda: e.ApprovalChecked(*site[:2], True, "timed out"))
            case e.ToolCompleted() | e.ToolFailed() | e.ToolInterrupted() | e.ApprovalChecked():
                self._drop(event.call_id)
            case e.MemoryRecalling():
                self._start(event.node_id, recall_for, self._host, self._stage, state, event.node_id)
            case e.MemoryRecalled():
                self._drop(event.node_id)
            case e.NodeCompleted() | e.NodeFailed():
                self._models.forget(event.node_id)

    def results(self, state: RunState) -> Iterator[e.Event]:
        """An event for each action that has finished. Apply each before asking for the next."""
        finished, self.finished = self.finished, {}
        for key, outcome in finished.items():
            del self._tasks[key]
            yield outcome if isinstance(outcome, e.Event) else self._models.event_for(state, state.nodes[key], outcome)

    def drop_all(self) -> None:
        for key in [*self._tasks, *self._timers]:
            self._drop(key)

    def _start(self, key: str, work: Callable[P, Awaitable[Outcome]], *args: P.args, **kwargs: P.kwargs) -> None:
        async def perform() -> None:
            self.unstarted = False
            outcome = await work(*args, **kwargs)
            if self._tasks.get(key) is task:
                self._finish(key, outcome)

        self.unstarted = True
        if self._stage.tracer:
            with self._stage.tracer.within(key):
                task = self._tasks[key] = self._loop.create_task(perform())
        else:
            task = self._tasks[key] = self._loop.create_task(perform())

    def _limit(self, key: str, seconds: float, outcome: Callable[[], Outcome]) -> None:
        self._timers[key] = self._host.clock.call_later(seconds, lambda: self._finish(key, outcome(), cancel=True))

    def _finish(self, key: str, outcome: Outcome, *, cancel: bool = False) -> None:
        if key in self._tasks and key not in self.finished:
            self.finished[key] = outcome
            self._wake()
            if cancel:
                self._tasks[key].cancel()

    def _drop(self, key: str) -> None:
        self.finished.pop(key, None)
        if task := self._tasks.pop(key, None):
            task.cancel()
        if timer := self._timers.pop(key, None):
            timer.cancel()
