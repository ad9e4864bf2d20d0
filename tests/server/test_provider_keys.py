import pytest

from retinue import RetinueError
from retinue.runtime.vault import VARIABLE
from tests.support.provider import Status
from tests.support.stores import holds, query
from tests.support.teams import agent

OURS, THEIRS = "sk-the-operators-0123456789", "sk-acmes-own-key-0123456789"


@pytest.fixture
def open_app(make, monkeypatch):
    monkeypatch.setenv("LAB_KEY", OURS)
    return lambda: make(agent("solo"), endpoint={"api_key_env": "LAB_KEY"}, tenants={"acme": {}, "other": {}})


@pytest.mark.every_api
async def test_tenants_key_is_used_for_its_own_calls_only(open_app, serve, provider, tmp_path):
    provider.script(solo="ok")
    admin = await serve(await open_app())
    acme = await admin.key_for("acme", "run", "manage")

    assert (await acme.put("/v1/provider-keys/lab", {"key": f" {THEIRS}\r\n"})).json["hint"] == "6789"
    await acme.run("solo")
    await admin.run("solo", tenant="other")
    assert THEIRS not in (await acme.get("/v1/provider-keys")).text
    assert not await holds(THEIRS)
    await acme.delete("/v1/provider-keys/lab")
    await acme.run("solo")

    sent = [str(list(request.headers.values())) for request in provider.requests]
    assert [(THEIRS in each, OURS in each) for each in sent] == [(True, False), (False, True), (False, True)]


async def test_tenant_with_a_key_needs_none_from_the_operator_and_its_echo_is_redacted(open_app, provider, monkeypatch):
    provider.script(solo=Status(401, {"message": f"bad key {THEIRS}"}))
    monkeypatch.delenv("LAB_KEY")
    await (await open_app()).provider_keys.set("acme", "lab", THEIRS)

    run = await (await open_app()).run("solo", "hi", tenant="acme")

    assert "bad key [redacted]" in run.explanation and THEIRS not in await run.export()


async def test_rate_limit_on_a_tenants_key_holds_nobody_else_back(open_app, provider):
    app = await open_app()
    await app.provider_keys.set("acme", "lab", THEIRS)
    provider.script(solo=Status(429, {"message": "slow down"}, {"retry-after": "60"}))

    await app.run("solo", "hi", tenant="acme", limits={"max_model_calls": 1})

    now = app.host.clock.now().timestamp()
    assert app.host.models.gate("lab:small", {"lab": THEIRS}).is_down(now)
    assert not app.host.models.gate("lab:small").is_down(now)


async def test_key_opens_only_under_its_secret_key_and_for_its_tenant(open_app, provider, monkeypatch, tmp_path):
    provider.script(solo="ok")
    monkeypatch.setenv(VARIABLE, "old" * 11)
    await (await open_app()).provider_keys.set("acme", "lab", THEIRS)
    assert not list(tmp_path.glob(".retinue/*.key"))

    monkeypatch.setenv(VARIABLE, "new" * 11)
    with pytest.raises(RetinueError, match=VARIABLE):
        await (await open_app()).run("solo", "hi", tenant="acme")
    monkeypatch.setenv(VARIABLE, f"{'new' * 11},{'old' * 11}")
    assert (await (await open_app()).run("solo", "hi", tenant="acme")).output == "ok"

    await query("UPDATE provider_keys SET tenant = 'other'")
    with pytest.raises(RetinueError, match="was encrypted under"):
        await (await open_app()).run("solo", "hi", tenant="other")
    assert len(provider.requests) == 1


async def test_erasing_a_tenant_removes_its_keys(open_app):
    app = await open_app()
    await app.provider_keys.set("acme", "lab", THEIRS)

    await app.erase("acme")

    assert await app.provider_keys.list("acme") == []
