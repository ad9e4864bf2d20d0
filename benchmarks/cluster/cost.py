"""CPU for a run, with the database's, beside Pydantic AI's on DBOS."""

import asyncio
import sys
from argparse import Namespace
from asyncio.subprocess import PIPE
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from statistics import median

from benchmarks.cluster.processes import PATIENCE_SECONDS, cluster, cpu_seconds
from benchmarks.environments import ROOT, mock_server, python
from benchmarks.harness import expect
from benchmarks.served.load import INSTANT, scaled, table, verdict
from tests.support.postgres import PostgresServer

WARM_RUNS = 5
SETTLE_SECONDS = 0.6
"""Long enough for a worker's sweep, which deletes the last runs' jobs."""
RETINUE, RECOMMENDED, CHEAPEST = "Retinue", "Pydantic AI on DBOS", "The same, with only the orchestrator durable"


async def sample(play: Callable[[int], Awaitable[None]], meter: Callable[[], tuple], runs: int) -> list[float]:
    """CPU ms a run: the server's, the worker's, PostgreSQL's, and their sum."""
    await play(WARM_RUNS)
    before = meter()
    await play(runs)
    await asyncio.sleep(SETTLE_SECONDS)
    parts = [(end - start) * 1000 / runs for start, end in zip(before, meter(), strict=True)]
    return [*parts, sum(parts)]


async def retinue(postgres: PostgresServer, mock: int, runs: int) -> list[float]:
    async with cluster(postgres, mock) as running:
        return await sample(running.delegate, running.cpu_seconds, runs)


async def pydantic_ai(postgres: PostgresServer, mock: int, runs: int, durable: str) -> list[float]:
    """It is called in its own process, so it pays for no server and no queue."""
    command = python("pydantic_ai"), "-m", "benchmarks.cluster.pydantic_ai_app", postgres.url, str(mock), durable
    process = await asyncio.create_subprocess_exec(*command, cwd=ROOT, stdin=PIPE, stdout=PIPE)

    async def play(count: int) -> None:
        process.stdin.write(b"%d\n" % count)
        reply = await asyncio.wait_for(process.stdout.readline(), PATIENCE_SECONDS + count)
        expect("Pydantic AI's reply", reply, b"done\n")

    try:
        return await sample(play, lambda: (0, cpu_seconds(process.pid), cpu_seconds(postgres.pid)), runs)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def cpu(postgres: PostgresServer, options: Namespace) -> None:
    """CPU for `delegate` runs in turn, PostgreSQL's included, here and on Pydantic AI with DBOS."""
    contenders = {
        RETINUE: partial(retinue, runs=scaled(100, options)),
        RECOMMENDED: partial(pydantic_ai, runs=scaled(15, options), durable="all"),
        CHEAPEST: partial(pydantic_ai, runs=scaled(15, options), durable="root"),
    }
    samples: dict[str, list] = {name: [] for name in contenders}
    with mock_server(INSTANT) as mock:
        for _ in range(options.repeats):  # One at a time, so that none is charged for another's polling.
            for name, contender in contenders.items():
                samples[name].append(await contender(postgres, mock))
                print(f"{name}: {samples[name][-1][-1]:.1f} ms", file=sys.stderr)
    found = {name: [median(column) for column in zip(*rows, strict=True)] for name, rows in samples.items()}
    shares = {name: found[RETINUE][-1] / row[-1] for name, row in found.items()}
    header = f"CPU ms a run, medians of {options.repeats}", "Server", "Worker", "PostgreSQL", "All", "Retinue's share"
    table(header, *((name, *row, shares[name]) for name, row in found.items()))
    share = shares[RECOMMENDED]
    print(f"\nRetinue takes {share:.3f} of the CPU of {RECOMMENDED}. The target of 0.25 is {verdict(share <= 0.25)}.")
