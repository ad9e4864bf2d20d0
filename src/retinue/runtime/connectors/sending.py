"""One signed request to an outbound connector's endpoint."""

import re
from datetime import datetime
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from retinue.errors import RetinueError, ToolError
from retinue.kernel.events import Event
from retinue.kernel.projection import project
from retinue.runtime.connectors import sealing, signatures
from retinue.runtime.host import Host
from retinue.runtime.stage import log
from retinue.store.connectors import Connector, Stored
from retinue.store.runs import RunInfo

if TYPE_CHECKING:
    from retinue.tools.addresses import Guard

TIMEOUT_SECONDS = 15
MOST_BYTES = 256_000
_UNBOUNDED = "output", "outputs", "arguments", "answer", "note", "error"


class Outcome(Struct, frozen=True):
    """Without an `error`, the endpoint took it."""

    response: int | None = None
    error: str | None = None
    retry_after: int = 0


def guard_for(host: Host, connector: Connector) -> "Guard":
    from retinue.tools.addresses import Guard

    return Guard([*host.catalog.config.connectors.allow_addresses, *connector.allow_addresses])


def envelope(kind: str, when: datetime | None, data: dict[str, Any]) -> bytes:
    return msgspec.json.encode({"type": kind, "timestamp": when, "data": data})


def payload(connector: Connector, run: RunInfo, event: Event) -> bytes:
    """The event as the connector's owner may see it, and whose run it is."""
    data = msgspec.to_builtins(project(event, "tenant" if connector.tenant else "operator"))
    data["run"] = {name: getattr(run, name) for name in ("id", "tenant", "user", "conversation", "target")}
    if len(body := envelope(event.type, event.time, data)) <= MOST_BYTES:
        return body
    thin = {key: value for key, value in data.items() if key not in _UNBOUNDED}
    return envelope(event.type, event.time, thin | {"truncated": True})


async def send(host: Host, stored: Stored, message_id: str, body: bytes) -> Outcome:
    """The answer's body is never read, so it can neither fill our memory nor be shown to anybody."""
    from retinue.tools.addresses import web_url
    from retinue.tools.builtin.web import reaching

    try:
        headers = signatures.sign(sealing.opened(host, stored), message_id, body)
    except RetinueError as error:
        log.error("A webhook was not sent: %s", error)
        return Outcome(error="Its secret could not be read. The server's log has the cause.")
    headers["content-type"] = "application/json"
    guard, url = guard_for(host, stored.connector), web_url(stored.connector.url or "")
    try:
        async with (
            reaching("The endpoint", TIMEOUT_SECONDS * 1000),
            guard.request("POST", url, data=body, headers=headers, auto_decompress=False) as response,
        ):
            status, hint = response.status, response.headers.get("retry-after", "")
    except ToolError as error:
        return Outcome(error=str(error))
    if 200 <= status < 300:
        return Outcome(status)
    redirect = " A redirect is not followed." * (300 <= status < 400)
    wait = int(hint) if re.fullmatch(r"[0-9]{1,9}", hint) else 0
    return Outcome(status, f"The endpoint answered with HTTP status {status}.{redirect}", wait)
