"""Tells a process's readers and its worker that something has happened, here or in another process."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol, cast
from weakref import WeakSet, WeakValueDictionary

from retinue.errors import StoreError
from retinue.runtime.feed import Feed
from retinue.runtime.outcomes import Outcome
from retinue.store import runs
from retinue.store.database import Database
from retinue.store.runs import Mark

if TYPE_CHECKING:
    from retinue.runtime.relay import Relay

POLL_SECONDS = 0.05
SWEEP_SECONDS = 1.0
"""A lease runs out without a write, so now and then we look regardless."""


class Source(Protocol):
    """A drive, in this process or another."""

    published: int
    only_mail: bool
    feeds: list[Feed]

    def subscribe(self, feed: Feed) -> None: ...


class Reader(Protocol):
    run_id: str
    asleep_at: tuple[int, Mark] | None
    """The run's key, and how it stood when the reader found nothing more to read."""

    def attach(self, driver: Source) -> None: ...

    def poke(self) -> None: ...


class Bulletin:
    def __init__(self, db: Database, drives: Mapping[str, Source]) -> None:
        self._db = db
        self._readers: WeakValueDictionary[str, WeakSet[Reader]] = WeakValueDictionary()
        self._listeners: list[Callable[[], None]] = []
        self._polling: asyncio.Task[None] | None = None
        self.counters: list[Callable[[Outcome], None]] = []
        """Each is told of every drive that ends in this process."""
        self.relay: Relay | None = None
        if db.dialect == "postgres":
            from retinue.runtime import relay

            self.relay = relay.Relay(cast(Any, db), drives, self._tell_listeners)

    def enrol(self, run_id: str, reader: Reader) -> object:
        """The reader stays enrolled for as long as it keeps what this returns."""
        readers = self._readers.setdefault(run_id, WeakSet())
        readers.add(reader)
        if self.relay:
            self.relay.want(reader)
        return readers

    def withdraw(self, reader: Reader) -> None:
        if self.relay:
            self.relay.forget(reader)

    def listen(self, listener: Callable[[], None]) -> Callable[[], None]:
        """Has it called whenever there may be new work. Returns the way to stop that."""
        self._listeners.append(listener)
        self.keep_polling()
        return lambda: self._listeners.remove(listener)

    def driving(self, run_id: str, driver: Source) -> None:
        if self._readers:
            for reader in self._readers.get(run_id, ()):
                reader.attach(driver)
        if self.relay:
            self.relay.driving(run_id, driver)

    def work_is_due(self) -> None:
        self._tell_listeners()
        if self.relay:
            self.relay.work_is_due()

    def _tell_listeners(self) -> None:
        for listener in self._listeners:
            listener()

    def poke_all(self) -> None:
        for reader in self._all():
            reader.poke()

    def keep_polling(self) -> None:
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())

    def close(self) -> None:
        if self.relay:
            self.relay.close()
        if self._polling:
            self._polling.cancel()

    def _all(self) -> list[Reader]:
        return [reader for readers in list(self._readers.values()) for reader in readers]

    async def _poll(self) -> None:
        version, swept = None, time.monotonic()
        while self._listeners or self._readers:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(StoreError):  # Whoever uses the store next reports it.
                was, version = version, await self._db.version()
                if version != was or time.monotonic() > swept + SWEEP_SECONDS:
                    swept = time.monotonic()
                    self._tell_listeners()
                    await self._wake_readers()

    async def _wake_readers(self) -> None:
        if asleep := [(reader, *reader.asleep_at) for reader in self._all() if reader.asleep_at]:
            marks = await self._db.read(runs.marks({key for _, key, _ in asleep}))
            for reader, key, mark in asleep:
                if marks.get(key) != mark:
                    reader.poke()
