import asyncio
import json
import os
import signal
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.oauth import BearerAuth
from mcp_types import ElicitResult, ErrorData

from retinue import Retinue
from retinue.testing import call
from tests.support.commands import finish, retinue, spawn
from tests.support.provider import Says, Status, forever
from tests.support.served import next_event, serve_command
from tests.support.teams import ask, once

TEAM = """
agents:
  boss: {description: Plans trips, instructions: "[boss]", delegates: [aide]}
  aide: {instructions: "[aide]", tools: [look, book, refund, seat, tags, ask_user]}
  judge:
    instructions: "[judge]"
    public: true
    output: {type: object, properties: {score: {type: integer}}, required: [score]}
  writer: {instructions: "[writer]"}
workflows:
  report:
    params: {topic: {type: string}}
    nodes: {write: {agent: writer, prompt: "SECRET RECIPE for {{ params.topic }}"}}
plans:
  all: {}
  small: {agents: [judge], quota: {runs_per_minute: 1}}
  tight: {limits: {max_model_calls: 1}}
tenants: {acme: {plan: all}, solo: {plan: small}, thrifty: {plan: tight}}
"""
TOOLS = '''
import os, sys
if "mcp" in sys.argv:
    print("loading")

def note(name):
    with open("done", "a") as file:
        file.write(name + " ")
    return "ok"

@tool
def look() -> str:
    """Looks."""
    print("printed")
    os.system("echo from a child")
    return "seen"

@tool(approval=Approval(by="user"))
def book(flight: str) -> str:
    """Books."""
    return note("book")

@tool(approval=True)
def refund(euros: int) -> str:
    """Refunds."""
    return note("refund")

@tool
def seat(ctx: Context) -> object:
    """Asks for a flat object."""
    if not ctx.answer:
        raise Question("Where?", schema={"type": "object", "properties": {"row": {"type": "integer"}}})
    return ctx.answer.value

@tool
def tags(ctx: Context) -> object:
    """Asks for what no form can show."""
    if not ctx.answer:
        raise Question("Which?", schema={"type": "array", "items": {"type": "object"}})
    return ctx.answer.value
'''
GO = {"message": "go"}
YES = ElicitResult(action="accept", content={"approve": True})
NPM_SDK = Path(__file__).parents[1] / "tools/mcp/node_modules/@modelcontextprotocol/sdk"


def ways(*names):
    return pytest.mark.parametrize("way", names)


over_http = ways("http-auto", "http-legacy")
every_way = ways("http-auto", "http-legacy", "stdio-auto", "stdio-legacy")


@dataclass
class Site:
    app: Retinue
    admin: object
    ana: object

    @asynccontextmanager
    async def client(self, way="http-auto", api=None, **options):
        transport, mode = way.split("-")
        if transport == "http":
            server, options["auth"] = f"{self.admin.url}/v1/mcp", BearerAuth((api or self.ana).key)
        else:
            words = ["-m", "retinue", "mcp", "serve", "--tenant", "acme", "--user", "ana"]
            server = StdioServerParameters(command=sys.executable, args=words, cwd=Path.cwd())
        async with Client(server, mode=mode, **options) as client:
            assert (client.protocol_version == "2026-07-28") == (mode == "auto")
            yield client

    async def last_event(self):
        """Of the newest run, once that has ended."""
        (run,) = await self.app.runs(limit=1)
        return (await self.admin.get(f"/v1/runs/{run.id}/events?until=end")).events[-1]["type"]


@pytest.fixture
def open_site(project, serve):
    project(TEAM, TOOLS)

    async def start(**options):
        admin = await serve(app := Retinue.load("retinue.yaml"), **options)
        return Site(app, admin, await admin.key_for("acme", user="ana"))

    return start


@pytest.fixture
async def site(open_site, request):
    way = getattr(request.node, "callspec", None) and request.node.callspec.params.get("way")
    return await open_site(worker="stdio" not in (way or ""))


class Person:
    def __init__(self, *replies):
        self.replies, self.forms = list(replies), []

    async def __call__(self, context, form):
        self.forms.append(form)
        return self.replies.pop(0)


def text(result):
    return result.content[0].text


def run_of(result):
    return result.meta["retinue/run"]


def done():
    return Path("done").read_text().split() if Path("done").exists() else []


