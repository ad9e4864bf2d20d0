"""An MCP server whose tools are a tenant's targets. The SDK is imported only once a client comes."""

import asyncio
import sys
from importlib import import_module
from importlib.util import find_spec

from starlette.responses import Response

from retinue.errors import Forbidden, MissingExtra
from retinue.server.routing import Call, Routes

routes = Routes()


def need_sdk() -> None:
    if find_spec("mcp") is None:
        raise MissingExtra("The MCP server", "mcp")


@routes.post("/v1/mcp", "run", listed=False)
async def post_mcp_message(call: Call, body: bytes) -> Response:
    """Take one message of MCP's Streamable HTTP transport."""
    origin, allowed = call.request.headers.get("origin"), call.server.cors
    # Stricter than for other routes: after DNS rebinding, a stranger's page has the same origin as the server.
    if origin is not None and origin not in allowed and "*" not in allowed:
        raise Forbidden(f"a page at {origin!r:.80} may not use this server. List it under cors.")
    if (name := f"{__name__}.http") not in sys.modules:
        need_sdk()
        await asyncio.to_thread(import_module, name)  # The SDK is slow to import, and other streams are open.
    from retinue.server.protocols.mcp import http

    return await http.answer(call, body)
