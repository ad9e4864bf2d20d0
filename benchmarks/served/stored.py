"""The server, and `check --waiting`, on a large store. It is filled with copies of one real run."""

import json
import os
import time
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from statistics import median

import apsw

from benchmarks.environments import mock_server, scratch_folder
from benchmarks.harness import expect
from benchmarks.served import servers
from benchmarks.served.endpoints import MODEL_CALLS, TEAM
from benchmarks.served.load import INSTANT, scaled, table, verdict
from benchmarks.served.retinue_app import TENANTS, guarded_lookup, make
from benchmarks.workloads import PROMPT
from retinue import tool

DAYS = 30
FILTERS = "", "status=completed", "status=failed", "user=u2", "user=rare", "target=boss", "target=rare"
"""Only the oldest run is failed, or has the rare user and target, so that without an index all are looked at."""


async def one_run(store: Path, mock: int, **options) -> int:
    """Returns the number of its events."""
    os.environ["BENCH_MODEL_URL"] = servers.model_url(mock)
    async with make(db=store, **options) as app:
        return len(await (await app.run(TEAM.name, PROMPT, tenant=TENANTS[0])).events())


def multiply(store: Path, runs: int) -> None:
    """Half of the runs are the first tenant's. They are spread over 1,000 users and the last DAYS days."""
    step = DAYS * 86400 / runs
    script = f"""
        WITH RECURSIVE numbers (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < {runs})
        INSERT INTO runs (key, id, app, tenant, user_id, target, roster, attended, status, reason, tokens, cost,
            created, updated, epoch)
        SELECT n, printf('run_%023x', n), app, 't' || (n % 2 * (1 + n / 2 % {len(TENANTS) - 1})), 'u' || (n % 1000),
            target, roster, attended, status, reason, tokens, cost, created - ({runs} - n) * {step}, updated, epoch
        FROM numbers, runs WHERE key = 1;
        INSERT INTO events SELECT key, seq, runs.tenant, runs.user_id,
            CAST(replace(CAST(body AS TEXT), '"tenant":"t0"', '"tenant":"' || runs.tenant || '"') AS BLOB)
        FROM runs CROSS JOIN events WHERE key > 1 AND run = 1;
        INSERT INTO ledger SELECT runs.tenant, agent, model, input_tokens, output_tokens, cache_read_tokens,
            cache_write_tokens, reasoning_tokens, ledger.cost, estimated, created, key
        FROM ledger CROSS JOIN runs WHERE key > 1 AND run = 1;
        UPDATE runs SET created = created - {DAYS * 86400}, user_id = 'rare', target = 'rare',
            status = replace(status, 'completed', 'failed') WHERE key = 1;
    """
    with closing(apsw.Connection(str(store))) as db, db:
        db.execute(script)


async def reads(options: Namespace) -> None:
    """Listing runs and reading usage, with a million stored events."""

    async def timed(path: str, tenant: str | None) -> float:
        times = []
        for _ in range(9):
            began = time.perf_counter()
            body = await served.send("GET", path, tenant)
            times.append((time.perf_counter() - began) * 1000)
        found = json.loads(body)["data"]
        if "usage" in path:
            expect(path, sum(row["calls"] for row in found), MODEL_CALLS * (runs // 2 + 1 if tenant else runs))
        else:
            name, _, value = path.partition("?")[2].partition("=")
            expect(path, {run.get(name, "") for run in found}, {value})
        return median(times)

    with mock_server(INSTANT) as mock, scratch_folder() as folder:
        each = await one_run(folder / servers.STORE, mock)
        multiply(folder / servers.STORE, runs := max(2, -(-scaled(10**6, options) // each)))
        async with servers.retinue(folder, mock, options.under) as served:
            paths = [*(f"/v1/runs?{query}".rstrip("?") for query in FILTERS), "/v1/usage", "/v1/usage?per=day"]
            rows = [(f"`{path}`", await timed(path, TENANTS[0]), await timed(path, None)) for path in paths]
    table((f"{runs * each:,} events of {runs:,} runs", "The largest tenant, ms", "The operator, ms"), *rows)
    print(f"\nMedians of 9. The target of 50 ms is {verdict(max(max(row[1:]) for row in rows) < 50)}.")


async def waiting(options: Namespace) -> None:
    """`check --waiting` on 10,000 runs, each of which waits for two approvals."""

    @tool(name="lookup", approval=True)
    async def earlier(key: str) -> str:
        """Look something up."""
        return "OK"

    runs, rows = max(2, scaled(10_000, options)), []
    with mock_server(INSTANT) as mock, scratch_folder() as folder:
        await one_run(folder / servers.STORE, mock, look=earlier)
        multiply(folder / servers.STORE, runs)
        for title, look, broken in (("The same", earlier, 0), ("With a tool changed", guarded_lookup, runs)):
            async with make(look, db=folder / servers.STORE) as app:
                began = time.perf_counter()
                forecast = await app.check_waiting()
                rows.append((title, time.perf_counter() - began))
            expect("runs checked, and broken", (forecast.checked, len(forecast.broken)), (runs, broken))
    table((f"{runs:,} waiting runs", "Seconds"), *rows)
