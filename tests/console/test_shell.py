import json

from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from retinue import Approval, Principal
from retinue.server import Server
from retinue.testing import call
from retinue.tools.ask_user import ask_user
from tests.support.browser import MARKUP
from tests.support.commands import spawn
from tests.support.provider import Says, forever
from tests.support.served import Client, on_a_port
from tests.support.teams import agent, ask, once, recorder

TENANTS = {"acme": {}, "globex": {}}


async def test_key_becomes_a_cookie_that_scripts_cannot_read(make, serve, console):
    admin = await serve(await make(agent("solo")))
    ui = await console(admin, "approvals", signed_in=False)
    ui.expected.add(401)

    await ui.field("API key").fill("rtn_wrong")
    await ui.page.keyboard.press("Enter")
    await ui.sees("The key is not valid")
    await ui.check("sign-in")
    await ui.field("API key").fill(admin.key)
    await ui.button("Sign in").click()
    await ui.sees("Nothing is waiting")
    await ui.check("approvals-empty")

    (cookie,) = await ui.page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict") and admin.key not in cookie["value"]
    assert admin.key not in await ui.page.evaluate("document.cookie + JSON.stringify([localStorage, sessionStorage])")
    await ui.button("Sign out").click()
    await ui.sees("API key")
    stolen = {"cookie": f"{cookie['name']}={cookie['value']}"}
    assert (await admin.using(None).get("/v1/me", headers=stolen)).status == 401


async def test_first_start_prints_a_link_that_works_once(project, console):
    project("agents: {solo: {}}")
    process = await spawn("serve", "--port", "0", "--json")
    try:
        said = json.loads(await process.stdout.readline())
        client, page = Client(None, said["url"]), said["link"].partition("#/")[2]
        first = await console(client, page, signed_in=False)
        await first.sees("Operator")
        assert "link" not in first.page.url

        second = await console(client, "", signed_in=False)
        second.expected.add(401)
        await second.page.goto("about:blank")
        await second.go(page)
        await second.sees("That link has been used")
        await first.page.close()
    finally:
        process.kill()
        await process.communicate()


async def test_session_changes_nothing_from_another_page_and_ends_with_its_key(make, serve, clock):
    admin = await serve(await make(agent("solo")), cors=["https://shop.example"])
    own, nobody = {"retinue-console": "1"}, admin.using(None)

    async def sign_in(key):
        answer = await nobody.post("/console/session", {"key": key}, headers=own)
        return {"cookie": answer.headers["set-cookie"].partition(";")[0]}

    assert (await nobody.post("/console/session", {"key": admin.key})).status == 403
    cookie, flip = await sign_in(admin.key), {"on": False}
    for headers, status in [
        ({}, 403),
        (own | {"origin": "https://shop.example"}, 403),
        (own | {"sec-fetch-site": "same-site"}, 403),
        (own, 200),
    ]:
        assert (await nobody.post("/v1/kill-switch", flip, headers=cookie | headers)).status == status
    assert "default-src 'none'" in (await nobody.get("/")).headers["content-security-policy"]
    assert (await nobody.get("/console/static/..%2Fshell.py")).status == 404

    brief = await sign_in((await admin.key_for(expires="1h")).key)
    clock.advance(3601)
    assert [(await nobody.get("/v1/me", headers=each)).status for each in (brief, cookie)] == [401, 200]
    clock.advance(12 * 3600)
    assert (await nobody.get("/v1/me", headers=cookie)).status == 401


async def test_nested_call_is_approved_edited_or_denied_from_the_inbox(make, serve, console, provider):
    log = []
    provider.script(
        boss=once(ask("clerk")), clerk=once(call("refund", value=5)), desk=once(call("ask_user", question=MARKUP))
    )
    clerk = agent("clerk", tools=[recorder("refund", log, approval=Approval(expires="4h"))])
    admin = await serve(await make(agent("boss", delegates=[clerk]), agent("desk", tools=[ask_user]), tenants=TENANTS))
    runs = [await admin.run(target, tenant="acme", user="ana") for target in ("boss", "boss", "boss", "desk")]
    ui = await console(admin, "approvals")
    cards = ui.page.get_by_role("article")
    await expect(cards.first).to_contain_text("bossclerkrefund")
    await ui.check("approvals")

    await cards.first.get_by_role("button", name="Approve").click()
    await expect(cards).to_have_count(3)
    await cards.first.get_by_role("button", name="Edit").click()
    await ui.field("Arguments").fill('{"value": 2}')
    await ui.check("approvals-edit")
    await ui.button("Approve").click()
    await expect(cards).to_have_count(2)
    await cards.first.get_by_role("button", name="Deny").click()
    await ui.button("Deny").click()
    await expect(cards).to_have_count(1)
    await ui.field(MARKUP).fill("Lisbon")
    await ui.button("Answer").click()
    await ui.sees("Nothing is waiting")

    ends = [(await admin.get(f"/v1/runs/{run['id']}/events?until=end")).events[-1]["type"] for run in runs]
    assert ends == ["run.completed"] * 4 and sorted(log) == [("refund", 2), ("refund", 5)]


