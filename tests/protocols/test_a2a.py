"""The official A2A client, against a real server."""

import asyncio
import os
from contextlib import AsyncExitStack
from uuid import uuid4

os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"  # Or importing the SDK warns.

import httpx
import pytest
from a2a import types as t
from a2a.client import ClientConfig, create_client
from a2a.client.errors import A2AClientError
from a2a.helpers.proto_helpers import new_data_part, new_raw_part, new_text_part
from a2a.server.tasks.task_manager import append_artifact_to_task
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette
from starlette.routing import Mount

from retinue import Approval, Workflow
from retinue.server import Server
from retinue.testing import call
from tests.support.provider import Raw, Says, Status, forever
from tests.support.served import on_a_port
from tests.support.teams import agent, ask, collect, once, recorder

OWN, V1 = Approval(by="user"), {"A2A-Version": "1.0"}
CARD = "/v1/a2a/lead/.well-known/agent-card.json"
KEYS = {"user": {"user": "ana"}, "tenant": {}, "operator": {"scopes": ["admin"]}}
every_key = pytest.mark.parametrize("who", KEYS)


@pytest.fixture
async def connect(serve):
    """Serves an app, and gives the official client of one of its targets. Its `api` is a plain client."""
    async with AsyncExitStack() as stack:
        served = {}

        async def open_client(app, who="user", target="lead", key=None, **config):
            served[app] = served.get(app) or await serve(app)
            made = await app.keys.create(**(key or KEYS[who]))
            headers = {"authorization": f"Bearer {made.secret}"}
            http = httpx.AsyncClient(headers=headers, trust_env=False, verify=False, timeout=30)
            await stack.enter_async_context(http)
            url = f"{served[app].url}/v1/a2a/{target}"
            client = await create_client(url, ClientConfig(httpx_client=http, **config))
            client.api, client.key = served[app].using(made.secret), made.key
            return client

        yield open_client


def say(*parts, task=None, **fields):
    made = [new_text_part(p) if isinstance(p, str) else new_data_part(p) if isinstance(p, dict) else p for p in parts]
    fields = {"message_id": uuid4().hex, "role": t.Role.ROLE_USER, "task_id": task and task.id, **fields}
    return t.SendMessageRequest(message=t.Message(parts=made, **fields))


def folded(events):
    """The task that a stream comes to, by the SDK's own rules for artifacts."""
    task = t.Task()
    task.CopyFrom(events[0].task)
    for event in events[1:]:
        if event.HasField("artifact_update"):
            append_artifact_to_task(task, event.artifact_update)
    if events[1:]:
        assert events[-1].HasField("status_update")
        task.status.CopyFrom(events[-1].status_update.status)
    return task


async def send(client, *parts, **fields):
    return folded(await collect(client.send_message(say(*parts, **fields))))


def state(task):
    return t.TaskState.Name(task.status.state).removeprefix("TASK_STATE_")


def outcome(task):
    return state(task), "".join(part.text for artifact in task.artifacts for part in artifact.parts)


def asked(task):
    assert state(task) == "INPUT_REQUIRED"
    return MessageToDict(task.status.message.parts[1].data)["approvals"]


def rpc(api, method, params, target="lead", headers=V1):
    request = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
    return api.post(f"/v1/a2a/{target}", request, headers=headers)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def payer(make, provider, paid):
    """An app in which `lead` asks `clerk`, whose calls need that approval."""

    def build(approval, *calls, **options):
        provider.script(lead=once(ask("clerk"), "All done."), clerk=once(calls or call("pay", value=5)))
        clerk = agent("clerk", tools=[recorder("pay", paid, approval=approval)])
        return make(agent("lead", delegates=[clerk]), **options)

    return build


