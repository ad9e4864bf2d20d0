"""Every route of the table is tried by everybody who should be refused. A new route fails until it is listed here."""

import base64
import json
import re

import aiohttp
import pytest

from retinue import Workflow
from retinue.server.parts import PARTS
from retinue.testing import call
from tests.memory.embedders import WordEmbedder
from tests.support.teams import agent, once, recorder

MARK, PROMPT, CHAT = "zq7private", "zq7prompt", "zq7chat"
READS = "run approve manage"
ANY = f"{READS} other"
START = {"input": "hi", "tenant": "acme", "user": "ana"}
SAID = [{"id": "m", "role": "user", "content": "hi"}]
RPC = {"jsonrpc": "2.0", "id": 1}

# By handler: the scopes of a tenant, besides admin, that may use it ("operator": not even admin), and a request's body.
EXPECTED = {
    **dict.fromkeys(["get_health", "get_readiness"], ("open", None)),
    **dict.fromkeys(["get_openapi", "get_me"], (ANY, None)),
    **dict.fromkeys(["list_targets", "list_runs", "get_run", "get_events", "get_attachment"], (READS, None)),
    **dict.fromkeys(["list_approvals", "list_conversations", "list_messages", "socket"], (READS, None)),
    "start_run": ("run", {"target": "clerk", **START}),
    "run_workflow": ("run", START),
    **dict.fromkeys(["cancel_run", "erase_conversation"], ("run manage", None)),
    **dict.fromkeys(["resume_run", "step_run", "fork_run"], ("run", None)),
    "steer_run": ("run", {"input": "more"}),
    "decide": ("approve", {"approved": True}),
    **dict.fromkeys(["list_agents", "get_agent", "remove_agent", "list_agent_versions"], ("manage", None)),
    "put_agent": ("manage", {"instructions": "Changed."}),
    "roll_back_agent": ("manage", {"to": 1}),
    "apply": ("manage", {"agents": {"own": {"instructions": "Changed."}}}),
    **{
        name.format(noun): ("operator", {"put_{}": {}, "roll_back_{}": {"to": 1}}.get(name))
        for noun in ("team", "workflow", "plan", "tenant", "mcp_server")
        for name in ("list_{}s", "get_{}", "put_{}", "remove_{}", "list_{}_versions", "roll_back_{}")
    },
    "put_mcp_server": ("operator", {"url": "http://127.0.0.1:1"}),
    **dict.fromkeys(["list_keys", "get_key", "rotate_key", "revoke_key"], ("manage", None)),
    "create_key": ("manage", {"tenant": "acme", "scopes": ["manage"]}),
    **dict.fromkeys(["list_provider_keys", "remove_provider_key"], ("manage", None)),
    "set_provider_key": ("manage", {"key": "another-key-0123456789"}),
    **dict.fromkeys(["list_memory", "delete_memory", "get_usage"], ("manage", None)),
    "create_memory": ("manage", {"content": "planted", "tenant": "acme"}),
    "search_memory": ("manage", {"query": "likes", "tenant": "acme", "user": "ana"}),
    "erase": ("manage", {"tenant": "acme", "user": "ana"}),
    "list_audit": ("", None),
    **dict.fromkeys(
        ["list_mcp_tools", "export_run", "import_runs", "list_switches", "get_metrics"], ("operator", None)
    ),
    "export": ("operator", {"tenant": "acme"}),
    "prune": ("operator", {"olderThan": "1d"}),
    "flip_switch": ("operator", {"on": True}),
    **dict.fromkeys(["list_openai_models", "get_openai_model"], (READS, None)),
    "create_chat_completion": ("run", {"model": "clerk", "messages": SAID, "tenant": "acme", "user": "ana"}),
    "run_ag_ui": ("run", {"threadId": CHAT, "runId": "r", "messages": SAID}),
    "cancel_ag_ui": ("run manage", {"threadId": CHAT}),
    "send_ai_sdk_message": ("run", {"id": CHAT, "messages": [SAID[0] | {"parts": [{"type": "text", "text": "hi"}]}]}),
    **dict.fromkeys(["resume_ai_sdk_stream", "list_ai_sdk_messages", "cancel_ai_sdk_chat", "a2a_card"], ("run", None)),
    "a2a_call": ("run", RPC | {"method": "GetTask", "params": {"id": "RUN_ID"}}),
    "post_mcp_message": (
        "run",
        RPC | {"method": "tools/call", "params": {"name": "getRun", "arguments": {"runId": "RUN_ID"}}},
    ),
    **dict.fromkeys(["get_console", "get_console_file", "get_session"], ("open", None)),
    **dict.fromkeys(["sign_in", "sign_out"], ("own page", None)),
    **dict.fromkeys(["list_tenant_names", "get_choices", "get_sent_prompt"], ("operator", None)),
    **dict.fromkeys(["list_quotas", "get_clock", "get_yaml"], ("manage", None)),
    "put_yaml": ("manage", {"text": "instructions: Changed."}),
    "get_graph": (READS, None),
    "receive_hook": ("token", {"text": "hi"}),
    "add_connector": ("manage", {"kind": "inbound", "name": "new", "target": "clerk", "tenant": "acme"}),
    **{f"{verb}_connector": ("manage", None) for verb in ("get", "remove", "test", "rotate", "disable", "enable")},
    **dict.fromkeys(["list_connectors", "list_deliveries", "redeliver"], ("manage", None)),
    "add_schedule": ("manage", {"name": "new", "cron": "0 0 * * *", "target": "clerk", **START}),
    **{f"{verb}_schedule": ("manage", None) for verb in ("get", "remove", "pause", "resume", "run", "preview")},
    **dict.fromkeys(["list_schedules", "list_ticks", "preview_cron"], ("manage", None)),
}
NOT_TRIED_BY_THE_OWNER = {"list_mcp_tools", "import_runs", "socket", "list_deliveries", "redeliver"}
ITS_OWN = {200, 201, 202, 204}
ROUTES = [route for routes in PARTS.values() for route in routes]


