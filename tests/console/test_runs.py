import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from playwright.async_api import expect

from retinue import Step, Workflow, tool
from retinue.runtime import search
from retinue.testing import FakeClock, call
from tests.support.browser import MARKUP
from tests.support.provider import Says, forever
from tests.support.teams import add, agent, ask, once, recorder

TENANTS = {"acme": {}, "globex": {}}
PRICED = {"prices": {"small": {"input": 30, "output": 150}}}


@pytest.fixture
def clock():
    return FakeClock(datetime.now(UTC) - timedelta(hours=2))


def row(ui, name):
    return ui.page.get_by_role("treeitem").filter(has_text=name)


def details(ui):
    return ui.page.get_by_role("region", name="Details")


async def has_status(ui, status):
    await expect(ui.page.get_by_role("heading", level=1)).to_contain_text(status)


async def test_list_is_filtered_searched_and_paged(make, serve, console, provider, clock):
    provider.script(support="Done.", billing="Done.")
    admin = await serve(await make(agent("support"), agent("billing"), tenants=TENANTS, endpoint=PRICED))
    ui = await console(admin, "runs")
    await ui.sees("No runs yet")
    await admin.run("billing", "Why was I charged twice for the März invoice?", tenant="globex", user=MARKUP)
    for n in range(50):
        await admin.run(
            "support", f"Where is order {4400 + n}? It was due on Monday.", tenant="acme", user=f"u{n % 10}"
        )
        clock.advance(60)
    await admin.run("billing", MARKUP, tenant="acme", user="u1", limits={"max_model_calls": 0})
    rows = ui.page.locator("tbody tr")

    await ui.button("Refresh").click()
    await expect(rows).to_have_count(50)
    await ui.button("Show more").click()
    await expect(rows).to_have_count(52)
    await expect(rows.last).to_contain_text(MARKUP)
    await ui.field("User").fill("u1")
    await expect(rows).to_have_count(6)
    await ui.check("runs")
    await ui.field("Status").select_option("halted")
    await expect(rows).to_have_count(1)
    await ui.page.reload()
    await expect(rows).to_contain_text([MARKUP])
    await ui.field("Search").fill("MÄRZ charged")
    await ui.sees("No run matches")
    await ui.check("runs-no-match")
    await ui.button("Clear the filters").click()
    await ui.field("Search").fill("MÄRZ charged")
    await expect(rows).to_have_count(1)
    await rows.get_by_role("link").click()
    await has_status(ui, "billing Completed")


async def test_search_keeps_to_the_callers_runs_and_to_its_depth(make, serve, provider, monkeypatch):
    provider.script(solo="Done.")
    admin = await serve(await make(agent("solo", public=True), tenants=TENANTS))
    long = await admin.run(
        "solo", 'a "quoted"\nneedle ' + "é\x01" * 3000, tenant="acme", user="ana", conversation="c-7"
    )
    later = [await admin.run("solo", "hay", tenant="acme", user="bob") for _ in range(4)]
    ana, stranger = await admin.key_for("acme", user="ana"), await admin.key_for("globex", "manage")
    monkeypatch.setattr(search, "BATCH", 2)

    async def found(client, text, **more):
        return [run["id"] for run in (await client.get("/v1/runs", params={"search": text, **more})).data]

    for text in ('"quoted" NEEDLE', "c-7", "solo ana", long["id"], long["id"][-12:]):
        assert (await found(admin, text), await found(stranger, text)) == ([long["id"]], [])
    assert [await found(ana, text) for text in ("hay", later[0]["id"], "roster", "%", "\0")] == [[]] * 5
    assert await found(admin, "hay", limit=2, cursor=later[3]["id"]) == [later[2]["id"], later[1]["id"]]
    excerpt = (await ana.get("/v1/runs")).data[0]["excerpt"]
    assert excerpt.startswith('a "quoted" needle é') and len(excerpt) == 160
    monkeypatch.setattr(search, "DEPTH", 4)
    assert await found(admin, "needle") == []
    assert await found(admin, long["id"]) == await found(admin, "needle", user="ana") == [long["id"]]


async def test_waterfall_shows_nested_calls_and_their_details(make, serve, console, provider, clock):
    def after(seconds, step):
        return lambda _: (clock.advance(seconds), step)[1]

    @tool
    async def find_order(number: int) -> dict:
        clock.advance(0.6)
        return {"number": number, "carrier": "DHL", "status": "held at customs"}

    answer = "Order **4417** is held at customs. It should arrive on Friday, and we have refunded the shipping fee."
    provider.script(
        support=[after(1.1, ask("orders", "Find order 4417.")), after(0.8, ask("billing")), after(1.7, answer)],
        orders=once(after(0.7, call("find_order", number=4417)), after(0.9, "Held at customs.")),
        billing=after(1.2, "The fee is refunded."),
    )
    team = [agent("orders", "You track parcels.", tools=[find_order]), agent("billing")]
    admin = await serve(await make(agent("support", delegates=team), tenants=TENANTS, endpoint=PRICED))
    run = await admin.run("support", "Where is order 4417? It was due on Monday.", tenant="acme", user="ana")
    ui = await console(admin, f"runs/{run['id']}")
    rows = ui.page.get_by_role("treeitem")

    await expect(rows).to_have_count(10)
    await expect(rows.first).to_contain_text("support7.0 s")
    await expect(details(ui)).to_contain_text(f"Tokens{run['tokens']:,}Cost$0.0")
    await row(ui, "find_order").click()
    await expect(details(ui)).to_contain_text('"carrier": "DHL"')
    await ui.page.keyboard.press("ArrowDown")
    await expect(details(ui)).to_contain_text("You track parcels.")
    await expect(details(ui)).to_contain_text("Find order 4417.")
    await ui.check("run")
    await ui.page.keyboard.press("ArrowLeft")
    await ui.page.keyboard.press("ArrowLeft")
    await expect(rows).to_have_count(7)
    await ui.page.reload()
    await expect(row(ui, "find_order")).to_have_attribute("aria-selected", "true")


