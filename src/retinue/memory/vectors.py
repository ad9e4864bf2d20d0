"""Vectors: made, stored with their model's name, and kept at hand for the scopes that were searched lately."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinue.errors import ModelError
from retinue.memory.embedder import Embedder
from retinue.store import memories
from retinue.store.database import Database
from retinue.store.memories import Draft, ScopeRow

CACHE_BYTES = 256 * 2**20
BATCH = 32
_BLOCK = 2048
_MOST_DELETED = 200
_SHELF_BYTES = 2048
STORED = np.dtype("<f2")

Block = tuple[NDArray[np.int64], NDArray[np.float32]]
"""Rising keys and their vectors. Never changed, so a thread can read one while entries are added."""


class _Shelf:
    """One scope's vectors from one model. Those of deleted entries stay until there are too many."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.newest = self.size = self.counted_bytes = 0
        self.lock = asyncio.Lock()

    def add(self, by_key: dict[int, bytes]) -> None:
        keys = np.fromiter(by_key, np.int64)
        matrix = np.frombuffer(b"".join(by_key.values()), STORED).reshape(len(keys), -1).astype(np.float32)
        kept = self.blocks
        if kept and len(kept[-1][0]) + len(keys) <= _BLOCK:
            *kept, last = kept
            keys, matrix = np.concatenate((last[0], keys)), np.concatenate((last[1], matrix))
        self.blocks, self.newest, self.size = [*kept, (keys, matrix)], int(keys[-1]), self.size + len(by_key)


class Vectors:
    def __init__(self, db: Database, embedder: Embedder) -> None:
        self._db, self._embedder = db, embedder
        self._shelves: OrderedDict[tuple[int, str], _Shelf] = OrderedDict()
        self._bytes = 0

    async def drafts(self, pieces: Sequence[tuple[str, str | None]]) -> list[Draft]:
        """Embeds texts, each given with its source."""
        name, drafts = self._embedder.name, list[Draft]()
        for start in range(0, len(pieces), BATCH):
            batch = pieces[start : start + BATCH]
            vectors = await self._embedder.embed([text for text, _ in batch])
            if len(vectors) != len(batch) or len({len(vector) for vector in vectors}) != 1:
                raise ModelError(f"{name} did not give one vector of the same length for each text.")
            matrix = np.asarray(vectors, np.float32)
            if not (matrix.size and np.isfinite(matrix).all()):
                raise ModelError(f"{name} gave a vector that is empty or not finite.")
            matrix = matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)
            model = f"{name}/{matrix.shape[1]}"  # An endpoint may serve another model under the same name.
            drafts += [
                Draft(*piece, model, row.tobytes()) for piece, row in zip(batch, matrix.astype(STORED), strict=True)
            ]
        return drafts

    async def candidates(
        self, scopes: Sequence[ScopeRow], asked: Draft, holders: Sequence[list[int]], limit: int
    ) -> tuple[list[Block], int]:
        """Vectors among which the best so many entries must be, and how many of them are of deleted ones."""
        if self._db.dialect == "sqlite":
            shelves = [await self.of(row, asked.model) for row in scopes]
            self.trim(spare=len(scopes))
            return [block for blocks, _ in shelves for block in blocks], sum(deleted for _, deleted in shelves)
        while stale := await self._db.read(memories.of_other_models(scopes, asked.model, BATCH)):
            await self._embed_again(stale, asked.model)
        shelf, held = _Shelf(), sorted({key for keys in holders for key in keys})
        if rows := await self._db.read(memories.nearest(scopes, asked, held, limit)):
            shelf.add(dict(rows))
        return shelf.blocks, 0

    async def of(self, scope: ScopeRow, model: str) -> tuple[list[Block], int]:
        """All of a scope's vectors, and how many more there are, of entries that were deleted."""
        name = scope.key, model
        shelf = self._shelves[name] = self._shelves.get(name) or _Shelf()
        self._shelves.move_to_end(name)
        async with shelf.lock:
            try:
                await self._fill(shelf, scope, model)
                if shelf.size - scope.size > _MOST_DELETED:
                    shelf.blocks, shelf.newest, shelf.size = [], 0, 0
                    await self._fill(shelf, scope, model)
            finally:
                if self._shelves.get(name) is shelf:
                    used = _SHELF_BYTES + sum(keys.nbytes + matrix.nbytes for keys, matrix in shelf.blocks)
                    self._bytes, shelf.counted_bytes = self._bytes + used - shelf.counted_bytes, used
            return shelf.blocks, max(0, shelf.size - scope.size)

    def trim(self, spare: int) -> None:
        """Drops the scopes that were searched longest ago, but not the last few, however large those are."""
        while self._bytes > CACHE_BYTES and len(self._shelves) > spare:
            self._bytes -= self._shelves.popitem(last=False)[1].counted_bytes

    async def _fill(self, shelf: _Shelf, scope: ScopeRow, model: str) -> None:
        while shelf.newest < scope.newest:
            found: dict[int, Any] = dict(await self._db.read(memories.vectors(scope.key, model, shelf.newest, _BLOCK)))
            if not found:
                shelf.newest = scope.newest
                return
            stale = [key for key, value in found.items() if isinstance(value, str)]
            for start in range(0, len(stale), BATCH):  # Stored batch by batch, so that an interruption loses little.
                found |= await self._embed_again({key: found[key] for key in stale[start : start + BATCH]}, model)
            shelf.add(found)

    async def _embed_again(self, texts: dict[int, str], model: str) -> dict[int, bytes]:
        drafts = await self.drafts([(text, None) for text in texts.values()])
        if drafts[0].model != model:
            raise ModelError(f"{self._embedder.name} changed the length of its vectors during a search.")
        fresh = {key: draft.vector for key, draft in zip(texts, drafts, strict=True)}
        await self._db.write(memories.set_vectors(model, fresh))
        return fresh
