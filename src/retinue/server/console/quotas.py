"""What the pages of usage and keys need beyond the API."""

from datetime import datetime

from msgspec import Struct

from retinue.runtime import usage
from retinue.runtime.usage import Standing
from retinue.server.bodies import OfTenant, Page
from retinue.server.routing import Call, Routes

routes = Routes()


class Clock(Struct):
    now: datetime


@routes.get("/console/quotas", "manage", listed=False)
async def list_quotas(call: Call, query: OfTenant) -> Page[Standing]:
    return Page(await usage.standings(call.app.host, call.access.tenant(query.tenant)))


@routes.get("/console/clock", "manage", listed=False)
async def get_clock(call: Call) -> Clock:
    """Days are counted, and keys expire, by this clock and not the browser's."""
    return Clock(call.app.host.clock.now())