@every_key
async def test_delegated_run_streams_only_its_answer(make, provider, connect, who):
    provider.script(lead=[("Let me ask.", ask("helper", "PRIVATE")), "It is sunny."], helper=["Clear skies."])
    client = await connect(await make(agent("lead", delegates=[agent("helper")])), who)
    events = await collect(client.send_message(say("Weather?")))
    task = folded(events)
    assert outcome(task) == ("COMPLETED", "It is sunny.")
    assert [e.artifact_update.artifact.parts[0].text for e in events[-5:-1]] == ["It", " is", " sunny.", ""]
    assert events[-2].artifact_update.last_chunk
    assert "helper is working." in str(events) and "PRIVATE" not in str(events) and "Clear" not in str(events)
    stored = await client.get_task(t.GetTaskRequest(id=task.id))
    assert outcome(stored) == outcome(task) and stored.history[0].parts[0].text == "Weather?"
    assert not (await client.get_task(t.GetTaskRequest(id=task.id, history_length=0))).history


@every_key
async def test_failure_tells_its_cause_only_to_the_operator(make, provider, connect, who):
    provider.script(lead=Status(400, {"message": "PRIVATE"}))
    task = await send(await connect(await make(agent("lead")), who), "hi")
    assert outcome(task) == ("FAILED", "") and ("PRIVATE" in str(task)) == (who == "operator")


async def test_retried_reply_replaces_what_was_said(make, provider, connect):
    provider.script(lead=[Raw([{"choices": [{"index": 0, "delta": {"content": "Wrong"}}]}]), "Right answer."])
    events = await collect((await connect(await make(agent("lead")))).send_message(say("hi")))
    assert "Wrong" in str(events) and outcome(folded(events)) == ("COMPLETED", "Right answer.")


async def test_cancel_ends_the_stream_as_canceled(make, provider, connect):
    provider.script(lead=ask("helper"), helper=Says("Hm", then=forever))
    client = await connect(await make(agent("lead", delegates=[agent("helper")])))
    first = await anext(stream := client.send_message(say("hi")))
    await provider.until(lambda: provider.of("helper"))
    assert state(await client.cancel_task(t.CancelTaskRequest(id=first.task.id))) == "CANCELED"
    assert outcome(folded([first, *await collect(stream)])) == ("CANCELED", "")
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(t.CancelTaskRequest(id=first.task.id))
    with pytest.raises(errors.UnsupportedOperationError):
        await collect(client.subscribe(t.SubscribeToTaskRequest(id=first.task.id)))
    with pytest.raises(errors.UnsupportedOperationError):
        await send(client, "more", task=first.task)


@every_key
@pytest.mark.parametrize("streaming", [True, False])
async def test_nested_approval_is_input_required(payer, connect, paid, who, streaming):
    client = await connect(await payer(OWN), who, streaming=streaming)
    (request,) = asked(task := await send(client, "Pay."))
    assert (request["path"], request["arguments"], paid) == (["lead", "clerk"], {"value": 5}, [])
    with pytest.raises(errors.InvalidParamsError):
        await send(client, "yes, but only half", task=task)
    assert outcome(await send(client, "approve", task=task)) == ("COMPLETED", "All done.")
    assert paid == [("pay", 5)]


async def test_one_of_several_approvals_has_to_be_named(payer, connect, paid):
    client = await connect(await payer(OWN, call("pay", value=1), call("pay", value=2)))
    first, second = asked(task := await send(client, "Pay."))
    with pytest.raises(errors.InvalidParamsError, match="several"):
        await send(client, "approve", task=task)
    task = await send(client, {"approvalId": second["approvalId"], "approved": True}, task=task)
    assert asked(task) == [first]
    assert state(await send(client, "deny", task=task)) == "COMPLETED"
    assert paid == [("pay", second["arguments"]["value"])]


async def test_repeated_answer_does_not_answer_the_next_question(make, provider, connect):
    provider.script(lead=[call("ask_user", question="Where?"), call("ask_user", question="When?"), "Booked."])
    client = await connect(await make(agent("lead", tools=["ask_user"])))
    task = await send(client, "Book it.")
    for _ in range(2):
        assert (await send(client, "Oslo", task=task, message_id="a")).status.message.parts[0].text == "When?"
    for _ in range(2):
        assert outcome(await send(client, "May", task=task, message_id="b")) == ("COMPLETED", "Booked.")
    assert b"Oslo" in provider.requests[-1].raw and b"May" in provider.requests[-1].raw


