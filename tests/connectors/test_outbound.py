import asyncio

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from retinue.errors import Conflict
from retinue.runtime.connectors.courier import LANES
from retinue.testing import call
from tests.support.commands import read_until, spawn
from tests.support.provider import Status, forever
from tests.support.served import serve_command
from tests.support.teams import agent, once, recorder

HOUR, DAY = 3600, 86400


@pytest.fixture
async def app(make, provider):
    provider.script(solo=lambda request: request.last)
    return await make(agent("solo"))


def listen(app, where, name="out", **settings):
    return app.connectors.add("outbound", name, url=where.url, allow_addresses=["127.0.0.1"], **settings)


async def reaches(app, status, attempts=1, name="out", count=1):
    """Waits until so many deliveries stand like that, and gives the newest."""
    while True:
        found = [each for each in await app.connectors.deliveries(name, status=status) if each.attempts == attempts]
        if len(found) == count:
            return found[0]
        await asyncio.sleep(0.005)


async def test_chosen_events_arrive_signed_and_only_at_their_owners(make, provider, endpoint):
    provider.script(clerk=once(call("refund", value=5), "refunded"))
    clerk = agent("clerk", tools=[recorder("refund", [], approval=True)])
    app, other_app = await make(clerk, tenants={"acme": {}, "rival": {}}), await make(clerk, name="other")
    acme, everyone, nobody = [await endpoint() for _ in range(3)]
    new = await listen(app, acme, tenant="acme")
    await listen(app, everyone, events=["run.completed"])
    strangers = [(app, await listen(app, nobody, tenant="rival")), (other_app, await listen(other_app, nobody))]

    async with app.worker():
        run = await app.run("clerk", "go", tenant="acme", user="ann")
        asked = Webhook(new.secret).verify((request := await acme.next()).body, request.headers)
        await run.approve(asked["data"]["approvalId"])
        await run.resume()
        ended, overheard = (await acme.next()).json, (await everyone.next()).json

    assert (asked["type"], asked["data"]["arguments"]) == ("approval.requested", {"value": 5})
    whose = {"id": run.id, "tenant": "acme", "user": "ann", "conversation": None, "target": "clerk"}
    assert asked["data"]["run"] == whose
    assert ended == overheard and (ended["type"], ended["data"]["output"]) == ("run.completed", "refunded")
    assert [await owner.connectors.deliveries(made.connector.id) for owner, made in strangers] == [[], []]


async def test_tenant_is_not_sent_what_only_the_operator_may_see(app, provider, endpoint):
    provider.script(solo=Status(400, {"message": "internal detail"}))
    tenant, operator = await endpoint(), await endpoint()
    await listen(app, tenant, tenant="default"), await listen(app, operator)
    async with app.worker():
        await app.run("solo", "go")
        theirs, ours = await tenant.next(), await operator.next()
    assert theirs.json["type"] == "run.failed" and b"internal detail" not in theirs.body
    assert b"internal detail" in ours.body


async def test_approvals_of_one_commit_are_each_delivered(make, provider, endpoint):
    provider.script(clerk=[[call("pay", value=n) for n in range(3)]])
    app, where = await make(agent("clerk", tools=[recorder("pay", [], approval=True)])), await endpoint()
    await listen(app, where, events=["approval.requested", "run.waiting"])
    await (await app.run("clerk", "go")).fork()
    kinds = [each.type for each in await app.connectors.deliveries("out")]
    assert kinds == ["run.waiting", *["approval.requested"] * 3]


async def test_failures_are_retried_for_about_a_day_under_one_id_and_can_be_redelivered(app, endpoint, clock):
    where = await endpoint(500)
    await listen(app, where)
    async with app.worker():
        await app.run("solo", "go")
        began = clock.now()
        for attempt in range(1, 9):
            clock.advance(((await reaches(app, "pending", attempt)).due - clock.now()).total_seconds() + 1)
        failed = await reaches(app, "failed", 9)
        assert 23 * HOUR < (clock.now() - began).total_seconds() < 26 * HOUR and failed.response == 500

        where.answer = 200
        await app.connectors.redeliver("out", failed.id)
        assert (await reaches(app, "delivered")).error is None
    assert len(where.seen) == 10 and {each.headers["webhook-id"] for each in where.seen} == {failed.id}


async def test_retry_after_is_kept_to_and_a_redirect_is_not_followed(app, endpoint, clock):
    elsewhere = await endpoint()
    where = await endpoint(
        lambda _: web.Response(status=307, headers={"location": elsewhere.url, "retry-after": "900"})
    )
    await listen(app, where)
    async with app.worker():
        await app.run("solo", "go")
        waiting = await reaches(app, "pending")
    assert (waiting.due - clock.now()).total_seconds() >= 900 and "redirect" in waiting.error and not elsewhere.seen


async def test_gone_disables_the_connector_until_it_is_enabled(app, endpoint):
    await listen(app, where := await endpoint(410))
    async with app.worker():
        await app.run("solo", "one")
        gone = await reaches(app, "failed")
        assert "410" in (await app.connectors.get("out")).disabled
        await app.run("solo", "two")
        with pytest.raises(Conflict, match="Enable it first"):
            await app.connectors.redeliver("out", gone.id)

        where.answer = 200
        await app.connectors.enable("out")
        await app.run("solo", "three")
        await reaches(app, "delivered")
    assert [each.json["data"]["output"] for each in where.seen] == ["one", "three"]


