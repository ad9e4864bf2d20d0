"""`retinue serve`, `retinue worker` and `retinue key`, as real processes."""

import asyncio
import json
import re
import socket
from collections import Counter
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp

from retinue.testing import call
from tests.support.commands import finish, retinue, spawn
from tests.support.provider import Says, forever
from tests.support.served import Client, next_event, serve_command

SOLO = "agents:\n  solo: {instructions: '[solo]'}\n"
CLERK = "agents:\n  clerk: {instructions: '[clerk]', tools: [charge, look]}\n"
TOOLS = """
import asyncio, os

async def effect(name, ctx):
    with open(name, "a") as file:
        file.write(ctx.run_id + "\\n")
    while ctx.context.get("stall") == name and not os.path.exists("go-on"):
        await asyncio.sleep(0.01)
    return "done"

@tool
async def charge(ctx: Context) -> str:
    return await effect("charge", ctx)

@tool(idempotent=True)
async def look(ctx: Context) -> str:
    return await effect("look", ctx)
"""


def effects(name):
    return Counter(Path(name).read_text().split())


async def start(api, target, **fields):
    answer = await api.post("/v1/runs", {"target": target, "input": "go", **fields})
    assert answer.status == 202, answer.text
    return answer.json["id"]


async def reach(api, run_id, kind, **fields):
    async with api.open("GET", f"/v1/runs/{run_id}/events") as stream:
        while not (await next_event(stream, kind)).items() >= fields.items():
            pass


async def at_its_stop(api, run_id):
    events = (await api.get(f"/v1/runs/{run_id}/events")).events
    return (await api.get(f"/v1/runs/{run_id}")).json, events


@asynccontextmanager
async def command(*arguments):
    process = await spawn(*arguments)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def test_serve_binds_loopback_and_prints_the_operators_key_only_once(project):
    project(SOLO)
    async with command("serve", "--port", 0) as process:
        said = (await process.stdout.readline() + await process.stdout.readline()).decode()
        process.terminate()
        assert (await finish(process)).status == 0
    (key,) = re.findall(r"rtn_\w+", said)
    assert re.search(r"http://127\.0\.0\.1:\d+\n", said)

    async with serve_command() as (_, api):
        assert api.key is None and (await api.get("/v1/runs")).status == 401
        assert (await api.using(key).get("/metrics")).status == 200


async def test_port_in_use_is_a_clear_error_and_does_not_spend_the_key(project):
    project(SOLO)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = await retinue("serve", "--port", port)

    assert (done.status, done.out) == (2, "")
    assert done.err.startswith(f"error: cannot listen on 127.0.0.1 at port {port}: Address already in use")
    assert (await retinue("key", "list", "--json")).json == []


async def test_sigterm_drains_and_a_restart_finishes_the_runs(project, provider):
    project(SOLO)
    provider.script(solo=Says("half", then=forever))
    async with serve_command("--slots", 2) as (process, api):
        async with api.open("POST", "/v1/runs?stream=true", {"target": "solo", "input": "go"}) as stream:
            ids = [(await next_event(stream, "node.token"))["runId"], *[await start(api, "solo") for _ in range(3)]]
            process.terminate()
            assert (await next_event(stream, "run.paused"))["reason"] == "shutdown"
            assert (await next_event(stream))["error"]["code"] == "draining"
        assert await process.wait() == 0

    provider.script(solo="whole")
    async with serve_command(key=api.key) as (_, api):
        for run, events in [await at_its_stop(api, run_id) for run_id in ids]:
            assert (run["status"], run["output"]) == ("completed", "whole")
            assert "crash" not in [event.get("reason") for event in events]


