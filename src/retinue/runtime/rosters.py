"""Finds a tenant, and keeps its roster for as long as the tenant is unchanged."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

from retinue.definitions.catalog import Catalog
from retinue.definitions.resolve import resolve
from retinue.definitions.roster import Roster
from retinue.definitions.tenant import DEFAULT_TENANT, Tenant
from retinue.definitions.tool import AnyTool
from retinue.errors import InputError, NotFound, RetinueError, suggest
from retinue.kernel.briefing import Briefing, Briefings
from retinue.kernel.events import Values
from retinue.runtime.overlay import Overlay
from retinue.store.entries import Entry, Stamp
from retinue.threads import call

TenantResolver = Callable[[str], Awaitable[Tenant | Mapping[str, Any] | None]]
KEPT = 1024


class Cast:
    """A roster, with what is worked out from it once for all its runs."""

    def __init__(
        self, roster: Roster, tools: Mapping[str, AnyTool] | None = None, servers: Collection[str] = ()
    ) -> None:
        self.roster = roster
        self.tools, self.servers = tools or {}, servers
        """The code of its MCP tools, and the servers that were asked for them."""
        self.equipped: dict[tuple[str, ...], tuple[list[Any], Cast]] = {}
        self.hash, self.body = roster.encode()
        self._briefings: dict[object, Briefing] = {}
        self._reach: dict[str, list[str]] = {}

    def reach(self, target: str) -> list[str]:
        """The agents that a run of this target could involve."""
        if target not in self._reach:
            members = self.roster.reachable(target) if target in self.roster.agents else ()
            self._reach[target] = [member.name for member in members]
        return self._reach[target]

    def briefings(self, values: Values) -> Briefings:
        return Briefings(self.roster, self._briefings, values)


class Rosters:
    def __init__(self, base: Catalog, resolver: TenantResolver | None) -> None:
        self.base, self.resolver = base, resolver
        self._default = Tenant.model_construct(name=DEFAULT_TENANT)
        self.overlay = Overlay(base, [])
        self.stamp: Stamp | None = None
        self._kept: OrderedDict[tuple[str, str | None], tuple[Tenant, Cast]] = OrderedDict()

    def lay_over(self, stored: list[Entry], stamp: Stamp, *, whole: bool) -> None:
        """`stored` is all that there is, or else what is new. A tenant's own change costs the others nothing."""
        self.overlay, self.stamp = Overlay(self.base, stored) if whole else self.overlay.plus(stored), stamp
        changed = {entry.name if entry.kind == "tenants" else entry.tenant for entry in stored}
        for key in [key for key in self._kept if whole or None in changed or key[0] in changed]:
            del self._kept[key]

    async def get(self, name: str | None, model: str | None = None) -> tuple[Tenant, Cast]:
        tenant = await self.tenant(name)
        key = tenant.name, model
        kept = self._kept.get(key)
        if kept is None or (kept[0] is not tenant and kept[0] != tenant):
            overlay = self.overlay.seen_by(tenant)
            self._kept[key] = kept = tenant, Cast(resolve(overlay.catalog, overlay.with_own(tenant), model))
            if len(self._kept) > KEPT:
                self._kept.popitem(last=False)
        self._kept.move_to_end(key)
        return kept

    async def tenant(self, name: str | None) -> Tenant:
        return await self.find(name, self.overlay.catalog)

    async def find(self, name: str | None, catalog: Catalog) -> Tenant:
        known = catalog.config.tenants
        if not known and not self.resolver and name in (None, DEFAULT_TENANT) and not self._has_lost_tenants():
            return self._default
        if name is None:
            some = f", such as {' or '.join(list(known)[:2])}" if known else ""
            raise InputError(f"this app has tenants, so name one{some}.")
        if tenant := known.get(name) or await self._ask(name):
            return tenant
        if why := self.overlay.left_out.get((None, "tenants", name)):
            raise NotFound(f'the stored tenant "{name}" no longer fits the app: {why}')
        raise NotFound(f'the tenant "{name}" does not exist.{suggest(name, known)}')

    def _has_lost_tenants(self) -> bool:
        return any(kind == "tenants" for _, kind, _ in self.overlay.left_out)

    async def _ask(self, name: str) -> Tenant | None:
        if self.resolver is None:
            return None
        try:
            found = await call(self.resolver, name)
        except RetinueError:
            raise
        except Exception as error:
            raise RetinueError(f'resolve_tenant raised {type(error).__name__} for "{name}".') from error
        if found is None:
            return None
        tenant = Tenant.parse(found)
        if tenant.name not in ("", name):
            raise RetinueError(f'resolve_tenant was asked for "{name}", but returned "{tenant.name}".')
        return tenant if tenant.name else tenant.model_copy(update={"name": name})