async def test_long_number_and_typed_answer_survive_the_inbox(make, serve, console, provider):
    log, number = [], 1234567890123456789
    provider.script(solo=once([call("refund", value=number), call("ask_user", question="Which city?")]))
    admin = await serve(await make(agent("solo", tools=[recorder("refund", log, approval=True), ask_user])))
    run = await admin.run("solo")
    ui = await console(admin, "approvals")

    await ui.sees(str(number))
    await ui.field("Which city?").fill("Lisbon")
    await ui.button("Edit").click()
    await ui.button("Approve").click()
    await expect(ui.page.get_by_role("article")).to_have_count(1)
    await expect(ui.field("Which city?")).to_have_value("Lisbon")
    await ui.button("Answer").click()

    await admin.get(f"/v1/runs/{run['id']}/events?until=end")
    assert log == [("refund", number)]


async def test_operator_switches_tenants_and_a_tenant_sees_its_own(make, serve, console, provider):
    provider.script(clerk=once(call("refund")))
    admin = await serve(await make(agent("clerk", tools=[recorder("refund", [], approval=True)]), tenants=TENANTS))
    await admin.run("clerk", tenant="acme")
    ui, theirs = await console(admin, "approvals"), await console(await admin.key_for("globex", "approve"), "approvals")

    await expect(ui.page.get_by_role("article")).to_have_count(1)
    await ui.field("Tenant").select_option("globex")
    await ui.sees("Nothing is waiting")
    await theirs.sees("Nothing is waiting")
    await expect(theirs.page.get_by_role("navigation").get_by_role("link")).to_have_text(["Runs", "Approvals"])
    await expect(theirs.button("Kill switch")).to_have_count(0)


async def test_kill_switch_halts_a_run_from_any_page(make, serve, console, provider):
    provider.script(solo=[Says("...", then=forever)])
    admin = await serve(await make(agent("solo")))
    run = (await admin.post("/v1/runs", {"target": "solo", "input": "hi"})).json
    ui = await console(admin, "approvals")

    await ui.button("Kill switch").click()
    await ui.field("Reason").fill(MARKUP)
    await ui.check("kill-switch")
    await ui.button("Turn on").click()
    await ui.sees("The kill switch is on for everything")
    await ui.check("kill-switch-on")

    assert (await admin.get(f"/v1/runs/{run['id']}/events")).events[-1]["reason"] == "kill_switch"
    await ui.button("Turn off").click()
    await expect(ui.page.get_by_role("region", name="Kill switches")).to_be_hidden()


async def test_console_works_where_it_is_mounted_under_the_apps_own_sign_in(make, console):
    server = Server(await make(agent("solo")), auth=lambda _: Principal(user="ana"))
    async with server, on_a_port(Starlette(routes=[Mount("/agents", server)])) as client:
        ui = await console(Client(None, f"{client.url}/agents"), "approvals", signed_in=False)
        await ui.sees("Nothing is waiting")
        await ui.page.close()


async def test_markdown_has_no_raw_html_and_fetches_nothing(make, serve, console):
    ui = await console(await serve(await make(agent("solo"))), "approvals")
    render = "async (text) => (await import('./console/static/markdown.js')).markdown(text).innerHTML"
    cases = {
        "**a** *b* `<c>` a_b_c": "<p><strong>a</strong> <em>b</em> <code>&lt;c&gt;</code> a_b_c</p>",
        "<b>x</b> [y](javascript:alert)": "<p>&lt;b&gt;x&lt;/b&gt; [y](javascript:alert)</p>",
        "1. a\n   - b\n2. c": '<ol start="1"><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol>',
        "```js\n<i>\n": '<pre tabindex="0" class="code">&lt;i&gt;\n</pre>',
    }

    assert {text: await ui.page.evaluate(render, text) for text in cases} == cases
    image = await ui.page.evaluate(render, "![cat](https://pictures.example/cat.png)")
    assert "<img" not in image and ">Image: cat</a>" in image
    assert "<td>2</td>" in await ui.page.evaluate(render, "a | b\n--|--\n1 | 2")
    assert await ui.page.evaluate(render, ">" * 5000 + "**[" * 5000)
