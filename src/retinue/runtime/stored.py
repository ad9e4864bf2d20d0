"""The catalog: definitions that are kept in the store, with every version, and change without a deploy."""

import asyncio
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from pydantic_core import to_jsonable_python

from retinue.definitions.agent import Agent, Document, Target, named
from retinue.definitions.base import Definition
from retinue.definitions.config import kind_of, with_documents
from retinue.definitions.shape import Shape
from retinue.definitions.team_templates import fill_in
from retinue.definitions.tool import Tool
from retinue.errors import Conflict, DefinitionError, InputError, NotFound, suggest
from retinue.runtime import audit
from retinue.runtime.host import Host
from retinue.runtime.options import as_data, check_ids
from retinue.runtime.overlay import KINDS, Key, Overlay
from retinue.store import entries
from retinue.store.entries import Entry, Stamp

RETRIES = 5
Applicable = Mapping[str, Any] | str | os.PathLike[str]
Bodies = dict[Key, dict[str, Any] | None]


class Change(Struct, frozen=True):
    tenant: str | None
    kind: str
    name: str
    version: int
    action: Literal["created", "updated", "unchanged", "removed"]


class Current(Struct, frozen=True):
    """A definition as it now stands. One from the app's own file has no `version`, and cannot be changed."""

    tenant: str | None
    kind: str
    name: str
    version: int | None
    definition: dict[str, Any]