def nested(provider, step):
    """The aide takes that step, and what came of it is the answer."""

    def echo(request):
        return request.turns[-1].text

    provider.script(boss=once(ask("aide"), echo), aide=once(step, echo))


def rpc(method, id=1, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params} | ({} if id is None else {"id": id})


def hello(**capabilities):
    info = {"name": "test", "version": "1"}
    return rpc("initialize", 0, protocolVersion="2025-11-25", capabilities=capabilities, clientInfo=info)


async def session(api):
    answer = await api.post("/v1/mcp", hello(elicitation={}))
    return {"mcp-session-id": answer.headers["mcp-session-id"], "mcp-protocol-version": "2025-11-25"}


@every_way
async def test_client_drives_a_delegation_a_failure_a_nested_approval_and_a_cancel(site, provider, way):
    person, notes = Person(YES), []

    async def progress(count, total, message):
        notes.append((count, message))

    async with site.client(way, elicitation_callback=person) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == {"boss", "judge", "report", "getRun"}

        provider.script(boss=[ask("aide"), "a long answer of many tokens"], aide=[call("look"), "helped"])
        result = await client.call_tool("boss", GO, progress_callback=progress)
        assert (result.is_error, text(result)) == (False, "a long answer of many tokens")
        who = "boss is working", "aide is working", "aide is using look", "aide is working", "boss is working"
        assert sorted(notes) == list(enumerate(who, 1))

        provider.script(boss=Status(400, {"message": "no"}))
        result = await client.call_tool("boss", GO)
        assert result.is_error and run_of(result)["status"] == "failed" and "failed" in text(result)

        nested(provider, call("book", flight="TP1"))
        result = await client.call_tool("boss", GO)
        assert (result.is_error, text(result), done()) == (False, "ok", ["book"])
        assert 'boss > aide wants to call "book" with {"flight": "TP1"}' in person.forms[0].message

        provider.script(aide=Says("hm", then=forever))
        before = len(provider.of("aide"))
        calling = asyncio.create_task(client.call_tool("boss", GO))
        await provider.until(lambda: len(provider.of("aide")) > before)
        calling.cancel()
        assert await site.last_event() == "run.cancelled"


async def test_each_tenant_lists_and_calls_only_its_own_targets(site):
    async with site.client(api=await site.admin.key_for("solo")) as client:
        listed = await client.list_tools()
        assert ([tool.name for tool in listed.tools], listed.cache_scope) == (["judge", "getRun"], "private")
        with pytest.raises(MCPError, match="no tool 'boss'"):
            await client.call_tool("boss", GO)
    async with site.client() as client:
        with pytest.raises(MCPError, match="no tool 'aide'"):
            await client.call_tool("aide", GO)
    async with site.client(api=site.admin) as client:
        with pytest.raises(MCPError, match="tenant"):
            await client.list_tools()


@over_http
async def test_params_go_in_and_typed_output_comes_out(site, provider, way):
    provider.script(writer="a report", judge='{"score": 7}')
    async with site.client(way) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        report, verdict = await client.call_tool("report", {"topic": "bees"}), await client.call_tool("judge", GO)

    assert tools["report"].input_schema["required"] == ["topic"] and "SECRET" not in str(tools)
    assert text(report) == "a report" and "bees" in provider.of("writer")[0].turns[-1].text
    assert tools["judge"].output_schema["required"] == ["score"] and verdict.structured_content == {"score": 7}


async def test_conversation_is_remembered(site, provider):
    provider.script(boss=["first", "second"])
    async with site.client() as client:
        for _ in range(2):
            await client.call_tool("boss", GO | {"conversation": "trip"})

    assert [turn.text for turn in provider.requests[-1].turns] == ["go", "first", "go"]


async def test_bad_arguments_are_tool_errors_that_say_what_is_wrong(site):
    async with site.client() as client:
        for name, arguments, complaint in [
            ("boss", {}, 'needs "message"'),
            ("boss", {"message": 1}, "has to be a string"),
            ("boss", GO | {"tenant": "solo"}, "not 'tenant'"),
            ("boss", GO | {"conversation": "a\0b"}, "conversation"),
            ("report", {"topic": 1}, "topic"),
            ("getRun", {"runId": "no\0such"}, "does not exist"),
        ]:
            result = await client.call_tool(name, arguments)
            assert result.is_error and complaint in text(result)
    assert await site.app.runs() == []


