"""How soon runs start and tokens arrive, and what more workers gain."""

import asyncio
import os
import random
import time
from argparse import Namespace
from statistics import median, quantiles

from benchmarks.cluster.model import TimedModel, serving
from benchmarks.cluster.processes import cluster
from benchmarks.cluster.retinue_app import SOLO
from benchmarks.environments import mock_server
from benchmarks.harness import expect
from benchmarks.served.endpoints import events_in
from benchmarks.served.load import SLOW, scaled, table, verdict
from benchmarks.served.retinue_app import TENANTS
from benchmarks.served.servers import Served
from benchmarks.workloads import PROMPT
from tests.support.postgres import PostgresServer

TOKEN_SECONDS = 0.007
"""No divisor of the time between a worker's batches, so that tokens fall on every part of it."""
SLOTS = 2
"""Few enough that four busy workers, PostgreSQL and the server together need less than one core."""
CALLS_IN_TURN = 4
"""Of a `delegate` run's six, since its two delegates work at once."""


async def latency(postgres: PostgresServer, options: Namespace) -> None:
    """From a request to the model's first call, and from the model's token to the client, over 50 runs in turn."""
    model, pauses, starts, crossings = TimedModel(TOKEN_SECONDS), random.Random(0), [], []
    runs = max(2, scaled(50, options))
    async with serving(model) as mock, cluster(postgres, mock) as running:
        for _ in range(2):
            await _timed_run(running.server, model, TENANTS[0])
        for number in range(runs):
            await asyncio.sleep(pauses.uniform(0.03, 0.28))  # Or runs would fall in step with the worker's polls.
            start, tokens = await _timed_run(running.server, model, TENANTS[number % len(TENANTS)])
            starts.append(start)
            crossings.append(tokens)
    found = {
        "A token, from the model's write to the client": [ms for tokens in crossings for ms in tokens],
        "A run's first token alone": [tokens[0] for tokens in crossings],
        "A start, from sending the request to the model's first call": starts,
    }
    rows = [
        (name, len(ms), median(ms), quantiles(ms, n=20, method="inclusive")[-1], verdict(median(ms) < 50))
        for name, ms in found.items()
    ]
    table((f"{runs} runs in turn", "Samples", "Median, ms", "95th percentile, ms", "A median under 50 ms"), *rows)
    print("\nA start is timed from before the run is accepted, so it includes accepting it.")


async def _timed_run(server: Served, model: TimedModel, tenant: str) -> tuple[float, list[float]]:
    """Its start, and each of its tokens, in ms."""
    model.asked.clear()
    model.written.clear()
    sent, body = time.perf_counter(), {"target": SOLO.name, "input": PROMPT}
    async with server.open("POST", "/v1/runs?stream=true", tenant, json=body) as response:
        lines = [(time.perf_counter(), line) async for line in response.content]
    events = [(when, event) for when, line in lines for event in events_in(line)]
    tokens = [(when, event["token"]) for when, event in events if event["type"] == "node.token"]
    expect("answer", events[-1][1].get("output"), SOLO.answer)
    expect("tokens delivered", "".join(token for _, token in tokens), SOLO.answer)
    expect("model calls", len(model.asked), 1)
    crossings = [(arrived - written) * 1000 for (arrived, _), written in zip(tokens, model.written, strict=True)]
    return (model.asked[0] - sent) * 1000, crossings


async def workers(postgres: PostgresServer, options: Namespace) -> None:
    """1 worker against 4, with 2 slots and a backlog of 30 `delegate` runs each, at 200 ms model latency."""
    rows, cores = [], len(os.sched_getaffinity(0))
    with mock_server(SLOW) as mock:
        for count in (1, 4):
            runs = count * SLOTS * scaled(15, options)
            async with cluster(postgres, mock, count, SLOTS) as running:
                await running.delegate(count * SLOTS, at_once=count * SLOTS)
                cpu, began = sum(running.cpu_seconds()), time.perf_counter()
                await running.delegate(runs, at_once=runs)
                seconds = time.perf_counter() - began
                busy = (sum(running.cpu_seconds()) - cpu) / seconds
            most = count * SLOTS * 1000 / (CALLS_IN_TURN * SLOW.latency_ms)
            rows.append((count, runs, seconds, runs / seconds, most, busy))
    header = "Runs", "Seconds", "Runs a second", "The most that the slots allow", f"Cores busy, of {cores}"
    table((f"Workers of {SLOTS} slots", *header), *rows)
    ratio = rows[1][3] / rows[0][3]
    print(f"\n4 workers finish {ratio:.2f} times the runs of one. The target of 3.5 is {verdict(ratio >= 3.5)}.")
