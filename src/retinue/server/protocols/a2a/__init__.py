"""A2A 1.0, over JSON-RPC. A task is a run, and a context is a conversation."""

from typing import Any

from starlette.requests import ClientDisconnect
from starlette.responses import Response

from retinue.server.bodies import MAX_UPLOAD_BYTES, OfTenant, parse
from retinue.server.protocols.a2a import card, wire
from retinue.server.protocols.a2a.methods import Methods
from retinue.server.routing import Call, Routes

routes = Routes()


@routes.get("/v1/a2a/{target}/.well-known/agent-card.json", "run")
async def a2a_card(call: Call, target: str, query: OfTenant) -> dict[str, Any]:
    """Read the A2A card of an agent, a team or a workflow."""
    return await card.describe(call, target, query.tenant)


@routes.post("/v1/a2a/{target}", "run", max_bytes=MAX_UPLOAD_BYTES, streams=True, headers=("A2A-Version",))
async def a2a_call(call: Call, target: str, body: bytes) -> dict[str, Any] | Response:
    """Call a method of A2A 1.0, in JSON-RPC."""
    request_id = None
    try:
        envelope = parse(body, Any)
        request_id = wire.id_of(envelope)
        version = call.request.headers.get("a2a-version") or call.request.query_params.get("A2A-Version")
        result = await Methods(call, target, request_id).answer(*wire.opened(envelope, version))
    except ClientDisconnect:
        raise
    except Exception as error:
        return wire.refusal(request_id, error, call.access.audience)
    return result if isinstance(result, Response) else wire.success(request_id, result)
