"""A worker on PostgreSQL, whose runs come from a DBOS queue that is partitioned by tenant."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Self

from retinue.errors import StoreError
from retinue.runtime import engine
from retinue.runtime.worker import Worker
from retinue.store import due, runs
from retinue.store.postgres import Postgres, jobs

SWEEP_SECONDS = 1.0
BOUNCE_SECONDS = 0.25
RECORDING_SECONDS = 0.004, 0.008, 0.016, 0.032, 0.064, 0.128
"""DBOS counts a slot as free only once it has recorded the job's end, and does not say when that is."""


class ClusterWorker(Worker):
    async def __aenter__(self) -> Self:
        db, self._loop = self._host.db, asyncio.get_running_loop()
        assert isinstance(db, Postgres)
        self._app, self._jobs = self._host.catalog.config.name, set[asyncio.Task[None]]()
        self._queue = f"{db.address.schema}.{self._app}"
        self._duties += [self._sweep, partial(self._end_frozen, db)]
        self._offered = 0
        await super().__aenter__()
        self._consumer = engine.Consumer(
            db.address.url, db.migrates, self._queue, self.slots, self.tenant_slots, self._offer
        )
        try:
            await asyncio.to_thread(engine.join, self._consumer)
        except BaseException:
            await self.__aexit__()
            raise
        self._wanted.set()
        return self

    async def stop(self) -> None:
        await asyncio.to_thread(engine.leave, self._consumer)
        await super().stop()
        await asyncio.gather(*self._jobs)

    def has_room(self, tenant: str) -> bool:
        """Half the slots are kept for the queue, so that new runs cannot starve those that wait in it."""
        return super().has_room(tenant) and 2 * self.busy < self.slots and 2 * self._running[tenant] < self.tenant_slots

    async def _claim(self) -> float:
        await self._wanted.wait()
        self._wanted.clear()
        engine.wake(self._queue)
        return 0.002

    def _offer(self, run_id: str, done: Callable[[], None]) -> None:
        def start() -> None:
            self._offered += 1
            self._jobs.add(task := asyncio.create_task(self._do_job(run_id, done)))
            task.add_done_callback(self._jobs.discard)

        self._loop.call_soon_threadsafe(start)

    async def _do_job(self, run_id: str, done: Callable[[], None]) -> None:
        """If it leaves its run due and undriven, a sweep enqueues that again."""
        host, was_full = self._host, False
        try:
            with suppress(StoreError):
                row = None if host.closing else await host.db.read(runs.find(run_id))
                if not row or not row.due or row.info.driven or host.closing:
                    return
                if ending := self._taken.get(
                    run_id
                ):  # Its last drive has let go of the lease, but not yet of its slot.
                    await asyncio.wait([ending])
                if self._room(row.info.tenant) <= 0 or run_id in self._taken:
                    await host.db.write(due.postpone(row.key, time.time() + BOUNCE_SECONDS))
                    return
                self.hold(run_id, row.info.tenant, work := asyncio.create_task(self.drive(row)), then_claim=False)
                await work
                was_full = self._room(row.info.tenant) <= 1
        finally:
            done()
            if was_full:
                self._ask_for_more(self._offered, RECORDING_SECONDS)

    def _ask_for_more(self, offered: int, pauses: Sequence[float]) -> None:
        """Until a job comes."""

        def ask() -> None:
            self._wanted.set()
            if self._offered == offered:
                self._ask_for_more(offered, pauses[1:])

        if pauses:
            self._loop.call_later(pauses[0], ask)

    async def _end_frozen(self, db: Postgres) -> float:
        await db.apart(jobs.end_frozen())
        return SWEEP_SECONDS

    async def _sweep(self) -> float:
        if over := await self._host.db.write(jobs.sweep(self._app, self._queue, time.time())):
            await asyncio.to_thread(engine.delete, over)
        return SWEEP_SECONDS
