import asyncio
import json
from base64 import b64encode
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import Webhook

from retinue import Workflow
from retinue.testing import call
from tests.support.teams import agent, once, recorder

REPORT = Workflow(
    name="report",
    params={"topic": {"type": "string"}},
    nodes={"write": {"agent": "writer", "prompt": "About {{ params.topic }}"}},
)


def signed(secret, body, message_id="msg_1", age=0):
    when = datetime.now(UTC) - timedelta(seconds=age)
    headers = {"webhook-id": message_id, "webhook-timestamp": str(int(when.timestamp()))}
    return {"data": body, "headers": headers | {"webhook-signature": Webhook(secret).sign(message_id, when, body)}}


async def stopped(admin, answer):
    assert answer.status == 202, answer.text
    await admin.get(f"/v1/runs/{answer.json['runId']}/events")
    return (await admin.get(f"/v1/runs/{answer.json['runId']}")).json


@pytest.fixture
async def served(make, serve, provider):
    provider.script(solo="ok", writer="written")
    quota = {"quota": {"runs_per_minute": 1}}
    app = await make(agent("solo"), REPORT, agent("writer"), tenants={"acme": {}, "tight": quota})
    return app, await serve(app)


async def test_token_starts_its_one_target_with_the_payload_as_input(served, provider):
    app, admin = served
    new = await app.connectors.add("inbound", "crm", tenant="acme", target="solo", user="ann")
    payload = {"target": "report", "tenant": "tight", "user": "bob", "note": "{{ 7 * 7 }}"}

    run = await stopped(admin, await admin.using(new.secret).post(new.connector.path, payload))

    assert (run["status"], run["target"], run["tenant"], run["user"]) == ("completed", "solo", "acme", "ann")
    assert json.loads(provider.requests[0].last) == payload
    assert (await admin.using(new.secret).get("/v1/runs")).status == 401


async def test_templates_choose_the_input_the_conversation_and_which_payloads_count(served, provider):
    app, admin = served
    mapping = {"input": "Ticket: {{ payload.t.title }}", "conversation": "t-{{ payload.t.id }}"}
    new = await app.connectors.add("inbound", "desk", tenant="acme", target="solo", when="payload.new", **mapping)
    send = admin.using(new.secret).post

    passed_over = await send(new.connector.path, {"new": False})
    lacking = await send(new.connector.path, {"new": True, "t": {"id": 7}})
    run = await stopped(admin, await send(new.connector.path, {"new": True, "t": {"id": 7, "title": "Help"}}))

    assert (passed_over.status, passed_over.json) == (202, {"runId": None})
    assert lacking.error == (422, "invalid") and "title" in lacking.text
    assert (run["conversation"], [request.last for request in provider.requests]) == ("t-7", ["Ticket: Help"])


@pytest.mark.parametrize(("params", "expected"), [(None, "top"), ({"topic": "{{ payload.deep[0] }}"}, "nested")])
async def test_workflow_takes_its_params_from_a_foreign_payload(served, provider, params, expected):
    app, admin = served
    new = await app.connectors.add("inbound", "feed", tenant="acme", target="report", params=params)
    await stopped(admin, await admin.using(new.secret).post(new.connector.path, {"topic": "top", "deep": ["nested"]}))
    assert f"About {expected}" in provider.requests[0].last


async def test_redelivered_webhook_starts_nothing_even_at_once(served):
    app, admin = served
    theirs = "whsec_" + b64encode(b"k" * 24).decode()
    options = {"tenant": "acme", "target": "solo", "auth": "signature", "secret": theirs}
    first, second = [await app.connectors.add("inbound", name, **options) for name in ("one", "two")]
    send = admin.using(None).post

    answers = await asyncio.gather(*(send(first.connector.path, **signed(theirs, "[1]", age=n)) for n in range(5)))
    changed = await send(first.connector.path, **signed(theirs, "[2]"))
    assert len({answer.json["runId"] for answer in answers}) == len(await app.runs()) == 1
    assert changed.error == (409, "conflict") and first.secret is None

    await send(second.connector.path, **signed(theirs, "[1]"))
    assert len(await app.runs()) == 2


