"""Each server, in a process of its own, and what that process costs."""

import asyncio
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp

from benchmarks.environments import ROOT, listening, python
from benchmarks.served.retinue_app import TENANTS, make

STORE = "bench.db"


@dataclass
class Served:
    pid: int
    session: aiohttp.ClientSession
    keys: dict[str | None, str] = field(default_factory=dict)
    """By tenant. None has the operator's."""

    def open(self, method: str, path: str, tenant: str | None, **options):
        headers = {"authorization": f"Bearer {self.keys[tenant]}"} if self.keys else {}
        return self.session.request(method, path, headers=headers, raise_for_status=True, **options)

    async def send(self, method: str, path: str, tenant: str | None, **options) -> bytes:
        async with self.open(method, path, tenant, **options) as response:
            return await response.read()

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def peak_mb(self) -> float:
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) / 1024


def model_url(port: int) -> str:
    return f"http://127.0.0.1:{port}/v1"


@asynccontextmanager
async def retinue(folder: Path, mock: int, under: str = "") -> AsyncIterator[Served]:
    async with make(db=folder / STORE) as app:
        keys = {name: (await app.keys.create(tenant=name, scopes=["run", "manage"])).secret for name in TENANTS}
        keys[None] = (await app.keys.create(scopes=["admin"])).secret
    port, variables = _free_port(), {"RETINUE_DB": str(folder / STORE), "BENCH_MODEL_URL": model_url(mock)}
    serve = f"-m retinue serve --app benchmarks.served.retinue_app:app --port {port}".split()
    async with _running([*shlex.split(under), sys.executable, *serve], port, folder, variables) as served:
        served.keys = keys
        yield served


@asynccontextmanager
async def agentos(folder: Path, mock: int, under: str = "") -> AsyncIterator[Served]:
    port = _free_port()
    command = [python("agentos"), "-m", "benchmarks.served.agentos_app", str(port), folder / STORE, model_url(mock)]
    async with _running(command, port, folder, {}) as served:
        yield served


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@asynccontextmanager
async def _running(command: list, port: int, folder: Path, variables: dict[str, str]) -> AsyncIterator[Served]:
    log = folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=ROOT, env=os.environ | variables, stdout=output, stderr=output, process_group=0
        )
    try:
        async with asyncio.timeout(120):
            while not listening(port):
                if process.poll() is not None:
                    raise RuntimeError("the server did not start")
                await asyncio.sleep(0.05)
        connector, patience = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=1800)
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", connector=connector, timeout=patience) as session:
            yield Served(process.pid, session)
    except Exception:
        print(log.read_text()[-3000:], file=sys.stderr)
        raise
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGINT)  # Its own group, so that a profiler in front of it writes its report.
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
