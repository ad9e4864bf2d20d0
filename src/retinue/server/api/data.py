"""Usage, the audit log, exports, erasure and the kill switch."""

from datetime import date
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct

from retinue.runtime import management
from retinue.runtime.usage import Per, UsageRow
from retinue.runtime.views import RunView
from retinue.server.api.keys import Duration
from retinue.server.bodies import MAX_UPLOAD_BYTES, Body, OfTenant, Page, Paged, convert, page
from retinue.server.routing import Call, Routes
from retinue.store.audit import Action
from retinue.store.switches import Switch

routes = Routes()


class UsageFilter(OfTenant, kw_only=True):
    since: Annotated[date | None, Meta(description="The first day, in UTC.")] = None
    until: Annotated[date | None, Meta(description="The last day.")] = None
    per: Per = "month"
    by: Literal["agent,model", "agent", "model", ""] = "agent,model"


class Owner(Body, kw_only=True):
    tenant: str | None = None
    user: str | None = None
    conversation: str | None = None


class Pruning(Body, kw_only=True):
    older_than: Duration
    tenant: str | None = None


class Removed(Struct):
    runs: int


class Flip(Body, kw_only=True):
    """For one of `tenant`, `agent` and `tool`, or else for everything."""

    on: bool
    tenant: str | None = None
    agent: str | None = None
    tool: str | None = None
    reason: Annotated[str, Meta(max_length=1000)] = ""


@routes.get("/v1/usage", "manage")
async def get_usage(call: Call, query: UsageFilter) -> Page[UsageRow]:
    """Sum the ledger by tenant, period, agent and model."""
    tenant, by = call.access.tenant(query.tenant), query.by.replace(",", " ").split()
    return Page(await call.app.usage(tenant, since=query.since, until=query.until, per=query.per, by=by))


@routes.get("/v1/audit", "admin")
async def list_audit(call: Call, query: Paged) -> Page[Action]:
    """List who changed what, newest first."""
    before = convert(query.cursor or 0, Annotated[int, Meta(ge=0, le=2**62)], "cursor", strict=False)
    found = await management.actions(call.access, query.tenant, query.limit + 1, before)
    return page(found, query.limit, lambda action: action.id)


@routes.post("/v1/erase", "manage")
async def erase(call: Call, body: Owner) -> Removed:
    """Erase the data of a user, a conversation or a whole tenant, for good. The last needs `admin`."""
    return Removed(await management.erase(call.access, body.tenant, body.user, body.conversation))


@routes.post("/v1/export", "operator")
async def export(call: Call, body: Owner) -> Any:
    """Export all that an erasure would remove. It holds the operator's prompts."""
    tenant = await call.access.one_tenant(body.tenant)
    return Raw(await call.app.export(tenant, user=body.user, conversation=body.conversation))


@routes.get("/v1/runs/{run_id}/export", "operator")
async def export_run(call: Call, run_id: str) -> Any:
    """Export one run, with the history that it inherits."""
    return Raw(await (await call.app.get(run_id)).export())


@routes.post("/v1/import", "operator", status=201, max_bytes=MAX_UPLOAD_BYTES)
async def import_runs(call: Call, body: bytes) -> RunView:
    """Store an export, and answer with its last run. One that had not ended is halted."""
    return await call.access.get((await call.app.import_run(body)).id)


@routes.post("/v1/prune", "operator")
async def prune(call: Call, body: Pruning) -> Removed:
    """Remove the runs that ended that long ago."""
    return Removed(await call.app.prune(body.older_than, tenant=body.tenant))


@routes.get("/v1/kill-switch", "operator")
async def list_switches(call: Call) -> Page[Switch]:
    """List the kill switches that are on."""
    return Page(await call.app.kill_switches())


@routes.post("/v1/kill-switch", "operator")
async def flip_switch(call: Call, body: Flip) -> Page[Switch]:
    """Turn a kill switch on or off."""
    await call.app.kill_switch(body.on, tenant=body.tenant, agent=body.agent, tool=body.tool, reason=body.reason)
    return Page(await call.app.kill_switches())
