"""Server-sent events."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from retinue.runtime.watch import Watch
from retinue.server.bodies import HEADERS, T, encode
from retinue.server.problems import Failure, Problem, explain
from retinue.server.routing import Call

CHECK_SECONDS = 1.0
"""How often an open stream's key is checked."""
KEEP_ALIVE_SECONDS = 15.0


def frame(data: object) -> bytes:
    return b"data: %b\n\n" % encode(data)


def _error_event(problem: Problem) -> bytes:
    return b"event: error\n" + frame(Failure(problem))


class Stream(Response):
    """Frames are made only as fast as the client takes them. If they fail, the last is what `on_error` makes."""

    def __init__(
        self,
        call: Call,
        frames: AsyncIterable[bytes],
        on_error: Callable[[Problem], bytes] = _error_event,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._call, self._frames, self._on_error = call, frames, on_error
        self._writing, self._idle = False, 0.0
        self.status_code, self.media_type, self.background = 200, "text/event-stream", None
        self.init_headers(
            {**HEADERS, "cache-control": "no-cache, no-transform", "x-accel-buffering": "no", **(headers or {})}
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        last = b""
        try:
            with self._call.server.metrics.event_streams.track_inprogress():
                await while_wanted(self._call, self._pump(send), partial(self._keep_alive, send))
        except (ClientDisconnect, OSError):
            return
        except Exception as error:
            last = self._on_error(explain(error, self._call.access.audience)[1])
        with suppress(OSError):
            await send({"type": "http.response.body", "body": last})

    async def _pump(self, send: Send) -> None:
        async for frames in self._frames:
            if frames:
                await self._write(send, frames)

    async def _keep_alive(self, send: Send) -> None:
        self._idle += CHECK_SECONDS
        if self._idle >= KEEP_ALIVE_SECONDS and not self._writing:
            await self._write(send, b": keep-alive\n\n")

    async def _write(self, send: Send, frames: bytes) -> None:
        self._writing = True
        await send({"type": "http.response.body", "body": frames, "more_body": True})
        self._writing, self._idle = False, 0


async def while_wanted(
    call: Call, work: Coroutine[Any, Any, T], tick: Callable[[], Awaitable[None]] | None = None
) -> T:
    """Gives the work up, and raises, if the client goes or its key ends."""
    working, gone = asyncio.create_task(work), asyncio.create_task(_disconnect(call.request.receive))
    either: list[asyncio.Task[Any]] = [working, gone]
    try:
        while not (await asyncio.wait(either, timeout=CHECK_SECONDS, return_when=asyncio.FIRST_COMPLETED))[0]:
            await call.check_key()
            if tick:
                await tick()
        if working.done():
            return working.result()
        raise ClientDisconnect
    finally:
        working.cancel()
        gone.cancel()


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def of_events(call: Call, watch: Watch) -> Stream:
    return Stream(call, _event_frames(watch), headers={"retinue-run": watch.run_id})


async def _event_frames(watch: Watch) -> AsyncIterator[bytes]:
    async for events in watch:
        yield b"".join(
            [
                b"event: %b\nid: %d\ndata: %b\n\n" % (event.type.encode(), event.seq, encode(event))
                if event.seq
                else b"event: %b\ndata: %b\n\n" % (event.type.encode(), encode(event))
                for event in events
            ]
        )
    watch.raise_if_cut()
