"""A target's graph, to be drawn."""

from retinue.errors import NotFound
from retinue.runtime.access import READS
from retinue.runtime.diagram import Box, Graph, graph_of
from retinue.server.bodies import OfTenant
from retinue.server.routing import Call, Routes

routes = Routes()


@routes.get("/console/graphs/{target}", *READS, listed=False)
async def get_graph(call: Call, target: str, query: OfTenant) -> Graph:
    """Only names, of what the principal may run or has defined. For the operator without a tenant, of anything."""
    access = call.access
    roster = await call.app.roster_or_all(tenant := access.tenant(query.tenant))
    own = await call.app.catalog.current("agents", tenant=tenant, name=target) if access.principal.has("manage") else []
    if target not in roster.agents or not (access.principal.is_operator or roster.agents[target].public or own):
        raise NotFound(f"there is no agent, team or workflow {target!r:.60} to draw.")
    graph = graph_of(roster, target)
    if access.principal.is_end_user:
        graph.nodes = [Box(box.id, "") for box in graph.nodes]
    return graph
