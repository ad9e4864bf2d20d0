"""The console's pages for memory, schedules, connectors and MCP servers."""

import asyncio

import mcp_types as types
import pytest
from mcp.server import Server as McpServer
from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.memory.embedders import WordEmbedder
from tests.support.browser import MARKUP
from tests.support.served import on_a_port
from tests.support.teams import agent

TENANTS = {"acme": {}, "globex": {}}


def link(ui, name):
    return ui.page.get_by_role("main").get_by_role("link", name=name, exact=True)


async def fill_in(ui, values):
    for label, value in values.items():
        await ui.field(label).fill(value)


async def remove(ui):
    await ui.button("Remove").click()
    await expect(ui.page.get_by_role("dialog")).to_be_visible()
    await ui.button("Remove").click()


async def shown_secret(ui):
    await ui.sees("It is not shown again")
    return await ui.page.locator("dialog[open] pre").first.inner_text()


@pytest.fixture
async def receiver(monkeypatch):
    """The URL of an endpoint that takes webhooks, and a queue of their ids."""
    monkeypatch.setattr("retinue.runtime.connectors.courier.POLL_SECONDS", 0.01)
    ids = asyncio.Queue()

    async def take(request):
        ids.put_nowait(request.headers["webhook-id"])
        return Response(status_code=204)

    async with on_a_port(Starlette(routes=[Route("/hook", take, methods=["POST"])])) as client:
        yield f"{client.url}/hook", ids


@pytest.fixture
async def tracker():
    """The URL of an MCP server."""
    schema = {"type": "object", "properties": {"ticket": {"type": "string"}, "text": {"type": "string"}}}
    read_only = types.ToolAnnotations(read_only_hint=True)
    tools = [
        types.Tool(name="search", description="Finds tickets by text.", input_schema=schema, annotations=read_only),
        types.Tool(name="add_comment", description="Adds a comment to a ticket.", input_schema=schema),
        types.Tool(name="close", description=MARKUP, input_schema={"type": "object"}),
    ]

    async def list_tools(context, params):
        return types.ListToolsResult(tools=tools)

    async with on_a_port(McpServer("tracker", on_list_tools=list_tools).streamable_http_app(), "on") as client:
        yield f"{client.url}/mcp"


async def test_notes_are_added_narrowed_searched_and_deleted(make, serve, console):
    app = await make(agent("writer"), tenants=TENANTS, embedder=WordEmbedder())
    await app.memory.create("Refunds over $200 need approval.", tenant="acme", source="handbook/refunds.md")
    await app.memory.create("Prefers bullet points in reports.", tenant="acme", agent="writer", user="u-104")
    ui = await console(await serve(app), "memory")
    entries = ui.page.get_by_role("main").get_by_role("listitem")
    await ui.sees("Choose a tenant")
    await ui.field("Tenant").select_option("globex")
    await ui.sees("Nothing is remembered yet")
    await ui.field("Tenant").select_option("acme")
    await expect(entries).to_have_count(2)

    await ui.button("Add a note").click()
    await ui.field("Note").fill(MARKUP)
    await ui.check("memory-add")
    await ui.button("Add").click()
    await expect(entries).to_have_count(3)
    await ui.sees(MARKUP)
    await ui.check("memory")

    await fill_in(ui, {"Agent": "writer", "User": "u-104"})
    await ui.button("Find").click()
    await expect(entries).to_contain_text(["Prefers bullet points"])
    await expect(entries).to_have_count(1)
    await ui.field("Search").fill("refunds approval")
    await ui.page.keyboard.press("Enter")
    await ui.sees("What writer would recall for u-104")
    await ui.page.reload()
    await expect(entries).to_contain_text(["Refunds over $200"])
    await ui.button("Delete entry").click()
    await ui.button("Delete").click()
    await ui.sees("Nothing would be recalled")
    assert len(await app.memory.list(tenant="acme")) == 2


