"""Carries a drive's events, tokens too, to readers in other processes. What it loses, they read from the store.

A reader's process says again and again which runs it wants. Whoever drives one sends what a local reader gets.
"""

import asyncio
import os
import time
from collections.abc import Callable, Mapping
from itertools import count
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakValueDictionary

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from retinue.kernel import events as e
from retinue.runtime.feed import Feed

if TYPE_CHECKING:
    from retinue.runtime.bulletin import Reader, Source
    from retinue.store.postgres import Postgres

BATCH_SECONDS = 0.02
REPEAT_SECONDS = 1.5
FORGET_SECONDS = 4.0


class Due(Struct, tag=True):
    sender: str


class Want(Struct, tag=True):
    """Runs, by the number of the reader that wants each."""

    sender: str
    runs: dict[int, str]


class Batch(Struct, array_like=True):
    """`number` counts a drive's batches for one reader, and `published` is the seq after which the first begins."""

    reader: int
    source: str
    number: int
    published: int
    only_mail: bool
    events: list[e.StoredEvent | e.NodeToken | e.NodeReasoning]
    last: bool = False


class News(Struct, tag=True):
    batches: list[Batch]


_decode = msgspec.json.Decoder(Due | Want | News).decode


class _Forward(Feed):
    """The driver's end, for one reader."""

    def __init__(self, relay: "Relay", to: str, reader: int, drive: "Source") -> None:
        super().__init__()
        self.relay, self.to, self.drive = relay, to, drive
        self.batch = Batch(reader, os.urandom(6).hex(), 0, drive.published, drive.only_mail, [])

    def put(self, event: e.Event) -> None:
        self.batch.events.append(event)  # type: ignore[arg-type]
        self.relay.send_soon(self)

    def close(self) -> None:
        self.batch.last = True
        self.relay.send_soon(self)


class _Wish:
    """Another process's reader."""

    def __init__(self) -> None:
        self.heard = time.monotonic()
        self.forward: _Forward | None = None


class _Remote:
    """The reader's end, which stands in for the driver."""

    def __init__(self, first: Batch) -> None:
        self.published, self.only_mail, self.feeds = first.published, first.only_mail, list[Feed]()
        self.source, self.number, self.heard = first.source, -1, time.monotonic()

    def subscribe(self, feed: Feed) -> None:
        self.feeds.append(feed)

    def close(self) -> None:
        for feed in self.feeds:
            feed.close()


