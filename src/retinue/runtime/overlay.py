"""Lays the stored definitions over the file's. The file wins, and a stored one that no longer fits is left out."""

from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from typing import Any, TypeVar

from retinue.definitions.agent import Agent
from retinue.definitions.base import Definition
from retinue.definitions.catalog import Catalog, agents_of
from retinue.definitions.mcp import McpServer
from retinue.definitions.tenant import Plan, Tenant
from retinue.definitions.workflow import Team, Workflow
from retinue.errors import DefinitionError
from retinue.store.entries import Entry

T = TypeVar("T")
KINDS: dict[str, type[Definition]] = {
    "agents": Agent,
    "teams": Team,
    "workflows": Workflow,
    "plans": Plan,
    "tenants": Tenant,
    "mcp": McpServer,
}
Key = tuple[str | None, str, str]
Parsed = dict[str, dict[str, Any]]
"""By kind and name."""


class Overlay:
    def __init__(self, base: Catalog, entries: Iterable[Entry], same_for_all: "Overlay | None" = None) -> None:
        self.entries = {entry.key: entry for entry in entries}
        self.left_out: dict[Key, DefinitionError] = {}
        self._by_tenant: dict[str | None, list[Entry]] = {}
        for entry in self.entries.values():
            if entry.body is not None:
                self._by_tenant.setdefault(entry.tenant, []).append(entry)
        self._base = base
        self.catalog: Catalog = same_for_all.catalog if same_for_all else base
        if same_for_all:
            self.left_out = {key: why for key, why in same_for_all.left_out.items() if key[0] is None}
        elif None in self._by_tenant:
            names = {name: own for tenant in base.config.tenants.values() for name, own in agents_of(tenant).items()}
            taken: Parsed = {kind: getattr(base.config, kind) for kind in KINDS}
            taken |= dict.fromkeys(("agents", "teams", "workflows"), names | base.targets)
            self.catalog = self._fit(None, taken, base.extended, ())

    def plus(self, newer: Collection[Entry]) -> "Overlay":
        only_own = all(entry.tenant is not None for entry in newer)
        return Overlay(self._base, [*self.entries.values(), *newer], self if only_own else None)

    @cached_property
    def tenants(self) -> set[str]:
        """Those that have definitions of their own."""
        return {name for name in self._by_tenant if name}

    def seen_by(self, tenant: Tenant) -> "Overlay":
        """An agent that a resolver gives a tenant wins over a stored one of its name, as the file's do."""
        own = {name for name, agent in agents_of(tenant).items() if agent.instructions}
        if not (clashes := own & (self.catalog.targets.keys() - self._base.targets.keys())):
            return self
        mine = [*self._by_tenant.get(None, ()), *self._by_tenant.get(tenant.name, ())]
        return Overlay(self._base, [e for e in mine if e.kind in ("plans", "tenants", "mcp") or e.name not in clashes])

    def with_own(self, tenant: Tenant) -> Tenant:
        if (seen := self.seen_by(tenant)) is not self:
            return seen.with_own(tenant)

        def build(parsed: Parsed) -> Tenant:
            merged = tenant.model_copy(update={"agents": agents_of(tenant) | parsed["agents"]})
            self.catalog.check_tenant(merged)
            return merged

        return self._fit(tenant.name, {"agents": agents_of(tenant)}, build, ("tenants", tenant.name))

    def _fit(self, tenant: str | None, taken: Parsed, build: Callable[[Parsed], T], within: tuple[str, ...]) -> T:
        parsed: Parsed = {kind: {} for kind in KINDS}
        for entry in self._by_tenant.get(tenant, ()):
            self.left_out.pop(entry.key, None)
            try:
                if entry.name in taken[entry.kind]:
                    raise DefinitionError(f'the app\'s own definitions have "{entry.name}", and they win.')
                parsed[entry.kind][entry.name] = KINDS[entry.kind].parse({**(entry.body or {}), "name": entry.name})
            except DefinitionError as error:
                self.left_out[entry.key] = DefinitionError(str(error), (entry.kind, entry.name, *error.place))
        while True:
            try:
                return build(parsed)
            except DefinitionError as error:
                kind, name, *_ = *map(str, place := error.place[len(within) :]), "", ""
                if parsed.get(kind, {}).pop(name, None) is None:
                    raise
                self.left_out[tenant, kind, name] = DefinitionError(str(error), place)