async def test_large_run_draws_only_the_rows_in_sight(make, serve, console):
    nodes = {"each": Step(map="params.all", tool=add, arguments={"a": "{{ item }}", "b": 1000})}
    admin = await serve(await make(Workflow(name="sums", params={"all": {"type": "array"}}, nodes=nodes)))
    run = await admin.run("sums", params={"all": list(range(100))})
    ui = await console(admin, f"runs/{run['id']}")

    await ui.page.get_by_role("tree").press("End")
    await expect(details(ui)).to_contain_text("1099")
    await expect(ui.page.get_by_role("treeitem", selected=True)).to_be_in_viewport()
    assert await ui.page.get_by_role("treeitem").count() < 50


async def test_halted_run_resumes_under_a_higher_limit_and_is_forked(make, serve, console, provider):
    log = []
    provider.script(solo=once(call("note", value=1), lambda _: f"Answer {len(provider.requests)}"))
    admin = await serve(await make(agent("solo", tools=[recorder("note", log)])))
    run = await admin.run("solo", limits={"max_model_calls": 1})
    ui = await console(admin, f"runs/{run['id']}")

    await ui.sees("Halted: max_model_calls")
    await ui.check("run-halted")
    await ui.button("Raise the limit").click()
    await ui.field("max_model_calls").fill("7")
    await ui.button("Resume").click()
    await has_status(ui, "Completed")
    assert (await admin.get(f"/v1/runs/{run['id']}")).json["limits"]["max_model_calls"] == 7

    await ui.page.get_by_role("link", name="Events").click()
    await ui.sees("run.completed")
    await ui.check("run-events")
    await ui.page.get_by_role("row").filter(has_text="run.resumed").get_by_role("button", name="Fork").click()
    await ui.check("run-fork")
    await ui.button("Fork").click()
    await ui.sees("Forked from")
    await ui.sees("Answer 3")
    assert run["id"] not in ui.page.url and log == [("note", 1)]


async def test_live_run_is_approved_in_place_streams_and_is_cancelled(make, serve, console, provider):
    provider.script(solo=[call("refund", value=5), Says("Refunded so far", then=forever)])
    admin = await serve(await make(agent("solo", tools=[recorder("refund", log := [], approval=True)])))
    ui = await console(admin, f"runs/{(await admin.run('solo'))['id']}")

    await has_status(ui, "Waiting")
    await ui.check("run-waiting")
    await ui.button("Approve").click()
    await row(ui, "lab:small").filter(has_text="running").click()
    await expect(details(ui)).to_contain_text("Refunded so far")
    await expect(ui.page.get_by_role("article")).to_have_count(0)
    await ui.button("Cancel run").click()
    await ui.button("Cancel the run").click()
    await has_status(ui, "Cancelled")
    assert log == [("refund", 5)]


async def test_markup_stays_text_and_a_tenant_sees_no_prompt(make, serve, console, provider):
    @tool
    async def fetch() -> str:
        return MARKUP

    provider.script(solo=once(call("fetch"), MARKUP))
    admin = await serve(await make(agent("solo", f"Secret. {MARKUP}", tools=[fetch]), tenants=TENANTS))
    run = await admin.run("solo", MARKUP, tenant="acme", user=MARKUP)
    ui = await console(admin, f"runs/{run['id']}")
    await row(ui, "lab:small").last.click()
    await expect(details(ui).get_by_text(MARKUP)).to_have_count(4)  # The reply, the prompt, the input and the result.
    await expect(ui.page.get_by_role("link", name=MARKUP)).to_be_visible()
    await ui.check("run-markup")

    for key in (await admin.key_for("acme", "admin"), await admin.key_for("acme", user=MARKUP)):
        theirs = await console(key, f"runs/{run['id']}")
        await row(theirs, "fetch").click()
        await theirs.page.keyboard.press("ArrowDown")
        await expect(details(theirs).get_by_text(MARKUP)).to_have_count(1)
        assert "Prompt" not in await details(theirs).inner_text()
        assert (await key.get(f"/console/runs/{run['id']}/prompt?seq=3")).status == 403
    theirs.expected.add(404)
    await theirs.go("runs/run_gone")
    await theirs.sees("There is no such run")


async def test_rebuilt_prompts_are_those_that_were_sent(make, serve, provider):
    provider.script(boss=once(ask("clerk")), clerk=once(call("add", a=1, b=2)))
    admin = await serve(await make(agent("boss", "In {{ context.city }}.", delegates=[agent("clerk", tools=[add])])))
    rebuilt = []
    for city in ("Oslo", "Lima"):
        run = await admin.run("boss", f"Hello from {city}", conversation="c", context={"city": city})
        path = f"/console/runs/{run['id']}/prompt?seq="
        events = (await admin.get(f"/v1/runs/{run['id']}/events")).events
        rebuilt += [(await admin.get(f"{path}{e['seq']}")).json for e in events if e["type"] == "model.started"]

    assert len(rebuilt) == 8
    for prompt, sent in zip(rebuilt, provider.requests, strict=True):
        assert (prompt["instructions"], prompt["maxOutputTokens"]) == (sent.system, sent.max_tokens)
        said = "".join(message["content"] or "" for message in sent.body["messages"][1:])
        assert "".join(message["text"] for message in prompt["messages"]).replace("\n", "") == said.replace("\n", "")
    answers = await asyncio.gather(*(admin.get(f"{path}{seq}") for seq in (0, 1, 9999)))
    assert [answer.status for answer in answers] == [404] * 3