class Relay:
    def __init__(self, db: "Postgres", drives: Mapping[str, "Source"], on_due: Callable[[], None]) -> None:
        self._db, self._drives, self._on_due, self._name = db, drives, on_due, db.wire.own
        self._loop, self._numbers = asyncio.get_running_loop(), count()
        self._readers: WeakValueDictionary[int, Reader] = WeakValueDictionary()
        self._number_of: WeakKeyDictionary[Reader, int] = WeakKeyDictionary()
        self._remotes: dict[int, _Remote] = {}
        self._wishes: dict[str, dict[tuple[str, int], _Wish]] = {}
        self._new: dict[int, str] = {}
        self._ready: dict[_Forward, None] = {}
        self._due, self._sending, self._sent = False, False, 0.0
        db.on_message, self._repeating = self._receive, self._loop.call_later(REPEAT_SECONDS, self._repeat)

    def want(self, reader: "Reader") -> None:
        if reader not in self._number_of:
            number = self._number_of[reader] = next(self._numbers)
            self._readers[number], self._new[number] = reader, reader.run_id
            self._loop.call_soon(self._send)

    def forget(self, reader: "Reader") -> None:
        if (number := self._number_of.pop(reader, None)) is not None:
            del self._readers[number]
            self._new.pop(number, None)
            if remote := self._remotes.pop(number, None):
                remote.close()

    def work_is_due(self) -> None:
        self._due = True
        self._loop.call_soon(self._send)

    def driving(self, run_id: str, drive: "Source") -> None:
        for (to, number), wish in self._wishes.get(run_id, {}).items():
            self._serve(wish, to, number, drive)

    def send_soon(self, forward: _Forward) -> None:
        self._ready[forward] = None
        if not self._sending:
            self._sending = True
            self._loop.call_later(max(0, self._sent + BATCH_SECONDS - time.monotonic()), self._send_news)

    def close(self) -> None:
        self._repeating.cancel()
        self._send_news()

    def _serve(self, wish: _Wish, to: str, number: int, drive: "Source") -> None:
        if not (wish.forward and wish.forward.drive is drive):
            wish.forward = _Forward(self, to, number, drive)
            drive.subscribe(wish.forward)
        self.send_soon(wish.forward)  # Even with nothing in it, it shows that the driver is alive.

    def _send(self) -> None:
        if wanted := {number: run_id for number, run_id in self._new.items() if run_id not in self._drives}:
            self._db.send(None, msgspec.json.encode(Want(self._name, wanted)).decode())
        if self._due:
            self._db.send(None, msgspec.json.encode(Due(self._name)).decode())
        self._new, self._due = {}, False

    def _send_news(self) -> None:
        by_process: dict[str, list[Batch]] = {}
        for forward in self._ready:
            by_process.setdefault(forward.to, []).append(batch := forward.batch)
            forward.batch = replace(batch, number=batch.number + 1, events=[])
        self._ready, self._sending, self._sent = {}, False, time.monotonic()
        for to, batches in by_process.items():
            self._db.send(to, msgspec.json.encode(News(batches)).decode())

    def _receive(self, text: str) -> None:
        try:
            message = _decode(text)
        except msgspec.DecodeError:  # From another release, during an upgrade.
            return
        if isinstance(message, News):
            for batch in message.batches:
                self._read(batch)
        elif message.sender == self._name:
            return
        elif isinstance(message, Due):
            self._on_due()
        else:
            for number, run_id in message.runs.items():
                wish = self._wishes.setdefault(run_id, {}).setdefault((message.sender, number), _Wish())
                wish.heard = time.monotonic()
                if drive := self._drives.get(run_id):
                    self._serve(wish, message.sender, number, drive)

    def _read(self, batch: Batch) -> None:
        if (reader := self._readers.get(batch.reader)) is None:
            return None
        remote = self._remotes.get(batch.reader)
        if batch.number == 0:
            if remote:
                remote.close()
            remote = self._remotes[batch.reader] = _Remote(batch)
            reader.attach(remote)
        # A driver that was replaced may still be sending, and its numbers may happen to fit.
        in_order = remote and (batch.source, batch.number) == (remote.source, remote.number + 1)
        if not (remote and in_order and remote.feeds) or remote.feeds[0].lagged:
            return self._start_over(reader)
        remote.number, remote.heard = batch.number, time.monotonic()
        for event in batch.events:
            remote.feeds[0].put(event)
        if batch.last:
            self._remotes.pop(batch.reader).close()
        return None

    def _start_over(self, reader: "Reader") -> None:
        self.forget(reader)
        self.want(reader)
        reader.poke()

    def _repeat(self) -> None:
        self._repeating, stale = self._loop.call_later(REPEAT_SECONDS, self._repeat), time.monotonic() - FORGET_SECONDS
        for number in [number for number, remote in self._remotes.items() if remote.heard < stale]:
            self._remotes.pop(number).close()
            if reader := self._readers.get(number):
                self._start_over(reader)
        for run_id, wishes in list(self._wishes.items()):
            for key in [key for key, wish in wishes.items() if wish.heard < stale]:
                if forward := wishes.pop(key).forward:
                    forward.drive.feeds.remove(forward)
            if not wishes:
                del self._wishes[run_id]
        self._new = {number: reader.run_id for number, reader in self._readers.items()}
        self._send()
