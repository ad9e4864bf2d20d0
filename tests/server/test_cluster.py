import asyncio
import os

import pytest

from retinue.runtime import relay
from retinue.store.postgres import jobs
from retinue.store.postgres.connections import Address
from retinue.testing import call
from tests.support.provider import Says, forever
from tests.support.served import next_event
from tests.support.stores import query
from tests.support.teams import agent, recorder

pytestmark = pytest.mark.postgres_only
START = {"target": "solo", "input": "hi"}


@pytest.fixture
async def front(make, serve):
    """A server that drives nothing, beside a worker."""
    team = agent("solo", tools=[recorder("refund", [], approval=True)])
    async with (await make(team)).worker():
        yield await serve(await make(team), worker=False)


async def text_until(stream, wanted):
    text = ""
    while text != wanted:
        token = await next_event(stream, "node.token")
        text = text[: token["offset"]] + token["token"]


async def test_any_server_streams_steers_and_cancels(front, provider):
    release, long = asyncio.Event(), ("é😀" * 500 + " ") * 10
    provider.script(solo=[Says(long, then=release.wait), Says("steered", then=forever)])

    async with front.open("POST", "/v1/runs?stream=true", START) as stream:
        path = f"/v1/runs/{stream.headers['retinue-run']}"
        await text_until(stream, long)
        await front.post(f"{path}/messages", {"input": "more"})
        release.set()
        await text_until(stream, "steered")
        await front.post(f"{path}/cancel")

        assert await next_event(stream, "run.cancelled") and await next_event(stream) is None


async def test_reader_misses_nothing_when_messages_are_lost(front, provider, monkeypatch):
    read, lost = relay.Relay._read, []

    def lossy(self, batch):
        return lost.append(batch) if batch.number == 1 and len(lost) < 2 else read(self, batch)

    monkeypatch.setattr(relay.Relay, "_read", lossy)
    monkeypatch.setattr(relay, "REPEAT_SECONDS", 0.05)
    release = asyncio.Event()
    provider.script(solo=[Says("one ", [call("refund")], then=release.wait)])

    async with front.open("POST", "/v1/runs?stream=true", START) as stream:
        seen = []
        while event := await next_event(stream):
            seen += [event["seq"]] if "seq" in event else []
            if event["type"] == "node.token":
                release.set()

    assert lost and seen == list(
        range(1, (await front.get("/v1/runs/" + stream.headers["retinue-run"])).json["seq"] + 1)
    )


async def test_run_has_its_job_from_the_transaction_that_makes_it_due(make):
    app = await make(agent("solo"), tenants={"acme": {}})
    submitted, created = await app.submit("solo", "hi", tenant="acme"), await app.create("solo", "hi", tenant="acme")

    jobs = "SELECT status, queue_partition_key FROM retinue_dbos.workflow_status WHERE starts_with(workflow_uuid, '{}')"
    assert [await query(jobs.format(run.id)) for run in (submitted, created)] == [[("ENQUEUED", "acme")], []]


async def test_locks_of_a_frozen_process_are_taken_from_it_together(make, monkeypatch):
    monkeypatch.setattr(jobs, "FROZEN_SECONDS", 0)
    app, frozen = await make(agent("solo")), Address(os.environ["RETINUE_DB"])
    patient = {"application_name": frozen.process, "idle_in_transaction_session_timeout": "0"}
    holder, behind = await frozen.connect(**patient), await frozen.connect(**patient)
    await behind.execute("BEGIN")
    await holder.execute("BEGIN; INSERT INTO starts VALUES ('t', 0)")
    ended = [asyncio.Event(), asyncio.Event()]
    for connection, event in zip((holder, behind), ended, strict=True):
        connection.add_termination_listener(lambda _, event=event: event.set())

    await app.host.db.apart(jobs.end_frozen())

    await asyncio.gather(*(event.wait() for event in ended))
    assert await query("SELECT * FROM starts") == [] and await app.runs() == []


async def test_character_that_postgresql_cannot_hold_is_bad_input(make, serve):
    api = await serve(await make(agent("solo")))

    assert (await api.post("/v1/kill-switch", {"on": True, "reason": "a\0b"})).error == (422, "invalid")
