"""Agents, teams, workflows, plans, tenants and MCP servers. Each is written as in the file."""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta

from retinue.runtime.management import Definitions
from retinue.runtime.stored import Change, Current
from retinue.runtime.views import View
from retinue.server.bodies import Body, OfTenant, Page, Paged, Seq, page
from retinue.server.routing import Call, Handler, Routes
from retinue.store.entries import Entry

routes = Routes()


class Applying(OfTenant, kw_only=True):
    dry_run: Annotated[bool, Meta(description="Only say what would change.")] = False


class Putting(Applying, kw_only=True):
    if_version: Annotated[Seq | None, Meta(description="Only if that is its version. With 0, only if it is new.")] = (
        None
    )


class Rollback(Body, kw_only=True):
    to: Annotated[Seq | None, Meta(description="A version. By default, the one before.")] = None


class ToolView(View, kw_only=True):
    name: str
    description: str
    parameters: dict[str, Any]
    idempotent: bool
    needs_approval: bool


@routes.post("/v1/catalog", "manage")
async def apply(call: Call, query: Applying, body: dict[str, Any]) -> Page[Change]:
    """Store several definitions, by kind and name: all of them, or none."""
    return Page(await Definitions(call.access, query.tenant).apply(body, dry_run=query.dry_run))


@routes.get("/v1/mcp-servers/{name}/tools", "operator")
async def list_mcp_tools(call: Call, name: str, query: OfTenant) -> Page[ToolView]:
    """Ask an MCP server what it offers."""
    await call.app.host.refresh()
    return Page(
        [
            ToolView(
                name=tool.name,
                description=tool.description,
                parameters=tool.parameters,
                idempotent=tool.idempotent,
                needs_approval=bool(tool.approval),
            )
            for tool in await call.app.mcp_tools(name, tenant=call.access.tenant(query.tenant))
        ]
    )


def _add(kind: str, path: str, noun: str, scope: str) -> None:
    def route(method: str, rest: str, name: str, summary: str) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            handler.__name__, handler.__doc__ = name.format(noun.replace(" ", "_").lower()), summary.format(noun)
            return routes.add(method, f"/v1/{path}{rest}", scope)(handler)

        return register

    @route("GET", "", "list_{}s", "List {}s, by name.")
    async def list_all(call: Call, query: Paged) -> Page[Current]:
        found = await Definitions(call.access, query.tenant).page(kind, query.limit + 1, query.cursor)
        return page(found, query.limit, lambda each: each.name)

    @route("GET", "/{name}", "get_{}", "Read one {}.")
    async def get(call: Call, name: str, query: OfTenant) -> Current:
        return await Definitions(call.access, query.tenant).get(kind, name)

    @route("PUT", "/{name}", "put_{}", "Create or replace one {}.")
    async def put(call: Call, name: str, query: Putting, body: dict[str, Any]) -> Change:
        definitions = Definitions(call.access, query.tenant)
        if query.if_version is not None:
            await definitions.check_version(kind, name, query.if_version)
        changes = await definitions.apply({kind: {name: body}}, dry_run=query.dry_run)
        return next(change for change in changes if change.kind == kind)

    @route("DELETE", "/{name}", "remove_{}", "Remove one {}. Its versions stay.")
    async def remove(call: Call, name: str, query: OfTenant) -> Change:
        return await Definitions(call.access, query.tenant).remove(kind, name)

    @route("GET", "/{name}/versions", "list_{}_versions", "List the versions of one {}.")
    async def versions(call: Call, name: str, query: OfTenant) -> Page[Entry]:
        return Page(await Definitions(call.access, query.tenant).history(kind, name))

    @route("POST", "/{name}/rollback", "roll_back_{}", "Make an earlier version of one {} the newest.")
    async def rollback(call: Call, name: str, query: OfTenant, body: Rollback) -> Change:
        return await Definitions(call.access, query.tenant).rollback(kind, name, body.to)


_add("agents", "agents", "agent", "manage")
_add("mcp", "mcp-servers", "MCP server", "operator")
for _kind in ("teams", "workflows", "plans", "tenants"):
    _add(_kind, _kind, _kind.removesuffix("s"), "operator")
