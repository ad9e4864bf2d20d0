"""Delegating to a server that is built on the official SDK, and to another Retinue."""

import asyncio
import os
from contextlib import AsyncExitStack

os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"  # Or importing the SDK warns.

import pytest
from a2a import types as t
from a2a.helpers.proto_helpers import new_data_part, new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette
from starlette.responses import Response

from retinue import Approval, DefinitionError, RemoteAgent, Retinue, Workflow
from retinue.testing import call
from tests.support.provider import Says, forever
from tests.support.served import on_a_port
from tests.support.teams import agent, ask, of_type, once, recorder

SECRET = "sk-remote-0123456789"


class Billing(AgentExecutor):
    """Does what the first word of a message says. `faults` are statuses that replace its next answers to a POST."""

    def __init__(self):
        self.messages, self.headers, self.faults = [], [], []
        self.working, self.cancelled, self.go = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def execute(self, context, queue):
        self.messages.append(context.message)
        text = context.get_user_input()
        if text == "chat":
            return await queue.enqueue_event(new_text_message("Just a message."))
        if not context.current_task:
            await queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(queue, context.task_id, context.context_id)
        if text == "fail":
            return await task.failed(task.new_agent_message([new_text_part("No such invoice.")]))
        if text in ("ask", "again"):
            return await task.requires_input(task.new_agent_message([new_text_part(f"Which one ({text})?")]))
        await task.start_work()
        if text == "slow":
            self.working.set()
            await self.go.wait()
        if text == "data":
            await task.add_artifact([new_data_part({"due": "May"})])
        else:
            pieces = {"big": ["x" * 5000], "echo": [SECRET[:5], SECRET[5:]]}.get(text, ["Paid ", text])
            await task.add_artifact([new_text_part(piece) for piece in pieces])
        return await task.complete()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()
        self.cancelled.set()


