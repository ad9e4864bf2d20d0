"""The log of who changed what. It holds names, and never content."""

from datetime import UTC, datetime

from msgspec import Struct

from retinue.store.runs import matching
from retinue.store.sql import T, Transaction, lock


class Action(Struct, frozen=True):
    """`actor` is a key's id, "operator" for Python and the CLI, or "auth" for the app's own sign-in."""

    action: str
    subject: str
    tenant: str | None
    actor: str
    user: str | None
    time: datetime
    id: int = 0


def logged(app: str, actions: list[Action], change: Transaction[T] | None) -> Transaction[T | None]:
    yield lock("settings")
    result = (yield from change) if change else None
    yield (
        "INSERT INTO audit (app, tenant, user_id, actor, action, subject, time) VALUES ($1, $2, $3, $4, $5, $6, $7)",
        [(app, a.tenant or "", a.user or "", a.actor, a.action, a.subject, a.time.timestamp()) for a in actions],
    )
    return result


def newest(app: str, tenant: str | None, limit: int, before: int | None) -> Transaction[list[Action]]:
    """With those that are for every app on the store, such as the kill switch."""
    where, values = matching(tenant=tenant)
    rows = yield (
        f"""SELECT action, subject, tenant, actor, user_id, time, id FROM audit
        WHERE {where} AND app IN ('', ${len(values) + 1}) AND id < ${len(values) + 2}
        ORDER BY id DESC LIMIT {limit:d}""",
        (*values, app, before or 2**62),
    )
    return [
        Action(action, subject, about or None, actor, user or None, datetime.fromtimestamp(when, UTC), number)
        for action, subject, about, actor, user, when, number in rows
    ]


def last(action: str) -> Transaction[tuple[int, float]]:
    """Its id and time."""
    rows = yield "SELECT id, time FROM audit WHERE action = $1 ORDER BY id DESC LIMIT 1", (action,)
    return rows[0] if rows else (0, 0)


def erase(tenant: str, user: str | None) -> Transaction[None]:
    where, values = matching(tenant=tenant, user_id=user)
    yield f"UPDATE audit SET user_id = '' WHERE {where}", values
    if user is None:
        yield "UPDATE audit SET subject = '' WHERE tenant = $1", (tenant,)
