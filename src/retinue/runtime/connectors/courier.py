"""Works through the outbox. Each endpoint has lanes of its own, so a slow one holds up no other."""

import asyncio
import random
from collections import Counter
from contextlib import suppress

from msgspec.structs import replace

from retinue.errors import NotFound, StoreError
from retinue.kernel.events import Event
from retinue.runtime import audit
from retinue.runtime.connectors import sending
from retinue.runtime.connectors.sending import Outcome
from retinue.runtime.host import Host
from retinue.runtime.stage import log
from retinue.store import connectors, outbox, runs
from retinue.store.connectors import Stored
from retinue.store.outbox import Claim
from retinue.store.runs import RunInfo
from retinue.store.sql import Transaction

HOUR = 3600
RETRY_SECONDS = (5, 60, 300, HOUR // 2, 2 * HOUR, 5 * HOUR, 8 * HOUR, 8 * HOUR)
CLAIM_SECONDS = 4 * sending.TIMEOUT_SECONDS
LANES = 8
SHARED_LANES = 200
"""An endpoint's first lane is always there. The others come out of these."""
POLL_SECONDS = 0.2
DRAIN_SECONDS = 1
KEPT_SECONDS = 30 * 24 * HOUR
PRUNED_AT_ONCE = 1000


class Courier:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._attempts: dict[asyncio.Task[None], Claim] = {}
        self._lane_freed = asyncio.Event()

    async def deliver(self) -> float:
        """Goes on until it is cancelled, so that the attempts under way end with it."""
        try:
            while True:
                self._lane_freed.clear()
                try:
                    await self._claim()
                except StoreError as error:
                    log.warning("The outbox could not be read: %s", error)
                    await asyncio.sleep(1)
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS):
                        await self._lane_freed.wait()
        finally:
            await self._hand_back()

    async def prune(self) -> float:
        pruned = await self._host.db.write(outbox.prune(self._now() - KEPT_SECONDS, PRUNED_AT_ONCE))
        return 0 if pruned == PRUNED_AT_ONCE else HOUR

    def _now(self) -> float:
        return self._host.clock.now().timestamp()

    async def _claim(self) -> None:
        host, room = self._host, {}
        owed = await host.db.read(outbox.owed(host.catalog.config.name, self._now()))
        busy = Counter(held.connector for held in self._attempts.values())
        spare = SHARED_LANES - busy.total()
        for connector in sorted(owed, key=busy.__getitem__):
            if (lanes := min(LANES - busy[connector], max(spare, int(not busy[connector])))) > 0:
                room[connector], spare = lanes, spare - lanes
        now = self._now()
        for held in await host.db.write(outbox.claim(room, now, now + CLAIM_SECONDS)) if room else ():
            self._attempts[task := asyncio.create_task(self._attempt(held))] = held
            task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        held = self._attempts.pop(task)
        self._lane_freed.set()
        if not task.cancelled() and (error := task.exception()):
            trace = None if isinstance(error, StoreError) else error
            log.warning("%s is tried again in %d s: %s", held.id, CLAIM_SECONDS, error, exc_info=trace)

    async def _attempt(self, held: Claim) -> None:
        host = self._host
        if found := await host.db.read(_contents(held)):
            stored, run, event = found
            outcome = await sending.send(host, stored, held.id, sending.payload(stored.connector, run, event))
            now, wait = self._now(), _retry_wait(held, outcome)
            await host.db.write(outbox.settle(held, now, outcome.response, outcome.error, wait and now + wait))
            if outcome.response == 410:
                action = audit.action(host, "connector.disabled", held.connector, stored.connector.tenant)
                with suppress(NotFound):
                    gone = connectors.disable(held.connector, "Its endpoint answered 410 Gone.", now)
                    await audit.write(host, gone, replace(action, actor="worker", user=None))

    async def _hand_back(self) -> None:
        """Or the next process would have to wait for our claims to run out."""
        if self._attempts:
            await asyncio.wait(self._attempts, timeout=DRAIN_SECONDS)
        if unfinished := dict(self._attempts):
            for task in unfinished:
                task.cancel()
            await asyncio.wait(unfinished)
            releases = [self._host.db.write(outbox.release(held, self._now())) for held in unfinished.values()]
            await asyncio.gather(*releases, return_exceptions=True)


def _contents(held: Claim) -> Transaction[tuple[Stored, RunInfo, Event] | None]:
    """None if the connector or the run has been removed since it was claimed."""
    stored, rows = (yield from connectors.find(id=held.connector)), (yield from runs.select("key = $1", (held.run,)))
    if not stored or not rows:
        return None
    (event,) = yield from runs.journal(held.run, rows[0].info.id, held.seq - 1, 1)
    return stored, rows[0].info, event


def _retry_wait(held: Claim, outcome: Outcome) -> float | None:
    if outcome.error is None or outcome.response == 410 or held.attempts > len(RETRY_SECONDS):
        return None
    wait = max(RETRY_SECONDS[held.attempts - 1], min(outcome.retry_after, RETRY_SECONDS[-1]))
    return wait * random.uniform(1, 1.1)  # So that those which failed together do not come back together.
