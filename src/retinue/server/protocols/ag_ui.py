"""ag_ui."""

from retinue.server.routing import Routes

routes = Routes()
