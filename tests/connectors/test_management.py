import pytest
from standardwebhooks import Webhook

from retinue.errors import Conflict, DefinitionError, InputError
from tests.support.commands import retinue
from tests.support.stores import holds
from tests.support.teams import agent

INBOUND = {"kind": "inbound", "name": "in", "target": "solo"}
OUTBOUND = {"kind": "outbound", "name": "out", "url": "https://hooks.example/x"}
CREDENTIAL = {"kind": "credential", "name": "shop", "origin": "https://shop.example", "secret": "sk-very-secret"}


@pytest.fixture
async def app(make):
    return await make(agent("solo"), agent("inner"), tenants={"acme": {}, "rival": {}})


async def test_tenant_pages_through_its_own_and_can_touch_no_other(app, serve):
    admin = await serve(app)
    acme, rival = [await admin.key_for(name, "manage", "run") for name in ("acme", "rival")]
    made = [(await acme.post("/v1/connectors", body)).json["connector"] for body in (INBOUND, OUTBOUND, CREDENTIAL)]
    operators = (await admin.post("/v1/connectors", OUTBOUND)).json["connector"]

    first = (await acme.get("/v1/connectors?limit=2")).json
    rest = (await acme.get(f"/v1/connectors?cursor={first['next']}")).data
    assert sorted(map(str, first["data"] + rest)) == sorted(map(str, made))
    assert ((await rival.get("/v1/connectors")).data, len((await admin.get("/v1/connectors")).data)) == ([], 4)
    assert (await rival.post("/v1/connectors", OUTBOUND | {"tenant": "acme"})).status == 403
    acts = ["GET ", "DELETE ", "GET /deliveries", "POST /deliveries/x/redeliver"]
    for act in [*acts, *(f"POST /{verb}" for verb in ("test", "rotate", "enable", "disable"))]:
        method, tail = act.split(" ")
        for which in (made[0]["id"], operators["id"], "out"):
            assert (await rival.send(method, f"/v1/connectors/{which}{tail}")).status == 404


async def test_secrets_are_in_no_later_answer_nor_the_store_and_changes_are_audited(app, serve):
    admin = await serve(app)
    bodies = [body | {"tenant": "acme"} for body in (INBOUND, OUTBOUND, CREDENTIAL)]
    made = [(await admin.post("/v1/connectors", body)).json for body in bodies]
    one = f"/v1/connectors/{made[1]['connector']['id']}"
    rotated = (await admin.post(f"{one}/rotate", {"grace": "1h"})).json
    shown = (await admin.get("/v1/connectors")).text + (await admin.delete(one)).text

    assert not await holds(*(each["secret"] for each in (*made[:2], rotated, CREDENTIAL)))
    assert made[2]["secret"] is None and "secret" not in shown
    actions = [each["action"] for each in (await admin.get("/v1/audit?tenant=acme")).data]
    assert actions == ["connector.removed", "connector.rotated", *["connector.added"] * 3]


async def test_inbound_connector_can_do_no_more_than_the_key_that_makes_it(app, serve):
    admin = await serve(app)
    manager = await admin.key_for("acme", "manage")
    bound = await admin.key_for("acme", "manage", "run", user="ann", context={"role": "clerk"})
    wide = (await admin.post("/v1/connectors", INBOUND | {"tenant": "acme", "name": "wide"})).json["connector"]

    assert (await manager.post("/v1/connectors", INBOUND)).status == 403
    assert (await bound.post("/v1/connectors", INBOUND | {"user": "bob"})).status == 403
    assert (await bound.post(f"/v1/connectors/{wide['id']}/rotate")).status == 403
    assert (await bound.post("/v1/connectors", INBOUND | {"target": "inner"})).status == 404
    own = (await bound.post("/v1/connectors", INBOUND | {"context": {"role": "boss"}})).json["connector"]
    assert (own["user"], own["context"]) == ("ann", {"role": "clerk"})


async def test_inbound_connector_ends_with_the_key_that_makes_it(app, serve, clock):
    admin = await serve(app)
    brief = await admin.key_for("acme", "manage", "run", expires="1h")
    lasting = await app.connectors.add(**INBOUND | {"name": "lasting"}, tenant="acme")
    new = (await brief.post("/v1/connectors", INBOUND | {"expires": "30d", "when": "false"})).json
    hook = admin.using(new["secret"])

    assert (await brief.post(f"/v1/connectors/{lasting.connector.id}/rotate")).status == 403
    assert (await hook.post(new["connector"]["path"])).status == 202
    clock.advance(3600)
    assert (await hook.post(new["connector"]["path"])).status == 401


