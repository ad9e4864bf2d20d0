"""API keys, by their hash."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from retinue.store.runs import matching
from retinue.store.sql import Transaction


class Key(Struct, frozen=True, rename="camel"):
    """Without a `tenant` it is the operator's."""

    id: str
    name: str
    tenant: str | None
    user: str | None
    scopes: tuple[str, ...]
    context: dict[str, Any]
    created: datetime
    expires: datetime | None = None
    revoked: datetime | None = None

    def is_live(self, now: datetime) -> bool:
        return self.revoked is None and (self.expires is None or now < self.expires)


def add(app: str, key: Key, digest: str) -> Transaction[None]:
    row = key.id, app, key.tenant or "", key.user or "", digest, msgspec.json.encode(key)
    yield "INSERT INTO api_keys VALUES ($1, $2, $3, $4, $5, $6)", row


def newest(limit: int, before: str | None, **filters: object) -> Transaction[list[Key]]:
    where, values = matching(**filters)
    if before is not None:
        where, values = f"{where} AND id < ${len(values) + 1}", (*values, before)
    rows = yield f"SELECT body FROM api_keys WHERE {where} ORDER BY id DESC LIMIT {limit:d}", values
    return [msgspec.json.decode(body, type=Key) for (body,) in rows]


def change(key_id: str, edit: Callable[[Key], Key]) -> Transaction[None]:
    for key in (yield from newest(1, None, id=key_id)):
        yield "UPDATE api_keys SET body = $2 WHERE id = $1", (key_id, msgspec.json.encode(edit(key)))


def erase(tenant: str, user: str | None) -> Transaction[None]:
    where, values = matching(tenant=tenant, user_id=user)
    yield f"DELETE FROM api_keys WHERE {where}", values
    if user is None:
        yield "DELETE FROM provider_keys WHERE tenant = $1", (tenant,)
