"""A server and its workers, each in a process of its own, and what they and PostgreSQL cost."""

import asyncio
import json
import os
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from benchmarks.cluster.retinue_app import make
from benchmarks.environments import ROOT, scratch_folder
from benchmarks.harness import expect, mock_stats
from benchmarks.served.endpoints import MODEL_CALLS, NATIVE
from benchmarks.served.retinue_app import TENANTS
from benchmarks.served.servers import Served, model_url
from tests.support.postgres import PostgresServer

APP = "--app", "benchmarks.cluster.retinue_app:app"
PATIENCE_SECONDS = 120


def _ticks(pid: int | str) -> list[int]:
    """User and system time: its own, then that of the children that it has reaped."""
    return [int(field) for field in Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]]


def _children(pid: int) -> set[str]:
    found = set()
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if int((path / "stat").read_text().rpartition(")")[2].split()[1]) == pid:
                found.add(path.name)
    return found


def cpu_seconds(pid: int) -> float:
    """Of a process and all its children, living or not. One that exits meanwhile makes it count again."""
    while True:
        before = _ticks(pid)
        with suppress(FileNotFoundError, ProcessLookupError):
            living = sum(sum(_ticks(child)) for child in _children(pid))
            if (after := _ticks(pid))[2:] == before[2:]:
                return (sum(after) + living) / os.sysconf("SC_CLK_TCK")


def resident_kb(pid: int) -> int:
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@dataclass
class Cluster:
    server: Served
    workers: list[int]
    postgres: int
    mock: int

    def cpu_seconds(self) -> tuple[float, float, float]:
        """Of the server, the workers and PostgreSQL."""
        return cpu_seconds(self.server.pid), sum(map(cpu_seconds, self.workers)), cpu_seconds(self.postgres)

    async def delegate(self, runs: int, at_once: int = 1) -> None:
        """Streams that many `delegate` runs, of each tenant in turn, and checks them."""
        room, before = asyncio.Semaphore(at_once), await mock_stats(self.mock)

        async def run(number: int) -> None:
            async with room:
                body = await NATIVE.stream(self.server, TENANTS[number % len(TENANTS)])
            NATIVE.check(body)

        await asyncio.gather(*map(run, range(runs)))
        after = await mock_stats(self.mock)
        traffic = [after[key] - before[key] for key in ("calls", "errors")]
        expect("model calls, and refusals", traffic, [MODEL_CALLS * runs, 0])


@asynccontextmanager
async def cluster(postgres: PostgresServer, mock: int, workers: int = 1, slots: int = 0) -> AsyncIterator[Cluster]:
    """The server drives nothing, so every run goes through the queue. Without `slots`, a worker has its default."""
    async with make(db=postgres.url) as app:
        keys = {name: (await app.keys.create(tenant=name, scopes=["run", "manage"])).secret for name in TENANTS}
    variables = os.environ | {"RETINUE_DB": postgres.url, "BENCH_MODEL_URL": model_url(mock)}
    commands = [["serve", "--no-worker", "--port=0"], *[["worker", *([f"--slots={slots}"] if slots else [])]] * workers]
    processes: list[asyncio.subprocess.Process] = []
    with scratch_folder() as folder, (folder / "log").open("w") as log:
        try:
            for command in commands:
                arguments = sys.executable, "-m", "retinue", *command, *APP, "--json"
                options = {"cwd": ROOT, "env": variables, "stdout": asyncio.subprocess.PIPE, "stderr": log}
                processes.append(await asyncio.create_subprocess_exec(*arguments, **options))
            async with asyncio.timeout(PATIENCE_SECONDS):
                announced = [await _announcement(process) for process in processes]
            url = announced[0]["url"]
            connector, patience = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=PATIENCE_SECONDS)
            async with aiohttp.ClientSession(url, connector=connector, timeout=patience) as session:
                server, *others = (process.pid for process in processes)
                yield Cluster(Served(server, session, keys), others, postgres.pid, mock)
        except Exception:
            print((folder / "log").read_text()[-3000:], file=sys.stderr)
            raise
        finally:
            await asyncio.gather(*map(_stop, processes))


async def _announcement(process: asyncio.subprocess.Process) -> dict:
    """What it prints once it is ready."""
    text = b""
    while line := await process.stdout.readline():
        text += line
        with suppress(ValueError):
            return json.loads(text)
    raise RuntimeError(f"a process did not start: {text.decode()}")


async def _stop(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.terminate()
    try:
        await asyncio.wait_for(process.wait(), 10)
    except TimeoutError:
        process.kill()
        await process.wait()
