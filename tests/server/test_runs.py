import asyncio
import base64

import pytest

from retinue import Approval, Workflow
from retinue.testing import call
from tests.support.provider import Says, Status, forever
from tests.support.served import next_event
from tests.support.teams import add, agent, ask, once, recorder

PNG = b"\x89PNG\r\n\x1a\n" + b"0" * 40
REPORT = Workflow(
    name="report",
    params={"topic": {"type": "string"}},
    nodes={"write": {"agent": "writer", "prompt": "SECRET RECIPE for {{ params.topic }}"}},
)


def text_of(events):
    return "".join(event["token"] for event in events if event["type"] == "node.token")


async def test_run_is_accepted_at_once_and_driven_by_the_worker(make, serve, provider):
    provider.script(boss=[ask("aide"), "all done"], aide=["helped"])
    api = await (await serve(await make(agent("boss", delegates=[agent("aide")])))).key_for()

    accepted = await api.post("/v1/runs", {"target": "boss", "input": "go"})
    assert accepted.status == 202 and accepted.json["status"] in ("pending", "running")
    events = (await api.get(f"/v1/runs/{accepted.json['id']}/events")).events
    run = (await api.get(f"/v1/runs/{accepted.json['id']}")).json

    assert events[-1]["type"] == "run.completed"
    assert (run["status"], run["output"], run["counts"]["delegations"]) == ("completed", "all done", 1)


async def test_curl_as_typed_streams_a_workflow(make, serve, provider):
    provider.script(writer=["a fine report"])
    api = await (await serve(await make(REPORT, agent("writer")))).key_for()

    curl = await asyncio.create_subprocess_exec(
        *("curl", "-sN", "--noproxy", "*", f"{api.url}/v1/workflows/report/run?stream=true"),
        *("-H", f"Authorization: Bearer {api.key}", "-H", "Accept: text/event-stream"),
        *("-d", '{"params": {"topic": "AI safety"}}'),
        stdout=asyncio.subprocess.PIPE,
    )
    out = (await curl.communicate())[0].decode()

    assert out.startswith('event: run.started\nid: 1\ndata: {"type":"run.started"')
    assert '"workflowId":"report"' in out and "event: node.token\ndata: " in out
    assert '"output":"a fine report"' in out.split("event: run.completed")[1]
    assert "AI safety" in provider.requests[0].turns[-1].text and "SECRET RECIPE" not in out


async def test_same_idempotency_key_gives_the_same_run_even_at_once(make, serve, provider):
    provider.script(solo="hello")
    api = await serve(await make(agent("solo")))

    def start(text, **more):
        return api.post(
            "/v1/runs?wait=true", {"target": "solo", "input": text, **more}, headers={"Idempotency-Key": "k1"}
        )

    answers = await asyncio.gather(*(start("hi") for _ in range(5)))

    assert len({answer.json["id"] for answer in answers}) == 1 and len(provider.requests) == 1
    assert {answer.json["output"] for answer in answers} == {"hello"}
    assert (await start("something else")).error == (await start("hi", context={"a": 1})).error == (409, "conflict")


async def test_decision_carries_the_run_on(make, serve, provider):
    log = []
    provider.script(clerk=once(call("refund", value=5), "refunded"))
    admin = await serve(await make(agent("clerk", tools=[recorder("refund", log, approval=True)])))
    user, approver = await admin.key_for(user="u1"), await admin.key_for(None, "approve", user="boss")

    run = await user.run("clerk")
    (pending,) = (await approver.get("/v1/approvals")).data
    assert (run["status"], pending["arguments"]) == ("waiting", {"value": 5}) and "arguments" not in run["approvals"][0]

    own = await user.post(f"/v1/approvals/{pending['id']}", {"approved": True})
    assert own.error == (403, "forbidden") and log == []
    body = {"approved": True, "arguments": {"value": 3}}
    events = (await approver.post(f"/v1/approvals/{pending['id']}?stream=true", body)).events

    assert (events[0]["type"], events[0]["by"], text_of(events)) == ("approval.decided", "boss", "refunded")
    assert events[-1]["type"] == "run.completed" and log == [("refund", 3)]
    late = await user.post(f"/v1/approvals/{pending['id']}", {"approved": False})
    assert late.error == (409, "conflict") and "boss" not in late.text


