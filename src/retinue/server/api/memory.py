"""A tenant's memory."""

from typing import Annotated, Any

from msgspec import Meta

from retinue.errors import NotFound
from retinue.server.bodies import Body, OfTenant, Page, Paged, page
from retinue.server.routing import Call, Routes
from retinue.store.memories import Entry

routes = Routes()


class MemoryFilter(Paged, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=500)] = 50
    agent: str | None = None
    user: str | None = None
    conversation: str | None = None


class Scoped(Body, kw_only=True):
    tenant: str | None = None
    agent: str | None = None
    user: str | None = None
    conversation: str | None = None


class Note(Scoped, kw_only=True):
    content: str
    source: str | None = None


class Search(Scoped, kw_only=True):
    query: str
    limit: Annotated[int, Meta(ge=1, le=100)] = 5


def _scope(call: Call, given: Scoped | MemoryFilter) -> dict[str, Any]:
    tenant = call.access.tenant(given.tenant)
    return {"tenant": tenant, "agent": given.agent, "user": given.user, "conversation": given.conversation}


@routes.get("/v1/memory", "manage")
async def list_memory(call: Call, query: MemoryFilter) -> Page[Entry]:
    """List entries, newest first."""
    found = await call.app.memory.list(**_scope(call, query), limit=query.limit + 1, before=query.cursor)
    return page(found, query.limit, lambda entry: entry.id)


@routes.post("/v1/memory", "manage", status=201)
async def create_memory(call: Call, body: Note) -> Entry:
    """Store a note."""
    return await call.app.memory.create(body.content, **_scope(call, body), source=body.source)


@routes.post("/v1/memory/search", "manage")
async def search_memory(call: Call, body: Search) -> Page[Entry]:
    """Find what that agent, user and conversation would recall."""
    return Page(await call.app.memory.search(body.query, **_scope(call, body), limit=body.limit))


@routes.delete("/v1/memory/{entry_id}", "manage")
async def delete_memory(call: Call, entry_id: str, query: OfTenant) -> None:
    """Delete an entry."""
    if not await call.app.memory.delete(entry_id, tenant=call.access.tenant(query.tenant)):
        raise NotFound(f"the entry {entry_id!r:.60} does not exist.")
