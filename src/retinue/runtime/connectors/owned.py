"""An app's connectors, as one principal may manage them."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from retinue.errors import Forbidden
from retinue.runtime.access import Access
from retinue.runtime.connectors.registry import NewConnector
from retinue.runtime.connectors.settings import Settings, end_of
from retinue.store.connectors import Connector, Kind


class OwnConnectors:
    """An inbound connector is a key in all but name, so nobody makes or changes one that can do more than they can."""

    def __init__(self, access: Access) -> None:
        access.principal.require("manage")
        self._access, self._who, self._all = access, access.principal, access.app.connectors

    async def page(self, limit: int, before: str | None, tenant: str | None, kind: Kind | None) -> Sequence[Connector]:
        return await self._all.list(tenant=self._access.tenant(tenant), kind=kind, limit=limit, before=before)

    async def get(self, which: str) -> Connector:
        return await self._all.get(which, tenant=self._who.tenant)

    async def to_change(self, which: str) -> str:
        """The id of one that it may change."""
        connector = await self.get(which)
        if connector.kind == "inbound":
            self._check(connector.user, connector.context)
            if (end := await self._end()) and (connector.expires is None or connector.expires > end):
                raise Forbidden("that connector outlasts your key.")
        return connector.id

    async def add(self, kind: Kind, name: str, tenant: str | None, secret: str | None, given: Settings) -> NewConnector:
        if given.get("allow_addresses"):
            raise Forbidden("only the app's own files, Python and the command line may allow a private address.")
        if kind == "inbound":
            user, context = given.get("user") or self._who.user, {**(given.get("context") or {}), **self._who.context}
            self._check(user, context)
            ends = await self._end(), end_of(self._access.app.host, given.get("expires"))
            given = {**given, "user": user, "context": context, "expires": min(filter(None, ends), default=None)}
        return await self._all.add(kind, name, tenant=self._access.tenant(tenant), secret=secret, **given)

    async def _end(self) -> datetime | None:
        return (await self._access.app.keys.get(self._who.key)).expires if self._who.key else None

    def _check(self, user: str | None, context: Mapping[str, Any]) -> None:
        who = self._who
        who.require("run")
        if who.user not in (None, user) or not who.agrees_with(context):
            raise Forbidden("that connector is not bound to the user and the context that your key is.")
