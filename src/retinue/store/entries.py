"""The catalog's stored definitions. A change adds a version; nothing is overwritten."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from retinue.errors import Conflict
from retinue.store.runs import matching
from retinue.store.sql import Row, Transaction

Stamp = tuple[int, int]
"""Changes whenever the stored definitions do."""


class Entry(Struct, frozen=True):
    """One version of a definition. `tenant` is None if it is for all, and `body` is None if it was removed."""

    tenant: str | None
    kind: str
    name: str
    version: int
    body: dict[str, Any] | None
    time: datetime

    @property
    def key(self) -> tuple[str | None, str, str]:
        return self.tenant, self.kind, self.name


def stamp() -> Transaction[Stamp]:
    ((last, count),) = yield "SELECT coalesce(max(id), 0), count(*) FROM definitions", ()
    return last, count


def versions(**filters: object) -> Transaction[list[Entry]]:
    """Oldest first."""
    return _select(*matching(**filters))


def _select(where: str, values: Row, order: str = "id") -> Transaction[list[Entry]]:
    sql = f"SELECT tenant, kind, name, version, body, time FROM definitions AS d WHERE {where} ORDER BY {order}"
    rows = yield sql, values
    return [
        Entry(tenant or None, kind, name, version, msgspec.json.decode(body), datetime.fromtimestamp(when, UTC))
        for tenant, kind, name, version, body, when in rows
    ]


def latest(app: str, known: Stamp | None) -> Transaction[tuple[Stamp, list[Entry], bool]]:
    """The versions that were added since then. If any was erased, it says so, and gives the last of each instead."""
    if (now := (yield from stamp())) == known:
        return now, [], False
    if known and (yield "SELECT count(*) FROM definitions WHERE id <= $1", (known[0],))[0][0] == known[1]:
        return now, (yield from _select("app = $1 AND id > $2", (app, known[0]))), False
    last = "id IN (SELECT max(id) FROM definitions WHERE app = $1 GROUP BY tenant, kind, name)"
    first = "SELECT id FROM definitions WHERE (app, tenant, kind, name, version) = ($1, d.tenant, d.kind, d.name, 1)"
    return now, (yield from _select(last, (app,), f"({first})")), True


def count_since(app: str, tenant: str, since: float) -> Transaction[int]:
    sql = "SELECT count(*) FROM definitions WHERE app = $1 AND tenant = $2 AND time > $3"
    return int((yield sql, (app, tenant, since))[0][0])


def add(app: str, new: Sequence[Entry], checked_at: Stamp) -> Transaction[None]:
    if (yield from stamp()) != checked_at:
        raise Conflict("the catalog was changed by somebody else meanwhile, so nothing was applied. Try again.")
    yield (
        "INSERT INTO definitions (app, tenant, kind, name, version, body, time) VALUES ($1, $2, $3, $4, $5, $6, $7)",
        [
            (app, e.tenant or "", e.kind, e.name, e.version, msgspec.json.encode(e.body), e.time.timestamp())
            for e in new
        ],
    )


def erase(tenant: str) -> Transaction[None]:
    yield "DELETE FROM definitions WHERE tenant = $1 OR (kind = 'tenants' AND name = $1)", (tenant,)