def fields_of(route, role):
    return getattr(route.hints.get(role), "__struct_fields__", ())


class World:
    """Tenant acme, whose user ana has something of every kind, each holding MARK."""

    async def fill(self, make, serve, provider):
        provider.script(clerk=once(call("refund")))
        clerk = agent("clerk", PROMPT, tools=[recorder("refund", [], approval=True)], public=True)
        flow = Workflow(name="flow", nodes={"one": {"agent": "clerk", "prompt": PROMPT}})
        self.app = app = await make(clerk, flow, tenants={"acme": {}, "rival": {}}, embedder=WordEmbedder())
        self.operator = await serve(app)
        stored = {kind: {f"a-{kind}": {"title": PROMPT}} for kind in ("teams", "workflows", "tenants")}
        await app.apply(stored | {"plans": {"a-plans": {}}, "mcp": {"a-mcp-servers": {"url": "http://127.0.0.1:1"}}})
        await app.apply({"agents": {"own": {"instructions": MARK}}}, tenant="acme")
        await app.provider_keys.set("acme", "lab", f"{MARK}-0123456789")
        note = await app.memory.create(f"likes {MARK}", tenant="acme", user="ana")
        key = await app.keys.create(tenant="acme", user="ana", name=MARK)
        hook = await app.connectors.add("inbound", MARK, tenant="acme", user="ana", target="clerk")
        timed = {"name": "a-schedules", "cron": "0 0 * * *", "target": "clerk", "input": MARK, "user": "ana"}
        assert (await (await self.client("acme", "admin")).post("/v1/schedules", timed)).status == 201
        files = [{"data": base64.b64encode(f"%PDF-{MARK}".encode()).decode()}]
        run = await self.operator.run("clerk", MARK, tenant="acme", user="ana", conversation=CHAT, attachments=files)
        started = (await (await app.get(run["id"])).events())[0]
        self.secrets = [MARK, PROMPT, CHAT, run["id"], note.id, key.key.id, hook.connector.id]
        self.token = hook.secret
        self.values = {
            "run_id": run["id"],
            "approval_id": run["approvals"][0]["id"],
            "content_hash": started.attachments[0].hash,
            "key_id": key.key.id,
            "entry_id": note.id,
            "provider": "lab",
            "target": "clerk",
            "file": "app.js",
            "kind": "agents",
            "chat_id": CHAT,
            "connector_id": hook.connector.id,
            "delivery_id": "msg_0",
        }
        self.names = {"conversations": CHAT, "agents": "own", "yaml": "own"}
        return self

    async def client(self, tenant, *scopes, user=None):
        return self.operator.using((await self.app.keys.create(tenant=tenant, scopes=scopes, user=user)).secret)

    async def request(self, client, route, *, naming=True):
        """Its status, and the text of its answer without what the request itself held."""
        group = route.path.split("/")[min(2, route.path.count("/"))]
        values = self.values | {
            "name": "flow" if route.path == "/v1/workflows/{name}/run" else self.names.get(group, f"a-{group}")
        }
        path = re.sub(r"{(\w+)[^}]*}", lambda found: values[found[1]], route.path)
        body = json.loads(json.dumps(EXPECTED[route.handler.__name__][1]).replace("RUN_ID", values["run_id"]))
        if not naming:
            body = body and {key: value for key, value in body.items() if key != "tenant"}
        query = {"user": "ana"} | ({"tenant": "acme"} if naming and "operator" not in route.scopes else {})
        query |= {"cron": "0 0 * * *", "seq": "3"}
        query = {key: value for key, value in query.items() if key in fields_of(route, "query")}
        if route.method == "WS":
            try:
                async with client.socket() as ws:
                    await ws.send_json({"type": "watch", "runId": values["run_id"]})
                    status, text = 200, await ws.receive_str()
                    path = values["run_id"]
            except aiohttp.WSServerHandshakeError as error:
                return error.status, ""
        else:
            answer = await client.send(route.method, path, body, {"A2A-Version": "1.0"}, params=query)
            status, text = answer.status, answer.text
        sent = path + json.dumps(body)
        refused = status >= 400 or re.search("not found|does not exist", text, re.IGNORECASE)
        for secret in self.secrets:  # A chat's name may be echoed, and so may an id in a refusal.
            text = text.replace(secret, "") if secret in sent and (refused or secret == CHAT) else text
        return status, text

    async def acme(self):
        app, hidden = self.app, ("/v1/keys?user=ana&", "/v1/provider-keys?", "/v1/connectors?", "/v1/schedules?")
        lists = [(await self.operator.get(f"{path}tenant=acme")).text for path in hidden]
        return (
            await app.export("acme", user="ana"),
            [run.id for run in await app.runs(tenant="acme") if run.user != "bo"],
            lists,
            [await app.catalog.document(tenant=t) for t in (None, "acme")],
            await app.memory.list(tenant="acme"),
            await app.kill_switches(),
        )