async def test_user_cannot_approve_their_own_run_with_any_scope(make, serve, provider):
    provider.script(clerk=once(call("refund")))
    admin = await serve(await make(agent("clerk", tools=[recorder("refund", [], approval=True)])))
    both, backend = await admin.key_for(None, "run", "approve", user="u1"), await admin.key_for()
    path = f"/v1/approvals/{(await both.run('clerk'))['approvals'][0]['id']}"

    assert (await both.post(path, {"approved": True, "by": "somebody"})).status == 403
    assert (await backend.post(path, {"approved": True})).status == 403


async def test_users_own_approval_is_theirs_alone(make, serve, provider):
    provider.script(clerk=once(call("book")))
    admin = await serve(await make(agent("clerk", tools=[recorder("book", [], approval=Approval(by="user"))])))
    backend, approver = await admin.key_for(), await admin.key_for(None, "approve")
    path = f"/v1/approvals/{(await backend.run('clerk', user='Zoë'))['approvals'][0]['id']}?wait=true"

    assert (await approver.post(path, {"approved": True, "by": "Zoë"})).status == 403
    assert (await backend.post(path, {"approved": True}, headers={"Retinue-User": "other"})).status == 404
    done = await backend.post(path, {"approved": True}, headers={"Retinue-User": "Zo%C3%AB"})
    assert done.json["status"] == "completed"


async def test_run_that_python_left_waiting_is_carried_on_after_a_decision(make, serve, provider):
    provider.script(clerk=once(call("refund")))
    app = await make(agent("clerk", tools=[recorder("refund", [], approval=True)]))
    api, run = await serve(app), await app.run("clerk", "hi")

    assert (await api.post(f"/v1/approvals/{run.approvals[0].id}?wait=true", {"approved": True})).json[
        "output"
    ] == "done"


async def test_expired_approval_is_denied_by_the_worker(make, serve, provider, clock):
    provider.script(clerk=once(call("refund")))
    api = await serve(await make(agent("clerk", tools=[recorder("refund", [], approval=Approval(expires="1h"))])))
    run = await api.run("clerk")

    clock.advance(3601)
    events = (await api.get(f"/v1/runs/{run['id']}/events?until=end&after={run['seq']}")).events

    assert [e["by"] for e in events if e["type"] == "approval.decided"] == ["expiry"]
    assert events[-1]["type"] == "run.completed"


async def test_tenants_limits_only_tighten(make, serve, provider):
    provider.script(solo=lambda _: call("add", a=1, b=1))
    admin = await serve(await make(agent("solo", tools=[add]), limits={"max_model_calls": 3}))
    api = await admin.key_for()

    high = await api.run("solo", limits={"max_model_calls": 50, "max_output_tokens": 10**6, "max_depth": 1})
    assert (high["counts"]["model_calls"], high["limits"]["max_depth"]) == (3, 1)
    assert "max_output_tokens" not in high["limits"]

    low = await api.run("solo", limits={"max_model_calls": 1})
    path, more = f"/v1/runs/{low['id']}/resume?wait=true", {"limits": {"max_model_calls": 5}}
    assert (await api.post(path, more)).json["counts"]["model_calls"] == 3
    assert (await admin.post(path, more)).json["counts"]["model_calls"] == 5


