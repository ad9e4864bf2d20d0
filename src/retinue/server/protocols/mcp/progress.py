"""Who is working, as progress notifications."""

import time
from collections.abc import Awaitable, Callable

from retinue.kernel import events as e

QUIET_SECONDS = 10.0
"""While tokens flow the last message is repeated this often, as clients give up on a call that is silent."""


class Progress:
    def __init__(self, report: Callable[[float, float | None, str], Awaitable[None]]) -> None:
        self._report, self._count, self._message, self._when = report, 0, "", time.monotonic()
        self._names: dict[str, str] = {}

    async def read(self, events: list[e.Event]) -> None:
        for event in events:
            if event.seq and (message := self._describe(event)) and message != self._message:
                await self._say(message)
        if self._message and time.monotonic() > self._when + QUIET_SECONDS:
            await self._say(self._message)

    async def _say(self, message: str) -> None:
        self._count, self._message, self._when = self._count + 1, message, time.monotonic()
        await self._report(self._count, None, message)

    def _describe(self, event: e.Event) -> str | None:
        match event:
            case e.NodeStarted():
                self._names[event.node_id] = event.agent or event.name
            case e.ModelStarted():
                self._names[event.node_id] = event.agent
                return f"{event.agent} is working"
            case e.ToolStarted():
                name = self._names.get(event.node_id)
                return f"{name} is using {event.tool}" if name else f"{event.tool} is running"
        return None
