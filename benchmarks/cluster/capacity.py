"""The costs that a capacity model is made from."""

import asyncio
import json
from argparse import Namespace
from contextlib import AsyncExitStack

import asyncpg

from benchmarks.cluster.model import GatedModel, serving
from benchmarks.cluster.processes import PATIENCE_SECONDS, Cluster, cluster, resident_kb
from benchmarks.environments import mock_server
from benchmarks.harness import expect
from benchmarks.served.endpoints import MODEL_CALLS, NATIVE, START, TEAM
from benchmarks.served.load import INSTANT, scaled, table
from benchmarks.served.retinue_app import TENANTS
from retinue.store.postgres.schema import QUEUE_SCHEMA
from tests.support.postgres import PostgresServer

AT_ONCE = 20
SIZES = f"""SELECT sum(size) FILTER (WHERE NOT queue)::bigint, sum(size) FILTER (WHERE queue)::bigint
    FROM (SELECT pg_total_relation_size(relid) AS size, schemaname = '{QUEUE_SCHEMA}' AS queue
        FROM pg_stat_user_tables) AS tables"""
COMMITS = """SELECT count(*) FILTER (WHERE wrote), count(*) FILTER (WHERE NOT wrote)
    FROM (SELECT bool_or(resource_manager = 'Heap') AS wrote FROM pg_get_wal_records_info($1, $2)
        GROUP BY xid::text HAVING bool_or(record_type = 'COMMIT')) AS commits"""
WRITES = (
    "The store's growth, with indexes, bytes",
    "The queue's growth until it is vacuumed, bytes",
    "Write-ahead log, bytes",
    "Commits that write rows",
    "Commits that only notify",
)


async def capacity(postgres: PostgresServer, options: Namespace) -> None:
    """Bytes and commits for a `delegate` run, over 200, and memory for each of 500 open runs and streams."""
    runs, db = scaled(200, options), await asyncpg.connect(postgres.url)
    try:
        await db.execute("CREATE EXTENSION pg_walinspect")
        with mock_server(INSTANT) as mock:
            async with cluster(postgres, mock) as running:
                await running.delegate(AT_ONCE)
                columns = [await _writes(db, running, runs, at_once) for at_once in (1, AT_ONCE)]
    finally:
        await db.close()
    table((f"For each of {runs} streamed runs", "In turn", f"{AT_ONCE} at once"), *zip(WRITES, *columns, strict=True))
    print("\nThe model answers at once, and no checkpoint falls within the runs.\n")
    await _memory(postgres, scaled(500, options))


async def _writes(db: asyncpg.Connection, running: Cluster, runs: int, at_once: int) -> list[float]:
    async def standing() -> list[int]:
        await asyncio.sleep(0.6)  # For the sweep that deletes the last jobs.
        return [*await db.fetchrow(SIZES), await db.fetchval("SELECT pg_current_wal_flush_lsn()")]

    before = await standing()
    await running.delegate(runs, at_once)
    after = await standing()
    grown = [end - start for start, end in zip(before, after, strict=True)]
    return [total / runs for total in (*grown, *await db.fetchrow(COMMITS, before[-1], after[-1]))]


async def _memory(postgres: PostgresServer, runs: int) -> None:
    """Runs are held where both delegates wait for the model. Then each is given a stream, and all are let go."""
    model, tenants = GatedModel(), [TENANTS[number % len(TENANTS)] for number in range(runs)]
    async with serving(model) as mock, cluster(postgres, mock) as running, AsyncExitStack() as streams:
        server, ids = running.server, []

        async def resident() -> list[int]:
            await asyncio.sleep(0.5)
            return [resident_kb(pid) for pid in (*running.workers, server.pid)]

        await running.delegate(AT_ONCE, at_once=5)
        idle, calls = await resident(), model.counters["calls"]
        model.gate.clear()
        streams.callback(model.gate.set)
        for tenant in tenants:
            ids.append(json.loads(await server.send("POST", "/v1/runs", tenant, json=START))["id"])
        async with asyncio.timeout(PATIENCE_SECONDS):
            while model.held < len(TEAM.delegates) * runs:
                await asyncio.sleep(0.05)
        driven = await resident()
        responses = [
            await streams.enter_async_context(server.open("GET", f"/v1/runs/{run}/events", tenant))
            for run, tenant in zip(ids, tenants, strict=True)
        ]
        streamed = await resident()
        model.gate.set()
        for body in await asyncio.gather(*(response.read() for response in responses)):
            NATIVE.check(body)
        expect("model calls", model.counters["calls"] - calls, MODEL_CALLS * runs)

    def each(before: list[int], after: list[int]) -> list[float]:
        return [(end - start) / runs for start, end in zip(before, after, strict=True)]

    table(
        (f"Resident memory, with {runs} open", "Worker", "Server"),
        ("Idle, MB", *(kb / 1024 for kb in idle)),
        ("Each run, with two model calls in flight, KB", *each(idle, driven)),
        ("Each stream, KB", *each(driven, streamed)),
    )
