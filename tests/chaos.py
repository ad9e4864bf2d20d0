"""3 workers and 2 servers under load, while workers die and freeze and PostgreSQL crashes. Run by scripts/chaos.

The seed fixes the runs and the order of the faults, but not how the processes interleave.
"""

import asyncio
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from retinue.testing import call
from tests import chaos_checks as checks
from tests.chaos_load import Load, plan_runs
from tests.support.fleet import Fleet
from tests.support.postgres import PostgresServer, find_postgres
from tests.support.provider import Says, StrictProvider
from tests.support.served import serve_command

FAULTS = "kill", "kill", "freeze", "freeze", "drain", "crash_database"
ROUND_SECONDS = 10
"""So that a takeover which is on time meets no second fault."""
SETTLE_SECONDS = 60
SCHEDULES = [f"every-minute-{n}" for n in range(10)]
FILE = """
model: lab:small
providers:
  lab: {base_url: 'URL', retries: 0}
limits: {max_output_tokens: 50}
tools:
  - module: tools.py
agents:
  boss: {instructions: '[boss] mark={{ params.mark }}', delegates: [clerk]}
  clerk: {instructions: '[clerk] mark={{ params.mark }}', tools: [charge]}
  cashier: {instructions: '[cashier] mark={{ params.mark }}', tools: [refund]}
  thrifty: {instructions: '[thrifty] mark={{ params.mark }}', tools: [charge]}
  timer: {instructions: '[timer] mark={{ params.mark }}', tools: [charge]}
tenants: {a: {}, b: {}, c: {}, small: {quota: {tokens: QUOTA, per: month}}}
schedules:
""" + "".join(
    f"  {name}: {{cron: '* * * * *', target: timer, input: go, overlap: allow, tenant: a,"
    f" params: {{mark: {name}}}, context: {{schedule: {name}}}}}\n"
    for name in SCHEDULES
)
TOOLS = """
import asyncio, os
from retinue import Context, tool

async def effect(ctx):
    await asyncio.sleep(0.1)
    with open("effects", "a") as file:
        file.write(f"{ctx.run_id} {ctx.idempotency_key} {os.getpid()} {ctx.context.get('schedule', '-')}\\n")
    await asyncio.sleep(0.1)
    return "done"

@tool
async def charge(ctx: Context) -> str:
    return await effect(ctx)

@tool(approval=True)
async def refund(ctx: Context) -> str:
    return await effect(ctx)
"""


def reply(chance, tool, request):
    first = call(tool, task="charge it") if tool == "ask_clerk" else call(tool)
    pause = partial(asyncio.sleep, chance.uniform(0.05, 0.4))
    return Says("all done", then=pause) if request.turns[-1].role == "tool" else Says("one moment", [first], then=pause)


async def wreak(chance, count, fleet, load):
    """Each fault comes amid a wave of runs, and strikes the worker that had the latest effect."""
    clients, faults = list(plan_runs(chance, count)), chance.sample(FAULTS, len(FAULTS))
    async with asyncio.TaskGroup() as group:
        for n, fault in enumerate(faults):
            wave, before, patience = clients[n :: len(faults)], len(checks.effects()), time.time() + ROUND_SECONDS
            for plans in wave:
                group.create_task(load.client(plans))
            while len(made := checks.effects()) <= before + len(wave) // 4 and time.time() < patience:
                await asyncio.sleep(0.03)
            busy = (int(effect.pid) for effect in reversed(made) if int(effect.pid) in fleet.workers)
            print(f"{fault}, with {len(load.accepted)} runs accepted", flush=True)
            await asyncio.gather(getattr(fleet, fault)(next(busy, min(fleet.workers))), asyncio.sleep(ROUND_SECONDS))


async def settle(load):
    """Unknown outcomes are decided only now, since a frozen worker may have its effect when it wakes."""
    deadline, previous = time.time() + SETTLE_SECONDS, None
    while True:
        await load.decide("outcome_unknown")
        histories = {name: await load.listed(f"/v1/schedules/{name}/history?") for name in SCHEDULES}
        runs = {run["id"]: run for run in await load.listed("/v1/runs?")}
        going = any(checks.check_stops(load, runs)) or any(checks.check_ticks(runs, histories, minutes=10**6))
        if (not going and runs == previous) or time.time() > deadline:
            return runs, histories
        previous = runs
        await asyncio.sleep(1)


async def journals_of(load, runs):
    async def read(run_id):
        async with room:
            return run_id, await load.listed(f"/v1/runs/{run_id}/events?stream=false&")

    room = asyncio.Semaphore(8)
    return dict(await asyncio.gather(*map(read, runs)))


