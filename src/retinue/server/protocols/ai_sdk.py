"""ai_sdk."""

from retinue.server.routing import Routes

routes = Routes()
