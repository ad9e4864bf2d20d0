"""An app's memory, always within a tenant."""

import asyncio
import builtins
import os
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from retinue.definitions.base import label
from retinue.errors import InputError, MissingExtra, NotReady
from retinue.memory.embedder import Embedder
from retinue.memory.indexing import IndexReport, index
from retinue.store import memories
from retinue.store.database import Database
from retinue.store.memories import Entry, Scope

if TYPE_CHECKING:
    from retinue.memory.vectors import Vectors

MAX_CONTENT = 4000
MAX_SOURCE = 1000
MAX_QUERY = 2000
MAX_LIMIT = 1000


class Memory:
    def __init__(
        self,
        db: Database,
        embedder: Embedder,
        tenant_name: Callable[[str | None], Awaitable[str]],
        now: Callable[[], datetime],
    ) -> None:
        self._db, self._embedder, self._tenant_name, self._now = db, embedder, tenant_name, now
        self._ready = False

    async def create(
        self,
        content: str,
        *,
        tenant: str | None = None,
        agent: str | None = None,
        user: str | None = None,
        conversation: str | None = None,
        author: str | None = None,
        origin: str | None = None,
        source: str | None = None,
    ) -> Entry:
        """Stores a note, or returns the same one if its scope has it.

        Erasing the user `author`, or their conversation `origin`, erases it too.
        """
        tenant, scope = await self._tenant_name(tenant), _scope(agent, user, conversation)
        _check_ids(author=author, origin=origin)
        content = _text("content", content, MAX_CONTENT)
        source = _text("source", source, MAX_SOURCE) if source else None
        if existing := await self._db.read(memories.find_note(tenant, scope, content)):
            return existing
        (draft,) = await self._vectors.drafts([(content, source)])
        return await self._db.write(memories.add_note(tenant, scope, draft, author, origin, self._now().timestamp()))

    async def search(
        self,
        query: str,
        *,
        tenant: str | None = None,
        agent: str | None = None,
        user: str | None = None,
        conversation: str | None = None,
        limit: int = 5,
    ) -> builtins.list[Entry]:
        """The relevant entries among those that this agent, user and conversation may see, best first."""
        tenant, scope = await self._tenant_name(tenant), _scope(agent, user, conversation)
        _check_limit(limit)
        vectors, query = self._vectors, query.strip()[:MAX_QUERY].encode(errors="replace").decode()
        if not query or not (scopes := await self._db.read(memories.visible(tenant, scope))):
            return []
        from retinue.memory.ranking import COMMON, rank, words_of

        holding = memories.holding if self._db.dialect == "sqlite" else memories.holding_on_postgres
        (asked,), holders = await asyncio.gather(
            vectors.drafts([(query, None)]), self._db.read(holding(scopes, words_of(query), COMMON))
        )
        blocks, deleted = await vectors.candidates(scopes, asked, holders, limit)
        size, wanted = sum(row.size for row in scopes), limit + deleted
        scores = await asyncio.to_thread(rank, blocks, asked.vector, holders, size, self._embedder.floor, wanted)
        found = await self._db.read(memories.by_key(tenant, [*scores]))
        return [replace(found[key], score=round(score, 4)) for key, score in scores.items() if key in found][:limit]

    async def list(
        self,
        *,
        tenant: str | None = None,
        agent: str | None = None,
        user: str | None = None,
        conversation: str | None = None,
        limit: int = 50,
        before: str | None = None,
    ) -> builtins.list[Entry]:
        """The operator's view: a tenant's entries, newest first, narrowed by what is given. `before` is an id."""
        tenant, scope = await self._tenant_name(tenant), _scope(agent, user, conversation)
        _check_limit(limit)
        _check_ids(before=before)
        return await self._db.read(memories.newest(tenant, scope, limit, before))

    async def delete(
        self,
        entry_id: str,
        *,
        tenant: str | None = None,
        only: Scope | None = None,
        author: str | None = None,
        origin: str | None = None,
    ) -> bool:
        """Whether there was such an entry.

        With `only`, it has to be a note in exactly that scope, by `author`, or else by nobody and from `origin`.
        """
        tenant = await self._tenant_name(tenant)
        _check_ids(author=author, origin=origin)
        if only is None and (author or origin):
            raise InputError("`author` and `origin` narrow `only`. Give it too.")
        return entry_id.isascii() and await self._db.write(
            memories.forget(tenant, entry_id, only, author, origin) if only else memories.delete(tenant, entry_id)
        )

    async def index(
        self, path: str | os.PathLike[str], *, tenant: str | None = None, agent: str | None = None
    ) -> IndexReport:
        """Makes the knowledge from a file or folder match what is there now."""
        tenant = await self._tenant_name(tenant)
        _check_ids(agent=agent)
        return await index(self._db, self._vectors, Path(path), tenant, agent, self._now)

    async def ready(self) -> None:
        """Loads the embedder, which the first time may download it."""
        if not self._ready:
            await self._vectors.drafts([("ready", None)])
            self._ready = True

    async def close(self) -> None:
        vars(self).pop("_vectors", None)
        if close := getattr(self._embedder, "close", None):
            await close()

    @cached_property
    def _vectors(self) -> "Vectors":
        try:
            from retinue.memory.vectors import Vectors
        except ModuleNotFoundError:
            raise MissingExtra("Memory", "memory") from None
        if not getattr(self._db, "has_vectors", True):
            how = 'Run CREATE EXTENSION vector there, and then "retinue db migrate".'
            raise NotReady(f"memory on {self._db.location} needs pgvector 0.7 or later. {how}")
        return Vectors(self._db, self._embedder)


def _scope(agent: str | None, user: str | None, conversation: str | None) -> Scope:
    _check_ids(agent=agent, user=user, conversation=conversation)
    return Scope(agent, user, conversation)


def _check_ids(**ids: str | None) -> None:
    for name, value in ids.items():
        try:
            if value is not None:
                label(value)
        except ValueError as error:
            raise InputError(f"{name}: {error}.") from None


def _check_limit(limit: int) -> None:
    if not 1 <= limit <= MAX_LIMIT:
        raise InputError(f"limit: expected 1 to {MAX_LIMIT:,}, not {limit}.")


def _text(name: str, text: str, most: int) -> str:
    if not (text := text.strip()):
        raise InputError(f"a memory's {name} cannot be empty.")
    if len(text) > most:
        raise InputError(f"a memory's {name} can have {most:,} characters, and this has {len(text):,}. Shorten it.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"a memory's {name} is not valid Unicode at character {error.start + 1}.") from None
    return text