class StoredCatalog:
    """`kind` is the file's key: agents, teams, workflows, plans, tenants or mcp. `tenant` means that tenant's own."""

    def __init__(self, host: Host) -> None:
        self._host, self._changing = host, asyncio.Lock()

    async def apply(self, source: Applicable, *, tenant: str | None = None, dry_run: bool = False) -> list[Change]:
        """Stores all the definitions of a file or a mapping, or none of them."""
        if isinstance(source, Mapping):
            return await self._change(_bodies(source, tenant, Path()), dry_run)
        from retinue.definitions.source import read_source

        file = read_source(Path(source))
        try:
            return await self._change(_bodies(file.data, tenant, file.path.parent), dry_run)
        except DefinitionError as error:
            raise file.locate(error) from None

    async def create(self, document: Mapping[str, Any]) -> list[Change]:
        """As `apply`, but only for names that are free."""
        if taken := [change for change in await self.apply(document, dry_run=True) if change.action == "updated"]:
            raise Conflict(f'"{taken[0].name}" is already among the {taken[0].kind}. To change it, use apply.')
        return await self.apply(document)

    async def edit(self, kind: str, name: str, change: Callable[[dict[str, Any]], object]) -> Change:
        """Stores what `change` makes of a stored definition, unless somebody else has changed the catalog meanwhile."""
        where, body = (found := await self.all(kind)).get(name, ("", {}))
        stamp = self._host.rosters.stamp
        if where != "catalog":
            hint = " It is in the app's own definitions, so change it there." if where else suggest(name, found)
            raise NotFound(f'the catalog has no "{name}" among its {kind}.{hint}')
        change(body)
        return (await self._change(_bodies({kind: {name: body}}, None, Path()), since=stamp))[0]

    async def all(self, kind: str) -> dict[str, tuple[str, dict[str, Any]]]:
        """Agents, teams or workflows by name, each with where it is from ("file" or "catalog") and its definition."""
        stored_first = sorted(await self.current(kind), key=lambda each: each.version is None)
        return {each.name: ("catalog" if each.version else "file", each.definition) for each in stored_first}

    async def current(
        self,
        kind: str,
        *,
        tenant: str | None = None,
        name: str | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> list[Current]:
        """The stored ones and the file's, by name: all, that one, or so many after another."""
        base, found = self._host.rosters.base, dict[str, Entry | Definition]()
        found |= {entry.name: entry for entry in await self.entries(tenant=tenant) if entry.kind == kind}
        if tenant is None:
            found |= getattr(base.config, kind) | {n: t for n, t in base.targets.items() if kind_of(t) == kind}
        chosen = sorted(each for each in found if name in (None, each) and each > (after or ""))[:limit]
        return [
            Current(tenant, kind, each, item.version, deepcopy(item.body or {}))
            if isinstance(item := found[each], Entry)
            else Current(None, kind, each, None, to_jsonable_python(_as_written(item), fallback=_named))
            for each in chosen
        ]

    async def entries(self, *, tenant: str | None = None) -> list[Entry]:
        """The current version of each. Without `tenant`, those that are for all."""
        await self._host.refresh(now=True)
        return [e for e in self._host.rosters.overlay.entries.values() if e.tenant == tenant and e.body is not None]

    async def document(self, *, tenant: str | None = None) -> dict[str, dict[str, Any]]:
        """As a mapping that `apply` takes."""
        document: dict[str, dict[str, Any]] = {}
        for entry in await self.entries(tenant=tenant):
            document.setdefault(entry.kind, {})[entry.name] = deepcopy(entry.body)
        return document

    async def export(self, *, tenant: str | None = None) -> str:
        """The same, as YAML."""
        from retinue.definitions.source import write_yaml

        return write_yaml(await self.document(tenant=tenant))

    async def history(self, kind: str, name: str, *, tenant: str | None = None) -> list[Entry]:
        check_ids(tenant=tenant, name=name)
        if kind not in KINDS:
            raise InputError(f"the kind is one of {', '.join(KINDS)}, not {kind!r:.40}.")
        app = self._host.catalog.config.name
        if found := await self._host.db.read(entries.versions(app=app, tenant=tenant or "", kind=kind, name=name)):
            return found
        known = [entry.name for entry in await self.entries(tenant=tenant) if entry.kind == kind]
        raise NotFound(f'the catalog has no "{name}" among its {kind}.{suggest(name, known)}')

    async def rollback(self, kind: str, name: str, *, to: int | None = None, tenant: str | None = None) -> Change:
        """Makes an earlier version, by default the one before, the newest."""
        history = await self.history(kind, name, tenant=tenant)
        version = len(history) - 1 if to is None else to
        if len(history) == 1 and to is None:
            raise NotFound(f'"{name}" has only one version, so there is none to go back to.')
        if not 1 <= version <= len(history):
            raise NotFound(
                f'"{name}" has versions 1 to {len(history)}, so there is no version {version} to go back to.'
            )
        return (await self._change({(tenant, kind, name): history[version - 1].body}))[0]

    async def remove(self, kind: str, name: str, *, tenant: str | None = None) -> Change:
        """Its history stays, so `rollback` brings it back."""
        await self.history(kind, name, tenant=tenant)
        return (await self._change({(tenant, kind, name): None}))[0]

    async def _change(self, bodies: Bodies, dry_run: bool = False, since: Stamp | None = None) -> list[Change]:
        async with self._changing:
            for _ in range(0 if since else RETRIES):
                with suppress(Conflict):  # Another process changed something, so this is checked again.
                    return await self._try(bodies, dry_run, None)
            return await self._try(bodies, dry_run, since)

    async def _try(self, bodies: Bodies, dry_run: bool, since: Stamp | None) -> list[Change]:
        host = self._host
        await host.refresh(now=True)
        before, stamp, new, changes = host.rosters.overlay, host.rosters.stamp, {}, []
        for key, body in bodies.items():
            old = before.entries.get(key)
            same, version = old is not None and old.body == body, old.version if old else 0
            action: Any = (
                "unchanged"
                if same
                else "removed"
                if body is None
                else "updated"
                if old and old.body is not None
                else "created"
            )
            changes.append(Change(*key, version + (not same), action))
            if not same:
                new[key] = Entry(*key, version + 1, body, host.clock.now())
        await self._check(before, before.plus(new.values()), bodies)
        if new and stamp and not dry_run:
            made = (c for c in changes if c.action != "unchanged")
            about = ((c, c.name if c.kind == "tenants" else c.tenant) for c in made)
            actions = [audit.action(host, f"{c.kind}.{c.action}", f"{c.name} v{c.version}", who) for c, who in about]
            await audit.write(host, entries.add(host.catalog.config.name, list(new.values()), since or stamp), *actions)
            await host.refresh(now=True)
        return changes

    async def _check(self, before: Overlay, after: Overlay, bodies: Bodies) -> None:
        """Raises unless what is being stored fits, and all that fitted before still does."""
        named_now = {tenant for (tenant, _, _), body in bodies.items() if tenant and body is not None}
        rosters, shared = self._host.rosters, any(tenant is None for tenant, _, _ in bodies)
        for name in named_now:
            after.with_own(await rosters.find(name, after.catalog))
        for name in after.tenants if shared else {tenant for tenant, _, _ in bodies if tenant}:
            for overlay in (before, after):
                with suppress(NotFound):  # A tenant that is gone has nothing to break.
                    overlay.with_own(await rosters.find(name, overlay.catalog))
        for key, error in after.left_out.items():
            if key in bodies:
                raise error
            if key not in before.left_out:
                raise DefinitionError(f"that would break another stored definition: {error}")


def _bodies(document: object, tenant: str | None, folder: Path) -> Bodies:
    check_ids(tenant=tenant)
    allowed = ["agents"] if tenant else list(KINDS)
    if not isinstance(document, Mapping) or not document:
        raise DefinitionError(f"there is nothing to apply. It should hold {' or '.join(allowed)}.")
    bodies: Bodies = {}
    for kind, items in fill_in(document).items():
        if kind not in allowed:
            hint = suggest(kind, allowed) or " The rest belongs in the app's own definitions."
            raise DefinitionError(f'only {", ".join(allowed)} can be applied here, not "{kind}".{hint}', (kind,))
        try:
            by_name = named(items)
            if not isinstance(by_name, dict):
                raise ValueError("expected definitions by name")
        except ValueError as error:
            raise DefinitionError(f"{kind}: {error}.", (kind,)) from None
        for name, item in by_name.items():
            try:
                parsed = KINDS[kind].parse(item)
                if isinstance(parsed, Agent) and not tenant:  # A tenant's agent that names a file is refused later.
                    parsed = with_documents(parsed, folder)
            except DefinitionError as error:
                raise DefinitionError(f"{kind}.{name}: {error}", (kind, name, *error.place)) from None
            bodies[tenant, kind, name] = as_data(f'"{name}"', _as_written(parsed))
    return bodies


def _as_written(value: Any, inside: bool = False) -> Any:
    """A definition as the file would have it, with only the keys that were set."""
    if inside and isinstance(value, Target | Tool):
        return value.name
    if isinstance(value, Definition):
        keys = [
            key
            for key in type(value).model_fields
            if key in value.model_fields_set and key != "name" and not type(value).model_fields[key].exclude
        ]
        return {
            key: _as_written(getattr(value, key), inside=True)
            for key in keys
            if not (isinstance(value, Document) and getattr(value, key) is None)
        }
    if isinstance(value, dict):
        return {key: _as_written(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_written(item, inside=True) for item in value]
    return value.schema if isinstance(value, Shape) else value


def _named(function: object) -> str:
    return f"<{getattr(function, '__name__', 'code')}>"
