"""API keys: making, checking and ending them."""

import re
import secrets
import time
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from retinue.definitions.limits import Duration
from retinue.errors import Conflict, InputError, NotFound
from retinue.runtime import audit
from retinue.runtime.host import Host
from retinue.runtime.options import as_data, as_seconds, check_ids, new_id
from retinue.store import keys
from retinue.store.keys import Key
from retinue.store.sql import Transaction

PREFIX = "rtn_"
TRUSTED_SECONDS = 0.5
"""How long another process's change to a key may go unseen."""


class NewKey(Struct, frozen=True):
    """The only time that `secret` is known."""

    secret: str
    key: Key


class Keys:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._seen_until = 0.0

    async def create(
        self,
        *,
        tenant: str | None = None,
        user: str | None = None,
        scopes: Collection[str] = ("run",),
        name: str = "",
        context: Mapping[str, Any] | None = None,
        expires: Duration | datetime | None = None,
    ) -> NewKey:
        """With the scope `admin` and no tenant, it is the operator's."""
        host, now = self._host, self._host.clock.now()
        check_ids(tenant=tenant, user=user, name=name or None)
        if isinstance(scopes, str) or not scopes or not all(re.fullmatch(r"[a-z][a-z0-9_-]{0,47}", s) for s in scopes):
            raise InputError("scopes is a list of names: run, approve, manage, admin, or one that an approval names.")
        if tenant is not None or "admin" not in scopes:
            await host.refresh(now=True)
            tenant = (await host.rosters.tenant(tenant)).name
        elif user is not None:
            raise InputError("the operator's key is bound to no user. Give it a name instead.")
        if not isinstance(expires, datetime | None):
            expires = now + timedelta(seconds=as_seconds(expires))
        kept = as_data("the context", context or {})
        return await self._add(Key(new_id("key"), name, tenant, user, tuple(dict.fromkeys(scopes)), kept, now, expires))

    async def first(self) -> NewKey | None:
        """An operator's key, unless the app has ever had one."""
        host = self._host
        key, secret = Key(new_id("key"), "first", None, None, ("admin",), {}, host.clock.now()), _new_secret()

        def unless_there_is_one() -> Transaction[None]:
            if (yield from keys.newest(1, None, app=self._app, tenant="")):
                raise Conflict
            yield from keys.add(self._app, key, digest(secret))

        try:
            await audit.write(host, unless_there_is_one(), audit.action(host, "key.created", key.id))
        except Conflict:
            return None
        return NewKey(secret, key)

    async def list(
        self, *, tenant: str | None = None, user: str | None = None, limit: int = 1000, before: str | None = None
    ) -> list[Key]:
        """Newest first."""
        check_ids(tenant=tenant, user=user, before=before)
        return await self._host.db.read(keys.newest(limit, before, app=self._app, tenant=tenant, user_id=user))

    async def get(self, key_id: str, *, tenant: str | None = None, user: str | None = None) -> Key:
        query = keys.newest(1, None, app=self._app, id=key_id, tenant=tenant, user_id=user)
        if not key_id.isprintable() or not (found := await self._host.db.read(query)):
            raise NotFound(f"the key {key_id!r:.40} does not exist.")
        return found[0]

    async def revoke(self, key_id: str) -> Key:
        host, key = self._host, await self.get(key_id)
        change = keys.change(key_id, lambda key: replace(key, revoked=key.revoked or host.clock.now()))
        await audit.write(host, change, audit.action(host, "key.revoked", key_id, key.tenant))
        self._host.keys_seen = {}
        return await self.get(key_id)

    async def rotate(self, key_id: str, *, grace: Duration = 0) -> NewKey:
        """A key like this one, which itself works for `grace` longer."""
        old, now = await self.get(key_id), self._host.clock.now()
        end = now + timedelta(seconds=as_seconds(grace))

        def shorten(key: Key) -> Key:
            if not key.is_live(now):
                raise Conflict(f"{key_id} has {'been revoked' if key.revoked else 'expired'}. Create a new key.")
            return replace(key, expires=min(end, key.expires or end))

        new = await self._add(replace(old, id=new_id("key"), created=now), keys.change(key_id, shorten), key_id)
        self._host.keys_seen = {}
        return new

    async def verify(self, secret: str) -> Key | None:
        """The key, if it works."""
        return await self._live("hash", digest(secret)) if secret.startswith(PREFIX) else None

    async def live(self, key_id: str) -> Key | None:
        return await self._live("id", key_id)

    @property
    def _app(self) -> str:
        return self._host.catalog.config.name

    async def _live(self, column: str, value: str) -> Key | None:
        if time.monotonic() > self._seen_until:
            self._host.keys_seen, self._seen_until = {}, time.monotonic() + TRUSTED_SECONDS
        seen = self._host.keys_seen  # If it is forgotten while we read, so is what we read.
        if (column, value) not in seen:
            for key in await self._host.db.read(keys.newest(1, None, app=self._app, **{column: value})):
                seen[column, value] = key
        found = seen.get((column, value))
        return found if found and found.is_live(self._host.clock.now()) else None

    async def _add(self, key: Key, first: Transaction[None] | None = None, replaces: str | None = None) -> NewKey:
        secret = _new_secret()

        def both() -> Transaction[None]:
            yield from first or ()
            yield from keys.add(self._app, key, digest(secret))

        name, subject = ("key.rotated", f"{replaces} to {key.id}") if replaces else ("key.created", key.id)
        await audit.write(self._host, both(), audit.action(self._host, name, subject, key.tenant))
        return NewKey(secret, key)


def _new_secret() -> str:
    return PREFIX + secrets.token_hex(24)


def digest(secret: str) -> str:
    return sha256(secret.encode(errors="replace")).hexdigest()  # It is random, so a slow hash would add nothing.