async def test_schedule_is_previewed_added_run_paused_and_removed(make, serve, console, provider):
    provider.script(analyst="All is well.")
    morning = {"cron": "30 7 * * *", "timezone": "Europe/Lisbon", "target": "analyst", "input": "Any news?"}
    app = await make(agent("analyst"), tenants=TENANTS, schedules={"morning": morning | {"tenant": "acme"}})
    ui = await console(await serve(app), "schedules")
    ui.expected.add(422)
    preview = ui.page.locator(".int-preview")

    await ui.button("Add a schedule").click()
    await fill_in(ui, {"Name": "weekly", "Input": MARKUP, "Time zone": "Asia/Tokyo", "Cron expression": "soon"})
    await expect(preview.locator(".notice")).to_be_visible()
    await ui.field("For tenant").select_option("globex")
    await ui.button("Fridays at 17:00").click()
    await expect(preview.get_by_role("listitem")).to_contain_text(["Fri", "5:00", "Fri"])
    await ui.check("schedules-add")
    await ui.button("Add").click()
    await expect(link(ui, "weekly")).to_be_visible()
    await ui.check("schedules")
    added = await app.schedules.get("weekly")
    assert (added.tenant, added.cron, added.timezone) == ("globex", "0 17 * * FRI", "Asia/Tokyo")

    await link(ui, "weekly").click()
    await ui.sees("No ticks yet")
    await ui.sees(MARKUP)
    await ui.button("Run now").click()
    await ui.sees("On request")
    (tick,) = await app.schedules.history("weekly")
    await expect(link(ui, tick.run_id)).to_have_attribute("href", f"#/runs/{tick.run_id}")
    await ui.button("Pause").click()
    await ui.sees("Ticks, if it is resumed")
    assert (await app.schedules.get("weekly")).paused
    await ui.check("schedule")
    await ui.button("Resume").click()
    await ui.sees("Coming ticks")
    await remove(ui)

    await link(ui, "morning").click()
    await ui.sees("The app's own file defines this schedule")
    await expect(ui.button("Remove")).to_have_count(0)
    assert [each.name for each in await app.schedules.list()] == ["morning"]


async def test_inbound_token_is_shown_once_and_can_be_rotated_and_disabled(make, serve, console, provider):
    provider.script(support="On its way.")
    admin = await serve(await make(agent("support"), tenants=TENANTS))
    ui = await console(await admin.key_for("acme", "manage", "run"), "connectors")
    await ui.sees("No connectors yet")
    await ui.check("connectors-empty")
    await ui.button("Add an inbound webhook").click()
    await fill_in(ui, {"Name": "help-desk", "Input": "Ticket: {{ payload.text }}"})
    await ui.check("connectors-add")
    await ui.button("Add").click()
    token = await shown_secret(ui)
    (connector,) = (await admin.get("/v1/connectors")).data
    await ui.sees(f'curl "{admin.url}{connector["path"]}"')
    await ui.check("connector-secret")
    await ui.button("Done").click()

    async def status_with(secret):
        return (await admin.using(secret).post(connector["path"], {"text": "Where is order 7?"})).status

    await ui.sees("Calling it")
    assert token not in await ui.page.content() and await status_with(token) == 202
    await ui.check("connector-inbound")
    await ui.button("Test").click()
    await ui.button("Try it").click()
    await ui.sees("Ticket: Hello")
    await ui.button("Done").click()

    await ui.button("Rotate").click()
    await ui.field("The old secret").select_option(label="Stops working now")
    await ui.button("Rotate").click()
    newer = await shown_secret(ui)
    await ui.button("Done").click()
    assert await status_with(token) == 401
    await ui.button("Disable").click()
    await ui.sees("does nothing until it is enabled")
    assert await status_with(newer) == 403
    await ui.button("Enable").click()
    await expect(ui.button("Disable")).to_be_visible()
    assert await status_with(newer) == 202
    await remove(ui)
    await ui.sees("No connectors yet")