async def test_tenant_cannot_raise_an_agents_own_limit_by_resuming(make, serve, provider):
    provider.script(solo=lambda _: call("add", a=1, b=1))
    api = await (await serve(await make(agent("solo", tools=[add], limits={"max_model_calls": 2})))).key_for()
    run = await api.run("solo")

    again = await api.post(f"/v1/runs/{run['id']}/resume?wait=true", {"limits": {"max_model_calls": 9}})

    assert (again.json["status"], again.json["counts"]["model_calls"]) == ("halted", 2)


async def test_only_public_targets_of_ones_own_tenant_can_be_run(make, serve, provider):
    provider.script(aide="hi")
    agents = agent("boss", delegates=["aide"]), agent("aide"), agent("desk", public=True), agent("writer"), REPORT
    admin = await serve(await make(*agents, tenants={"acme": {}, "rival": {}}))
    api = await admin.key_for("acme")

    targets = (await api.get("/v1/targets")).data
    assert [(t["name"], t["kind"]) for t in targets] == [("boss", "agent"), ("desk", "agent"), ("report", "workflow")]
    assert (await api.post("/v1/runs", {"target": "aide", "input": "hi"})).error == (404, "not_found")
    assert (await api.post("/v1/runs", {"target": "boss", "input": "hi", "tenant": "rival"})).status == 403
    assert (await api.post("/v1/runs", {"target": "boss", "input": "hi", "model": "lab:huge"})).status == 403
    private = await admin.run("aide", tenant="acme")
    assert (await api.post(f"/v1/runs/{private['id']}/fork", {"message": "now for me"})).status == 404


async def test_first_agent_is_not_public_when_a_workflow_uses_it(make, serve):
    api = await (await serve(await make(agent("writer"), REPORT))).key_for()

    assert [target["name"] for target in (await api.get("/v1/targets")).data] == ["report"]


async def test_principal_overrides_the_bodys_user_and_context(make, serve, provider):
    provider.script(solo="ok")
    admin = await serve(await make(agent("solo", "Tier {{ context.tier }}, in {{ context.city }}.")))
    api = await admin.key_for(user="u1", context={"tier": "free"})

    run = await api.run("solo", user="u2", context={"tier": "gold", "city": "Porto"})

    assert (await admin.get(f"/v1/runs/{run['id']}")).json["user"] == "u1"
    assert "Tier free, in Porto." in provider.requests[0].system


async def test_withdrawn_agent_is_not_called_after_a_downgrade(make, serve, provider):
    provider.script(boss=[[call("refund")], ask("aide"), "alone"])
    boss = agent("boss", tools=[recorder("refund", [], approval=True)], delegates=[agent("aide")])
    admin = await serve(await make(boss, plans={"pro": {}, "free": {"agents": ["boss"]}}))
    await admin.put("/v1/tenants/acme", {"plan": "pro"})
    run = await admin.run("boss", tenant="acme")

    await admin.put("/v1/tenants/acme", {"plan": "free"})
    done = await admin.post(f"/v1/approvals/{run['approvals'][0]['id']}?wait=true", {"approved": True})

    assert done.json["output"] == "alone" and provider.of("aide") == []


async def test_cancel_steer_step_and_fork(make, serve, provider):
    release = asyncio.Event()
    provider.script(solo=[Says("first", then=release.wait), "steered", Says("never", then=forever), "forked"])
    api = await (await serve(await make(agent("solo")))).key_for()

    run = (await api.post("/v1/runs", {"target": "solo", "input": "hi"})).json
    await provider.until(lambda: provider.open)
    assert (await api.post(f"/v1/runs/{run['id']}/messages", {"input": "and this"})).status == 202
    release.set()
    assert (await api.get(f"/v1/runs/{run['id']}/events")).events[-1]["output"] == "steered"
    assert (await api.post(f"/v1/runs/{run['id']}/messages", {"input": "late"})).error == (409, "conflict")

    async with api.open("POST", "/v1/runs?stream=true", {"target": "solo", "input": "hi"}) as stream:
        second = (await next_event(stream, "node.token"))["runId"]
        assert (await api.post(f"/v1/runs/{second}/cancel")).json["status"] == "cancelled"
        assert await next_event(stream, "run.cancelled")

    fork = (await api.post(f"/v1/runs/{run['id']}/fork", {"at": 1, "message": "other", "resume": False})).json
    assert (fork["status"], fork["input"]) == ("pending", "other")
    assert (await api.post(f"/v1/runs/{fork['id']}/step?wait=true")).json["output"] == "forked"