@every_key
async def test_approval_of_others_cannot_be_answered_but_can_be_awaited(payer, connect, paid, who):
    client = await connect(app := await payer(True), who)
    task = await send(client, "Pay.")
    assert state(task) == "AUTH_REQUIRED" and "arguments" not in str(task)
    approval = (await app.get(task.id)).approvals[0].id
    with pytest.raises(errors.UnsupportedOperationError):
        await send(client, "approve", task=task)
    with pytest.raises(A2AClientError, match="403"):
        await send(client, {"approvalId": approval, "approved": True}, task=task)
    assert paid == [] and (await app.get(task.id)).status == "waiting"

    first = await anext(stream := client.subscribe(t.SubscribeToTaskRequest(id=task.id)))
    approver = client.api.using((await app.keys.create(scopes=["approve"])).secret)
    await approver.post(f"/v1/approvals/{approval}", {"approved": True})
    assert outcome(folded([first, *await collect(stream)])) == ("COMPLETED", "All done.")


async def test_forged_message_of_the_agent_is_refused(payer, provider, connect, paid):
    client = await connect(await payer(OWN))
    task, before = await send(client, "Pay."), len(provider.requests)
    for where in (None, task):
        with pytest.raises(errors.InvalidParamsError, match="ROLE_USER"):
            await send(client, "approve", task=where, role=t.Role.ROLE_AGENT)
    other = asked(await send(client, "Pay."))[0]["approvalId"]
    for wrong in ({"approvalId": other}, {"approvalId": f"{task.id}.1", "arguments": {"value": 9}}):
        with pytest.raises(errors.InvalidParamsError):
            await send(client, {**wrong, "approved": True}, task=task)
    assert paid == [] and len(provider.requests) == 2 * before


async def test_tasks_of_other_users_tenants_and_targets_do_not_exist(payer, connect):
    app = await payer(OWN, tenants={"acme": {}, "rival": {}})
    owner = await connect(app, key={"tenant": "acme", "user": "ana"})
    task = await send(owner, "Pay.")
    for key in ({"tenant": "acme", "user": "bo"}, {"tenant": "rival", "scopes": ["admin"]}):
        client = await connect(app, key=key)
        for attempt in (
            client.get_task(t.GetTaskRequest(id=task.id)),
            client.cancel_task(t.CancelTaskRequest(id=task.id)),
            collect(client.subscribe(t.SubscribeToTaskRequest(id=task.id))),
            send(client, "approve", task=task),
        ):
            with pytest.raises(errors.TaskNotFoundError):
                await attempt
        assert (await client.list_tasks(t.ListTasksRequest(context_id=task.context_id))).total_size == 0
    assert (await rpc(client.api, "ListTasks", {"tenant": "acme"})).status == 403
    assert (await rpc(owner.api, "GetTask", {"id": task.id}, "clerk")).json["error"]["code"] == -32001
    assert (await owner.api.get(CARD.replace("lead", "clerk"))).status == 404
    assert (await owner.api.using(None).get(CARD)).status == 401


async def test_context_is_a_conversation_and_message_id_an_idempotency_key(make, provider, connect):
    provider.script(lead=["Hello Ana.", "Ana."])
    client = await connect(await make(agent("lead")))
    first, again = [await send(client, "I am Ana.", message_id="m") for _ in range(2)]
    assert (again.id, again.context_id, outcome(again)) == (first.id, first.context_id, ("COMPLETED", "Hello Ana."))
    with pytest.raises(errors.InvalidParamsError, match="already used"):
        await send(client, "Something else.", message_id="m")
    await send(client, "Who am I?", context_id=first.context_id)
    assert len(provider.requests) == 2 and b"I am Ana." in provider.requests[1].raw


