import asyncio

import aiohttp
import pytest

from retinue.runtime import watch
from retinue.server import socket, streams
from retinue.testing import call
from tests.support.provider import Says, forever
from tests.support.served import next_event
from tests.support.teams import add, agent, once, recorder

START = {"target": "solo", "input": "hi"}


@pytest.fixture(autouse=True)
def quick_checks(monkeypatch):
    monkeypatch.setattr(streams, "CHECK_SECONDS", 0.02)
    monkeypatch.setattr(socket, "CHECK_SECONDS", 0.02)


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_client_that_drops_and_reconnects_gets_no_gap_and_no_repeat(make, serve, provider, elsewhere):
    release = asyncio.Event()
    held = Says("wait", [call("add", a=1, b=1)], then=release.wait)
    provider.script(solo=[call("add", a=1, b=1), held, call("add", a=1, b=1), call("add", a=1, b=1), "end"])
    api = await serve(await make(agent("solo", tools=[add])))
    other = await serve(await make(agent("solo", tools=[add])), worker=False) if elsewhere else api

    seen = []
    async with api.open("POST", "/v1/runs?stream=true", START) as stream:
        while len(seen) < 5:
            seen += [event] if "seq" in (event := await next_event(stream)) else []
    async with other.open("GET", f"/v1/runs/{seen[0]['runId']}/events", headers={"Last-Event-ID": "5"}) as stream:
        release.set()
        while event := await next_event(stream):
            seen += [event] if "seq" in event else []

    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1)) and len(seen) > 20
    assert seen[-1]["output"] == "end"
    again = await other.get(f"/v1/runs/{seen[0]['runId']}/events", headers={"Last-Event-ID": str(len(seen))})
    assert again.status == 204


async def test_late_reader_gets_the_text_so_far_and_then_keep_alives(make, serve, provider, monkeypatch):
    monkeypatch.setattr(streams, "KEEP_ALIVE_SECONDS", 0.04)
    provider.script(solo=[Says("so far", then=forever)])
    api = await serve(await make(agent("solo")))

    async with api.open("POST", "/v1/runs?stream=true", START) as first:
        text = ""
        while text != "so far":
            text += (await next_event(first, "node.token"))["token"]
        async with api.open("GET", f"/v1/runs/{first.headers['retinue-run']}/events") as late:
            assert (await next_event(late, "node.token"))["token"] == "so far"
            await late.content.readuntil(b": keep-alive\n\n")
        await api.post(f"/v1/runs/{first.headers['retinue-run']}/cancel")


async def test_reader_that_falls_behind_holds_little_and_misses_no_stored_event(make, provider, monkeypatch):
    monkeypatch.setattr(watch, "MOST_UNREAD", 8)
    provider.script(solo=[*(Says("many words " * 9, [call("add", a=1, b=1)]) for _ in range(9)), "end"])
    app = await make(agent("solo", tools=[add]))
    run = await app.create("solo", "hi")
    slow = watch.Watch(app.host, run.id)

    await run.resume()
    assert len(slow._next[1]._events) == 8
    seen = [event async for events in slow for event in events if event.seq]

    assert seen == await run.events()


async def test_revoking_a_key_ends_its_streams_but_not_its_runs(make, serve, provider):
    provider.script(solo=[Says("...", then=forever)])
    admin = await serve(await make(agent("solo")))
    api = await admin.key_for()
    key_id = (await api.get("/v1/me")).json["key"]

    async with api.open("POST", "/v1/runs?stream=true", START) as stream, api.socket() as ws:
        run_id = (await next_event(stream, "node.token"))["runId"]
        await admin.delete(f"/v1/keys/{key_id}")

        assert b'event: error\ndata: {"error":{"code":"unauthorized"' in await stream.content.read()
        assert (await ws.receive()).data == 1008
    assert (await admin.get(f"/v1/runs/{run_id}")).json["status"] == "running"
    await admin.post(f"/v1/runs/{run_id}/cancel")


async def until(ws, kind):
    while (message := await ws.receive_json())["type"] != kind:
        pass
    return message


async def test_socket_starts_decides_steers_and_cancels(make, serve, provider):
    provider.script(solo=[call("refund"), "paid", Says("...", then=forever)])
    api = await serve(await make(agent("solo", tools=[recorder("refund", [], approval=True)])))

    async with api.socket() as ws:
        await ws.send_json({"type": "start", "id": 7, **START})
        started = await ws.receive_json()
        assert (started["type"], started["id"]) == ("ok", 7)
        asked = await until(ws, "approval.requested")
        await ws.send_json({"type": "steer", "runId": started["runId"], "input": "quickly"})
        assert (await until(ws, "run.steered"))["input"] == "quickly"
        await ws.send_json({"type": "decide", "approvalId": asked["approvalId"], "approved": True})
        assert (await until(ws, "run.completed"))["output"] == "paid"

        await ws.send_json({"type": "start", **START})
        await ws.send_json({"type": "cancel", "runId": (await until(ws, "node.token"))["runId"]})
        await until(ws, "run.cancelled")

        await ws.send_json({"type": "watch", "runId": started["runId"], "after": asked["seq"]})
        while "seq" not in (event := await ws.receive_json()):
            pass
        assert event["seq"] == asked["seq"] + 1


async def test_bad_commands_are_answered_and_the_socket_stays_open(make, serve, provider):
    provider.script(solo=once("ok"))
    admin = await serve(await make(agent("solo")))
    theirs, api = await admin.run("solo", user="u2"), await admin.key_for(user="u1")

    async with api.session.ws_connect(f"{api.url}/v1/ws", protocols=["retinue", f"key.{api.key}"]) as ws:
        assert ws.protocol == "retinue"
        for text, code in [
            ("{", "bad_json"),
            ("[" * 9999, "too_large"),
            ('{"type": "launch"}', "invalid"),
            *((f'{{"type": "{kind}", "runId": "{theirs["id"]}"}}', "not_found") for kind in ("watch", "cancel")),
            (f'{{"type": "steer", "runId": "{theirs["id"]}", "input": "x"}}', "not_found"),
            (f'{{"type": "decide", "approvalId": "{theirs["id"]}.a1", "approved": true}}', "not_found"),
        ]:
            await ws.send_str(text)
            assert (await ws.receive_json())["error"]["code"] == code

    with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
        await api.using("rtn_wrong").socket()


async def test_drain_tells_streams_and_another_server_finishes_the_run(make, serve, provider):
    release = asyncio.Event()
    provider.script(solo=[Says("one", [call("add", a=1, b=1)], then=release.wait), "two"])
    app = await make(agent("solo", tools=[add]))
    api = await serve(app)

    async with api.open("POST", "/v1/runs?stream=true", START) as stream:
        run_id = (await next_event(stream, "node.token"))["runId"]
        draining = asyncio.create_task(app.drain())
        assert (await api.get("/readyz")).error == (await api.post("/v1/runs", START)).error == (503, "draining")
        release.set()
        await draining
        assert (await next_event(stream, "run.paused"))["reason"] == "shutdown"
        assert (await next_event(stream))["error"]["code"] == "draining"

    other = await serve(await make(agent("solo", tools=[add])))
    assert (await other.get(f"/v1/runs/{run_id}/events")).events[-1]["output"] == "two"
    assert len(provider.requests) == 2
