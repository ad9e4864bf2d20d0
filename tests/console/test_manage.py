from playwright.async_api import expect

from tests.support.browser import MARKUP
from tests.support.teams import agent

PRICED = {"prices": {"small": {"input": 200, "output": 400}}}
DAY = 86400


def tokens(rows):
    return sum(row["inputTokens"] + row["outputTokens"] for row in rows)


async def take_secret(ui):
    secret = await ui.page.locator("dialog pre").inner_text()
    await ui.button("Done").click()
    return secret


async def test_plan_tenant_and_key_are_made_and_the_key_works_until_revoked(make, serve, console, provider):
    provider.script(solo="Hello.")
    app = await make(agent("solo"), endpoint=PRICED, plans={"enterprise": {}}, tenants={"globex": {}})
    admin = await serve(app)
    ui = await console(admin, "plans")

    await ui.button("New plan").click()
    await ui.field("Name").fill("starter")
    await ui.field("Agents").select_option("Only these")
    await ui.field("Names of agents").fill("solo")
    await ui.field("Tokens").fill("500000")
    await ui.check("plan-form")
    await ui.button("Create").click()
    await ui.sees("500K tokens a month")
    await expect(ui.button("Edit enterprise")).to_have_count(0)
    await ui.button("Edit starter").click()
    await ui.field("Cost in dollars").fill("2.5")
    await ui.button("Save").click()
    await ui.sees("500K tokens or $2.50 a month")
    stored = {"agents": ["solo"], "quota": {"tokens": 500_000, "cost": 2.5, "per": "month"}}
    assert (await admin.get("/v1/plans/starter")).json["definition"] == stored
    await ui.check("plans")

    await ui.go("tenants")
    await ui.button("New tenant").click()
    await ui.field("Name").fill("acme")
    await ui.field("Title").fill(MARKUP)
    await ui.field("Plan").select_option("starter")
    await ui.check("tenant-form")
    await ui.button("Create").click()
    await ui.sees(MARKUP)
    await ui.check("tenants")

    await ui.go("keys")
    await ui.button("New key").click()
    await ui.field("Name").fill(MARKUP)
    await ui.field("For").select_option("acme")
    await ui.check("key-form")
    await ui.button("Create").click()
    theirs = admin.using(await take_secret(ui))
    run = await theirs.run("solo")
    assert (run["status"], run["tenant"]) == ("completed", "acme")
    await ui.button(f"Rotate {MARKUP}").click()
    await ui.field("The old key stops working").select_option("At once")
    await ui.button("Rotate").click()
    rotated = admin.using(await take_secret(ui))
    assert [(await each.get("/v1/me")).status for each in (theirs, rotated)] == [401, 200]
    await ui.sees("Expired")
    await ui.button(f"Revoke {MARKUP}").click()
    await ui.button("Revoke").click()
    await ui.sees("The key is revoked")
    assert (await rotated.get("/v1/me")).status == 401
    await ui.check("keys")

    await ui.go("plans")
    ui.expected.add(422)
    await ui.button("Remove starter").click()
    await ui.button("Remove").click()
    await expect(ui.page.get_by_role("alert")).to_contain_text("starter")

    await ui.go("audit")
    await ui.sees("Plan created")
    await ui.check("audit")


async def test_tenant_is_edited_without_loss_then_removed_and_erased(make, serve, console, provider):
    provider.script(solo="Hello.")
    admin = await serve(await make(agent("solo"), tenants={"globex": {}}))
    kept = {"agents": {"solo": {"description": "Theirs"}}, "limits": {"max_depth": 0}, "quota": {}}
    await admin.put("/v1/tenants/acme", {"title": "Acme", **kept})
    run = await admin.run("solo", tenant="acme")
    ui = await console(admin, "tenants")

    await ui.button("New tenant").click()
    await ui.field("Name").fill("acme")
    ui.expected.add(409)
    await ui.button("Create").click()
    await ui.sees("There is already one named")
    await ui.button("Cancel").click()
    await ui.button("Edit acme").click()
    await ui.field("Title").fill("Acme Travel")
    await ui.button("Save").click()
    await ui.sees("Version 2")
    assert (await admin.get("/v1/tenants/acme")).json["definition"] == {"title": "Acme Travel", **kept}

    await ui.button("Erase acme").click()
    await ui.field("Type its name to confirm").fill("acne")
    await ui.button("Erase for good").click()
    await ui.sees("Nothing was erased")
    await ui.button("Cancel").click()
    await ui.button("Remove acme").click()
    await ui.button("Remove").click()
    await expect(ui.field("Tenant").get_by_role("option")).to_have_text(["All tenants", "globex"])
    await ui.button("Erase by name").click()
    await ui.field("Tenant").fill("acme")
    await ui.field("Type its name to confirm").fill("acme")
    await ui.check("tenant-erase")
    await ui.button("Erase for good").click()
    await ui.sees("Erased, with 1 run.")
    assert (await admin.get(f"/v1/runs/{run['id']}")).status == 404


