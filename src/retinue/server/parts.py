"""The groups of routes that a server can have."""

from retinue.server import socket
from retinue.server.api import approvals, conversations, data, definitions, health, keys, memory, runs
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
}