async def test_messages_of_a_conversation_go_in_order(make, serve, provider):
    provider.script(solo=lambda request: f"seen {len(request.turns)}")
    admin = await serve(await make(agent("solo")))
    api = await admin.key_for(user="u1")

    ids = [
        (await api.post("/v1/runs", {"target": "solo", "input": f"m{n}", "conversation": "a/b"})).json["id"]
        for n in range(3)
    ]
    await api.get(f"/v1/runs/{ids[-1]}/events?until=end")
    first = (await api.get("/v1/conversations/a/b/messages?limit=4")).json
    rest = (await api.get(f"/v1/conversations/a/b/messages?cursor={first['next']}")).data

    assert [m["text"] for m in first["data"] + rest] == ["m0", "seen 1", "m1", "seen 3", "m2", "seen 5"]
    assert [(c["name"], c["runId"]) for c in (await api.get("/v1/conversations")).data] == [("a/b", ids[-1])]
    assert (await api.delete("/v1/conversations/a/b")).status == 204
    assert (await admin.get("/v1/runs")).data == []


async def test_queued_message_goes_once_the_run_ahead_is_decided(make, serve, provider):
    provider.script(clerk=[call("refund"), "one", "two"])
    api = await serve(await make(agent("clerk", tools=[recorder("refund", [], approval=True)])))
    first = await api.run("clerk", conversation="c")
    second = (await api.post("/v1/runs?wait=true", {"target": "clerk", "input": "hi", "conversation": "c"})).json
    assert (second["status"], second["reason"]) == ("pending", "queued")

    await api.post(f"/v1/approvals/{first['approvals'][0]['id']}", {"approved": True})

    assert (await api.get(f"/v1/runs/{second['id']}/events?until=end")).events[-1]["output"] == "two"


async def test_runs_and_approvals_are_paged(make, serve, provider):
    provider.script(clerk=[[call("refund", value=1), call("refund", value=2)] for _ in range(5)])
    api = await serve(await make(agent("clerk", tools=[recorder("refund", [], approval=True)])))
    ids = [(await api.run("clerk"))["id"] for _ in range(5)]

    async def every(path):
        found, cursor = [], ""
        while cursor is not None:
            got = (await api.get(f"{path}?limit=2" + (f"&cursor={cursor}" if cursor else ""))).json
            found, cursor = found + got["data"], got["next"]
        return found

    assert [run["id"] for run in await every("/v1/runs")] == ids[::-1]
    assert [each["runId"] for each in await every("/v1/approvals")] == [i for i in ids for _ in "12"]


async def test_attachment_is_data_or_a_url_and_never_a_path(make, serve, provider, tmp_path):
    provider.script(solo="seen")
    (tmp_path / "private.png").write_bytes(PNG)
    api = await (await serve(await make(agent("solo")))).key_for()

    run = await api.run("solo", attachments=[{"data": base64.b64encode(PNG).decode(), "name": "a.png"}])
    (attached,) = (await api.get(f"/v1/runs/{run['id']}/events?stream=false")).data[0]["attachments"]
    async with api.open("GET", f"/v1/runs/{run['id']}/attachments/{attached['hash']}") as response:
        assert (response.content_type, await response.read()) == ("image/png", PNG)
    for url in (str(tmp_path / "private.png"), "private.png", "http://[", "data:image/png;base64,a"):
        assert (
            await api.post("/v1/runs", {"target": "solo", "input": "x", "attachments": [{"url": url}]})
        ).status == 422