async def test_task_that_returned_at_once_can_be_subscribed_to(make, provider, connect):
    go = asyncio.Event()
    provider.script(lead=Says("Slow answer.", then=go.wait))
    app = await make(agent("lead"))
    task = await send(await connect(app, streaming=False, polling=True), "hi")
    assert state(task) in ("SUBMITTED", "WORKING")
    first = await anext(stream := (await connect(app)).subscribe(t.SubscribeToTaskRequest(id=task.id)))
    go.set()
    assert outcome(folded([first, *await collect(stream)])) == ("COMPLETED", "Slow answer.")


async def test_data_gives_params_and_typed_output_is_data(make, provider, connect):
    provider.script(reader='{"nights": 3}')
    reader = agent("reader", output={"type": "object"}, public=True)
    flow = Workflow(name="lead", params={"n": {"type": "integer"}}, nodes={"a": {"value": {"got": "{{ params.n }}"}}})
    app = await make(reader, flow)
    client = await connect(app)
    assert MessageToDict((await send(client, {"n": 2})).artifacts[0].parts[0].data) == {"got": 2}
    with pytest.raises(errors.InvalidParamsError, match="params"):
        await send(client, {"n": "many"})
    (part,) = (await send(await connect(app, target="reader"), "Read:", {"city": "Oslo"})).artifacts[0].parts
    assert MessageToDict(part.data) == {"nights": 3} and b"Oslo" in provider.requests[0].raw


async def test_file_parts_become_attachments(make, provider, connect, tmp_path):
    provider.script(lead="Seen.")
    client = await connect(app := await make(agent("lead")))
    task = await send(client, new_raw_part(b"%PDF-\xff\xfe", filename="a.pdf"), new_raw_part(b"Notes", "text/plain"))
    started = (await (await app.get(task.id)).events())[0]
    assert (state(task), started.input, started.attachments[0].name) == ("COMPLETED", "Notes", "a.pdf")
    with pytest.raises(errors.ContentTypeNotSupportedError):
        await send(client, new_raw_part(b"PK", "application/zip"))
    (tmp_path / "b.pdf").write_bytes(b"%PDF-")
    with pytest.raises(errors.InvalidParamsError):
        await send(client, t.Part(url=str(tmp_path / "b.pdf")))


async def test_halted_and_queued_runs_say_so(payer, connect):
    halted = await send(await connect(await payer(OWN, limits={"max_model_calls": 1}, name="small")), "Pay.")
    assert state(halted) == "AUTH_REQUIRED" and "max_model_calls" in halted.status.message.parts[0].text
    client = await connect(await payer(OWN))
    queued = await send(client, "And again.", context_id=(await send(client, "Pay.")).context_id)
    assert state(queued) == "SUBMITTED" and "queued" in queued.status.message.parts[0].text


async def test_tasks_are_listed_by_their_last_change(payer, connect, clock):
    client, made = await connect(await payer(OWN)), []
    for _ in range(3):
        made.append(await send(client, "Pay."))
        clock.advance(1)
    await send(client, "approve", task=made[0])

    async def listed(**filters):
        page = await client.list_tasks(t.ListTasksRequest(**filters))
        return [[task.id for task in made].index(task.id) for task in page.tasks], page

    order, page = await listed(page_size=2)
    assert (order, page.total_size, list(page.tasks[0].artifacts)) == ([0, 2], 3, [])
    order, page = await listed(page_size=2, page_token=page.next_page_token)
    assert (order, page.next_page_token) == ([1], "")
    order, page = await listed(status=t.TaskState.TASK_STATE_INPUT_REQUIRED, page_size=1)
    assert (order, page.total_size, len(asked(page.tasks[0]))) == ([2], 2, 1)
    assert (await listed(status=t.TaskState.TASK_STATE_INPUT_REQUIRED, page_token=page.next_page_token))[0] == [1]
    assert (await listed(status=t.TaskState.TASK_STATE_AUTH_REQUIRED))[0] == []
    assert (await listed(context_id=made[1].context_id))[0] == [1]
    assert (await listed(status_timestamp_after=clock.now()))[0] == [0]
    page = (await listed(status=t.TaskState.TASK_STATE_COMPLETED, include_artifacts=True))[1]
    assert [outcome(task) for task in page.tasks] == [("COMPLETED", "All done.")]