async def test_usage_is_charted_and_held_against_the_quota(make, serve, console, provider, clock):
    provider.script(concierge="Try Lisbon.", support="It is on its way.")
    tenants = {
        "acme": {"title": "Acme Travel", "plan": "pro", "billing_day": 15},
        "globex": {"title": "Globex", "quota": {"tokens": 24_000}},
        "initech": {"title": MARKUP},
    }
    plans = {"pro": {"quota": {"tokens": 50_000, "cost": 25}}}
    app = await make(agent("concierge"), agent("support"), endpoint=PRICED, plans=plans, tenants=tenants)
    for day in range(24):
        clock.advance(DAY)
        for rank, tenant in enumerate(tenants):
            words = (200 + 25 * day + 90 * ((day + rank) % 5)) // (rank + 1)
            await app.run(("concierge", "support")[(day + rank) % 2], "word " * words, tenant=tenant)
    admin = await serve(app)
    ui = await console(admin, "usage")

    used = tokens((await admin.get("/v1/usage?tenant=acme&since=2030-01-15")).data)
    meter = ui.page.get_by_role("meter", name="Tokens of acme")
    await expect(meter).to_have_attribute("aria-valuetext", f"{used:,} of 50,000")
    await ui.sees("Jan 15 to Feb 14")
    await ui.page.get_by_role("img", name="Jan 25:").focus()
    await ui.page.keyboard.press("ArrowLeft")
    that_day = tokens((await admin.get("/v1/usage?since=2030-01-24&until=2030-01-24")).data)
    await expect(ui.page.locator(".usage-tip")).to_contain_text(f"Jan 24{that_day:,}")
    await ui.check("usage")

    await ui.page.get_by_text("The chart as a table").click()
    await expect(ui.page.get_by_role("row", name="Jan 24")).to_be_visible()
    await ui.field("Measure").select_option("Cost")
    await ui.field("Group by").select_option("Agent")
    await ui.page.reload()
    await ui.sees("Cost a day, by agent")
    await expect(ui.page.get_by_role("list", name="Legend").get_by_role("listitem")).to_have_count(2)
    await ui.check("usage-cost")


async def test_tenant_sees_only_its_own_and_brings_a_provider_key(make, serve, console, provider):
    provider.script(solo="Hello.")
    admin = await serve(await make(agent("solo"), tenants={"acme": {"quota": {"tokens": 0}}, "globex": {}}))
    await (await admin.key_for("globex", name="globex backend")).run("solo")
    theirs = await admin.key_for("acme", "manage", name="acme backend")
    ui = await console(theirs, "usage")

    await ui.sees("No usage in the last 30 days")
    await expect(ui.page.get_by_role("article")).to_contain_text(["100% used"])
    await expect(ui.page.locator("body")).not_to_contain_text("globex")
    await ui.check("usage-empty")
    assert (await theirs.get("/console/quotas?tenant=globex")).status == 403
    assert (await (await admin.key_for("acme")).get("/console/quotas")).status == 403

    await ui.go("keys")
    await ui.sees("acme backend")
    await expect(ui.page.locator("body")).not_to_contain_text("globex")
    await ui.page.get_by_role("link", name="Provider keys").click()
    await ui.button("Add a provider key").click()
    await ui.field("Provider").fill("lab")
    await ui.field("Key").fill("a-key-of-our-own-1234")
    await ui.button("Save").click()
    await ui.sees("••••1234")
    await ui.check("provider-keys")
    await ui.button("Remove lab").click()
    await ui.button("Remove").click()
    await ui.sees("No provider keys")
