import json

import pytest

from retinue import Refused
from retinue.runtime import management, retention
from retinue.testing import call
from tests.support.stores import holds
from tests.support.teams import add, agent, once, recorder

PLANS = {"pro": {"agents": ["solo"], "tools": ["add"], "models": ["lab:small"], "quota": {"tokens": 10**6}}}


@pytest.fixture
async def app(make):
    solo = agent("solo", "THE OPERATOR'S PROMPT", tools=[add, recorder("wipe", [])])
    return await make(solo, plans=PLANS, tenants={"acme": {"plan": "pro"}})


@pytest.fixture
async def admin(app, serve):
    return await serve(app)


async def test_tenant_is_made_at_run_time_and_defines_its_own_agent(admin, provider):
    provider.script(mine=once(call("add", a=1, b=2)))
    assert (await admin.put("/v1/tenants/new", {"plan": "pro"})).json["action"] == "created"
    api = await admin.key_for("new", "run", "manage")
    assert (await api.get("/v1/me")).json["plan"]["tools"] == ["add"]

    made = await api.put("/v1/agents/mine", {"instructions": "[mine] Add.", "tools": ["add"], "public": True})
    assert made.json == {"tenant": "new", "kind": "agents", "name": "mine", "version": 1, "action": "created"}
    assert (await api.run("mine"))["output"] == "done"

    await api.put("/v1/agents/mine", {"instructions": "[mine] Other."})
    assert (await api.post("/v1/agents/mine/rollback")).json["version"] == 3
    assert [v["version"] for v in (await api.get("/v1/agents/mine/versions")).data] == [1, 2, 3]
    assert [(a["name"], a["definition"]["tools"]) for a in (await api.get("/v1/agents")).data] == [("mine", ["add"])]
    assert (await api.get("/v1/agents/solo")).status == 404
    assert "OPERATOR" in (await admin.get("/v1/agents/solo")).json["definition"]["instructions"]

    await admin.delete("/v1/tenants/new")
    assert (await api.get("/v1/me")).error == (403, "forbidden")
    assert (await admin.put("/v1/tenants/new", {})).error == (409, "conflict")
    await admin.post("/v1/erase", {"tenant": "new"})
    assert (await admin.put("/v1/tenants/new", {})).status == 200 and (await api.get("/v1/me")).status == 401


async def test_tenants_change_keeps_the_others_rosters_and_reaches_other_processes(app, make, admin, monkeypatch):
    monkeypatch.setattr(management, "MOST_CHANGES", 2)
    await admin.put("/v1/tenants/new", {"plan": "pro"})
    other, api = await make(agent("solo", tools=[add]), plans=PLANS), await admin.key_for("new", "manage")
    kept, _ = await app.roster("acme"), await other.roster("new")

    answers = [await api.put("/v1/agents/mine", {"instructions": f"Version {n}"}) for n in range(3)]
    await other.host.refresh(now=True)

    assert [answer.status for answer in answers] == [200, 200, 429] and await app.roster("acme") is kept
    assert (await other.roster("new")).agents["mine"].instructions == "Version 1"


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": ["wipe"]},
        {"tools": ["read_file"]},
        {"model": "lab:huge"},
        {"model": "local:/etc/passwd"},
        {"documents": [{"file": "/etc/passwd"}]},
        {"guards": {"input": "evil.py:run"}},
        {"instructions": "{{ env.HOME }}"},
        {"settings": {"extra": {"api_base": "http://127.0.0.1:1"}}},
        {"output": {"$ref": "file:///etc/passwd"}},
        {"instructions": "x" * management.MOST_OWN_BYTES},
    ],
)
async def test_tenants_agent_cannot_reach_past_its_plan(admin, fields):
    api = await admin.key_for("acme", "manage")

    assert (await api.put("/v1/agents/mine", {"instructions": "Hi", **fields})).error == (422, "invalid")
    assert (await api.get("/v1/agents")).data == []


@pytest.mark.parametrize(
    "path, body",
    [
        ("mcp-servers/x", {"command": ["touch", "ran"]}),
        ("mcp-servers/x", {"url": "http://127.0.0.1:1", "headers": {"X": "{{ env.HOME }}"}}),
        ("agents/x", {"guards": {"output": ["evil.py:run"]}}),
        ("teams/x", {"guards": {"input": "evil.py:run"}}),
        ("agents/x", {"documents": [{"file": "evil.py"}]}),
        ("agents/x", {"fallbacks": ["local:some/repository"]}),
        ("plans/x", {"models": ["local:/a/file.gguf"]}),
        ("tenants/x", {"agents": {"solo": {"model": "local:/a/file.gguf"}}}),
    ],
)
async def test_not_even_the_operator_sends_code_or_paths_over_http(admin, tmp_path, path, body):
    (tmp_path / "evil.py").write_text("open('ran', 'w').close()\ndef run(ctx, value): return True")

    answer = await admin.put(f"/v1/{path}", body)

    assert answer.status == 422 and "only the app's own files" in answer.text and not (tmp_path / "ran").exists()


