"""Removing runs: when they are old, and when their owner asks."""

import asyncio

from retinue.errors import StoreError
from retinue.runtime import audit, dispatch
from retinue.runtime.host import Host
from retinue.runtime.stage import log
from retinue.store import removal
from retinue.store.audit import last
from retinue.store.mail import Cancel

BATCH = 200
PRUNE_EVERY_SECONDS = 3600
SCRUB_EVERY_SECONDS = 86400
ERASED, SCRUBBED = "data.erased", "store.scrubbed"


async def prune(host: Host, seconds: float, app: str | None, tenant: str | None) -> int:
    cutoff = host.clock.now().timestamp() - seconds
    candidates, count = await host.db.read(removal.stale(cutoff, app, tenant)), 0
    for start in range(0, len(candidates), BATCH):  # In short transactions, between which runs go on.
        count += await host.db.write(removal.prune(candidates[start : start + BATCH], cutoff))
    if count:
        pruned = audit.action(host, "runs.pruned", str(count), tenant)
        await audit.write(host, removal.drop_unused({row[1] for row in candidates}), pruned, every_app=True)
    return count


async def keep_pruned(host: Host, seconds: float) -> None:
    while True:
        timer = host.clock.call_later(PRUNE_EVERY_SECONDS, (due := asyncio.Event()).set)
        try:
            try:
                await prune(host, seconds, host.catalog.config.name, None)
            except StoreError as error:
                log.warning("Old runs were not pruned: %s", error)
            await due.wait()
        finally:
            timer.cancel()


async def erase(host: Host, tenant: str, user: str | None, conversation: str | None, *, scrub: bool = True) -> int:
    """Without `scrub` that is left to a worker: it rewrites the whole store, and meanwhile nobody else can write."""
    # Cancelling first closes open requests, and settles them in the ledger.
    live = [row for row in await host.db.read(removal.owned(tenant, user, conversation)) if not row.ended]
    for start in range(0, len(live), BATCH):
        cancels = (dispatch.send(host, row, Cancel("Its data is being erased.")) for row in live[start : start + BATCH])
        await asyncio.gather(*cancels, return_exceptions=True)  # A damaged run cannot be cancelled, but must still go.
    what = "conversation" if conversation else "user" if user else "tenant"
    erasing = removal.erase(tenant, user, conversation)
    count = await audit.write(host, erasing, audit.action(host, ERASED, what, tenant), every_app=True)
    host.pasts.clear()
    host.keys_seen = {}
    await host.refresh(now=True)
    try:
        if scrub:
            await _scrub(host)
    except StoreError as error:
        raise StoreError(f"the runs are deleted, but may linger in free pages until you erase again: {error}") from None
    return count


async def scrub_if_needed(host: Host) -> float:
    (erased, _), (scrubbed, when) = await host.db.read(last(ERASED)), await host.db.read(last(SCRUBBED))
    if erased > scrubbed and host.clock.now().timestamp() > when + SCRUB_EVERY_SECONDS:
        await _scrub(host)
    return 600


async def _scrub(host: Host) -> None:
    erased = await host.db.read(last(ERASED))
    await host.db.scrub()
    if erased == await host.db.read(last(ERASED)):  # A later erasure still needs its own.
        await audit.write(host, None, audit.action(host, SCRUBBED), every_app=True)
