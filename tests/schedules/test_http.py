import asyncio

import pytest

from retinue.runtime.schedules import managing
from tests.support.teams import agent

JOB = {"name": "mine", "cron": "0 9 * * *", "target": "solo", "input": "go"}
ROUTES = ["GET ", "DELETE ", "POST /pause", "POST /resume", "POST /run", "GET /history", "GET /preview"]


@pytest.fixture
async def operator(hourly, serve):
    job, agents = {"tenant": "acme", "input": "SECRET"}, (agent("solo"), agent("private"))
    return await serve(await hourly(job, *agents, tenants={"acme": {}, "other": {}}), worker=False)


@pytest.fixture
async def acme(operator):
    return await operator.key_for("acme", "run", "manage")


async def test_tenant_manages_a_schedule_from_start_to_end(operator, acme):
    made = await acme.post("/v1/schedules", JOB | {"timezone": "Asia/Tokyo"})
    path = f"/v1/schedules/{made.json['id']}"
    assert (made.status, made.json["nextTick"], made.json["overlap"]) == (201, "2030-01-02T00:00:00Z", "skip")
    assert (await acme.get(f"{path}/preview?count=1")).data == ["2030-01-02T09:00:00+09:00"]
    assert (await acme.get("/v1/schedule-preview?cron=5+4+*+*+*&count=1")).data == ["2030-01-01T04:05:00Z"]
    assert (await acme.post(f"{path}/pause")).json["paused"]
    first, second = [(await acme.post(f"{path}/run")).json for _ in range(2)]
    assert (await acme.get(f"/v1/runs/{first['runId']}")).json["input"] == "go" and second["reason"] == "overlap"
    newest = await acme.get(f"{path}/history?limit=1")
    assert newest.data + (await acme.get(f"{path}/history?cursor={newest.json['next']}")).data == [second, first]
    assert not (await acme.post("/v1/schedules/mine/resume")).json["paused"]
    assert (await acme.delete(path)).status == 200 and (await acme.get(path)).status == 404

    log = [each for each in (await operator.get("/v1/audit")).data if each["subject"] == made.json["id"]]
    verbs = ["removed", "resumed", "triggered", "triggered", "paused", "added"]
    assert [(each["action"], each["tenant"]) for each in log] == [(f"schedule.{verb}", "acme") for verb in verbs]


async def test_nobody_reaches_a_schedule_that_is_not_theirs(operator, acme):
    await operator.post("/v1/schedules", JOB | {"name": "stored", "tenant": "acme", "input": "SECRET"})
    await acme.post("/v1/schedules", JOB | {"user": "ann"})
    ids = {each["name"]: each["id"] for each in (await operator.get("/v1/schedules")).data}
    other, bob = await operator.key_for("other", "admin"), await operator.key_for("acme", "run", "manage", user="bob")
    runner = await operator.key_for("acme", "run")

    for method, end in (route.split(" ") for route in ROUTES):
        for client, name in [(acme, "job"), (acme, "stored"), (other, "mine"), (bob, "mine")]:
            for each in (name, ids[name]):
                assert (await client.send(method, f"/v1/schedules/{each}{end}")).status == 404
        assert (await runner.send(method, f"/v1/schedules/mine{end}")).status == 403
    assert [each["name"] for each in (await acme.get("/v1/schedules")).data] == ["mine"]
    assert (await other.get("/v1/schedules")).data == (await bob.get("/v1/schedules?user=ann")).data == []
    assert (await other.get("/v1/schedules?tenant=acme")).status == 403
    assert "schedule." not in (await other.get("/v1/audit")).text
    for client, name in [(acme, "job"), (bob, "mine")]:  # Not even a clash of names gives one away.
        assert (await client.post("/v1/schedules", JOB | {"name": name})).status == 201
    assert (await operator.get("/v1/schedules/mine")).error == (409, "conflict")


async def test_keys_user_and_context_bind_its_schedule(operator):
    ann = await operator.key_for("acme", "run", "manage", user="ann", context={"region": "eu"})
    made = (await ann.post("/v1/schedules", JOB | {"user": "bob", "context": {"region": "us", "n": 1}})).json
    assert (made["user"], made["context"]) == ("ann", {"region": "eu", "n": 1})


