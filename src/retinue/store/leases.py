"""A run has one driver at a time: the holder of its lease."""

import asyncio
import time
from collections.abc import Callable

from msgspec import Struct

from retinue.errors import Conflict
from retinue.store.database import Database
from retinue.store.runs import RunRow
from retinue.store.sql import Transaction

LEASE_SECONDS = 6.0
RENEWALS = 4


class Lease(Struct):
    run_id: str
    tenant: str
    user: str
    key: int = 0
    """0 until the run is stored."""
    epoch: int = 1
    until: float = 0

    def lost(self) -> Conflict:
        return Conflict(f"another process has taken over {self.run_id}, so this one has stopped driving it.")


def expiry() -> float:
    """When a lease that is taken or renewed now runs out."""
    return time.time() + LEASE_SECONDS


def acquire(run: RunRow, *, to_drive: bool = False) -> Transaction[Lease | None]:
    """None while somebody else holds it. Should its driver die, a run that nobody attends is then due."""
    until = expiry()
    rows = yield (
        """UPDATE runs SET epoch = epoch + 1, lease_until = $3,
            due = CASE WHEN attended < $4 THEN coalesce(due, $2) ELSE due END
        WHERE key = $1 AND (lease_until IS NULL OR lease_until < $2) RETURNING epoch""",
        (run.key, time.time(), until, int(to_drive)),
    )
    return Lease(run.info.id, run.info.tenant, run.info.user or "", run.key, rows[0][0], until) if rows else None


def release(lease: Lease) -> Transaction[None]:
    yield "UPDATE runs SET lease_until = NULL WHERE key = $1 AND epoch = $2", (lease.key, lease.epoch)


def renew(leases: list[Lease]) -> Transaction[list[Lease]]:
    """Returns those that were lost."""
    until, by_key = expiry(), sorted(leases, key=lambda lease: lease.key)
    rows = yield (
        "UPDATE runs SET lease_until = $3 WHERE key = $1 AND epoch = $2 AND lease_until IS NOT NULL RETURNING key",
        [(lease.key, lease.epoch, until) for lease in by_key],
    )
    kept = {key for (key,) in rows}
    for lease in leases:
        if lease.key in kept:
            lease.until = until
    return [lease for lease in leases if lease.key not in kept]


def _news() -> Transaction[tuple[set[int], int]]:
    mail = yield "SELECT DISTINCT run FROM inbox", ()
    ((switch,),) = yield "SELECT coalesce(max(id), 0) FROM switches", ()
    return {key for (key,) in mail}, switch


class Keeper:
    """Renews this process's leases off the event loop, and wakes a driver when there is news for it."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._loop = asyncio.get_running_loop()
        self._held: dict[int, tuple[Lease, Callable[[], None]]] = {}
        self._switch = 0

    def keep(self, lease: Lease, on_news: Callable[[], None]) -> None:
        self._held[lease.key] = lease, on_news
        self._db.set_chore(self._tend)

    def drop(self, lease: Lease) -> None:
        if (held := self._held.get(lease.key)) and held[0] is lease:
            del self._held[lease.key]

    def _tend(self) -> bool:
        held = self._held.copy()
        if not held:
            return False
        woken, switch = self._db.run_here(_news(), writes=False)
        if switch != self._switch:
            woken, self._switch = set(held), switch
        left = min(lease.until for lease, _ in held.values()) - time.time()
        if left < LEASE_SECONDS * (1 - 1 / RENEWALS):
            woken.update(lease.key for lease in self._db.run_here(renew([lease for lease, _ in held.values()])))
        for key in woken & held.keys():
            self._loop.call_soon_threadsafe(held[key][1])
        return True
