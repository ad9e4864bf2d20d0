"""`app.connectors`: adding, testing, changing and removing them."""

from collections.abc import Sequence
from typing import Any, Unpack

from msgspec import Struct

from retinue.definitions.limits import Duration
from retinue.definitions.tenant import DEFAULT_TENANT
from retinue.errors import Conflict, InputError, NotFound
from retinue.runtime import audit
from retinue.runtime.connectors import credentials, launch, sealing, sending
from retinue.runtime.connectors.courier import Courier
from retinue.runtime.connectors.launch import Launch
from retinue.runtime.connectors.settings import Settings, checked
from retinue.runtime.host import Host
from retinue.runtime.options import as_seconds, check_choice, check_ids, new_id
from retinue.runtime.worker import Duty
from retinue.store import connectors, outbox
from retinue.store.connectors import Connector, Kind, Stored
from retinue.store.outbox import Delivery, Status
from retinue.store.sql import T, Transaction

MOST: dict[Kind, int] = {"inbound": 100, "outbound": 20, "credential": 100}
"""For each tenant, and for the operator."""
LONGEST_GRACE_DAYS = 30


class NewConnector(Struct, frozen=True):
    """The only time that `secret` is shown. One that was given is not repeated."""

    secret: str | None
    connector: Connector


class Trial(Struct, frozen=True, omit_defaults=True):
    """`response` is an endpoint's HTTP status, and `run` is what an inbound connector would start."""

    ok: bool
    message: str
    response: int | None = None
    run: Launch | None = None


