"""Drives the runs that no caller attends, fairly among tenants, and does an app's chores."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from os import PathLike
from random import random
from typing import Any, Self

from retinue.errors import Conflict, InputError, MissingExtra, NotFound, Refused, RetinueError, StoreError
from retinue.kernel.world import Stop
from retinue.runtime import dispatch
from retinue.runtime.driver import Driver
from retinue.runtime.host import Host
from retinue.runtime.stage import log
from retinue.store import due
from retinue.store.database import is_postgres
from retinue.store.runs import RunRow
from retinue.store.sql import Transaction

SLOTS = 2000
TENANT_SLOTS = 100
CLAIMS_AT_ONCE = 50
"""So that a backlog starts in steps, between which other tenants get their turn."""
RETRY_SECONDS = (1, 2, 4, 60)
Duty = Callable[[], Awaitable[float]]
"""A chore. It returns how many seconds may pass before it is done again."""


class Worker:
    """It works while inside `async with`. Leaving drains the app."""

    def __init__(
        self, host: Host, duties: Iterable[Duty], drain: Callable[[], Awaitable[None]], slots: int, tenant_slots: int
    ) -> None:
        if min(slots, tenant_slots) < 1:
            raise InputError("a worker needs at least one slot.")
        self._host, self._duties, self._drain = host, [self._expire_approvals, *duties], drain
        self.slots, self.tenant_slots = slots, tenant_slots
        self._running: Counter[str] = Counter()
        self._taken: dict[str, asyncio.Future[Any]] = {}
        self._behind: set[str] = set()
        """The tenants that have runs waiting for a slot."""
        self._served: dict[str, float] = {}
        self._failures: Counter[str] = Counter()
        self._wanted = asyncio.Event()

    async def __aenter__(self) -> Self:
        host = self._host
        if host.worker:
            raise InputError("this app already has a worker.")
        host.worker, self._stop_listening = self, host.bulletin.listen(self._wanted.set)
        self._wanted.set()
        self._tasks = [asyncio.create_task(self._keep_doing(duty)) for duty in (self._claim, *self._duties)]
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._drain()
        self._host.worker = None
        self._stop_listening()

    async def stop(self) -> None:
        """Takes on no more. The drives that it has end as the app drains."""
        for task in self._tasks:
            task.cancel()
        await asyncio.wait([*self._tasks, *self._taken.values()])

    @property
    def busy(self) -> int:
        return len(self._taken)

    def has_room(self, tenant: str) -> bool:
        """Whether a new run may skip the queue."""
        return self._room(tenant) > 0 and tenant not in self._behind and not self._host.closing

    def hold(self, run_id: str, tenant: str, work: asyncio.Future[Any], *, then_claim: bool) -> None:
        """Keeps a slot until that work is done. With `then_claim`, its end may have made another run due."""

        def free(_: object) -> None:
            del self._taken[run_id]
            self._running[tenant] -= 1
            if not self._running[tenant]:
                del self._running[tenant]
            if self._behind or then_claim:
                self._wanted.set()

        self._taken[run_id] = work
        self._running[tenant] += 1
        work.add_done_callback(free)

    async def drive(self, row: RunRow) -> None:
        """One drive of a run that is due, unless somebody else is quicker. If that fails, the run stays due."""
        host, run_id = self._host, row.info.id
        try:
            if driver := await self._take(row):
                await asyncio.shield(driver.task)
            del self._failures[run_id]
        except (Conflict, NotFound):  # Another process took it over, or it was erased.
            del self._failures[run_id]
        except Exception as error:
            if isinstance(error, Refused):
                wait = (error.retry_after or 1) + random() / 2  # Or runs that refused each other would again.
            else:
                wait = RETRY_SECONDS[min(self._failures[run_id], len(RETRY_SECONDS) - 1)]
                self._failures[run_id] += 1
                expected = isinstance(error, RetinueError)
                log.warning("%s is tried again in %d s: %s", run_id, wait, error, exc_info=not expected)
            with suppress(StoreError):
                await host.db.write(due.postpone(row.key, time.time() + wait))

    async def _take(self, row: RunRow) -> Driver | None:
        try:
            return await dispatch.take_due(self._host, row)
        except (Refused, StoreError):
            raise
        except RetinueError as error:  # Such as a missing key, or an MCP server that is down.
            if self._failures[row.info.id] < len(RETRY_SECONDS) - 1:
                raise RetinueError(str(error)) from None  # Or a NotFound would pass for the run's own.
            return await dispatch.take_due(self._host, row, halt=Stop("not_ready", str(error)))

    def _room(self, tenant: str) -> int:
        return min(self.slots - len(self._taken), self.tenant_slots - self._running[tenant])

    async def _keep_doing(self, duty: Duty) -> None:
        while True:
            try:
                pause = await duty()
            except Exception as error:
                log.warning("A chore failed: %s", error, exc_info=not isinstance(error, RetinueError))
                pause = 1
            await asyncio.sleep(pause)

    async def _claim(self) -> float:
        """Whoever has the fewest runs going gets the next slot, and among equals whoever got one longest ago."""
        await self._wanted.wait()
        self._wanted.clear()
        waiting, claimed = await self._host.db.read(self._waiting(time.time())), 0
        while claimed < CLAIMS_AT_ONCE and (ready := [t for t, rows in waiting.items() if rows and self._room(t) > 0]):
            tenant = min(ready, key=lambda name: (self._running[name], self._served.get(name, 0)))
            row, self._served[tenant] = waiting[tenant].pop(0), time.monotonic()
            if row.info.id not in self._taken:
                claimed += 1
                work = asyncio.create_task(self.drive(row))
                self.hold(row.info.id, row.info.tenant, work, then_claim=True)
        self._behind = {tenant for tenant, rows in waiting.items() if rows}
        self._served = {tenant: when for tenant, when in self._served.items() if tenant in waiting}
        if claimed == CLAIMS_AT_ONCE:
            self._wanted.set()
        return 0.005 if self._behind else 0

    def _waiting(self, now: float) -> Transaction[dict[str, list[RunRow]]]:
        app, waiting = self._host.catalog.config.name, {}
        tenants = yield from due.tenants(app, now)
        share = CLAIMS_AT_ONCE // max(1, len(tenants)) + 1
        for tenant in tenants:  # One more than can be taken shows that the tenant is behind.
            waiting[tenant] = yield from due.oldest(app, tenant, now, max(0, min(self._room(tenant), share)) + 1)
        return waiting

    async def _expire_approvals(self) -> float:
        host = self._host
        for key in await host.db.read(due.expired(host.catalog.config.name, host.clock.now().timestamp())):
            await host.db.write(due.adopt(key, time.time()))
            self._wanted.set()
        return 1


def worker_for(location: str | PathLike[str] | None) -> type[Worker]:
    if not is_postgres(location):
        return Worker
    try:
        from retinue.runtime.cluster import ClusterWorker
    except ModuleNotFoundError:
        raise MissingExtra("PostgreSQL", "cluster") from None
    return ClusterWorker