async def test_worker_drives_what_a_server_without_one_accepts(project, provider):
    project(SOLO)
    provider.script(solo="done")
    async with serve_command("--no-worker") as (_, api):
        first = await start(api, "solo")
        assert "retinue_backlog_runs 1.0" in (await api.get("/metrics")).text and not provider.requests

        async with command("worker") as worker:
            assert (await at_its_stop(api, first))[0]["output"] == "done"
            worker.terminate()
            done = await finish(worker)
        assert done.status == 0 and first in [json.loads(line).get("run") for line in done.err.splitlines()]

        async with command("worker", "--port", 0, "--json") as worker:
            own = Client(api.session, json.loads(await worker.stdout.readline())["url"], api.key)
            assert (await api.run("solo"))["output"] == "done"
            assert 'retinue_runs_stopped_total{status="completed"} 1.0' in (await own.get("/metrics")).text
            assert [(await own.get(path)).status for path in ("/readyz", "/v1/runs")] == [200, 404]


async def test_keys_are_created_listed_rotated_and_revoked(project):
    project(f"{SOLO}tenants:\n  acme: {{}}\n")
    created = await retinue(
        "key", "create", "--tenant", "acme", "--user", "ada", "--scope", "run", "--scope", "approve"
    )
    assert re.fullmatch(r"rtn_[0-9a-f]+\n", created.out) and (created.status, created.err) == (0, "")
    (old,) = (await retinue("key", "list", "--json")).json
    assert (old["tenant"], old["user"], old["scopes"]) == ("acme", "ada", ["run", "approve"])
    new = (await retinue("key", "rotate", old["id"], "--json")).json

    async with serve_command() as (_, api):
        assert (await api.using(created.out.strip()).get("/v1/me")).status == 401
        async with api.using(new["secret"]).socket() as open_socket:
            assert "revoked" in (await retinue("key", "revoke", new["key"]["id"])).out
            assert (await open_socket.receive()).extra == "unauthorized"

    listed = (await retinue("key", "list", "--tenant", "acme")).out
    assert [line.split()[-1] for line in listed.splitlines()] == ["STATE", "revoked", "expired"]
    assert "rtn_" not in listed and (await retinue("key", "revoke", "key_none")).status == 2


async def test_kill_under_load_loses_no_accepted_run_and_doubles_no_effect(project, provider):
    def clerk(request):
        if request.turns[-1].role != "tool":
            return [call("charge"), call("look")]
        return (
            Says("half", then=forever) if b"stall-model" in request.raw and not Path("go-on").exists() else "all done"
        )

    async def keep_starting():
        with suppress(aiohttp.ClientError):
            while True:
                accepted.append(await start(api, "clerk"))
                if len(accepted) >= 150:
                    loaded.set()

    project(CLERK, TOOLS)
    provider.script(clerk=clerk)
    async with serve_command("--slots", 20) as (process, api):
        in_charge, in_look = [await start(api, "clerk", context={"stall": name}) for name in ("charge", "look")]
        in_model = await start(api, "clerk", input="stall-model")
        await reach(api, in_charge, "tool.completed", tool="look")
        await reach(api, in_look, "tool.completed", tool="charge")
        await reach(api, in_model, "node.token")
        accepted, loaded = [in_charge, in_look, in_model], asyncio.Event()
        load = asyncio.gather(*(keep_starting() for _ in range(8)))
        await loaded.wait()
        process.kill()
        await load

    Path("go-on").touch()
    async with serve_command(key=api.key) as (_, api):
        stored = [run["id"] for run in (await api.get("/v1/runs?limit=1000")).data]
        stops = dict(zip(stored, await asyncio.gather(*(at_its_stop(api, each) for each in stored)), strict=True))

    charges = effects("charge")
    assert set(accepted) <= set(stored) and set(charges) <= set(stored) and max(charges.values()) == 1
    for run_id, (run, events) in stops.items():
        cut = [e["tool"] for e in events if e["type"] == "tool.interrupted" and e["reason"] == "crash"]
        if "charge" in cut:
            asked = [(request["tool"], request["reason"]) for request in run["approvals"]]
            assert (run["status"], asked) == ("waiting", [("charge", "outcome_unknown")])
        else:
            assert (run["status"], run["output"], charges[run_id]) == ("completed", "all done", 1)
    assert [stops[each][0]["status"] for each in (in_charge, in_look, in_model)] == ["waiting", *["completed"] * 2]
    assert effects("look")[in_look] == 2
