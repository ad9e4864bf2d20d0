import asyncio
import base64
import re

import pytest
from playwright.async_api import expect

from retinue import Workflow, tool
from retinue.testing import call
from retinue.tools.ask_user import ask_user
from tests.support.browser import MARKUP
from tests.support.provider import Says, Status, forever
from tests.support.teams import agent, ask, once, recorder, transfer

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
TENANTS = {"acme": {}, "globex": {}}
ANSWER = """Order **A-1042** was charged twice, and the second charge has been refunded.

- **Refund:** $49.00, back on the card within 3 to 5 days
- **Delivery:** on its way, and due on Thursday"""


async def say(ui, text):
    await ui.field("Message").fill(text)
    await ui.page.keyboard.press("Enter")
    await expect(ui.field("Message")).to_have_value("")


async def stand(ui, *statuses):
    await expect(ui.page.locator(".pg-footer .badge")).to_have_text(list(statuses))


async def lit(ui, name, state):
    await expect(ui.page.locator(f".graph [data-name={name}]")).to_have_attribute("data-state", state)


async def test_tokens_come_before_the_end_and_a_reload_loses_nothing(make, serve, console, provider):
    finish = asyncio.Event()
    long = "\n\n".join(f"Line {number}." for number in range(60))
    provider.script(solo=["Hello there.", Says(long, then=finish.wait)])
    ui = await console(await serve(await make(agent("solo"))))
    thread = ui.page.get_by_role("region", name="Transcript")

    await say(ui, "Hi")
    await stand(ui, "Completed")
    await say(ui, "Count")
    await expect(thread.get_by_text("Line 59.")).to_be_in_viewport()
    await ui.page.reload()
    await expect(thread.get_by_text("Line 59.")).to_be_in_viewport()
    await stand(ui, "Completed", "Running")
    await expect(thread.locator(".markdown p")).to_have_text(["Hello there.", *long.split("\n\n")])

    await thread.evaluate("(element) => element.scrollTo(0, 0)")
    finish.set()
    await stand(ui, "Completed", "Completed")
    await expect(thread.get_by_text("Hello there.")).to_be_in_viewport()
    await ui.button("Jump to the latest").click()
    await expect(thread.get_by_text(re.compile(r"\d+ tokens")).last).to_be_in_viewport()
    await expect(thread.get_by_role("link").last).to_have_attribute("href", re.compile("#/runs/.+"))
    assert b"Hello there." in provider.requests[-1].raw


async def test_operator_chooses_a_tenant_and_approves_a_nested_call(make, serve, console, provider):
    log = []
    provider.script(
        support=once([ask("billing", "Check A-1042 for a double charge"), ask("shipping", "Find A-1042")], ANSWER),
        billing=once(call("refund", value=49), "Refunded the second charge."),
        shipping=once(call("track_parcel", value=1042), "It is due on Thursday."),
    )
    billing = agent("billing", tools=[recorder("refund", log, approval=True)])
    shipping = agent("shipping", tools=[recorder("track_parcel", [])])
    support = agent("support", delegates=[billing, shipping], description="Answers customers about their orders.")
    ui = await console(await serve(await make(support, tenants=TENANTS)), "playground?target=support")
    await ui.sees("Who is this run for?")
    await ui.check("playground-tenant")
    await ui.button("acme").click()
    await ui.sees("Send a message to start.")
    await ui.check("playground-empty")

    await say(ui, "I was charged twice for order A-1042, and it has not arrived. Can you help?")
    await stand(ui, "Waiting")
    await lit(ui, "billing", "waiting")
    await expect(ui.page.get_by_role("list", name="Agents and tools")).to_contain_text("track_parcel")
    await ui.check("playground-approval")
    assert log == []
    await ui.button("Approve").click()
    await stand(ui, "Completed")
    await ui.check("playground")
    assert log == [("refund", 49)]


async def test_transfer_shows_who_answers_and_what_it_cost(make, serve, console, provider):
    provider.script(desk=[transfer("billing")], billing=["Billing here."])
    prices = {"small": {"input": 10, "output": 10}}
    admin = await serve(await make(agent("desk", transfers=[agent("billing")]), endpoint={"prices": prices}))
    ui = await console(admin, "playground?target=nobody")
    await ui.sees("There is no such target")
    await ui.field("Target").select_option("desk")

    await say(ui, "My invoice")
    await stand(ui, "Completed")
    await ui.sees("desk handed over to billing")
    await lit(ui, "billing", "completed")
    (run,) = (await admin.get("/v1/runs")).data
    await expect(ui.page.locator(".pg-footer")).to_contain_text(f"{run['tokens']} tokens$")
    shown = re.search(r"\$([\d.]+)", await ui.page.locator(".pg-footer").inner_text())[1]
    assert float(shown) == pytest.approx(float(run["cost"]), abs=0.0001) and float(shown) > 0


