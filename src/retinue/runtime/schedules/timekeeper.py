"""A worker's watch over the schedules: it finds those that are due, and gives each a task of its own."""

import asyncio
import time
from contextlib import suppress

from retinue.errors import RetinueError, StoreError
from retinue.runtime.host import Host
from retinue.runtime.options import new_id
from retinue.runtime.schedules.declared import Declared
from retinue.runtime.schedules.firing import fire
from retinue.runtime.schedules.planning import SET_BACK_SECONDS
from retinue.runtime.stage import log
from retinue.store import editions, schedules
from retinue.store.sql import Transaction

AT_ONCE = 25
PATIENCE_SECONDS = 0.25
"""How long a batch may take before the next one starts beside it."""
HEARTBEAT_SECONDS = editions.ALIVE_SECONDS / 3


class Timekeeper:
    def __init__(self, host: Host, declared: Declared) -> None:
        self._host, self._declared, self._id = host, declared, new_id("worker")
        self._firing: dict[str, asyncio.Task[None]] = {}
        self._since: float | None = None
        self._leader: str | None = None
        self._next_beat = 0.0

    async def keep_time(self) -> float:
        """The duty. It does its own waiting, so that it follows the app's clock and can hand over when cancelled."""
        clock = self._host.clock
        try:
            while True:
                timer = clock.call_later(1 - clock.now().microsecond / 10**6, (woken := asyncio.Event()).set)
                try:
                    await self._sweep()
                    with suppress(TimeoutError):  # A test's clock may stand still while runs end.
                        async with asyncio.timeout(1):
                            await woken.wait()
                finally:
                    timer.cancel()
        except asyncio.CancelledError:
            await self._hand_over()
            raise

    async def fire_due(self) -> None:
        await self._sweep()
        if self._firing:
            await asyncio.wait(self._firing.values())

    async def _sweep(self) -> None:
        host, declared = self._host, self._declared
        while not host.closing:
            await self._attend()
            now = host.clock.now().timestamp()
            wanting = schedules.wanting(declared.app, declared.edition, now, now + SET_BACK_SECONDS, AT_ONCE)
            if not (ids := await host.db.read(wanting)):
                return
            held = await host.db.write(schedules.hold(ids, self._id))
            if batch := {each: asyncio.create_task(self._fire(each)) for each in held if each not in self._firing}:
                self._firing |= batch
                await asyncio.wait(batch.values(), timeout=PATIENCE_SECONDS)

    async def _fire(self, schedule_id: str) -> None:
        try:
            await fire(self._host, self._declared, schedule_id, self._id)
        except Exception as error:  # It is tried again when its hold runs out.
            if not self._host.closing:
                log.warning("%s could not fire: %s", schedule_id, error, exc_info=not isinstance(error, RetinueError))
        finally:
            del self._firing[schedule_id]

    async def _attend(self) -> None:
        """Says that this worker is alive, and puts its edition in force if that leads."""
        db, declared = self._host.db, self._declared
        since = self._since = self._since or time.time()
        leader = await db.read(editions.leading(declared.app))
        if leader == self._leader and time.monotonic() < self._next_beat:
            return
        installed = await db.read(editions.installed(declared.app))
        if declared or leader or installed:  # An app that has never had any writes nothing.
            leader = await db.write(self._beat(since, self._host.clock.now().timestamp()))
        self._leader, self._next_beat = leader, time.monotonic() + HEARTBEAT_SECONDS

    def _beat(self, since: float, now: float) -> Transaction[str | None]:
        declared = self._declared
        yield from editions.attend(self._id, declared.app, declared.edition, since)
        if (leader := (yield from editions.leading(declared.app))) == declared.edition:
            yield from declared.install(now)
        return leader

    async def _hand_over(self) -> None:
        for task in self._firing.values():
            task.cancel()
        if self._firing:
            await asyncio.wait(self._firing.values())
        self._firing.clear()  # A task that was cancelled before it began has not removed itself.
        self._since, self._next_beat = None, 0
        with suppress(StoreError):  # Then the others wait until they see that we are gone.
            await self._host.db.write(self._leave())

    def _leave(self) -> Transaction[None]:
        yield from schedules.release(self._id)
        yield from editions.leave(self._id)
