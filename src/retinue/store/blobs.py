"""Attachments' bytes, kept once for each user, for as long as one of that user's runs refers to them."""

from collections.abc import Iterable, Mapping

from retinue.errors import StoreError
from retinue.kernel.events import Event, RunStarted, ToolCompleted
from retinue.store.sql import Transaction, lock


def put(key: int, owner: tuple[str, str], blobs: Mapping[str, bytes]) -> Transaction[None]:
    yield lock("pins", owner[0], shared=True)
    yield (
        "INSERT INTO blobs VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        [(*owner, *item) for item in blobs.items()],
    )
    yield (
        "INSERT INTO blob_uses VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        [(key, *owner, hash_) for hash_ in blobs],
    )


def get(owner: tuple[str, str], hashes: Iterable[str]) -> Transaction[dict[str, bytes]]:
    wanted = [(*owner, hash_) for hash_ in set(hashes)]
    rows = yield "SELECT hash, body FROM blobs WHERE tenant = $1 AND user_id = $2 AND hash = $3", wanted
    if len(rows) < len(wanted):
        raise StoreError("the store is damaged: an attachment is missing.")
    return dict(rows)


def drop_unused(tenant: str) -> Transaction[None]:
    used = (
        "SELECT 1 FROM blob_uses AS u WHERE (u.tenant, u.user_id, u.hash) = (blobs.tenant, blobs.user_id, blobs.hash)"
    )
    yield f"DELETE FROM blobs WHERE tenant = $1 AND NOT EXISTS ({used})", (tenant,)


def hashes_in(journal: Iterable[Event]) -> set[str]:
    """Those that a run brought in itself."""
    own = (item for event in journal if isinstance(event, RunStarted | ToolCompleted) for item in event.attachments)
    return {item.hash for item in own if not item.url}
