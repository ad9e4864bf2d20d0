"""An app's definitions, keys and data, as one principal may manage them."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue.definitions import templates
from retinue.definitions.agent import names
from retinue.definitions.limits import TREE_DEFAULTS, Duration, tighten
from retinue.definitions.provider import LOCAL
from retinue.errors import Conflict, DefinitionError, Forbidden, InputError, NotFound, Refused
from retinue.runtime import retention
from retinue.runtime.access import Access
from retinue.runtime.keys import NewKey
from retinue.runtime.options import as_seconds, check_ids
from retinue.runtime.secrets import REDACTED
from retinue.runtime.stored import Change, Current
from retinue.store import audit, entries
from retinue.store.audit import Action
from retinue.store.entries import Entry
from retinue.store.keys import Key

MOST_OWN_AGENTS = 100
MOST_OWN_BYTES = 500_000
MOST_CHANGES = 200


class Definitions:
    """The operator's are for all. A tenant has only agents of its own, and sees no other definition."""

    def __init__(self, access: Access, tenant: str | None = None) -> None:
        access.principal.require("manage")
        self._access, self._catalog, self._tenant = access, access.app.catalog, access.tenant(tenant)

    async def page(self, kind: str, limit: int, after: str | None = None) -> list[Current]:
        found = await self._catalog.current(self._kind(kind), tenant=self._tenant, limit=limit, after=after)
        return [replace(each, definition=_masked(kind, each.definition)) for each in found]

    async def get(self, kind: str, name: str) -> Current:
        for found in await self._catalog.current(self._kind(kind), tenant=self._tenant, name=name):
            return replace(found, definition=_masked(kind, found.definition))
        raise NotFound(f"there is no {name!r:.60} among the {kind}.")

    async def check_version(self, kind: str, name: str, expected: int) -> None:
        for found in await self._catalog.current(self._kind(kind), tenant=self._tenant, name=name):
            if not expected:
                raise Conflict(f'there is already one named "{name}". Choose another name, or edit that one.')
            if found.version != expected:
                raise Conflict(f"somebody saved version {found.version} meanwhile. Copy what you need, and reload.")

    async def history(self, kind: str, name: str) -> list[Entry]:
        versions = await self._catalog.history(self._kind(kind), name, tenant=self._tenant)
        return [replace(entry, body=entry.body and _masked(kind, entry.body)) for entry in versions]

    async def apply(self, document: Mapping[str, Any], *, dry_run: bool = False) -> list[Change]:
        """All or nothing, and nothing that reaches the host's code, files or environment."""
        for kind, items in document.items():
            if not isinstance(items, Mapping):
                raise DefinitionError(f"{kind}: expected definitions by name.", (kind,))
            self._kind(kind)
            for name, item in items.items():
                for key, problem in _reaches_the_host(kind, item) if isinstance(item, Mapping) else ():
                    raise DefinitionError(f"{kind}.{name}.{key}: {problem}.", (kind, name, key))
        for name in document.get("tenants", ()):
            await self._refuse_reuse(name)
        if not self._access.principal.is_operator:
            await self._check_room(document.get("agents", {}))
        return await self._catalog.apply(document, tenant=self._tenant, dry_run=dry_run)

    async def rollback(self, kind: str, name: str, to: int | None) -> Change:
        if not self._access.principal.is_operator:
            versions = await self.history(kind, name)
            wanted = len(versions) - 1 if to is None else to
            await self._check_room({name: next((each.body for each in versions if each.version == wanted), None)})
        return await self._catalog.rollback(self._kind(kind), name, to=to, tenant=self._tenant)

    async def remove(self, kind: str, name: str) -> Change:
        return await self._catalog.remove(self._kind(kind), name, tenant=self._tenant)

    def _kind(self, kind: str) -> str:
        if kind != "agents":
            self._access.principal.require("operator")
        return kind

    async def _refuse_reuse(self, tenant: str) -> None:
        """A new customer must not come into the runs, keys and agents of an old one."""
        with suppress(NotFound):
            if (await self._catalog.history("tenants", tenant))[-1].body is None:
                raise Conflict(f'the tenant "{tenant}" was removed, but its data is here. Roll it back, or erase it.')

    async def _check_room(self, agents: Mapping[str, Any]) -> None:
        """Its definitions are checked on the event loop that all tenants share, and every version is kept."""
        host = self._access.app.host
        own = {entry.name: entry.body for entry in await self._catalog.entries(tenant=self._tenant)} | dict(agents)
        if len(own) > MOST_OWN_AGENTS or len(msgspec.json.encode(own)) > MOST_OWN_BYTES:
            raise InputError(f"a tenant may have {MOST_OWN_AGENTS} agents, of {MOST_OWN_BYTES // 1000} KB in all.")
        since = host.clock.now().timestamp() - 60
        if await host.db.read(entries.count_since(self._access.app.name, self._tenant or "", since)) >= MOST_CHANGES:
            problem = f"a tenant may store {MOST_CHANGES} versions a minute."
            raise Refused(problem, reason="changes_per_minute", retry_after=60)


