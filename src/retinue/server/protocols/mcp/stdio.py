"""One client, over a pair of pipes, in a process that drives the runs of that client and no others."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, BinaryIO, TextIO, cast

import anyio
from mcp.server.runner import serve_dual_era_loop
from mcp.server.stdio import stdio_server

from retinue.runtime.access import Access
from retinue.runtime.submission import MOST_QUEUED
from retinue.runtime.worker import SLOTS, TENANT_SLOTS, Worker
from retinue.server.bodies import MAX_BYTES, encode, parse
from retinue.server.problems import HttpError
from retinue.server.protocols.mcp import envelopes
from retinue.server.protocols.mcp.calls import Peer, sdk_server
from retinue.store import due
from retinue.store.runs import RunRow
from retinue.store.sql import Transaction

CLOSING_SECONDS = 0.5
"""How long calls get to say that they were cut, once their runs are drained."""


class _OwnWorker(Worker):
    """An editor starts and kills this process at will, so it takes on no other runs, schedules or connectors."""

    def __init__(self, access: Access, tenant: str) -> None:
        super().__init__(access.app.host, [], access.app.drain, SLOTS, TENANT_SLOTS)
        self._app, self._tenant = access.app.name, tenant
        self._own: set[str] = set()

    def adopt(self, run_id: str) -> None:
        self._own.add(run_id)
        self._wanted.set()

    def _waiting(self, now: float) -> Transaction[dict[str, list[RunRow]]]:
        rows = yield from due.oldest(self._app, self._tenant, now, MOST_QUEUED)
        return {self._tenant: [row for row in rows if row.info.id in self._own]}


async def serve(access: Access, reader: BinaryIO, writer: TextIO, stop: asyncio.Event) -> None:
    """Until the input ends or `stop` is set. Either drains the app, which leaves unfinished runs to be carried on."""
    app, lines = access.app, _lines(reader)

    async def end_when_told() -> None:
        await stop.wait()
        await lines.put(b"")

    async def messages() -> AsyncIterator[str]:
        while line := await lines.get():
            try:
                if line.strip():
                    yield _checked(line)
            except HttpError as error:
                await output.write(f"{encode(envelopes.unreadable(error)).decode()}\n")
        await app.drain()
        await asyncio.sleep(CLOSING_SECONDS)

    output, ending = _Output(writer), asyncio.create_task(end_when_told())
    try:
        async with (
            _OwnWorker(access, await access.one_tenant()) as worker,
            stdio_server(cast(Any, messages()), cast(Any, output)) as streams,
        ):
            peer = Peer(access, follows=worker.adopt)
            await serve_dual_era_loop(sdk_server(app.name), *streams, lifespan_state=peer)
    finally:
        ending.cancel()


def _checked(line: bytes) -> str:
    if len(line) > MAX_BYTES:
        raise HttpError(413, "too_large", f"the message is larger than {MAX_BYTES // 10**6} MB.")
    parse(line, Any)
    return line.decode("utf-8-sig")


def _lines(reader: BinaryIO) -> asyncio.Queue[bytes]:
    """The last is empty. A thread of our own reads them, as a pool's would keep the process from exiting."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes](1)

    def put(line: bytes) -> None:
        asyncio.run_coroutine_threadsafe(lines.put(line), loop).result()

    def read() -> None:
        with suppress(Exception):  # The loop may close first.
            with suppress(OSError):
                while line := reader.readline(MAX_BYTES + 1):
                    rest = line
                    while len(rest) > MAX_BYTES and not rest.endswith(b"\n"):  # What is over the limit is not kept.
                        rest = reader.readline(MAX_BYTES + 1)
                    put(line)
            put(b"")

    threading.Thread(target=read, daemon=True).start()
    return lines


class _Output:
    """Whole lines, one at a time. A client that has gone is noticed when the input ends."""

    def __init__(self, writer: TextIO) -> None:
        self._file, self._turn = anyio.wrap_file(writer), asyncio.Lock()

    async def write(self, line: str) -> None:
        async with self._turn:
            with suppress(OSError):
                await self._file.write(line)
                await self._file.flush()

    async def flush(self) -> None:
        pass