async def test_target_that_is_no_longer_public_is_refused_and_only_the_operator_reads_why(operator, acme):
    await operator.put("/v1/agents/extra", {"instructions": "x", "public": True})
    await acme.post("/v1/schedules", JOB | {"target": "extra"})
    await operator.put("/v1/agents/extra", {"instructions": "x", "public": False})

    tick = (await acme.post("/v1/schedules/mine/run")).json
    assert (tick["outcome"], tick["reason"]) == ("refused", "unavailable") and "detail" not in tick
    assert (await acme.get("/v1/schedules/mine/history")).data == [tick]
    assert "public" in (await operator.get("/v1/schedules/mine/history")).data[0]["detail"]


async def test_cap_holds_for_requests_at_once_and_the_list_pages(acme, monkeypatch):
    monkeypatch.setattr(managing, "MOST_OWN_SCHEDULES", 3)
    answers = await asyncio.gather(*(acme.post("/v1/schedules", JOB | {"name": f"s{n}"}) for n in range(5)))
    assert sorted(answer.status for answer in answers) == [201, 201, 201, 422, 422]

    first = await acme.get("/v1/schedules?limit=2")
    rest = await acme.get(f"/v1/schedules?limit=2&cursor={first.json['next']}")
    assert len({each["id"] for each in first.data + rest.data}) == 3 and rest.json["next"] is None
    await acme.delete(f"/v1/schedules/{first.data[0]['id']}")
    assert (await acme.post("/v1/schedules", JOB)).status == 201


async def test_bad_input_is_refused_with_its_cause(acme):
    await acme.post("/v1/schedules", JOB)
    for change, status, cause in [
        ({}, 409, "already"),
        ({"name": ""}, 422, "not a name"),
        ({"cron": "* * * * * *"}, 422, "five fields"),
        ({"timezone": "Mars\0"}, 422, "not a time zone"),
        ({"target": "private"}, 404, "Only public"),
        ({"tenant": "other"}, 403, "another tenant"),
        ({"limits": {"max_model_calls": 999}}, 403, "only the operator"),
        ({"input": " "}, 422, "needs a message"),
        ({"input": "x" * 100_001}, 422, "100 KB"),
        ({"grace": "soon"}, 422, "not a duration"),
        ({"backlog": 101}, 422, "backlog"),
    ]:
        answer = await acme.post("/v1/schedules", JOB | change)
        assert answer.status == status and cause in answer.json["error"]["message"], change
    for path in ("s/mine/history?cursor=x", "s/mine/preview?count=0", "s?cursor=%00", "-preview?cron=x", "-preview"):
        assert (await acme.get(f"/v1/schedule{path}")).status == 422, path
    assert (await acme.get("/v1/schedules/%00")).status == 404


async def test_key_starts_only_the_schedules_whose_runs_it_could_start(operator, acme):
    body = {"name": "s", "cron": "0 0 * * *", "target": "solo", "input": "hi", "context": {"role": "admin"}}
    assert (await acme.post("/v1/schedules", body)).status == 201
    viewer = await operator.key_for("acme", "run", "manage", context={"role": "viewer"})

    for key in (viewer, await operator.key_for("acme", "manage")):
        assert [(await key.post(f"/v1/schedules/s/{verb}")).status for verb in ("run", "resume")] == [403, 403]
    never = body | {"name": "t", "cron": "* 2 * 3 0#2", "timezone": "America/New_York"}
    assert "never comes round" in (await acme.post("/v1/schedules", never)).text


async def test_tick_that_is_refused_replaces_nothing(make):
    app = await make(agent("solo"), tenants={"acme": {"quota": {"runs_per_minute": 1}}})
    await app.schedules.add(
        {"name": "s", "cron": "0 0 * * *", "target": "solo", "input": "hi", "tenant": "acme", "overlap": "replace"}
    )

    first, second = await app.schedules.run("s"), await app.schedules.run("s")

    assert (second.reason, (await app.get(first.run_id)).status) == ("runs_per_minute", "pending")
