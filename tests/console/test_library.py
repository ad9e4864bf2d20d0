import pytest
from playwright.async_api import expect

from tests.support.browser import MARKUP
from tests.support.teams import add, agent, recorder

WRITER = {"title": "Reply writer", "description": "Drafts short replies to customers.", "instructions": "Be brief."}


async def stored(client, path):
    return (await client.get(f"/v1/{path}")).json["definition"]


async def submit(ui, opener, label, **fields):
    """Fills in a dialog. A tuple stands for an option to choose."""
    await ui.button(opener).click()
    await expect(ui.page.locator("dialog[open]")).to_be_visible()
    for name, value in fields.items():
        control = ui.field(name.replace("_", " "))
        await (control.select_option(*value) if isinstance(value, tuple) else control.fill(value))
    await ui.button(label).click()
    await expect(ui.page.locator("dialog[open]")).to_have_count(0)


async def at_version(ui, version):
    await expect(ui.page.locator(".page-header .tag").last).to_have_text(f"Version {version}")


async def test_one_step_workflow_is_made_in_forms_and_run(make, serve, console):
    admin = await serve(await make(agent("solo")))
    ui = await console(admin, "library")

    await submit(ui, "New workflow", "Create", Name="greet")
    await ui.sees("No steps yet")
    await submit(ui, "Add param", "Add", Name="who", Default="world")
    await at_version(ui, 2)
    await submit(ui, "Add step", "Add", Name="say", Kind=("value",), Value="Hello, {{ params.who }}!")
    await expect(ui.page.locator(".graph [data-name=say]")).to_be_visible()

    await ui.page.get_by_role("link", name="Open in playground").click()
    await ui.button("Run").click()
    await ui.sees("Hello, world!")


async def test_every_kind_of_step_is_added_and_one_removed(make, serve, console):
    admin = await serve(await make(agent("billing", tools=[add])))
    flows = {"triage": {"title": "Ticket triage"}, "inner": {"nodes": {"one": {"value": "1"}}}}
    await admin.post("/v1/catalog", {"teams": {"desk": {"template": "support-team"}}, "workflows": flows})
    ui = await console(admin, "library/workflows/triage")

    steps = {
        "money": {"Agent": ("billing",), "Prompt": "Answer: {{ input }}"},
        "other": {"Kind": ("team",)},
        "sort": {"Kind": ("router",), "Path_to_money": "Invoices", "Path_to_other": "The rest"},
        "sum": {"Kind": ("tool",), "Arguments": '{"a": 1, "b": 2}'},
        "nested": {"Kind": ("workflow",)},
        "sign-off": {"Kind": ("approval",)},
    }
    for version, (name, fields) in enumerate(steps.items(), 2):
        await submit(ui, "Add step", "Add", Name=name, **fields)
        await at_version(ui, version)
    await ui.button("Edit sign-off").click()
    await ui.page.get_by_role("checkbox", name="money").check()
    await ui.check("library-step")
    await ui.button("Save").click()
    await at_version(ui, 8)
    await ui.page.evaluate("scrollTo(0, 0)")
    await ui.check("library-workflow")

    nodes = (await stored(admin, "workflows/triage"))["nodes"]
    assert nodes["money"] == {"needs": ["sort"], "agent": "billing", "prompt": "Answer: {{ input }}"}
    assert nodes["sum"] == {"tool": "add", "arguments": {"a": 1, "b": 2}}
    assert (nodes["other"]["team"], nodes["nested"]["workflow"]) == ("desk", "inner")
    assert list(nodes["sort"]["router"]) == ["money", "other"] and nodes["sign-off"]["needs"] == ["money"]
    await submit(ui, "Remove sum", "Remove")
    await at_version(ui, 9)
    assert "sum" not in (await stored(admin, "workflows/triage"))["nodes"]


async def test_team_comes_from_a_template_and_gets_a_member(make, serve, console):
    admin = await serve(
        await make(agent("sceptic", "Ask for sources.", description="Doubts every figure.", tools=[add]))
    )
    ui = await console(admin, "library")

    await ui.button("New team").click()
    await ui.page.get_by_role("radio", name="Research team").check()
    await ui.field("Name").fill("squad")
    await ui.check("library-new-team")
    await ui.button("Create").click()
    await submit(ui, "Add member", "Add", Agent=("sceptic",), Role=("critic",))
    await at_version(ui, 2)
    await ui.check("library-team")
    members = (await stored(admin, "teams/squad"))["members"]
    assert (members["squad-lead"], members["sceptic"]) == ("strategist", "critic")
    edges = (await admin.get("/console/graphs/squad")).json["edges"]
    assert [edge["source"] for edge in edges if edge["target"] == "squad-researcher"] == ["squad-lead"]
    assert len([edge for edge in edges if edge["target"] == "team.draft"]) == 1

    await ui.go("library")
    await ui.sees("Doubts every figure.")
    await ui.check("library-list")
    await ui.button("New team").click()
    await ui.page.get_by_role("radio", name="Empty team").check()
    await ui.field("Name").fill("squad")
    await ui.button("Create").click()
    await ui.sees('The name "squad" is taken')
    await ui.go("library/agents/sceptic")
    await ui.sees("read-only here")
    await ui.check("library-read-only")
    await expect(ui.button("Save").or_(ui.button("Remove"))).to_have_count(0)