@pytest.mark.parametrize(
    "quota, code",
    [({"runs_per_minute": 1}, "runs_per_minute"), ({"tokens": 0}, "quota"), ({"runs_at_once": 0}, "runs_at_once")],
)
async def test_over_a_rate_or_a_quota_is_a_429_that_says_when(make, serve, provider, quota, code):
    provider.script(solo="ok")
    api = await (await serve(await make(agent("solo"), tenants={"acme": {"quota": quota}}))).key_for("acme")

    answers = [await api.post("/v1/runs?wait=true", {"target": "solo", "input": "hi"}) for _ in range(2)]

    assert answers[1].error == (429, code)
    assert int(answers[1].headers["retry-after"]) == answers[1].json["error"]["retryAfter"] > 0


async def test_only_the_operator_is_told_what_a_provider_said(make, serve, provider):
    provider.script(solo=Status(400, {"message": "account 12345 is suspended"}))
    admin = await serve(await make(agent("solo")))
    api = await admin.key_for()

    run = await api.run("solo")

    assert run["status"] == "failed" and "12345" not in str(run) + (await api.get(f"/v1/runs/{run['id']}/events")).text
    assert "12345" in (await admin.get(f"/v1/runs/{run['id']}")).json["explanation"]


async def test_erasing_runs_or_forking_does_not_get_round_the_rate(make, serve, provider):
    provider.script(solo="ok")
    admin = await serve(await make(agent("solo"), tenants={"acme": {"quota": {"runs_per_minute": 2}}}))
    api = await admin.key_for("acme", user="u1")
    kept, _ = await api.run("solo"), await api.run("solo", conversation="c")

    await api.delete("/v1/conversations/c")

    assert (await api.post("/v1/runs", {"target": "solo", "input": "hi"})).status == 429
    assert (await api.post(f"/v1/runs/{kept['id']}/fork")).status == 429


async def test_run_with_another_context_cannot_be_forked_or_resumed(make, serve, provider):
    provider.script(solo=lambda _: call("add", a=1, b=1))
    admin = await serve(await make(agent("solo", tools=[add])))
    run = await admin.run("solo", user="u1", context={"role": "admin"}, limits={"max_model_calls": 1})
    guest, user = await admin.key_for(context={"role": "guest"}), await admin.key_for(user="u1")

    assert (await guest.post(f"/v1/runs/{run['id']}/fork", {"at": 1, "message": "mine"})).status == 403
    assert (await guest.post(f"/v1/runs/{run['id']}/resume")).status == 403
    await user.post(f"/v1/runs/{run['id']}/resume?wait=true", {"limits": {"max_model_calls": 9}})
    assert len(provider.requests) == 1


async def test_what_the_app_lacks_is_told_only_to_the_operator(make, serve):
    admin = await serve(await make(agent("solo"), endpoint={"api_key_env": "UNSET_LAB_KEY"}))
    api, body = await admin.key_for(user="u1"), {"target": "solo", "input": "hi"}

    theirs, ours = await api.post("/v1/runs", body), await admin.post("/v1/runs", body)

    assert theirs.error == ours.error == (424, "not_ready")
    assert "UNSET_LAB_KEY" in ours.text and "UNSET_LAB_KEY" not in theirs.text


async def test_conversation_takes_only_so_many_messages_ahead(make, serve, provider):
    provider.script(clerk=[call("refund")])
    api = await serve(await make(agent("clerk", tools=[recorder("refund", [], approval=True)])))
    body = {"target": "clerk", "input": "hi", "conversation": "c"}

    answers = [await api.post("/v1/runs?wait=true", body) for _ in range(11)]

    assert [answer.status for answer in answers] == [200, *[202] * 9, 429]
    assert (await api.post("/v1/runs", body | {"ifBusy": "reject"})).status == 409
