"""The console: static pages that call the API, and the few routes that only they need."""

from retinue.server.console import editing, graphs, inspecting, quotas, shell

routes = [*shell.routes, *graphs.routes, *inspecting.routes, *editing.routes, *quotas.routes]
