"""Puts each change of an app's settings in the audit log, in the transaction that makes it."""

from contextvars import ContextVar
from typing import TypeVar, cast

from retinue.runtime.host import Host
from retinue.store import audit
from retinue.store.audit import Action
from retinue.store.sql import Transaction

T = TypeVar("T")
ACTOR: ContextVar[tuple[str, str | None]] = ContextVar("actor", default=("operator", None))
"""Who is acting, and as which user. The server sets it for each request."""


def action(host: Host, name: str, subject: str = "", tenant: str | None = None) -> Action:
    return Action(name, subject, tenant, *ACTOR.get(), host.clock.now())


async def write(host: Host, change: Transaction[T] | None, *actions: Action, every_app: bool = False) -> T:
    app = "" if every_app else host.catalog.config.name
    return cast(T, await host.db.write(audit.logged(app, list(actions), change)))