async def test_outbound_deliveries_are_sent_again_and_credentials_stay_hidden(make, serve, console, provider, receiver):
    provider.script(support="On its way.")
    url, ids = receiver
    admin = await serve(await make(agent("support"), connectors={"allow_addresses": ["127.0.0.1"]}))
    ui = await console(admin, "connectors")
    await ui.button("Add an outbound webhook").click()
    await fill_in(ui, {"Name": "ops-alerts", "URL": url})
    await ui.field("Owner").select_option(label="The operator")
    await ui.field("run.halted").uncheck()
    await ui.button("Add").click()
    assert (await shown_secret(ui)).startswith("whsec_")
    await ui.button("Done").click()
    await ui.button("Test").click()
    await ui.sees("The test passed")
    await ids.get()
    (connector,) = (await admin.get("/v1/connectors")).data
    assert connector["tenant"] is None and len(connector["events"]) == 4

    run = await admin.run("support")
    first = await ids.get()
    while not (await admin.get(f"/v1/connectors/{connector['id']}/deliveries?status=delivered")).data:
        pass  # Nothing announces that the endpoint's answer has been stored.
    await ui.button("Refresh").click()
    await expect(link(ui, run["id"])).to_be_visible()
    await ui.check("connector-outbound")
    await ui.button("Redeliver").click()
    assert await ids.get() == first

    await link(ui, "All connectors").click()
    await ui.button("Add a connector").click()
    await ui.check("connectors-choose")
    await ui.button("Add a credential").click()
    await fill_in(ui, {"Name": "shop", "Origin": url.removesuffix("/hook"), "Secret": "sk-example"})
    await ui.button("Add").click()
    await link(ui, "All connectors").click()
    await expect(ui.page.locator("tbody a")).to_have_count(2)
    assert "sk-example" not in await ui.page.content()
    await ui.check("connectors")
    await link(ui, "Credentials").click()
    await expect(ui.page.locator("tbody a")).to_have_text(["shop"])


async def test_key_that_cannot_run_is_not_offered_what_starts_runs(make, serve, console):
    admin = await serve(await make(agent("support"), tenants=TENANTS))
    schedule = {"name": "hourly", "cron": "0 * * * *", "target": "support", "input": "Any news?"}
    assert (await (await admin.key_for("acme", "manage", "run")).post("/v1/schedules", schedule)).status == 201
    ui = await console(await admin.key_for("acme", "manage"), "schedules")
    await expect(link(ui, "hourly")).to_be_visible()
    await expect(ui.page.get_by_role("main").get_by_role("button")).to_have_text(["Pause"])
    await ui.go("connectors")
    await expect(ui.button("Add a credential")).to_be_visible()
    await expect(ui.button("Add an inbound webhook")).to_have_count(0)
    await ui.go("mcp")
    await ui.sees("There is no such page for this key")


async def test_mcp_server_is_added_edited_and_removed_but_not_the_files_own(tracker, make, serve, console):
    admin = await serve(await make(agent("support"), mcp={"wiki": {"url": tracker, "title": "Team wiki"}}))
    ui = await console(admin, "mcp")
    await ui.button("Add a server").click()
    await fill_in(ui, {"Name": "tracker", "URL": tracker, "Headers": "X-Team: platform", "Agents": "support"})
    await ui.sees("retinue mcp connect")
    await ui.check("mcp-add")
    await ui.button("Add").click()
    await ui.sees(MARKUP)
    await ui.check("mcp-server")
    await ui.field("Filter tools").fill("comment")
    await expect(ui.page.get_by_role("main").get_by_role("listitem")).to_have_count(1)

    await ui.button("Edit").click()
    await ui.field("Ask for approval").select_option(label="For every tool")
    await ui.button("Save").click()
    await ui.sees("Give the value of the header X-Team")
    await fill_in(ui, {"Headers": "X-Team: platform", "Title": "Ticket tracker"})
    await ui.button("Save").click()
    await expect(ui.page.get_by_text("Needs approval")).to_have_count(3)

    await link(ui, "All MCP servers").click()
    await ui.check("mcp")
    await ui.button("Add a server").click()
    await fill_in(ui, {"Name": "tracker", "URL": tracker})
    ui.expected.add(409)
    await ui.button("Add").click()
    await ui.sees('There is already one named "tracker"')
    await ui.button("Cancel").click()
    await link(ui, "tracker").click()
    await remove(ui)
    await link(ui, "wiki").click()
    await ui.sees("so it is read-only here")
    await ui.sees("3 tools")
    await expect(ui.page.get_by_role("main").get_by_role("button")).to_have_count(0)
    assert [each["name"] for each in (await admin.get("/v1/mcp-servers")).data] == ["wiki"]
