"""The HTTP API. It holds no rules of its own: those are in `runtime/access.py` and `runtime/management.py`."""

from retinue.errors import MissingExtra

try:
    from retinue.server.server import Server
except ModuleNotFoundError as error:
    raise MissingExtra("The server", "server") from error

__all__ = ["Server"]
