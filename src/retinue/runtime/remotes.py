"""An app's remote agents: a tool for each, and an end to the remote task of a call that is given up.

A run can be cancelled while it waits, when no tool is running, and by any process. So it is not the tool that cancels
a task, but whoever commits the event that ends its call.
"""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Any

from retinue.definitions.limits import seconds
from retinue.definitions.remote import RemoteAgent
from retinue.definitions.shape import Shape
from retinue.definitions.tool import Tool
from retinue.errors import DefinitionError, RetinueError
from retinue.kernel import events as e
from retinue.kernel.state import RunState
from retinue.runtime.connectors.credentials import unlock
from retinue.runtime.driver import Driver
from retinue.runtime.feed import Feed
from retinue.runtime.host import Host
from retinue.runtime.stage import log
from retinue.tools.a2a import Errand
from retinue.tools.context import Context

CLOSING_SECONDS = 5
"""How long an app that is closing waits for its last requests."""
_TASK = {"type": "object", "properties": {"task": {"type": "string"}}, "required": ["task"]}
_GOES_ON = "question", "outcome_unknown", "shutdown", "crash"
"""After these interruptions the call may be taken up again, and wants the same task."""


class Remotes:
    """Only an app that has remote agents has this, so no other pays for following its drives."""

    def __init__(self, host: Host) -> None:
        self._host, catalog = host, host.catalog
        self._remotes = {each.tool: each for each in catalog.targets.values() if isinstance(each, RemoteAgent)}
        self._drives: dict[str, _Drive] = {}
        self._chores: set[asyncio.Task[Any]] = set()
        for name, remote in self._remotes.items():
            if name in catalog.tools:
                problem = f'the tool "{name}" has the name that the remote agent "{remote.name}" needs for its own.'
                raise DefinitionError(problem, ("agents", remote.name))
            ask, timeout = partial(self._ask, remote), seconds(remote.timeout)
            catalog.tools[name] = Tool(
                name, remote.description, _TASK, ask, Shape(_TASK).validate, ask, timeout=timeout, address=remote.card
            )

    def follow(self, driver: Driver) -> None:
        run_id = driver.journal.state.id
        drive = self._drives[run_id] = _Drive(self, self._waiting(driver.journal.state))
        driver.subscribe(drive)
        driver.task.add_done_callback(lambda _: self._drives.get(run_id) is drive and self._drives.pop(run_id))

    def give_up(self, errand: Errand | None, run_id: str) -> None:
        async def cancel(errand: Errand) -> None:
            try:
                await errand.cancel()
            except RetinueError as error:
                log.warning("A remote task of %s was not cancelled: %s", run_id, error)

        if errand:
            self._spawn(cancel(errand))

    def _waiting(self, state: RunState) -> dict[str, Errand]:
        """The tasks that have asked a question. Those in a fork are its source's to cancel."""
        return {
            job.call.id: self._errand(self._remotes[job.call.name], state.started.tenant, job.question.state)
            for node in state.nodes.values()
            for job in (*node.todo, *node.open.values())
            if job.question and job.call.name in self._remotes and not job.origin
        }

    async def _ask(self, remote: RemoteAgent, ctx: Context[Any], arguments: dict[str, Any]) -> Any:
        errand = self._errand(remote, ctx.tenant, ctx.answer and ctx.answer.state)
        self._drives[ctx.run_id].errands[ctx.idempotency_key.rpartition(".")[2]] = errand
        return await errand.run(arguments["task"], ctx.idempotency_key, ctx.answer)

    def _errand(self, remote: RemoteAgent, tenant: str, asked: Any) -> Errand:
        return Errand(remote, partial(unlock, self._host), tenant, self._spawn, asked)

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self._chores.add(task := asyncio.create_task(work))
        task.add_done_callback(self._chores.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # Its call may be gone by now.
        return task

    async def close(self) -> None:
        if self._chores and (late := (await asyncio.wait(self._chores, timeout=CLOSING_SECONDS))[1]):
            for task in late:
                task.cancel()
            await asyncio.wait(late)


class _Drive(Feed):
    """Reads one drive's events as they are committed, and keeps none. `errands` are by their calls' ids."""

    def __init__(self, remotes: Remotes, errands: dict[str, Errand]) -> None:
        super().__init__()
        self._remotes, self.errands = remotes, errands

    def put(self, event: e.Event) -> None:
        if isinstance(event, e.ToolCompleted):
            self.errands.pop(event.call_id, None)
        elif isinstance(event, e.ToolFailed | e.ToolInterrupted) and event.reason not in _GOES_ON:
            self._remotes.give_up(self.errands.pop(event.call_id, None), event.run_id)
