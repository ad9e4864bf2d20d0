"""The groups of routes that a server can have."""

from retinue.server import console, metrics, socket
from retinue.server.api import (
    approvals,
    connectors,
    conversations,
    data,
    definitions,
    health,
    keys,
    memory,
    runs,
    schedules,
)
from retinue.server.protocols import a2a, ag_ui, ai_sdk, mcp, openai
from retinue.server.routing import Route

PARTS: dict[str, list[Route]] = {
    "health": health.routes,
    "runs": runs.routes,
    "approvals": approvals.routes,
    "conversations": conversations.routes,
    "socket": socket.routes,
    "definitions": definitions.routes,
    "keys": keys.routes,
    "memory": memory.routes,
    "data": data.routes,
    "connectors": connectors.routes,
    "schedules": schedules.routes,
    "metrics": metrics.routes,
    "ai-sdk": ai_sdk.routes,
    "openai": openai.routes,
    "mcp": mcp.routes,
    "ag-ui": ag_ui.routes,
    "a2a": a2a.routes,
    "console": console.routes,
}
