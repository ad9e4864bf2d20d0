"""Schedules. `{name}` is a schedule's id, or its name."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import asdict

from retinue.definitions.schedule import Missed, Overlap
from retinue.runtime.schedules import Schedules, ScheduleView, TickView
from retinue.runtime.schedules.managing import MOST_PREVIEWED
from retinue.server.api.conversations import PageOfUser
from retinue.server.api.keys import Duration
from retinue.server.bodies import Body, OfTenant, Page, Paged, Query, convert, page
from retinue.server.routing import Call, Routes

routes = Routes()
Count = Annotated[int, Meta(ge=1, le=MOST_PREVIEWED)]
TickId = Annotated[int, Meta(ge=0, le=2**62)]


class ScheduleRequest(Body, kw_only=True):
    """A schedule as the file has it, with the same defaults. Only the operator may give `limits`."""

    name: str
    cron: str
    target: str
    timezone: str | UnsetType = UNSET
    input: str = ""
    params: dict[str, Any] = {}
    context: dict[str, Any] = {}
    limits: dict[str, int | float] | None = None
    tenant: str | None = None
    user: str | None = None
    overlap: Overlap | UnsetType = UNSET
    missed: Missed | UnsetType = UNSET
    grace: Duration | UnsetType = UNSET
    backlog: int | UnsetType = UNSET


class TickCount(OfTenant, kw_only=True):
    count: Count = 5


class CronToPreview(Query, kw_only=True):
    count: Count = 5
    cron: str
    timezone: str = "UTC"


@routes.get("/v1/schedules", "manage")
async def list_schedules(call: Call, query: PageOfUser) -> Page[ScheduleView]:
    """List schedules, oldest first. A tenant sees those that it made."""
    found = await _own(call).list(tenant=query.tenant, user=query.user, limit=query.limit + 1, after=query.cursor)
    return page(found, query.limit, lambda schedule: schedule.id)


@routes.post("/v1/schedules", "manage", status=201)
async def add_schedule(call: Call, body: ScheduleRequest) -> ScheduleView:
    """Add a schedule."""
    return await _own(call).add({key: value for key, value in asdict(body).items() if value is not UNSET})


@routes.get("/v1/schedules/{name}", "manage")
async def get_schedule(call: Call, name: str, query: OfTenant) -> ScheduleView:
    """Read a schedule."""
    return await _own(call).get(name, tenant=query.tenant)


@routes.delete("/v1/schedules/{name}", "manage")
async def remove_schedule(call: Call, name: str, query: OfTenant) -> ScheduleView:
    """Remove a schedule and its history. Its runs stay."""
    return await _own(call).remove(name, tenant=query.tenant)


@routes.post("/v1/schedules/{name}/pause", "manage")
async def pause_schedule(call: Call, name: str, query: OfTenant) -> ScheduleView:
    """Pause a schedule."""
    return await _own(call).pause(name, tenant=query.tenant)


@routes.post("/v1/schedules/{name}/resume", "manage")
async def resume_schedule(call: Call, name: str, query: OfTenant) -> ScheduleView:
    """Resume a schedule, from its next tick on."""
    return await _own(call).resume(name, tenant=query.tenant)


@routes.post("/v1/schedules/{name}/run", "manage", status=201)
async def run_schedule(call: Call, name: str, query: OfTenant) -> TickView:
    """Add a tick now. Its `outcome` says whether a run started."""
    return await _own(call).run(name, tenant=query.tenant)


@routes.get("/v1/schedules/{name}/history", "manage")
async def list_ticks(call: Call, name: str, query: Paged) -> Page[TickView]:
    """List what became of a schedule's ticks, newest first."""
    before = convert(query.cursor, TickId, "cursor", strict=False) if query.cursor else None
    found = await _own(call).history(name, tenant=query.tenant, limit=query.limit + 1, before=before)
    return page(found, query.limit, lambda tick: tick.id)


@routes.get("/v1/schedules/{name}/preview", "manage")
async def preview_schedule(call: Call, name: str, query: TickCount) -> Page[datetime]:
    """List a schedule's next ticks."""
    return Page([*await _own(call).preview(name, tenant=query.tenant, count=query.count)])


@routes.get("/v1/schedule-preview", "manage")
async def preview_cron(call: Call, query: CronToPreview) -> Page[datetime]:
    """List the next ticks of a cron expression."""
    return Page([*_own(call).preview_cron(query.cron, query.timezone, count=query.count)])


def _own(call: Call) -> Schedules:
    return call.app.schedules.seen_by(call.access.principal)