async def test_only_the_operator_is_told_what_a_provider_said(site, serve, provider):
    provider.script(boss=Status(400, {"message": "our secret host"}))
    message = rpc("tools/call", name="boss", arguments=GO, _meta={"progressToken": 1})
    told = [
        (await api.post("/v1/mcp", message, headers=headers)).events[-1]["result"]
        for api, headers in [
            (site.ana, None),
            (await site.admin.key_for("acme"), None),
            (site.admin, {"Retinue-Tenant": "acme"}),
        ]
    ]
    assert [(each["isError"], "secret host" in str(each), "UNSET" in str(each)) for each in told] == [
        (True, False, False)
    ] * 3

    Path("retinue.yaml").write_text(Path("retinue.yaml").read_text().partition("plans:")[0])
    alone = Retinue.load("retinue.yaml", db=":memory:")
    assert "secret host" in (await (await serve(alone)).post("/v1/mcp", message)).text


async def test_halt_quota_and_queue_are_tool_errors(site, provider):
    nested(provider, call("refund", euros=5))
    provider.script(judge='{"score": 1}')
    async with site.client(api=await site.admin.key_for("thrifty")) as client:
        halted = await client.call_tool("boss", GO)
    async with site.client(api=await site.admin.key_for("solo")) as client:
        _, refused = [await client.call_tool("judge", GO) for _ in range(2)]
    async with site.client() as client:
        _, queued = [await client.call_tool("boss", GO | {"conversation": "c"}) for _ in range(2)]

    assert halted.is_error and "halted (max_model_calls)" in text(halted)
    assert refused.is_error and refused.meta["retinue/error"]["code"] == "runs_per_minute"
    assert queued.is_error and "is queued" in text(queued)


@over_http
@pytest.mark.parametrize(
    ("step", "content", "answer"),
    [
        (call("ask_user", question="When?"), {"answer": "May"}, "May"),
        (call("seat"), {"row": 4}, '{"row":4}'),
        (call("tags"), {"answer": '[{"a": 1}]'}, '[{"a":1}]'),
    ],
)
async def test_nested_question_is_a_form(site, provider, way, step, content, answer):
    nested(provider, step)
    person = Person(ElicitResult(action="accept", content=content))
    async with site.client(way, elicitation_callback=person) as client:
        result = await client.call_tool("boss", GO)

    assert not result.is_error and answer in text(result).replace(" ", "")
    assert person.forms[0].requested_schema["properties"].keys() == content.keys()


@over_http
async def test_only_a_plain_yes_approves(site, provider, way):
    nested(provider, call("book", flight="TP1"))
    noes = [ElicitResult(action="decline"), ElicitResult(action="accept", content={"approve": False})]
    async with site.client(way, elicitation_callback=Person(*noes, ElicitResult(action="accept"))) as client:
        results = [await client.call_tool("boss", GO) for _ in range(3)]

    assert [run_of(result)["status"] for result in results] == ["completed"] * 3 and done() == []


@over_http
async def test_dismissed_form_or_unfit_answer_is_asked_again_by_get_run(site, provider, way):
    nested(provider, call("seat"))
    unfit, fit = (ElicitResult(action="accept", content={"row": row}) for row in ("front", 4))
    async with site.client(way, elicitation_callback=Person(ElicitResult(action="cancel"), unfit, fit)) as client:
        dismissed = await client.call_tool("boss", GO)
        refused, answered = [await client.call_tool("getRun", {"runId": run_of(dismissed)["id"]}) for _ in range(2)]

    assert dismissed.is_error and "gave no answer" in text(dismissed)
    assert refused.is_error and "does not fit" in text(refused)
    assert not answered.is_error and "4" in text(answered)


@ways("http-legacy", "stdio-legacy")
async def test_form_that_the_client_fails_to_show_leaves_the_run_waiting(site, provider, way):
    nested(provider, call("book", flight="TP1"))
    async with site.client(way, elicitation_callback=Person(ErrorData(code=-32603, message="no screen"))) as client:
        assert run_of(await client.call_tool("boss", GO))["status"] == "waiting"


