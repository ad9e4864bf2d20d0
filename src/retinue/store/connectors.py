"""Connectors, with their secrets hashed or sealed."""

from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from retinue.errors import Conflict, NotFound
from retinue.store import outbox
from retinue.store.runs import matching
from retinue.store.sql import Row, Transaction

Kind = Literal["inbound", "outbound", "credential"]
Auth = Literal["token", "signature"]


class Connector(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """Without a `tenant` it is the operator's. `disabled` says why it is; an inbound one listens at `path`."""

    id: str
    kind: Kind
    name: str
    tenant: str | None
    created: datetime
    disabled: str | None = None
    grace_until: datetime | None = None
    path: str | None = None
    auth: Auth | None = None
    target: str | None = None
    user: str | None = None
    conversation: str | None = None
    context: dict[str, Any] = {}
    expires: datetime | None = None
    when: str | None = None
    input: str | None = None
    params: dict[str, Any] = {}
    url: str | None = None
    events: tuple[str, ...] = ()
    allow_addresses: tuple[str, ...] = ()
    origin: str | None = None

    def has_expired(self, now: datetime) -> bool:
        return self.expires is not None and now >= self.expires


class Stored(Struct, frozen=True):
    connector: Connector
    secret: bytes
    old_secret: bytes | None

    def secrets(self, now: datetime) -> list[bytes]:
        """Those that work, newest first."""
        until = self.connector.grace_until
        return [self.secret, self.old_secret] if self.old_secret and until and now < until else [self.secret]


def add(app: str, new: Connector, secret: bytes, most: int) -> Transaction[None]:
    owner, events = new.tenant or "", f" {' '.join(new.events)} " if new.events else None
    sql = "SELECT count(*) FROM connectors WHERE tenant = $1 AND app = $2 AND kind = $3"
    if (yield sql, (owner, app, new.kind))[0][0] >= most:
        raise Conflict(f"there are already {most} connectors of the kind {new.kind}, which is the most. Remove one.")
    added = yield (
        """INSERT INTO connectors (id, app, tenant, user_id, name, kind, events, body, secret)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING RETURNING id""",
        (new.id, app, owner, new.user or "", new.name, new.kind, events, msgspec.json.encode(new), secret),
    )
    if not added:
        raise Conflict(f'there is already a connector named "{new.name}".')


def newest(limit: int, before: str | None, **filters: object) -> Transaction[list[Stored]]:
    where, values = matching(**filters)
    if before is not None:
        where, values = f"{where} AND id < ${len(values) + 1}", (*values, before)
    columns = "body, disabled, grace_until, secret, old_secret"
    rows = yield (
        f"SELECT {columns} FROM connectors WHERE {where} ORDER BY id DESC LIMIT ${len(values) + 1}",
        (*values, limit),
    )
    return [_stored(row) for row in rows]


def find(**filters: object) -> Transaction[Stored | None]:
    return next(iter((yield from newest(1, None, **filters))), None)


def _stored(row: Row) -> Stored:
    body, disabled, until, *secrets = row
    grace_until = until and datetime.fromtimestamp(until, UTC)
    return Stored(
        replace(msgspec.json.decode(body, type=Connector), disabled=disabled, grace_until=grace_until), *secrets
    )


def rotate(connector_id: str, secret: bytes, grace_until: float | None) -> Transaction[None]:
    old = "NULL" if grace_until is None else "secret"
    yield from _change(connector_id, f"old_secret = {old}, secret = $2, grace_until = $3", secret, grace_until)


def enable(connector_id: str) -> Transaction[None]:
    yield from _change(connector_id, "disabled = NULL")


def disable(connector_id: str, why: str, now: float) -> Transaction[None]:
    yield from _change(connector_id, "disabled = $2", why)
    yield from outbox.give_up(connector_id, "The connector was disabled.", now)


def _change(connector_id: str, columns: str, *values: object) -> Transaction[None]:
    if not (yield f"UPDATE connectors SET {columns} WHERE id = $1 RETURNING id", (connector_id, *values)):
        raise NotFound(f"the connector {connector_id} has been removed.")


def remove(**filters: object) -> Transaction[None]:
    where, values = matching(**filters)
    removed = yield f"DELETE FROM connectors WHERE {where} RETURNING id", values
    yield "DELETE FROM deliveries WHERE connector = $1", removed


def erase(tenant: str, user: str | None) -> Transaction[None]:
    """What the operator's connectors were sent about them goes with their runs."""
    yield from remove(tenant=tenant, user_id=user)