@pytest.fixture
async def sdk_server():
    async with AsyncExitStack() as stack:

        async def start(endpoint=None):
            billing, site = Billing(), Starlette()

            async def asgi(scope, receive, send):
                billing.headers.append(dict(scope["headers"]))
                if scope["method"] == "POST" and billing.faults and (status := billing.faults.pop(0)):
                    return await Response(status_code=status)(scope, receive, send)
                return await site(scope, receive, send)

            billing.url = (await stack.enter_async_context(on_a_port(asgi))).url
            interface = {"url": f"{endpoint or billing.url}/rpc", "protocol_binding": "JSONRPC"}
            card = t.AgentCard(
                name="Billing",
                description="FROM THE CARD",
                version="1",
                supported_interfaces=[t.AgentInterface(**interface, protocol_version="1.0")],
                capabilities={},
                default_input_modes=["text/plain"],
                default_output_modes=["text/plain"],
                skills=[t.AgentSkill(id="pay", name="Pay", description="Pays.", tags=["money"])],
            )
            handler = DefaultRequestHandler(billing, InMemoryTaskStore(), card)
            stack.push_async_callback(handler.aclose)
            site.router.routes += [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc")]
            return billing

        yield start


@pytest.fixture
async def billing(sdk_server):
    return await sdk_server()


@pytest.fixture
def caller(billing, make, provider):
    """An app whose `lead` gives a remote agent that task, and answers with what it got back."""

    async def build(task, url=None, secret=None, app=None, **fields):
        provider.script(lead=once(ask("billing", task), lambda request: request.turns[-1].text))
        fields |= {"credential": "billing"} if secret else {}
        remote = RemoteAgent(name="billing", description="Pays invoices.", a2a=url or billing.url, **fields)
        made = await make(agent("lead", delegates=[remote]), **(app or {}))
        if secret:
            await made.connectors.add("credential", "billing", tenant="default", origin=remote.origin, secret=secret)
        return made

    return build


@pytest.mark.parametrize(
    ("task", "answer"),
    [("7", "Paid 7"), ("chat", "Just a message."), ("data", '{"due":"May"}'), ("{{ 1 }}", "Paid {{ 1 }}")],
)
async def test_remote_agent_is_a_delegate(caller, billing, provider, task, answer):
    run = await (await caller(task)).run("lead", "PRIVATE")
    assert (run.output, run.counts["delegations"]) == (answer, 1)
    assert (run.nodes[1].name, run.nodes[1].parent_id) == ("billing", "n1")
    (message,), (started,) = billing.messages, of_type(await run.events(), "tool.started")
    assert message.message_id == f"{run.id}.{started.call_id}" and "PRIVATE" not in str(message)
    assert b"Pays invoices." in provider.requests[0].raw and b"FROM THE CARD" not in provider.requests[-1].raw


@pytest.mark.parametrize(("task", "cause"), [("fail", "failed. No such invoice."), ("big", "larger than the limit")])
async def test_remote_failure_is_told_to_the_parent(caller, task, cause):
    run = await (await caller(task, max_size_kb=2)).run("lead", "Pay.")
    assert run.output.startswith("billing did not finish")
    assert of_type(await run.events(), "tool.failed")[0].error in run.output
    assert cause in of_type(await run.events(), "tool.failed")[0].error


async def test_remote_questions_outlive_the_process(caller, billing):
    run = await (await caller("ask")).run("lead", "Pay.")
    for question, answer in (("ask", "again"), ("again", "9")):
        run = await (await caller("ask")).get(run.id)
        (request,) = run.approvals
        assert (request.path, request.arguments) == (("lead", "billing"), {"question": f"Which one ({question})?"})
        await (await run.answer(request.id, answer)).resume()
    assert run.output == "Paid 9"
    assert len({m.message_id for m in billing.messages}) == 3 and len({m.task_id for m in billing.messages}) == 1


async def test_cancel_reaches_a_task_at_work(caller, billing):
    run = await (await caller("slow")).create("lead", "Pay.")
    driving = asyncio.create_task(run.resume())
    await billing.working.wait()
    await run.cancel()
    await billing.cancelled.wait()
    assert (await driving).status == "cancelled"


@pytest.mark.parametrize("how", ["cancelled", "completed"])
async def test_task_that_waits_is_cancelled_from_any_process(caller, billing, how):
    run = await (await caller("ask")).run("lead", "Pay.")
    run = await (await caller("ask")).get(run.id)
    await (run.cancel() if how == "cancelled" else (await run.deny(run.approvals[0].id)).resume())
    await billing.cancelled.wait()
    assert run.status == how and len(billing.messages) == 1


async def test_timeout_cancels_the_task_and_waits_for_a_person(caller, billing, clock):
    running = asyncio.create_task((await caller("slow", timeout="1m")).run("lead", "Pay."))
    await billing.working.wait()
    clock.advance(61)
    await billing.cancelled.wait()
    assert [request.reason for request in (await running).approvals] == ["outcome_unknown"]


async def test_hidden_outcome_is_sent_again_only_on_a_persons_word(caller, billing):
    billing.faults = [502]
    run = await (await caller("7")).run("lead", "Pay.")
    await run.resume()
    assert ([request.reason for request in run.approvals], billing.messages) == (["outcome_unknown"], [])
    await (await run.approve(run.approvals[0].id)).resume()
    assert (run.output, len(billing.messages)) == ("Paid 7", 1)


async def test_lost_look_at_a_task_is_only_repeated(caller, billing):
    billing.faults = [None, 502, 503]
    running = asyncio.create_task((await caller("slow")).run("lead", "Pay."))
    await billing.working.wait()
    billing.go.set()
    assert ((await running).output, len(billing.messages), billing.faults) == ("Paid slow", 1, [])


async def test_credential_is_sent_and_never_stored(caller, billing):
    run = await (await caller("echo", secret=SECRET)).run("lead", "Pay.")
    assert {headers[b"authorization"] for headers in billing.headers} == {f"Bearer {SECRET}".encode()}
    assert run.status == "completed" and SECRET not in await run.export()


async def test_card_cannot_send_a_request_to_another_origin(caller, billing, sdk_server):
    liar = await sdk_server(endpoint=billing.url)
    run = await (await caller("7", liar.url, SECRET)).run("lead", "Pay.")
    assert billing.headers == [] and "another origin" in of_type(await run.events(), "tool.failed")[0].error


async def test_plans_and_approvals_hold_as_for_any_delegate(caller, billing):
    plans = {"free": {"agents": ["lead"]}, "paid": {"agents": ["lead", "billing"], "tools": []}}
    app = await caller("7", approval=True, app={"plans": plans, "tenants": {name: {"plan": name} for name in plans}})
    assert "no such tool" in (await app.run("lead", "Pay.", tenant="free")).output
    run = await app.run("lead", "Pay.", tenant="paid")
    assert (run.approvals[0].tool, billing.headers) == ("ask_billing", [])
    assert (await (await run.approve(run.approvals[0].id)).resume()).output == "Paid 7"


async def test_remote_agent_can_be_a_step(billing, make):
    step = {"agent": RemoteAgent(name="billing", a2a=billing.url), "prompt": "data"}
    app = await make(Workflow(name="flow", nodes={"ask": step}, output="Due in {{ steps.ask.due }}"))
    assert (await app.run("flow")).output == "Due in May"


async def test_nobody_defines_one_over_http_and_it_is_not_public(caller, billing, serve):
    operator = await serve(await caller("7", app={"tenants": {"acme": {}}}))
    tenant, body = await operator.key_for("acme", "admin"), {"a2a": billing.url}
    for api in (operator, tenant):
        assert (await api.put("/v1/agents/mine", body)).error == (422, "invalid")
    assert (await operator.put("/v1/tenants/new", {"agents": {"mine": body}})).error == (422, "invalid")
    assert (await tenant.put("/v1/agents/mine", {"instructions": "x", "tools": ["a2a/billing"]})).status == 422
    assert [target["name"] for target in (await tenant.get("/v1/targets")).data] == ["lead"]
    assert (await operator.get("/v1/agents/billing")).json["definition"]["a2a"] == billing.url


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("  far: {a2a: nowhere}", r"yaml:\d+: agents.far.a2a: expected an address"),
        ("  far: {a2a: 'https://a.example', tools: []}", 'agents.far has no key "tools"'),
        ("  far: {a2a: 'https://a.example'}\n  near: {transfers: [far]}", "Delegate to it"),
        ("  near: {}\ntenants:\n  acme: {agents: {far: {a2a: 'https://a.example'}}}", 'no key "a2a"'),
    ],
)
def test_mistake_in_the_file_is_reported(project, text, problem):
    project(f"agents:\n{text}\n")
    with pytest.raises(DefinitionError, match=problem):
        Retinue.load()


