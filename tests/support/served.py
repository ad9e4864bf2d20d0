"""A real server on a loopback port, and a small client for it."""

import asyncio
import json
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass

import aiohttp
import uvicorn

from retinue.server.serving import listen
from tests.support.commands import spawn


@dataclass
class Answer:
    status: int
    headers: object
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def data(self):
        return self.json["data"]

    @property
    def error(self):
        return self.status, self.json["error"]["code"]

    @property
    def events(self):
        return [json.loads(line[6:]) for line in self.text.split("\n") if line.startswith("data: ")]


@dataclass
class Client:
    session: aiohttp.ClientSession
    url: str
    key: str | None = None

    def using(self, key):
        return Client(self.session, self.url, key)

    def open(self, method, path, body=None, headers=None, **options):
        headers = ({"authorization": f"Bearer {self.key}"} if self.key else {}) | (headers or {})
        return self.session.request(method, self.url + path, json=body, headers=headers, **options)

    async def send(self, method, path, body=None, headers=None, **options):
        async with self.open(method, path, body, headers, **options) as response:
            return Answer(response.status, response.headers, await response.text(errors="replace"))

    def get(self, path, **options):
        return self.send("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.send("POST", path, body, **options)

    def put(self, path, body=None, **options):
        return self.send("PUT", path, body, **options)

    def delete(self, path, **options):
        return self.send("DELETE", path, **options)

    def socket(self, **options):
        return self.session.ws_connect(f"{self.url}/v1/ws", headers={"authorization": f"Bearer {self.key}"}, **options)

    async def run(self, target, text="hi", **fields):
        """Runs until it stops."""
        answer = await self.post("/v1/runs?wait=true", {"target": target, "input": text, **fields})
        assert answer.status == 200, answer.text
        return answer.json

    async def key_for(self, tenant=None, *scopes, **fields):
        """A client with a new key."""
        answer = await self.post("/v1/keys", {"tenant": tenant, "scopes": scopes or ["run"], **fields})
        assert answer.status == 201, answer.text
        return self.using(answer.json["secret"])


async def next_event(response, kind=None):
    """From an open stream: its next event, or the next of that type. None at its end."""
    while line := await response.content.readline():
        if line.startswith(b"data: ") and kind in (None, (event := json.loads(line[6:])).get("type")):
            return event
    return None


def new_session():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), read_bufsize=2**22)


@asynccontextmanager
async def on_a_port(asgi, lifespan="off"):
    """Gives a client without a key."""
    running = uvicorn.Server(uvicorn.Config(asgi, lifespan=lifespan, log_config=None, timeout_graceful_shutdown=1))
    running.capture_signals = nullcontext
    with listen("127.0.0.1", 0) as listener:
        serving = asyncio.create_task(running.serve([listener]))
        try:
            async with new_session() as session:
                yield Client(session, f"http://127.0.0.1:{listener.getsockname()[1]}")
        finally:
            running.should_exit = True
            await serving


@asynccontextmanager
async def serve_command(*arguments, key=None, **options):
    """`retinue serve` in a process of its own. Gives that, and a client with the key that it printed, or else `key`."""
    process = await spawn("serve", "--port", "0", "--json", *arguments, **options)
    try:
        line = await process.stdout.readline()
        assert line, (await process.stderr.read()).decode()
        log = asyncio.create_task(process.stderr.read())
        async with new_session() as session:
            process.log = log
            yield process, Client(session, json.loads(line)["url"], json.loads(line)["key"] or key)
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()