async def test_private_address_is_reached_only_where_the_app_allows_it(app, make, serve, endpoint):
    where, acme = await endpoint(), await (await serve(app)).key_for("acme", "manage")

    literal = await acme.post("/v1/connectors", OUTBOUND | {"url": where.url})
    asking = await acme.post("/v1/connectors", OUTBOUND | {"url": where.url, "allowAddresses": ["127.0.0.1"]})
    await acme.post("/v1/connectors", OUTBOUND | {"url": where.url.replace("127.0.0.1", "localhost")})
    by_name = (await acme.post("/v1/connectors/out/test")).json
    assert literal.status == asking.status == 422 and "loopback" in literal.text
    assert not by_name["ok"] and "loopback" in by_name["message"] and not where.seen

    allowing = await make(connectors={"allow_addresses": ["127.0.0.1"]})
    assert (await allowing.connectors.test("out", tenant="acme")).ok and len(where.seen) == 1
    with pytest.raises(DefinitionError, match="not a host name"):
        await make(connectors={"allow_addresses": ["not one"]})


MISTAKES = [
    (INBOUND | {"name": "My Hook"}, "my-hook"),
    (INBOUND | {"kind": "sideways"}, "kind is one of"),
    (INBOUND | {"target": None}, 'needs its "target"'),
    (INBOUND | {"target": "sollo"}, "Did you mean"),
    (INBOUND | {"url": "https://a.example"}, 'has no "url"'),
    (INBOUND | {"auth": "password"}, "password"),
    (INBOUND | {"input": "{{ env.HOME }}"}, 'variable "env"'),
    (INBOUND | {"when": "payload.x =="}, "not a valid template"),
    (INBOUND | {"input": "x" * 30_000}, "20 KB"),
    (INBOUND | {"secret": "mine"}, "made for you"),
    (INBOUND | {"auth": "signature", "secret": "whsec_short"}, "24 to 64 bytes"),
    (OUTBOUND | {"events": ["node.token"]}, "one or more of"),
    (OUTBOUND | {"events": []}, "one or more of"),
    (OUTBOUND | {"url": "ftp://a.example/"}, "expected an address"),
    (OUTBOUND | {"url": "https://a.example:99999/"}, "expected an address"),
    (OUTBOUND | {"url": "https://a..example/"}, "expected an address"),
    (OUTBOUND | {"url": "https://1.2.3/"}, "expected an address"),
    (OUTBOUND | {"url": "https://me:pw@a.example/"}, "password"),
    (OUTBOUND | {"allow_addresses": ["not one"]}, "not a host name"),
    (CREDENTIAL | {"secret": None}, "needs its secret"),
    (CREDENTIAL | {"secret": "abcd\r\nX: y"}, "printable"),
    (CREDENTIAL | {"origin": "https://shop.example/v1"}, "no path"),
]


async def test_mistake_is_named_and_stores_nothing(app):
    for settings, said in MISTAKES:
        with pytest.raises(InputError, match=said):
            await app.connectors.add(**settings, tenant="acme")
    assert await app.connectors.list() == []


async def test_names_are_unique_and_numbers_are_limited_for_each_tenant(app):
    for n in range(20):
        await app.connectors.add(**OUTBOUND | {"name": f"n{n}"}, tenant="acme")
    with pytest.raises(Conflict, match="already 20"):
        await app.connectors.add(**OUTBOUND, tenant="acme")
    await app.connectors.add(**OUTBOUND, tenant="rival")
    with pytest.raises(Conflict, match='named "out"'):
        await app.connectors.add(**OUTBOUND, tenant="rival")


async def test_commands_add_list_test_rotate_and_remove(project, endpoint):
    project("agents:\n  solo: {instructions: hi}")
    where = await endpoint()
    added = await retinue("connector", "add", "outbound", "ops", "--url", where.url, "--allow-address", "127.0.0.1")
    rotated = await retinue("connector", "rotate", "ops")
    tested, listed = await retinue("connector", "test", "ops"), await retinue("connector", "list")
    removed, missing = await retinue("connector", "remove", "ops"), await retinue("connector", "test", "ops")

    assert added.out.startswith("whsec_") and added.out != rotated.out
    assert Webhook(rotated.out.strip()).verify(where.seen[0].body, where.seen[0].headers)["type"] == "connector.test"
    assert (tested.status, removed.out, missing.status) == (0, 'Removed "ops".\n', 2)
    assert where.url in listed.out and "whsec_" not in listed.out
