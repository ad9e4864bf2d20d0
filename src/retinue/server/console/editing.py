"""editing."""

from retinue.server.routing import Routes

routes = Routes()