async def chaos(count, seed, postgres):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    chance, began, quota = random.Random(seed), time.time(), 2000 + 10 * count
    async with AsyncExitStack() as stack:
        provider = await stack.enter_async_context(StrictProvider())
        tools = dict.fromkeys(checks.REPLIES, "charge") | {"boss": "ask_clerk", "cashier": "refund"}
        provider.script(**{agent: partial(reply, random.Random(seed), tool) for agent, tool in tools.items()})
        Path("retinue.yaml").write_text(FILE.replace("URL", provider.url).replace("QUOTA", str(quota)))
        Path("tools.py").write_text(TOOLS)
        Path("effects").touch()
        serve = partial(serve_command, "--no-worker", "--log-level", "warning")
        servers = [await stack.enter_async_context(serve())]
        servers.append(await stack.enter_async_context(serve(key=servers[0][1].key)))
        fleet, load = await stack.enter_async_context(Fleet(postgres)), Load([api for _, api in servers])
        async with asyncio.timeout(240 + count / 5), asyncio.TaskGroup() as group:
            await asyncio.gather(*(fleet.add() for _ in range(3)))
            approving = group.create_task(load.keep_approving())
            await wreak(chance, count, fleet, load)
            for name in SCHEDULES:
                await load.send("POST", f"/v1/schedules/{name}/pause")
            minutes = int(time.time() // 60 - began // 60)
            runs, histories = await settle(load)
            journals = await journals_of(load, runs)
            for task in (approving, *load.readers):
                task.cancel()
    logs = Path("workers.log").read_text() + "".join([(await server.log).decode() for server, _ in servers])
    Path("all.log").write_text(logs)
    ours = [line for line in logs.splitlines() if '"logger": "dbos"' not in line]  # It logs one for every failed poll.

    spent = sum(taken + given for agent, _, taken, given in provider.usage if agent == "thrifty")
    takeovers, starts = sorted(checks.takeovers(fleet, journals)), sorted(checks.starts(fleet, journals))
    stops = Counter(f"{run['status']} ({run['reason']})".removesuffix(" (None)") for run in runs.values())
    print(f"{len(load.accepted)} runs accepted and {load.refused} refused at the quota, in {time.time() - began:.0f} s")
    print(f"{len(runs)} stored: {dict(stops)}")
    print(f"{len(provider.requests)} model requests, {len(checks.effects())} effects, decisions: {dict(load.decided)}")
    print(f"{sum(map(len, histories.values()))} ticks, {len(load.conversations)} conversations, ", end="")
    print(f"{len(load.cancelled)} cancels, {len(load.read)} readers, {spent} tokens of a quota of {quota}")
    print(f"{len(takeovers)} takeovers, the worst in {max(takeovers, default=[0])[0]:.1f} s; ", end="")
    print(f"the longest wait for a first drive was {starts[-1][0]:.1f} s")
    demands = {
        "the quota was exceeded": spent <= quota,
        "the quota was never reached": "halted (quota)" in stops or load.refused,
        "no run was taken over": takeovers,
        "a process logged a traceback": not any("Traceback" in line for line in ours),
        "PostgreSQL found a deadlock": "deadlock detected" not in (postgres.folder / "log").read_text(),
    }
    return [
        *fleet.problems,
        *(problem for problem, met in demands.items() if not met),
        *(f"{run} was taken over in {took:.1f} s" for took, run in takeovers if took >= checks.TAKEOVER_SECONDS),
        *checks.check_stops(load, runs),
        *checks.check_calls(load, runs, journals, provider),
        *checks.check_effects(runs, journals),
        *checks.check_conversations(load, journals),
        *checks.check_ticks(runs, histories, minutes),
        *checks.check_readers(load, journals),
    ]


def main(count=1000, seed=1):
    if not find_postgres():
        sys.exit("PostgreSQL's programs are neither in $POSTGRES_BIN nor on the PATH.")
    os.chdir(folder := tempfile.mkdtemp(prefix="retinue-chaos-"))
    print(f"{count} runs, seed {seed}. After a failure, the logs stay in {folder}.", flush=True)
    with PostgresServer() as postgres:
        os.environ["RETINUE_DB"] = postgres.url
        try:
            problems = asyncio.run(chaos(count, seed, postgres))
        finally:
            shutil.copy(postgres.folder / "log", "postgres.log")
    print(*problems[:40], f"{len(problems)} violations.", sep="\n")
    if problems:
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
