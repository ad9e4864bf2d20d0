"""The server while it drives runs."""

import asyncio
import json
import re
import sys
import time
from argparse import Namespace
from statistics import median

from benchmarks.environments import mock_server, scratch_folder
from benchmarks.harness import expect, mock_stats
from benchmarks.served import servers
from benchmarks.served.endpoints import AGENTOS, MODEL_CALLS, NATIVE, START, STREAMING, Endpoint, events_in
from benchmarks.served.retinue_app import TALKER, TENANTS
from benchmarks.served.servers import Served
from benchmarks.workloads import workloads

SLOW, INSTANT = workloads()["crowd"], workloads()["delegate"]


def scaled(size: int, options: Namespace) -> int:
    return max(1, round(size * options.scale))


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def table(*rows: tuple) -> None:
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("| " + " | ".join(f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")


async def sample(served: Served, endpoint: Endpoint, mock: int, runs: int, *, together: bool) -> tuple[float, ...]:
    """Seconds, the server's CPU ms a run, and its peak MB."""
    for _ in range(2):
        endpoint.check(await endpoint.stream(served, TENANTS[0]))
    tenants = [TENANTS[n % len(TENANTS)] for n in range(runs)]
    before, cpu, began = await mock_stats(mock), served.cpu_seconds(), time.perf_counter()
    if together:
        bodies = await asyncio.gather(*(endpoint.stream(served, tenant) for tenant in tenants))
    else:
        bodies = [await endpoint.stream(served, tenant) for tenant in tenants]
    figures = time.perf_counter() - began, (served.cpu_seconds() - cpu) * 1000 / runs, served.peak_mb()
    for body in bodies:
        endpoint.check(body)
    after = await mock_stats(mock)
    expect("model calls, and refusals", [after[k] - before[k] for k in ("calls", "errors")], [MODEL_CALLS * runs, 0])
    return figures


async def take_turns(contenders: dict, options: Namespace, runs: int, *, together: bool) -> dict[str, list[float]]:
    """Each contender's medians. They alternate, so that a slow spell of the machine falls on all of them."""
    samples: dict[str, list] = {name: [] for name in contenders}
    with mock_server(SLOW if together else INSTANT) as mock:
        for _ in range(options.repeats):
            for name, (server, endpoint) in contenders.items():
                with scratch_folder() as folder:
                    async with server(folder, mock, options.under) as served:
                        samples[name].append(await sample(served, endpoint, mock, runs, together=together))
                print(f"{name}: {samples[name][-1][0]:.2f} s", file=sys.stderr)
    return {name: [median(column) for column in zip(*rows, strict=True)] for name, rows in samples.items()}


async def crowd(options: Namespace) -> None:
    """1,000 streamed runs at once over 100 tenants, at 200 ms model latency, here and on AgentOS."""
    runs, contenders = scaled(1000, options), {"Retinue": (servers.retinue, NATIVE)}
    if not options.alone:
        contenders["AgentOS"] = servers.agentos, AGENTOS
    found = await take_turns(contenders, options, runs, together=True)
    header = f"{runs:,} runs at once", "Runs a second", "Seconds", "CPU ms a run", "Peak MB"
    table(header, *((name, runs / figures[0], *figures) for name, figures in found.items()))
    if not options.alone:
        ratio = found["AgentOS"][0] / found["Retinue"][0]
        print(f"\nRetinue has {ratio:.1f} times the throughput. The target of 4 is {verdict(ratio >= 4)}.")


async def cpu(options: Namespace) -> None:
    """The server's CPU for a streamed run, over 200 in turn, on each endpoint."""
    contenders = {name: (servers.retinue, endpoint) for name, endpoint in STREAMING.items()}
    found = await take_turns(contenders, options, scaled(200, options), together=False)
    first = next(iter(found.values()))[1]
    table(("Endpoint", "CPU ms a run", "Ratio"), *((name, row[1], row[1] / first) for name, row in found.items()))


async def fairness(options: Namespace) -> None:
    """How soon a run starts behind another tenant's 1,000 queued runs."""
    wanted, (busy, other), rows = scaled(1000, options), TENANTS[:2], []

    async def backlog() -> int:
        return int(re.search(rb"\nretinue_backlog_runs (\d+)", await served.send("GET", "/metrics", None))[1])

    with mock_server(SLOW) as mock, scratch_folder() as folder:
        async with servers.retinue(folder, mock, options.under) as served:
            for _ in range(5):
                while (queued := await backlog()) < wanted:
                    await asyncio.gather(*(served.send("POST", "/v1/runs", busy, json=START) for _ in range(200)))
                began = time.perf_counter()
                async with served.open("POST", "/v1/runs?stream=true", other, json=START) as response:
                    head = await response.content.readuntil(b"event: model.started")
                    rows.append((queued, (time.perf_counter() - began) * 1000))
                    NATIVE.check(head + await response.read())
    table(("Runs queued", "Until the first model call, ms"), *rows)
    print(f"\nThe target of 1 s is {verdict(max(ms for _, ms in rows) < 1000)}.")


async def unread(options: Namespace) -> None:
    """The server's memory during a run of 500,000 tokens: unstreamed, read, and streamed but not read."""
    parts, rows = scaled(500, options), []
    with mock_server(INSTANT) as mock:
        for client in ("Asks for no stream", "Reads", "Stalls"):
            with scratch_folder() as folder:
                async with servers.retinue(folder, mock, options.under) as served:
                    grown, stream = await _speech(served, parts, client)
            events = events_in(stream)
            tokens = sum(event["type"] == "node.token" for event in events)
            expect("answers", events[-1].get("output"), [TALKER.answer] * parts)
            if client == "Reads":
                expect("tokens delivered", tokens, parts * TALKER.tokens)
            rows.append((client, grown, len(stream) / 2**20, tokens))
    table(("The client", "Server's growth until the run ends, MB", "Read in the end, MB", "Token events"), *rows)


async def _speech(served: Served, parts: int, client: str) -> tuple[float, bytes]:
    async def newest() -> dict:
        return json.loads(await served.send("GET", "/v1/runs?limit=1", TENANTS[0]))["data"][0]

    NATIVE.check(await NATIVE.stream(served, TENANTS[0]))
    before, streams = served.peak_mb(), client != "Asks for no stream"
    path = "/v1/workflows/speech/run" + "?stream=true" * streams
    async with served.open("POST", path, TENANTS[0], json={"params": {"parts": ["go"] * parts}}) as response:
        stream = await response.read() if client == "Reads" else b""
        while (run := await newest())["status"] in ("pending", "running"):
            await asyncio.sleep(0.2)
        grown = served.peak_mb() - before
        if not streams:
            return grown, await served.send("GET", f"/v1/runs/{run['id']}/events", TENANTS[0])
        return grown, stream or await response.read()