async def test_mistake_in_a_definition_says_where(admin):
    error = (await admin.put("/v1/agents/x", {"delegates": ["sollo"]})).json["error"]

    assert error["place"] == ["agents", "x", "delegates", 0] and 'Did you mean "solo"' in error["message"]


async def test_mcp_credentials_are_not_read_back(admin):
    headers = {"Authorization": "Bearer hunter2", "X-Org": "{{ secrets.org }}"}
    await admin.put("/v1/mcp-servers/crm", {"url": "http://127.0.0.1:1/mcp", "headers": headers})

    for path in ("", "/crm", "/crm/versions"):
        text = (await admin.get(f"/v1/mcp-servers{path}")).text
        assert "hunter2" not in text and "secrets.org" in text


async def test_key_is_stored_as_a_hash_and_expires(admin, clock, tmp_path):
    api = await admin.key_for("acme", expires="1h")
    assert (await api.get("/v1/me")).status == 200
    assert not await holds(api.key)

    clock.advance(3601)
    assert (await api.get("/v1/me")).error == (401, "unauthorized")


async def test_rotated_key_works_through_its_grace(admin, clock):
    old = await admin.key_for("acme", user="u1")
    made = (await admin.post(f"/v1/keys/{(await old.get('/v1/me')).json['key']}/rotate", {"grace": "5m"})).json
    assert (await old.get("/v1/me")).status == 200

    clock.advance(301)
    assert (await old.get("/v1/me")).status == 401
    assert (await old.using(made["secret"]).get("/v1/me")).json["user"] == "u1"


async def test_nobody_gets_a_key_that_can_do_more_than_theirs(admin):
    manager = await admin.key_for("acme", "run", "manage", user="u1", context={"tier": "free"})
    stronger = (await admin.post("/v1/keys", {"tenant": "acme", "user": "u1", "scopes": ["approve"]})).json["key"]["id"]

    for body in ({"scopes": ["admin"]}, {"scopes": ["approve"]}, {"scopes": ["any"]}, {"user": "u2"}, {"tenant": "x"}):
        assert (await manager.post("/v1/keys", body)).status == 403
    assert (await manager.post(f"/v1/keys/{stronger}/rotate")).status == 403
    made = (await manager.post("/v1/keys", {"context": {"tier": "gold"}})).json["key"]
    assert (made["tenant"], made["user"], made["context"]) == ("acme", "u1", {"tier": "free"})


async def test_admin_actions_are_in_the_audit_log(admin):
    me = (await admin.get("/v1/me")).json["key"]
    await admin.put("/v1/tenants/new", {})
    api = await admin.key_for("new", "admin")
    await admin.post("/v1/kill-switch", {"on": True, "agent": "solo"})
    await api.post("/v1/erase", {"user": "u1"})

    log = (await admin.get("/v1/audit?limit=4")).data
    assert [a["action"] for a in log] == ["data.erased", "kill_switch.on", "key.created", "tenants.created"]
    assert [a["actor"] == me for a in log] == [False, True, True, True]
    assert [a["action"] for a in (await api.get("/v1/audit")).data] == ["data.erased", "key.created", "tenants.created"]


async def test_kill_switch_refuses_new_runs(admin, app):
    await admin.post("/v1/kill-switch", {"on": True, "tenant": "acme", "reason": "unpaid"})

    refused = await admin.post("/v1/runs", {"target": "solo", "input": "hi", "tenant": "acme"})

    assert refused.error == (423, "kill_switch") and "unpaid" in refused.text
    with pytest.raises(Refused):
        await app.submit("solo", "hi", tenant="acme")


async def test_usage_export_erasure_and_import(admin, app, provider, tmp_path):
    provider.script(solo="ok")
    api = await admin.key_for("acme", "run", "manage")
    run = await api.run("solo", "a PRIVATE matter", user="u1")
    exported = await admin.post("/v1/export", {"tenant": "acme", "user": "u1"})

    assert (await api.post("/v1/erase", {})).status == 403
    assert (await api.post("/v1/erase", {"user": "u1"})).json == {"runs": 1}
    await retention.scrub_if_needed(app.host)

    assert not await holds("PRIVATE")
    assert [(row["tenant"], row["calls"]) for row in (await api.get("/v1/usage?by=")).data] == [("acme", 1)]
    assert (await admin.post("/v1/import", json.loads(exported.text))).json["id"] == run["id"]


async def test_key_does_not_outlast_the_one_that_made_it(admin):
    lasting = (await admin.post("/v1/keys", {"tenant": "acme"})).json["key"]
    brief = await admin.key_for("acme", "run", "manage", expires="1h")

    made = [(await brief.post("/v1/keys", body)).json["key"]["expires"] for body in ({}, {"expires": "9d"})]

    assert made == [(await admin.get(f"/v1/keys/{(await brief.get('/v1/me')).json['key']}")).json["expires"]] * 2
    assert (await brief.post(f"/v1/keys/{lasting['id']}/rotate")).status == 403


async def test_put_from_a_version_that_is_out_of_date_is_refused(admin):
    answers = [await admin.put(f"/v1/tenants/new?ifVersion={n}", {"title": str(i)}) for i, n in enumerate((0, 0, 1, 1))]

    assert [answer.status for answer in answers] == [200, 409, 200, 409]