@over_http
async def test_client_without_forms_is_told_what_the_run_waits_for(site, provider, way):
    nested(provider, call("ask_user", question="When?"))
    async with site.client(way) as client:
        result = await client.call_tool("boss", GO)

    assert (
        result.is_error
        and "When?" in text(result)
        and f'getRun with the runId "{run_of(result)["id"]}"' in text(result)
    )


@over_http
async def test_somebody_elses_approval_is_not_asked_and_its_result_can_be_had_later(site, provider, way):
    nested(provider, call("refund", euros=987))
    async with site.client(way, elicitation_callback=(person := Person())) as client:
        waiting = await client.call_tool("boss", GO)
        assert waiting.is_error and 'the scope "approve"' in text(waiting) and '"euros"' not in text(waiting)
        await site.admin.post(f"/v1/approvals/{run_of(waiting)['approvals'][0]}", {"approved": True})
        result = await client.call_tool("getRun", {"runId": run_of(waiting)["id"]})

    assert (text(result), done(), person.forms) == ("ok", ["refund"], [])


async def test_answering_an_approval_that_is_not_the_users_own_gains_nothing(site, provider):
    nested(provider, call("refund", euros=5))
    run = await site.ana.run("boss")
    approval, approver = run["approvals"][0]["id"], await site.admin.key_for("acme", "run", "approve")
    for api in (site.ana, approver, site.admin):
        async with site.client(api=api) as client:
            result = await client.call_tool("boss", GO, request_state=run["id"], input_responses={approval: YES})
        assert result.is_error and "not for the user to decide" in text(result)
        reply = {"jsonrpc": "2.0", "id": approval, "result": {"action": "accept", "content": {"approve": True}}}
        assert (await api.post("/v1/mcp", reply, headers=await session(api))).status == 403

    assert (await site.app.get(run["id"])).status == "waiting" and done() == []


async def test_forged_state_gains_nothing(site, provider):
    nested(provider, call("book", flight="TP1"))
    run = await site.ana.run("boss")
    forged = {"request_state": run["id"], "input_responses": {run["approvals"][0]["id"]: YES}}
    for api, name, complaint in [
        (await site.admin.key_for("acme", user="bob"), "boss", "does not exist"),
        (await site.admin.key_for("thrifty"), "boss", "does not exist"),
        (await site.admin.key_for("acme"), "boss", "the run's own user"),
        (site.ana, "judge", "is not one of"),
    ]:
        async with site.client(api=api) as client:
            result = await client.call_tool(name, GO, **forged)
        assert result.is_error and complaint in text(result)

    assert (await site.app.get(run["id"])).status == "waiting" and done() == []


async def test_any_server_of_the_store_takes_a_sessions_reply_and_its_cancel(site, provider):
    nested(provider, call("book", flight="TP1"))
    async with serve_command("--no-worker", key=site.ana.key) as (_, other):
        other = other.using(site.ana.key)
        headers = await session(other)
        async with site.ana.open("POST", "/v1/mcp", rpc("tools/call", name="boss", arguments=GO), headers) as stream:
            form = await next_event(stream)
            reply = {"jsonrpc": "2.0", "id": form["id"], "result": {"action": "accept", "content": {"approve": True}}}
            assert (await other.post("/v1/mcp", reply, headers=headers)).status == 202
            while "result" not in (last := await next_event(stream)):
                pass
        assert last["result"]["content"][0]["text"] == "ok"

        async with site.ana.open("POST", "/v1/mcp", rpc("tools/call", 2, name="boss", arguments=GO), headers) as stream:
            await next_event(stream)
            cancel, bob = (
                rpc("notifications/cancelled", None, requestId=2),
                await site.admin.key_for("acme", user="bob"),
            )
            await bob.post("/v1/mcp", cancel, headers=headers)
            assert (await site.app.runs(limit=1))[0].status == "waiting"
            await other.post("/v1/mcp", cancel, headers=headers)
            while "result" not in (last := await next_event(stream)):
                pass
        assert last["result"]["_meta"]["retinue/run"]["status"] == "cancelled"


