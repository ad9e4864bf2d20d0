import asyncio
import inspect
import json
from contextlib import AsyncExitStack
from dataclasses import dataclass

import pytest
from aiohttp import web


@dataclass
class Received:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Endpoint:
    """A loopback server. `answer` is a status, or a function of the request that gives a status or a response."""

    def __init__(self, answer):
        self.answer, self.seen, self._arrivals = answer, [], asyncio.Queue()

    async def next(self):
        return await self._arrivals.get()

    async def handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.seen.append(received := Received(request.method, request.raw_path, headers, await request.read()))
        self._arrivals.put_nowait(received)
        answer = self.answer(request) if callable(self.answer) else self.answer
        answer = await answer if inspect.isawaitable(answer) else answer
        return web.Response(status=answer) if isinstance(answer, int) else answer


@pytest.fixture
async def endpoint():
    async with AsyncExitStack() as stack:

        async def start(answer=204):
            made = Endpoint(answer)
            runner = web.ServerRunner(web.Server(made.handle, handler_cancellation=True), shutdown_timeout=0.01)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            made.url, made.close = f"http://127.0.0.1:{runner.addresses[0][1]}", next(iter(runner.sites)).stop
            return made

        yield start


@pytest.fixture(autouse=True)
def quick_courier(monkeypatch):
    monkeypatch.setattr("retinue.runtime.connectors.courier.POLL_SECONDS", 0.01)
    monkeypatch.setattr("retinue.runtime.connectors.courier.DRAIN_SECONDS", 0.01)