async def test_unknown_connector_and_every_wrong_credential_look_the_same(served):
    app, admin = served
    hook = await app.connectors.add("inbound", "hook", tenant="acme", target="solo", auth="signature")
    token = await app.connectors.add("inbound", "token", tenant="acme", target="solo")
    out = await app.connectors.add("outbound", "out", tenant="tight", url="https://hooks.example/")
    send, good = admin.using(None).post, signed(hook.secret, "{}")

    def altered(**headers):
        return {"data": "{}", "headers": good["headers"] | {f"webhook-{k}": v for k, v in headers.items()}}

    wrong = [{"data": "not json"}, good | {"data": "{ }"}, signed(out.secret, "{}"), altered(id="msg_2")]
    wrong += [signed(hook.secret, "{}", age=age) for age in (400, -400)]
    wrong += [altered(signature="v1,é"), altered(timestamp="soon"), altered(timestamp="9" * 400), altered(id="é")]
    answers = [await send(hook.connector.path, **request) for request in wrong]
    answers += [await send(f"/v1/hooks/{name}", **good) for name in ("conn_none", "hook", "%00", token.connector.id)]
    answers += [await send(f"/v1/hooks/{out.connector.id}", **signed(out.secret, "{}"))]
    answers += [await admin.using(hook.secret).post(hook.connector.path), await admin.post(token.connector.path)]

    assert len({(answer.status, answer.text) for answer in answers}) == 1 and answers[0].status == 401
    assert await app.runs() == []
    assert (await send(hook.connector.path, **good)).status == 202


@pytest.mark.parametrize("auth", ["token", "signature"])
async def test_old_secret_works_only_through_its_grace(served, clock, auth):
    app, admin = served
    old = await app.connectors.add("inbound", "hook", tenant="acme", target="solo", auth=auth)

    async def statuses(*made):
        requests = [signed(each.secret, "{}") if auth == "signature" else {} for each in made]
        path = old.connector.path
        return [(await admin.using(m.secret).post(path, **r)).status for m, r in zip(made, requests, strict=True)]

    new = await app.connectors.rotate("hook", tenant="acme", grace="1h")
    assert await statuses(old, new) == [202, 202]
    clock.advance(3600)
    assert await statuses(old, new) == [401, 202]
    newest = await app.connectors.rotate("hook", tenant="acme")
    assert await statuses(new, newest) == [401, 202]
    await app.connectors.disable("hook", tenant="acme")
    assert await statuses(new, newest) == [401, 403]
    await app.connectors.remove("hook", tenant="acme")
    assert await statuses(newest) == [401]


async def test_quota_kill_switch_and_limits_on_the_body_hold(served):
    app, admin = served
    new = await app.connectors.add("inbound", "hook", tenant="tight", target="solo")
    send, path = admin.using(new.secret).post, new.connector.path

    assert (await send(path, data="{")).error == (400, "bad_json")
    assert (await send(path, data="[" * 99 + "]" * 99)).status == (await send(path, "x" * 10**6)).status == 413
    await app.kill_switch(True, tenant="tight")
    assert (await send(path, {})).status == 423
    await app.kill_switch(False, tenant="tight")
    assert [(await send(path, {})).status for _ in range(2)] == [202, 429]


async def test_run_still_waits_for_its_approval(make, serve, provider):
    provider.script(clerk=once(call("refund")))
    app = await make(agent("clerk", tools=[recorder("refund", log := [], approval=True)]))
    admin, new = await serve(app), await app.connectors.add("inbound", "hook", target="clerk")
    run = await stopped(admin, await admin.using(new.secret).post(new.connector.path, {}))
    assert (run["status"], log) == ("waiting", [])


async def test_trial_shows_the_run_and_starts_none(served):
    app, _ = served
    await app.connectors.add("inbound", "feed", tenant="acme", target="report")
    fits, lacks = [await app.connectors.test("feed", each, tenant="acme") for each in ({"topic": "x", "y": 1}, {})]
    assert (fits.ok, fits.run.params, lacks.ok) == (True, {"topic": "x"}, False) and "topic" in lacks.message
    assert await app.runs() == []
