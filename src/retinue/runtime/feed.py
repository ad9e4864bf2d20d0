"""A reader's view of a drive in this process."""

import asyncio
import sys

from retinue.kernel.events import Event


class Feed:
    """The driver never waits for a reader: what has not been taken yet piles up here.

    Past `most` events the feed is `lagged`: it takes no more, and its reader has to catch up from the store.
    """

    __slots__ = ("_closed", "_events", "_loop", "_most", "_waiter", "lagged")

    def __init__(self, most: int = sys.maxsize) -> None:
        self._events: list[Event] = []
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._closed, self._most, self.lagged = False, most, False

    def put(self, event: Event) -> None:
        if len(self._events) < self._most:
            self._events.append(event)
            if self._waiter:
                self._wake()
        else:
            self._closed, self._most, self.lagged = True, 0, True

    def close(self) -> None:
        self._closed = True
        self._wake()

    async def take(self) -> list[Event]:
        """All that has come since the last call; empty once the drive is over."""
        if not self._events and not self._closed:
            self._waiter = self._loop.create_future()
            await self._waiter
        events, self._events = self._events, []
        return events

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)