async def test_slow_and_dead_endpoints_delay_no_other(app, endpoint, monkeypatch):
    monkeypatch.setattr("retinue.runtime.connectors.courier.SHARED_LANES", LANES)
    slow, dead, quick = await endpoint(lambda _: forever()), await endpoint(), await endpoint()
    await listen(app, slow, "slow"), await listen(app, dead, "dead"), await dead.close()
    async with app.worker():
        await asyncio.gather(*(app.run("solo", "go") for _ in range(2 * LANES)))
        assert "could not be reached" in (await reaches(app, "pending", name="dead", count=2 * LANES)).error
        held = await reaches(app, "sending", name="slow", count=LANES)
        await listen(app, quick, "quick")
        await app.run("solo", "go")
        await reaches(app, "delivered", name="quick")
        with pytest.raises(Conflict, match="being sent"):
            await app.connectors.redeliver("slow", held.id)
    handed_back = await app.connectors.deliveries("slow")
    assert {(each.status, each.attempts) for each in handed_back} == {("pending", 0)}


async def test_endless_answer_is_not_read_and_a_silent_endpoint_times_out(app, endpoint, monkeypatch):
    async def endless(request):
        await (response := web.StreamResponse()).prepare(request)
        await response.write(b"x" * 1000)
        await forever()

    await listen(app, where := await endpoint(endless))
    assert (await app.connectors.test("out")).ok
    where.answer = lambda _: forever()
    monkeypatch.setattr("retinue.runtime.connectors.sending.TIMEOUT_SECONDS", 0.05)
    assert "took longer" in (await app.connectors.test("out")).message


async def test_several_workers_send_each_event_once(app, make, endpoint):
    await listen(app, where := await endpoint())
    await asyncio.gather(*(app.run("solo", "go") for _ in range(40)))
    second, third = await make(agent("solo")), await make(agent("solo"))
    async with app.worker(), second.worker(), third.worker():
        await reaches(app, "delivered", count=40)
    assert len(where.seen) == len({each.headers["webhook-id"] for each in where.seen}) == 40


async def test_both_secrets_sign_during_the_grace(app, endpoint, clock):
    old = await listen(app, where := await endpoint())
    new = await app.connectors.rotate("out", grace="1h")
    await app.connectors.test("out")
    clock.advance(HOUR)
    await app.connectors.test("out")
    during, after = where.seen
    for made, request in ((old, during), (new, during), (new, after)):
        assert Webhook(made.secret).verify(request.body, request.headers)["type"] == "connector.test"
    assert len(after.headers["webhook-signature"].split()) == 1


async def test_large_output_is_left_out(app, endpoint, monkeypatch):
    monkeypatch.setattr("retinue.runtime.connectors.sending.MOST_BYTES", 1000)
    await listen(app, where := await endpoint())
    async with app.worker():
        run = await app.run("solo", "x" * 1000)
        data = (await where.next()).json["data"]
    assert (data["runId"], data["truncated"], "output" in data) == (run.id, True, False)


async def test_run_outlives_retention_while_it_is_owed_and_old_history_is_pruned(app, endpoint, clock, make):
    await listen(app, await endpoint())
    await app.run("solo", "one")
    clock.advance(2 * DAY)
    assert await app.prune("1d") == 0
    async with app.worker():
        await reaches(app, "delivered")
    assert await app.prune("1d") == 1 and await app.connectors.deliveries("out") == []

    later = await make(agent("solo"))
    await later.run("solo", "two")
    await later.connectors.disable("out")
    clock.advance(31 * DAY)
    async with later.worker():
        while await later.connectors.deliveries("out"):
            await asyncio.sleep(0.005)
    assert len(await later.runs()) == 1


async def test_event_committed_before_a_kill_is_delivered_after_a_restart(make, project, provider, endpoint, clock):
    tools = "@tool(approval=True)\ndef pay() -> str: ...\n@tool\ndef hang() -> str: __import__('time').sleep(99)"
    project("agents:\n  clerk: {instructions: '[clerk]', tools: [pay, hang]}", tools)
    provider.script(clerk=[[call("pay"), call("hang")]])
    app, where = await make(), await endpoint(lambda _: forever())
    new = await listen(app, where, events=["approval.requested"])

    driver = await spawn("run", "clerk", "go", "--json")
    asked = await read_until(driver, "approval.requested")
    driver.kill()
    await driver.communicate()
    async with serve_command():  # This one is killed too, in the middle of its attempt.
        first = await where.next()
    where.answer = 200
    clock.advance(((await reaches(app, "sending")).due - clock.now()).total_seconds() + 1)
    async with app.worker():
        second = await where.next()

    assert Webhook(new.secret).verify(first.body, first.headers)["data"]["approvalId"] == asked["approvalId"]
    assert (second.headers["webhook-id"], second.body) == (first.headers["webhook-id"], first.body)