async def test_params_make_a_form_and_the_graph_lights_up(make, serve, console, provider):
    finish = asyncio.Event()
    provider.script(researcher=["Three sources agree."], writer=[Says("Tides are predictable", then=finish.wait)])
    report = Workflow(
        name="report",
        params={
            "topic": {"type": "string"},
            "words": {"type": "integer", "default": 200},
            "tone": {"enum": ["plain", "formal"], "default": "plain"},
            "cite": {"type": "boolean", "default": False},
        },
        nodes={
            "research": {"agent": "researcher", "prompt": "Research {{ params.topic }}"},
            "draft": {"needs": ["research"], "agent": "writer"},
            "publish": {"needs": ["draft"], "value": "{{ params.words + 1 }} {{ params.tone }} words"},
        },
    )
    ui = await console(await serve(await make(agent("researcher"), agent("writer"), report)))
    await ui.field("Target").select_option("report")
    await ui.field("Topic").fill("Tidal power")
    await ui.field("Tone").select_option("formal")
    await ui.button("Run").click()

    await ui.sees("Tides are predictable")
    for name, state in {"research": "completed", "draft": "running", "publish": ""}.items():
        await lit(ui, name, state)
    await expect(ui.page.locator(".pg-asked")).not_to_contain_text("{")
    await ui.check("playground-workflow")
    await ui.page.reload()
    finish.set()
    await lit(ui, "publish", "completed")
    await expect(ui.page.locator(".pg-turn > .pg-reply")).to_contain_text("201 formal words")
    assert b"Research Tidal power" in provider.of("researcher")[0].raw


async def test_run_is_steered_stopped_and_stepped(make, serve, console, provider):
    log, go_on = [], asyncio.Event()
    first = Says("Looking.", [call("look")], then=go_on.wait)
    provider.script(solo=[first, Says("Bien", then=forever), call("look", value=2), "Stepped to the end."])
    admin = await serve(await make(agent("solo", tools=[recorder("look", log)]), tenants=TENANTS))
    ui = await console(await admin.key_for("acme"))

    await say(ui, "Look it up")
    await ui.sees("Looking.")
    await ui.field("Message").fill("In French")
    await ui.button("Steer").click()
    await ui.sees("before its next reply")
    go_on.set()
    await ui.sees("Bien")
    await ui.sees("Steered")
    assert b"In French" in provider.requests[-1].raw
    await ui.button("Stop").click()
    await stand(ui, "Cancelled")
    await ui.sees("Bien")

    await ui.button("Run it again, step by step").click()
    await stand(ui, "Cancelled", "Paused")
    await ui.button("Step").click()
    await ui.sees("Paused after a model call by solo")
    assert (len(provider.requests), len(log)) == (3, 1)
    await ui.check("playground-paused")
    await expect(ui.button("Step")).to_be_focused()
    await ui.page.keyboard.press("Enter")
    await ui.sees("Paused after the call to look")
    await ui.button("Continue").click()
    await ui.sees("Stepped to the end.")
    assert log == [("look", 0), ("look", 2)]


async def test_end_user_attaches_an_image_and_answers_a_question(make, serve, console, provider):
    provider.script(solo=once(call("ask_user", question="Which corner?"), "A green dot."))
    admin = await serve(await make(agent("solo", tools=[ask_user]), tenants=TENANTS))
    ui = await console(await admin.key_for("acme", user="ana"))
    chooser = ui.page.locator("input[type=file]")

    await chooser.set_input_files({"name": "notes.txt", "mimeType": "text/plain", "buffer": b"hi"})
    await ui.sees("notes.txt cannot be attached")
    await chooser.set_input_files({"name": "dot.png", "mimeType": "image/png", "buffer": PNG})
    await ui.sees("dot.png")
    await say(ui, "What is this?")
    await ui.field("Which corner?").fill("The top one")
    await ui.check("playground-question")
    await ui.button("Answer").click()
    await stand(ui, "Completed")
    await ui.page.reload()

    await ui.sees("A green dot.")
    await expect(ui.page.get_by_alt_text("dot.png")).to_have_js_property("naturalWidth", 1)
    await expect(ui.page.locator(".pg-footer")).not_to_contain_text("token")
    assert base64.b64encode(PNG) in provider.requests[0].raw


async def test_halted_and_failed_runs_say_why_and_markup_stays_text(make, serve, console, provider):
    @tool
    async def fetch() -> str:
        return MARKUP

    provider.script(solo=[call("fetch"), MARKUP, Status(400, {"message": "No such model"}), "Back again."])
    admin = await serve(await make(agent("solo", title=MARKUP, tools=[fetch], limits={"max_model_calls": 1})))
    ui = await console(admin)
    await expect(ui.page.locator(".pg-welcome h2")).to_have_text(MARKUP)

    await say(ui, MARKUP)
    await ui.sees("Halted: max model calls")
    await ui.check("playground-halted")
    await ui.button("Raise the limit").click()
    await ui.button("Resume").click()
    await stand(ui, "Completed")
    await ui.page.locator(".pg-tool summary").click()
    for part in (".pg-asked", ".pg-reply", ".pg-tool"):
        await expect(ui.page.locator(part)).to_contain_text(MARKUP)
    await say(ui, "Again")
    await ui.sees("No such model")
    await ui.check("playground-failed")
    await ui.button("Try again").click()
    await stand(ui, "Completed", "Failed", "Completed")
    await expect(ui.page.locator("#hacked")).to_have_count(0)