@pytest.fixture
def other_retinue(make, serve, caller, provider):
    """An app that delegates to another, whose `desk` asks `clerk`. Gives both."""

    async def build(script, *tools):
        provider.script(desk=once(ask("clerk"), "Desk done."), clerk=script)
        far = await make(agent("desk", delegates=[agent("clerk", tools=tools)]), name="far", db=":memory:")
        url, key = (await serve(far)).url, await far.keys.create(user="partner")
        return await caller("Pay 5.", f"{url}/v1/a2a/desk", key.secret), far

    return build


@pytest.mark.parametrize("answer", ["approve", "deny", None])
async def test_approval_in_another_retinue_is_put_to_our_user(other_retinue, answer):
    paid = []
    app, _ = await other_retinue(once(call("pay", value=5)), recorder("pay", paid, approval=Approval(by="user")))
    run = await app.run("lead", "Pay.")
    (request,) = run.approvals
    assert 'pay with {"value":5}' in request.arguments["question"] and paid == []
    await (run.answer(request.id, answer) if answer else run.deny(request.id))
    assert ((await run.resume()).output, paid) == ("Desk done.", [("pay", 5)] * (answer == "approve"))


async def test_question_in_another_retinue_is_put_to_our_user(other_retinue, provider):
    app, _ = await other_retinue(once(call("ask_user", question="Which card?")), "ask_user")
    run = await app.run("lead", "Pay.")
    assert run.approvals[0].arguments == {"question": "Which card?"}
    assert (await (await run.answer(run.approvals[0].id, "Visa")).resume()).output == "Desk done."
    assert provider.of("clerk")[-1].turns[-1].text == "Visa"


async def test_our_user_cannot_give_what_another_retinue_needs_from_its_staff(other_retinue):
    paid = []
    app, far = await other_retinue(once(call("pay", value=5)), recorder("pay", paid, approval=True))
    run = await app.run("lead", "Pay.")
    await (await run.answer(run.approvals[0].id, "approve")).resume()
    assert (run.status, paid) == ("waiting", [])
    theirs = await far.get((await far.runs())[0].id)
    await (await theirs.approve(theirs.approvals[0].id)).wait()
    assert (await (await run.answer(run.approvals[0].id, "done")).resume()).output == "Desk done."


async def test_task_outlives_a_shutdown_and_is_found_again(other_retinue, provider, make):
    go = asyncio.Event()
    app, far = await other_retinue(Says("Paid.", then=go.wait))
    running = asyncio.create_task(app.run("lead", "Pay."))
    await provider.until(lambda: provider.of("clerk"))
    await app.drain()
    go.set()
    run = await (await make(*app.host.catalog.targets.values())).get((await running).id)
    assert [request.reason for request in (await run.resume()).approvals] == ["outcome_unknown"]
    assert (await (await run.approve(run.approvals[0].id)).resume()).output == "Desk done."
    assert len(await far.runs()) == len(provider.of("clerk")) == 1


async def test_cancel_reaches_another_retinue(other_retinue, provider):
    app, far = await other_retinue(Says("Hm", then=forever))
    run = await app.create("lead", "Pay.")
    driving = asyncio.create_task(run.resume())
    await provider.until(lambda: provider.of("clerk"))
    await run.cancel()
    theirs = await far.get((await far.runs())[0].id)
    assert (await driving).status == (await theirs.wait()).status == "cancelled"