def test_every_route_is_listed():
    assert sorted(route.handler.__name__ for route in ROUTES) == sorted(EXPECTED)


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.handler.__name__)
async def test_route_refuses_strangers_and_leaks_nothing(make, serve, provider, route):
    world, allowed = await World().fill(make, serve, provider), EXPECTED[route.handler.__name__][0].split()
    before = await world.acme()

    async def gets(client, statuses, **how):
        status, text = await world.request(client, route, **how)
        assert status in statuses and not [secret for secret in world.secrets if secret in text], text

    if allowed == ["open"]:
        return await gets(world.operator.using(None), {200})
    if allowed == ["own", "page"]:
        return await gets(world.operator.using(None), {403})
    await gets(world.operator.using(None), {401})
    if allowed == ["token"]:
        await gets(world.operator, {401})
        return await gets(world.operator.using(world.token), {202})
    await gets(world.operator.using("rtn_" + "0" * 48), {401})
    for scope in {*ANY.split(), *["admin"] * (allowed == ["operator"])}.difference(allowed):
        await gets(await world.client("acme", scope), {403})

    # Where a route is about no particular thing, a stranger gets an answer about their own.
    particular = re.search(r"{(?!chat)\w+_id}|conversations/|schedules/", route.path)
    rival, neighbour = await world.client("rival", "admin"), await world.client("acme", "run", user="bo")
    names_a_tenant = "tenant" in (*fields_of(route, "query"), *fields_of(route, "body"))
    await gets(rival, {403, 404} if particular or names_a_tenant or allowed == ["operator"] else {*ITS_OWN, 404})
    await gets(rival, {403, 404} if particular else {*ITS_OWN, 403, 404}, naming=False)
    await gets(neighbour, {403, 404} if particular or "run" not in allowed else {*ITS_OWN, 404})
    assert await world.acme() == before

    # So those were refused for who sent them, not for how they were written.
    if route.handler.__name__ not in NOT_TRIED_BY_THE_OWNER:
        owner = world.operator if allowed == ["operator"] else await world.client("acme", "admin")
        status, text = await world.request(owner, route)
        assert status < 300 and (allowed == ["operator"] or PROMPT not in text), text
    return None
