"""Tenants' own keys for model providers, encrypted."""

from datetime import UTC, datetime

from msgspec import Struct

from retinue.store.entries import Stamp
from retinue.store.sql import Transaction

Sealed = dict[str, dict[str, bytes]]
"""By tenant and provider."""


class ProviderKey(Struct, frozen=True):
    """`hint` is the key's last few characters."""

    provider: str
    hint: str
    updated: datetime


def latest(app: str, known: tuple[Stamp, Sealed]) -> Transaction[tuple[Stamp, Sealed]]:
    (stamp,) = yield "SELECT coalesce(max(id), 0), count(*) FROM provider_keys", ()
    if stamp == known[0]:
        return known
    found: Sealed = {}
    for tenant, provider, sealed in (yield "SELECT tenant, provider, sealed FROM provider_keys WHERE app = $1", (app,)):
        found.setdefault(tenant, {})[provider] = sealed
    return stamp, found


def of(app: str, tenant: str) -> Transaction[list[ProviderKey]]:
    sql = "SELECT provider, hint, time FROM provider_keys WHERE app = $1 AND tenant = $2 ORDER BY provider"
    return [
        ProviderKey(name, hint, datetime.fromtimestamp(when, UTC)) for name, hint, when in (yield sql, (app, tenant))
    ]


def put(app: str, tenant: str, key: ProviderKey, sealed: bytes) -> Transaction[None]:
    yield from remove(app, tenant, key.provider)
    yield (
        "INSERT INTO provider_keys (app, tenant, provider, sealed, hint, time) VALUES ($1, $2, $3, $4, $5, $6)",
        (app, tenant, key.provider, sealed, key.hint, key.updated.timestamp()),
    )


def remove(app: str, tenant: str, provider: str) -> Transaction[None]:
    yield "DELETE FROM provider_keys WHERE app = $1 AND tenant = $2 AND provider = $3", (app, tenant, provider)