@over_http
@pytest.mark.parametrize("cause", ["draining", "unauthorized"])
async def test_call_that_the_server_cuts_ends_in_an_error_and_keeps_its_run(site, provider, way, cause):
    release = asyncio.Event()
    provider.script(boss=[Says("hm", [ask("aide")], then=release.wait), "done"], aide="helped")
    async with site.client(way) as client:
        calling = asyncio.create_task(client.call_tool("boss", GO))
        await provider.until(lambda: provider.open)
        if cause == "draining":
            draining = asyncio.create_task(site.app.drain())
            await asyncio.sleep(0)
            release.set()
            await draining
        else:
            await site.app.keys.revoke((await site.app.keys.verify(site.ana.key)).id)
        with pytest.raises(MCPError) as cut:
            await calling
    release.set()

    (run,) = await site.app.runs()
    assert cut.value.error.data == {"code": cause, "runId": run.id}
    assert run.status == "pending" if cause == "draining" else await site.last_event() == "run.completed"


async def test_page_needs_its_origin_listed_even_with_a_key(open_site):
    api = (await open_site(cors=["https://app.example"])).ana
    origins = "https://app.example", "https://other.example", api.url

    assert [(await api.post("/v1/mcp", hello(), headers={"origin": each})).status for each in origins] == [
        200,
        403,
        403,
    ]
    assert (await api.using(None).post("/v1/mcp", hello())).status == 401


async def test_malformed_messages_get_clear_errors(site):
    def stateless(version, method="tools/list"):
        meta = {"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}}
        return json.dumps(rpc(method, _meta=meta)), {"mcp-protocol-version": version, "mcp-method": method}

    for body, headers, expected in [
        ("{", None, (400, -32700)),
        ("{}", None, (400, -32600)),
        ('{"jsonrpc": "2.0"}', None, (400, -32600)),
        (json.dumps([hello()]), None, (400, -32600)),
        ("[" * 99 + "]" * 99, None, (413, -32600)),
        (" " * 1_000_001, None, (413, "too_large")),
        (json.dumps(rpc("initialize")), None, (200, -32602)),
        (json.dumps(rpc("no/such")), None, (200, -32601)),
        (stateless("2026-07-28")[0], None, (400, -32020)),
        (*stateless("2099-01-01"), (400, -32022)),
        (*stateless("2026-07-28", "no/such"), (404, -32601)),
    ]:
        assert (await site.ana.post("/v1/mcp", data=body, headers=headers)).error == expected
    assert (await site.ana.get("/v1/mcp")).status == 405


async def test_stdio_keeps_stdout_for_the_protocol_and_a_signal_keeps_the_run(open_site, provider):
    site, release = await open_site(worker=False), asyncio.Event()
    stranger = await site.app.submit("judge", "not ours", tenant="acme")
    provider.script(boss=[ask("aide")], aide=[call("look"), Says("hm", then=release.wait)])
    process = await spawn("mcp", "serve", "--tenant", "acme", "--log-level", "info")
    lines = "not JSON", "x" * 2_500_000, json.dumps(hello()), json.dumps(rpc("tools/call", name="boss", arguments=GO))
    process.stdin.write("".join(f"{line}\n" for line in lines).encode())
    await provider.until(lambda: len(provider.of("aide")) == 2)
    process.send_signal(signal.SIGTERM)
    log = b""
    while b"Draining" not in log:
        log += await process.stderr.readline()
    release.set()
    await process.wait()
    finished = await finish(process)

    assert [each.get("error", {}).get("code") for each in finished.events] == [-32700, -32600, None, -32603]
    assert finished.status == 0 and all(word in log for word in (b"loading", b"printed", b"from a child"))
    assert [run.status for run in await site.app.runs()] == ["pending", "pending"] and not provider.of(stranger.target)


async def test_stdio_names_a_tenant_that_does_not_exist(project):
    project(TEAM, TOOLS)
    finished = await retinue("mcp", "serve", "--tenant", "acne")

    assert (finished.status, finished.out) == (2, "") and 'Did you mean "acme"' in finished.err


async def test_npm_client_gets_progress_and_approves(site, provider, node):
    if not NPM_SDK.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs scripts/test to install the npm SDK")
    nested(provider, call("book", flight="TP1"))
    seen = await node("mcp_client.mjs", sdk=str(NPM_SDK), url=f"{site.admin.url}/v1/mcp", key=site.ana.key)

    assert seen["result"]["content"] == [{"type": "text", "text": "ok"}] and done() == ["book"]
    assert "aide is using book" in seen["progress"] and "report" in seen["tools"] and seen["errors"] == []
