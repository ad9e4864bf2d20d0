"""The mock, in the benchmark's own process, where it shares the client's clock and can be made to wait."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from benchmarks.mock_formats import Format, Stream
from benchmarks.mock_provider import MockServer


class TimedModel(MockServer):
    """Notes when each request came, and when each token was written."""

    def __init__(self, token_delay: float) -> None:
        super().__init__(token_delay=token_delay)
        self.asked, self.written = list[float](), list[float]()

    async def complete(self, wire: Format, http: web.Request) -> web.StreamResponse:
        self.asked.append(time.perf_counter())
        return await super().complete(wire, http)

    async def _stream(self, http: web.Request, stream: Stream) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(http)
        await response.write(stream.first)
        for event in stream.events:
            await asyncio.sleep(self.token_delay)
            self.written.append(time.perf_counter())
            await response.write(stream.lead + event)
        await response.write_eof(stream.last)
        return response


class GatedModel(MockServer):
    """While `gate` is clear, it calls tools but holds back answers."""

    def __init__(self) -> None:
        super().__init__()
        self.gate, self.held = asyncio.Event(), 0
        self.gate.set()

    async def _stream(self, http: web.Request, stream: Stream) -> web.StreamResponse:
        if not self.gate.is_set() and b"tool_calls" not in stream.events[0]:
            self.held += 1
            await self.gate.wait()
        return await super()._stream(http, stream)


@asynccontextmanager
async def serving(model: MockServer) -> AsyncIterator[int]:
    """Yields its port."""
    runner = web.AppRunner(model.app(), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