def _reaches_the_host(kind: str, item: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each key of a definition that only the operator's files may hold, and why. What is malformed is refused later."""
    if kind == "mcp":
        if item.get("command") or item.get("env"):
            yield "command", "only the app's own files may start a program. Give the url of a running server"
        for text in templates.texts_in(item.get("headers")):
            if text == REDACTED:
                yield "headers", "a value was hidden when it was read. Give it again"
            if not templates.mistake(text, None) and "env" in {
                name.split(".")[0] for name in templates.variables(text)
            }:
                yield "headers", "only the app's own files may read the environment. Use secrets"
    if kind == "agents" and "a2a" in item:
        yield "a2a", "only the app's own files may give the address of a remote agent"
    if any(":" in text for text in templates.texts_in(item.get("guards"))):
        yield "guards", "only the app's own files may name a function. Name an agent"
    if any(isinstance(each, Mapping) and each.get("file") is not None for each in _items(item.get("documents"))):
        yield "documents", "only the app's own files may name a file. Give the text"
    for key in ("model", "models", "fallbacks"):
        if any(text.startswith(f"{LOCAL}:") for text in templates.texts_in(item.get(key))):
            yield key, "only the app's own files may name a local model's file or repository"
    for agent in _items(item.get("agents")):
        if isinstance(agent, Mapping):
            yield from (("agents", problem) for _, problem in _reaches_the_host("agents", agent))


def _items(value: object) -> Collection[Any]:
    return value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ()


def _masked(kind: str, body: dict[str, Any]) -> dict[str, Any]:
    """A header or a variable that is written out may be a credential."""
    hidden = {key: body[key] for key in ("headers", "env") if kind == "mcp" and key in body}
    return body | {key: {n: v if "{{" in v else REDACTED for n, v in values.items()} for key, values in hidden.items()}


class OwnKeys:
    """Nobody makes, renews or ends a key that can do more than they can."""

    def __init__(self, access: Access) -> None:
        access.principal.require("manage")
        self._access, self._who, self._keys = access, access.principal, access.app.keys

    async def page(self, limit: int, before: str | None, tenant: str | None, user: str | None) -> list[Key]:
        tenant, user = self._access.tenant(tenant), self._who.user or user
        return await self._keys.list(tenant=tenant, user=user, limit=limit, before=before)

    async def get(self, key_id: str) -> Key:
        return await self._keys.get(key_id, tenant=self._who.tenant, user=self._who.user)

    async def create(
        self,
        tenant: str | None,
        user: str | None,
        scopes: Collection[str],
        name: str,
        context: Mapping[str, Any],
        expires: Duration | None,
    ) -> NewKey:
        user, context = user or self._who.user, {**context, **self._who.context}
        self._check(user, scopes, context)
        now = self._access.app.host.clock.now()
        ends = [await self._end(), None if expires is None else now + timedelta(seconds=as_seconds(expires))]
        end = min(filter(None, ends), default=None)
        tenant = self._access.tenant(tenant)
        return await self._keys.create(tenant=tenant, user=user, scopes=scopes, name=name, context=context, expires=end)

    async def rotate(self, key_id: str, grace: Duration) -> NewKey:
        key = await self.get(key_id)
        self._check(key.user, key.scopes, key.context)
        if (end := await self._end()) and (key.expires is None or key.expires > end):
            raise Forbidden("that key outlasts yours.")
        return await self._keys.rotate(key_id, grace=grace)

    async def revoke(self, key_id: str) -> Key:
        key = await self.get(key_id)
        self._check(key.user, key.scopes, key.context)
        return await self._keys.revoke(key_id)

    async def _end(self) -> datetime | None:
        return (await self._keys.get(self._who.key)).expires if self._who.key else None

    def _check(self, user: str | None, scopes: Collection[str], context: Mapping[str, Any]) -> None:
        who = self._who
        if beyond := [scope for scope in scopes if not (scope in who.scopes or who.has("admin"))]:
            raise Forbidden(f"that key has the scope {beyond[0]!r:.60}, and yours does not.")
        if who.user not in (None, user) or not who.agrees_with(context):
            raise Forbidden("that key is not bound to the user and the context that yours is.")


async def erase(access: Access, tenant: str | None, user: str | None, conversation: str | None) -> int:
    """An end user may erase a conversation of their own. A whole tenant, with its keys and agents, needs `admin`."""
    who, user = access.principal, access.user(user) or (access.principal.user if conversation else None)
    check_ids(conversation=conversation)
    own = conversation is not None and who.user in (None, user)
    who.require(*(("run", "manage") if own else ("manage",) if user or conversation else ("admin",)))
    if who.is_operator and not (tenant or conversation):
        raise InputError("name the tenant whose data is to be erased.")
    return await retention.erase(access.app.host, await access.one_tenant(tenant), user, conversation, scrub=False)


async def plan(access: Access) -> dict[str, Any]:
    """What a tenant's own agents may use, and what bounds its runs."""
    roster, host = await access.app.roster(access.tenant()), access.app.host
    tenant = await host.rosters.tenant(roster.tenant)
    granted = host.catalog.plan(tenant)
    quota = host.catalog.quota(tenant)
    return {
        "name": tenant.plan,
        **{key: names(getattr(granted, key) or ()) for key in ("agents", "tools", "models")},
        "limits": tighten(TREE_DEFAULTS | roster.limits, roster.ceilings),
        "quota": quota and quota.model_dump(exclude_none=True),
        "billing_day": tenant.billing_day,
    }


async def actions(access: Access, tenant: str | None, limit: int, before: int | None) -> list[Action]:
    """The audit log, newest first."""
    access.principal.require("admin")
    return await access.app.host.db.read(audit.newest(access.app.name, access.tenant(tenant), limit, before))