async def test_yaml_mistake_is_shown_at_its_line_then_mended_and_rolled_back(make, serve, console):
    admin = await serve(await make(agent("weather")))
    await admin.put("/v1/agents/writer", WRITER)
    ui = await console(admin, "library/agents/writer?tab=yaml")

    text = "title: Reply writer\ninstructions: Be kind.\ndelegates:\n  - wether\n"
    await ui.field("YAML").fill(text)
    await ui.sees('Did you mean "weather"?')
    await expect(ui.page.locator(".lib-wrong")).to_have_text("4")
    await ui.check("library-yaml")
    await ui.field("YAML").fill(text.replace("wether", "weather"))
    await ui.sees("No mistakes")
    assert await stored(admin, "agents/writer") == WRITER
    await ui.button("Save").click()
    await at_version(ui, 2)

    await ui.page.get_by_role("link", name="Versions").click()
    await expect(ui.page.locator("ins").first).to_have_text("+ instructions: Be kind.")
    await ui.check("library-versions")
    await submit(ui, "Roll back to version 1", "Roll back")
    await at_version(ui, 3)
    assert await stored(admin, "agents/writer") == WRITER

    await submit(ui, "Remove", "Remove")
    await ui.sees("This agent was removed")
    await submit(ui, "Roll back to version 2", "Roll back")
    await at_version(ui, 5)
    assert (await stored(admin, "agents/writer"))["delegates"] == ["weather"]


async def test_tenant_edits_its_own_agent_within_its_plan_and_markup_stays_text(make, serve, console):
    plans, tenants = {"basic": {"tools": ["add"]}}, {"acme": {"plan": "basic"}}
    admin = await serve(await make(agent("inner", tools=[add, recorder("wipe", [])]), plans=plans, tenants=tenants))
    acme = await admin.key_for("acme", "manage", "run")
    ui = await console(acme, "library")

    await ui.sees("No agents yet")
    await ui.check("library-empty")
    await expect(ui.button("New team")).to_have_count(0)
    await submit(ui, "New agent", "Create", Name="clerk", Title=MARKUP, Description=MARKUP, Instructions=MARKUP)
    await expect(ui.page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    await expect(ui.page.get_by_role("checkbox")).to_have_count(1)
    await ui.page.get_by_role("checkbox", name="add").check()
    await ui.button("Save").click()
    await at_version(ui, 2)
    await ui.check("library-agent")
    assert (await stored(acme, "agents/clerk"))["tools"] == ["add"]

    await acme.put("/v1/agents/clerk", {"title": MARKUP, "instructions": "Newer."})
    ui.expected.add(409)
    await ui.button("Save").click()
    await ui.sees("Somebody saved version 3")
    for page, part in (("library/agents/clerk?tab=versions", ".lib-diff"), ("library", ".lib-tile")):
        await ui.go(page)
        await expect(ui.page.locator(part)).to_contain_text('<b id="hacked">')
        await expect(ui.page.locator("#hacked")).to_have_count(0)

    operator = await console(admin, "library")
    await operator.field("Tenant").select_option("acme")
    await operator.page.get_by_role("link", name="Only acme").click()
    await operator.field("Title").fill("Clerk")
    await operator.button("Save").click()
    await at_version(operator, 4)
    assert (await stored(acme, "agents/clerk"))["title"] == "Clerk"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("title: a\ntitle: b", 2, "repeated"),
        ("title: a\n\tinstructions: b", 2, "not valid YAML"),
        ("instructions: a\ndocuments: [{file: notes.txt}]", 2, "only the app's own files"),
        ("instructions: a\n\ntools: [add]", 3, "does not grant"),
        ("- a list", 1, "expected keys and values"),
        ("tools: [" + "a," * 20_000 + "]", 1, "more than 10,000 values"),
        (f"title: &a {'x' * 1000}\ntools: [{'*a,' * 200}]", 2, "aliases expand"),
    ],
    ids=["repeated", "tab", "file", "plan", "list", "values", "aliases"],
)
async def test_tenants_yaml_is_held_to_the_rules(make, serve, text, line, words):
    admin = await serve(await make(agent("inner", tools=[add]), tenants={"acme": {}}))
    acme = await admin.key_for("acme", "manage")

    mistake = (await acme.put("/console/yaml/agents/mine", {"text": text})).json["mistake"]

    assert mistake["line"] == line and words in mistake["message"]
    assert (await acme.get("/v1/agents")).data == []


async def test_tenant_reaches_only_its_own_yaml(make, serve):
    admin = await serve(await make(agent("inner"), tenants={"acme": {}, "globex": {}}))
    await admin.put("/v1/agents/theirs?tenant=globex", WRITER)
    acme = await admin.key_for("acme", "manage")

    for path in ("agents/inner", "agents/theirs", "agents/theirs?version=1", "agents/theirs?tenant=globex", "mcp/x"):
        assert (await acme.get(f"/console/yaml/{path}")).status in (403, 404)
    assert (await acme.put("/console/yaml/workflows/x", {"text": ""})).status == 403
    assert (await acme.get("/console/choices")).status == 403
    assert "Be brief." in (await admin.get("/console/yaml/agents/theirs?tenant=globex")).json["text"]
