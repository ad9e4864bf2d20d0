"""a2a."""

from retinue.server.routing import Routes

routes = Routes()
