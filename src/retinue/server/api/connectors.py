"""Managing connectors, and the address at which inbound ones listen."""

from typing import Annotated, Any, cast

from msgspec import Meta, Struct

from retinue.runtime.connectors import NewConnector, Trial, inbound
from retinue.runtime.connectors.owned import OwnConnectors
from retinue.runtime.connectors.settings import HOOKS, Settings
from retinue.server.api.keys import Duration, Rotation
from retinue.server.auth import unauthorized
from retinue.server.bodies import Body, Page, Paged, page, parse
from retinue.server.routing import OPEN, Call, Routes
from retinue.store.connectors import Auth, Connector, Kind
from retinue.store.outbox import Delivery, Status

routes = Routes()
Secret = Annotated[str | None, Meta(description="A credential's, or a signing secret that the other side chose.")]
ONE = "/v1/connectors/{connector_id}"


class ConnectorRequest(Body, kw_only=True):
    """An inbound one needs `target`, an outbound one `url`, and a credential `origin` and `secret`."""

    kind: Kind
    name: str
    tenant: str | None = None
    secret: Secret = None
    target: str | None = None
    auth: Auth | None = None
    user: str | None = None
    conversation: str | None = None
    context: dict[str, Any] | None = None
    expires: Duration | None = None
    when: str | None = None
    input: str | None = None
    params: dict[str, Any] | None = None
    url: str | None = None
    events: list[str] | None = None
    origin: str | None = None


class ConnectorFilter(Paged, kw_only=True):
    kind: Kind | None = None


class DeliveryFilter(Paged, kw_only=True):
    status: Status | None = None


class SecretRotation(Rotation, kw_only=True):
    secret: Secret = None


class Sample(Body, kw_only=True):
    payload: Annotated[Any, Meta(description="For an inbound connector.")] = None


class Receipt(Struct, rename="camel"):
    """`runId` is null if the connector's condition passed over the payload."""

    run_id: str | None


@routes.post(
    HOOKS + "/{connector_id}", OPEN, status=202, headers=("webhook-id", "webhook-timestamp", "webhook-signature")
)
async def receive_hook(call: Call, connector_id: str, body: bytes) -> Receipt:
    """Start a run through an inbound connector.

    It takes the connector's own token, as a bearer token, or its Standard Webhooks signature.
    """
    headers = call.request.headers
    if not (connector := await inbound.authenticate(call.app, connector_id, headers, body)):
        raise unauthorized("this needs a connector's token, or its signature with a timestamp within five minutes.")
    return Receipt(await inbound.start(call.app, connector, headers, parse(body, Any)))


@routes.get("/v1/connectors", "manage")
async def list_connectors(call: Call, query: ConnectorFilter) -> Page[Connector]:
    """List connectors, newest first."""
    found = await OwnConnectors(call.access).page(query.limit + 1, query.cursor, query.tenant, query.kind)
    return page(found, query.limit, lambda connector: connector.id)


@routes.post("/v1/connectors", "manage", status=201)
async def add_connector(call: Call, body: ConnectorRequest) -> NewConnector:
    """Add a connector. Its secret is shown this once."""
    given = cast(Settings, {key: getattr(body, key, None) for key in Settings.__annotations__})
    return await OwnConnectors(call.access).add(body.kind, body.name, body.tenant, body.secret, given)


@routes.get(ONE, "manage")
async def get_connector(call: Call, connector_id: str) -> Connector:
    """Read a connector."""
    return await OwnConnectors(call.access).get(connector_id)


@routes.delete(ONE, "manage")
async def remove_connector(call: Call, connector_id: str) -> Connector:
    """Remove a connector, with its secret and its deliveries."""
    return await call.app.connectors.remove(await OwnConnectors(call.access).to_change(connector_id))


@routes.post(f"{ONE}/test", "manage")
async def test_connector(call: Call, connector_id: str, body: Sample) -> Trial:
    """Send an outbound connector a test event, or check one of another kind."""
    return await call.app.connectors.test((await OwnConnectors(call.access).get(connector_id)).id, body.payload)


@routes.post(f"{ONE}/rotate", "manage")
async def rotate_connector(call: Call, connector_id: str, body: SecretRotation) -> NewConnector:
    """Replace a connector's secret. The old one works for `grace` longer."""
    own = await OwnConnectors(call.access).to_change(connector_id)
    return await call.app.connectors.rotate(own, grace=body.grace, secret=body.secret)


@routes.post(f"{ONE}/disable", "manage")
async def disable_connector(call: Call, connector_id: str) -> Connector:
    """Turn a connector off."""
    return await call.app.connectors.disable(await OwnConnectors(call.access).to_change(connector_id))


@routes.post(f"{ONE}/enable", "manage")
async def enable_connector(call: Call, connector_id: str) -> Connector:
    """Turn a connector on again."""
    return await call.app.connectors.enable(await OwnConnectors(call.access).to_change(connector_id))


@routes.get(f"{ONE}/deliveries", "manage")
async def list_deliveries(call: Call, connector_id: str, query: DeliveryFilter) -> Page[Delivery]:
    """List what an outbound connector was sent, or is yet to be, newest first."""
    found = await call.app.connectors.deliveries(
        connector_id,
        tenant=call.access.tenant(query.tenant),
        status=query.status,
        limit=query.limit + 1,
        before=query.cursor,
    )
    return page(found, query.limit, lambda delivery: delivery.id)


@routes.post(ONE + "/deliveries/{delivery_id}/redeliver", "manage", status=202)
async def redeliver(call: Call, connector_id: str, delivery_id: str) -> Delivery:
    """Send a delivery again, under the same webhook-id."""
    return await call.app.connectors.redeliver(await OwnConnectors(call.access).to_change(connector_id), delivery_id)
