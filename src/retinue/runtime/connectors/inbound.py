"""A request from outside: whether it is a connector's, and the run that it starts."""

import hmac
from collections.abc import Mapping
from typing import Any

from retinue.errors import Forbidden, RetinueError
from retinue.runtime.access import Access
from retinue.runtime.app import Retinue
from retinue.runtime.connectors import launch, sealing, signatures
from retinue.runtime.principal import Principal
from retinue.runtime.stage import log
from retinue.store import connectors
from retinue.store.connectors import Connector


async def authenticate(app: Retinue, connector_id: str, headers: Mapping[str, str], body: bytes) -> Connector | None:
    """None, and no more than that, whether the connector or the credential is wrong. Header names are in lower case."""
    host, query = app.host, connectors.find(app=app.name, kind="inbound", id=connector_id)
    if not connector_id.isprintable() or not (stored := await host.db.read(query)):
        return None
    if stored.connector.auth == "token":
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offered, known = sealing.digest(token.strip()), stored.secrets(host.clock.now())
        genuine = scheme.lower() == "bearer" and any(hmac.compare_digest(offered, each) for each in known)
    else:
        try:
            genuine = signatures.verify(sealing.opened(host, stored), headers, body)
        except RetinueError as error:  # Any other answer would show a stranger that the connector exists.
            log.error("A webhook was refused: %s", error)
            return None
    return stored.connector if genuine and not stored.connector.has_expired(host.clock.now()) else None


async def start(app: Retinue, connector: Connector, headers: Mapping[str, str], payload: Any) -> str | None:
    """The run's id, which is the same for a redelivery, or None if the connector passes over this payload."""
    if connector.disabled:
        raise Forbidden("this connector is disabled.")
    if (asked := await launch.plan(app.host, connector, payload)) is None:
        return None
    sent = headers.get("webhook-id") or headers.get("idempotency-key")
    key = f"{connector.id}.{sealing.digest(sent).hex()}" if sent else None
    access = Access(app, Principal(connector.tenant, connector.user, ("run",), connector.context))
    return await access.start(asked.target, asked.input, key=key, params=asked.params, conversation=asked.conversation)
