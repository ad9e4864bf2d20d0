"""An app's definitions, keys and data, as one principal may manage them."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue.definitions import templates
from retinue.definitions.agent import names
from retinue.definitions.limits import TREE_DEFAULTS, Duration, tighten
from retinue.definitions.provider import LOCAL
from retinue.errors import DefinitionError, Forbidden, InputError, NotFound
from retinue.runtime import retention
from retinue.runtime.access import Access
from retinue.runtime.keys import NewKey
from retinue.runtime.options import check_ids
from retinue.runtime.secrets import REDACTED
from retinue.runtime.stored import Change, Current
from retinue.store import audit
from retinue.store.audit import Action
from retinue.store.entries import Entry
from retinue.store.keys import Key

MOST_OWN_AGENTS = 100
MOST_OWN_BYTES = 100_000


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
        if not self._access.principal.is_operator:
            await self._check_room(document.get("agents", {}))
        return await self._catalog.apply(document, tenant=self._tenant, dry_run=dry_run)

    async def rollback(self, kind: str, name: str, to: int | None) -> Change:
        if not self._access.principal.is_operator:
            await self._check_room({name: {}})
        return await self._catalog.rollback(self._kind(kind), name, to=to, tenant=self._tenant)

    async def remove(self, kind: str, name: str) -> Change:
        """A tenant's keys go with it, or they would open the next tenant of its name."""
        change, keys = await self._catalog.remove(self._kind(kind), name, tenant=self._tenant), self._access.app.keys
        for key in await keys.list(tenant=name, limit=2**31) if kind == "tenants" else ():
            if not key.revoked:
                await keys.revoke(key.id)
        return change

    def _kind(self, kind: str) -> str:
        if kind != "agents":
            self._access.principal.require("operator")
        return kind

    async def _check_room(self, agents: Mapping[str, Any]) -> None:
        if (
            len({entry.name for entry in await self._catalog.entries(tenant=self._tenant)} | {*agents})
            > MOST_OWN_AGENTS
        ):
            raise InputError(f"a tenant may have {MOST_OWN_AGENTS} agents of its own.")
        if any(len(msgspec.json.encode(agent)) > MOST_OWN_BYTES for agent in agents.values()):
            raise InputError(f"a tenant's agent may be {MOST_OWN_BYTES // 1000} KB long.")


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
        expires: Duration | datetime | None,
    ) -> NewKey:
        self._check(user := user or self._who.user, scopes, context := {**context, **self._who.context})
        tenant = self._access.tenant(tenant)
        return await self._keys.create(
            tenant=tenant, user=user, scopes=scopes, name=name, context=context, expires=expires
        )

    async def rotate(self, key_id: str, grace: Duration) -> NewKey:
        key = await self.get(key_id)
        self._check(key.user, key.scopes, key.context)
        return await self._keys.rotate(key_id, grace=grace)

    async def revoke(self, key_id: str) -> Key:
        key = await self.get(key_id)
        self._check(key.user, key.scopes, key.context)
        return await self._keys.revoke(key_id)

    def _check(self, user: str | None, scopes: Collection[str], context: Mapping[str, Any]) -> None:
        who = self._who
        if beyond := [scope for scope in scopes if not (scope in who.scopes or who.has("admin"))]:
            raise Forbidden(f"that key has the scope {beyond[0]!r:.60}, and yours does not.")
        if who.user not in (None, user) or any(context.get(name) != value for name, value in who.context.items()):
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
    quota = tenant.quota or granted.quota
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