class Connectors:
    """`which` is a connector's id or its name. With `tenant`, anybody else's is not found."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def duties(self) -> list[Duty]:
        courier = Courier(self._host)
        return [courier.deliver, courier.prune]

    async def add(
        self, kind: Kind, name: str, *, tenant: str | None = None, secret: str | None = None, **given: Unpack[Settings]
    ) -> NewConnector:
        """Without a `tenant`, an inbound one is the default tenant's, and any other is the operator's."""
        new = await checked(self._host, kind, name, tenant, given)
        shown, kept = sealing.issue(self._host, new, secret)
        await self._logged("added", new, connectors.add(self._app, new, kept, MOST[kind]))
        return NewConnector(shown, new)

    async def list(
        self, *, tenant: str | None = None, kind: Kind | None = None, limit: int = 1000, before: str | None = None
    ) -> Sequence[Connector]:
        """Newest first."""
        check_ids(tenant=tenant, before=before)
        check_choice("kind", kind or "inbound", Kind)
        query = connectors.newest(_checked_limit(limit), before, app=self._app, tenant=tenant, kind=kind)
        return [stored.connector for stored in await self._host.db.read(query)]

    async def get(self, which: str, *, tenant: str | None = None) -> Connector:
        return (await self._find(which, tenant)).connector

    async def test(self, which: str, payload: Any = None, *, tenant: str | None = None) -> Trial:
        """Sends an outbound one a `connector.test` event. Another kind is only checked, and starts nothing."""
        host, stored = self._host, await self._find(which, tenant)
        connector = stored.connector
        if connector.kind == "outbound":
            body = sending.envelope("connector.test", host.clock.now(), {"connectorId": connector.id})
            outcome = await sending.send(host, stored, new_id("msg"), body)
            message = outcome.error or f"The endpoint answered with HTTP status {outcome.response}."
            message += " The connector is still disabled." * bool(connector.disabled)
            return Trial(outcome.error is None, message, outcome.response)
        if connector.disabled or connector.has_expired(host.clock.now()):
            return Trial(False, "It is disabled." if connector.disabled else "It has expired.")
        if connector.auth != "token":
            sealing.opened(host, stored)
        if connector.kind == "credential":
            return Trial(*await credentials.review(host, connector))
        try:
            run = await launch.plan(host, connector, {} if payload is None else payload)
        except InputError as error:
            return Trial(False, f"That payload would be refused: {error}")
        return Trial(True, f'It would start "{run.target}".' if run else "It would pass over that payload.", run=run)

    async def rotate(
        self, which: str, *, tenant: str | None = None, grace: Duration = 0, secret: str | None = None
    ) -> NewConnector:
        """A new secret. For `grace` longer, the last one is still accepted, or still signs beside it."""
        host, connector, seconds = self._host, await self.get(which, tenant=tenant), as_seconds(grace)
        if seconds and connector.kind == "credential":
            raise InputError("a credential has no grace: a request carries one secret, which is the new one.")
        if seconds > LONGEST_GRACE_DAYS * 86400:
            raise InputError(f"the grace may be {LONGEST_GRACE_DAYS} days long.")
        shown, kept = sealing.issue(host, connector, secret)
        change = connectors.rotate(connector.id, kept, self._now + seconds if seconds else None)
        await self._logged("rotated", connector, change)
        return NewConnector(shown, await self.get(connector.id))

    async def disable(self, which: str, *, tenant: str | None = None) -> Connector:
        """What it was yet to be sent is given up, and can be redelivered."""
        connector = await self.get(which, tenant=tenant)
        await self._logged("disabled", connector, connectors.disable(connector.id, "It was turned off.", self._now))
        return await self.get(connector.id)

    async def enable(self, which: str, *, tenant: str | None = None) -> Connector:
        connector = await self.get(which, tenant=tenant)
        await self._logged("enabled", connector, connectors.enable(connector.id))
        return await self.get(connector.id)

    async def remove(self, which: str, *, tenant: str | None = None) -> Connector:
        """With its secret and its deliveries."""
        connector = await self.get(which, tenant=tenant)
        await self._logged("removed", connector, connectors.remove(id=connector.id))
        return connector

    async def deliveries(
        self,
        which: str,
        *,
        tenant: str | None = None,
        status: Status | None = None,
        limit: int = 50,
        before: str | None = None,
    ) -> Sequence[Delivery]:
        """Newest first."""
        check_ids(before=before)
        check_choice("status", status or "pending", Status)
        connector = await self.get(which, tenant=tenant)
        return await self._host.db.read(
            outbox.newest(_checked_limit(limit), before, connector=connector.id, status=status)
        )

    async def redeliver(self, which: str, delivery_id: str, *, tenant: str | None = None) -> Delivery:
        """Has a worker send it again now, under the same webhook-id, and with all its retries."""
        check_ids(delivery=delivery_id)
        connector = await self.get(which, tenant=tenant)

        def again(now: float) -> Transaction[Delivery]:
            queued = yield from outbox.again(connector.id, delivery_id, now)
            if not (found := (yield from outbox.newest(1, None, connector=connector.id, id=delivery_id))):
                raise NotFound(f"the delivery {delivery_id!r:.60} does not exist.")
            if connector.disabled:
                raise Conflict(f'the connector "{connector.name}" is disabled. Enable it first.')
            if not queued:
                raise Conflict(f"{delivery_id} is being sent now.")
            return found[0]

        return await self._logged("redelivered", connector, again(self._now))

    @property
    def _app(self) -> str:
        return self._host.catalog.config.name

    @property
    def _now(self) -> float:
        return self._host.clock.now().timestamp()

    async def _find(self, which: str, tenant: str | None) -> Stored:
        check_ids(tenant=tenant)
        owners = [tenant] if tenant else ["", DEFAULT_TENANT]
        ways: list[dict[str, Any]] = [
            {"id": which, "tenant": tenant},
            *({"name": which, "tenant": owner} for owner in owners),
        ]
        for way in ways if which.isprintable() else ():
            if found := await self._host.db.read(connectors.find(app=self._app, **way)):
                return found
        hint = " For a tenant's, give its id, or name the tenant." * (tenant is None)
        raise NotFound(f"the connector {which!r:.60} does not exist.{hint}")

    async def _logged(self, verb: str, connector: Connector, change: Transaction[T]) -> T:
        action = audit.action(self._host, f"connector.{verb}", connector.id, connector.tenant)
        return await audit.write(self._host, change, action)


def _checked_limit(limit: int) -> int:
    if not 1 <= limit <= 2**31:
        raise InputError(f"limit must be from 1 to {2**31}.")
    return limit
