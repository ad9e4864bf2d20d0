"""What a load balancer asks, and the API's own description."""

from typing import Any

from retinue.server import openapi
from retinue.server.routing import OPEN, Call, Routes

routes = Routes()


@routes.get("/healthz", OPEN)
async def get_health(call: Call) -> dict[str, str]:
    """Say that the process is alive."""
    return {"status": "ok"}


@routes.get("/readyz", OPEN)
async def get_readiness(call: Call) -> dict[str, str]:
    """Say that it takes runs: its store answers, and it is not draining."""
    call.app.host.refuse_if_closing()
    await call.app.host.read_switches()
    return {"status": "ready"}


@routes.get("/openapi.json", "any")
async def get_openapi(call: Call) -> dict[str, Any]:
    """Describe this API."""
    return openapi.document(call.app.name, call.server.parts, call.request.scope.get("root_path", ""))