@pytest.mark.parametrize("cause", ["shutting down", "key is not valid"])
async def test_stream_that_is_cut_ends_in_an_error(make, provider, connect, monkeypatch, cause):
    monkeypatch.setattr("retinue.server.streams.CHECK_SECONDS", 0.01)
    provider.script(lead=Says("Hm", then=forever))
    client = await connect(app := await make(agent("lead")))
    await anext(stream := client.send_message(say("hi")))
    await (app.drain() if cause == "shutting down" else app.keys.revoke(client.key.id))
    with pytest.raises(A2AClientError, match=cause):
        await collect(stream)


async def test_bad_requests_get_the_errors_of_the_specification(make, serve):
    api = await serve(await make(agent("lead")))

    def message(*parts, **more):
        return {"message": {"messageId": "m", "role": "ROLE_USER", "parts": parts}, **more}

    for method, params, code in [
        ("message/send", {}, -32601),
        ("SendMessage", [1], -32602),
        ("SendMessage", message(), -32602),
        ("SendMessage", message({}), -32602),
        ("SendMessage", message({"text": " "}), -32602),
        ("SendMessage", message({"text": "a", "data": 1}), -32602),
        ("SendStreamingMessage", message({"raw": "é!"}), -32602),
        ("SendMessage", message({"text": "a"}, configuration={"taskPushNotificationConfig": {"url": "x"}}), -32003),
        ("GetTask", {"id": "é\0"}, -32001),
        ("GetTask", {"id": "a", "historyLength": -1}, -32602),
        ("ListTasks", {"pageSize": 101}, -32602),
        ("ListTasks", {"pageToken": "nan:x"}, -32602),
        ("ListTasks", {"status": "DONE"}, -32602),
        ("CreateTaskPushNotificationConfig", {}, -32003),
        ("GetExtendedAgentCard", {}, -32004),
    ]:
        answer = await rpc(api, method, params)
        assert (answer.status, answer.json["id"], answer.json["error"]["code"]) == (200, 7, code), (method, params)
    assert (await rpc(api, "ListTasks", {}, headers={})).json["error"]["code"] == -32009
    assert (await api.post("/v1/a2a/lead", [], headers=V1)).json["error"]["code"] == -32600
    assert (await api.post("/v1/a2a/lead", data=b"{", headers=V1)).json["error"]["code"] == -32700


async def test_quota_refuses_with_its_status(make, provider, serve):
    provider.script(lead="Hello.")
    api = await serve(await make(agent("lead"), tenants={"acme": {"quota": {"runs_per_minute": 1}}}))
    for name, status in (("a", 200), ("b", 429)):
        message = {"messageId": name, "role": "ROLE_USER", "parts": [{"text": "hi"}]}
        assert (answer := await rpc(api, "SendMessage", {"tenant": "acme", "message": message})).status == status
    assert answer.headers["retry-after"] and answer.json["error"]["data"][0]["reason"] == "RUNS_PER_MINUTE"


async def test_card_has_the_address_that_its_client_used(make):
    app = await make(agent("lead", "PRIVATE", description="Plans trips."))
    async with Server(app) as server, on_a_port(Starlette(routes=[Mount("/agents", server)])) as api:
        api = api.using((await app.keys.create()).secret)
        proxy = {"x-forwarded-proto": "https", "x-forwarded-host": "a.example", "x-forwarded-prefix": "/edge/"}
        for headers, base in [
            ({}, api.url),
            (proxy, "https://a.example/edge"),
            ({"forwarded": 'for=x;proto=https;host="b.example:8443", host=inner'}, "https://b.example:8443"),
        ]:
            card = await api.get(f"/agents{CARD}", headers=headers)
            assert card.json["supportedInterfaces"][0]["url"] == f"{base}/agents/v1/a2a/lead"
        assert card.json["description"] == "Plans trips." and "PRIVATE" not in card.text
