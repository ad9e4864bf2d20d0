import json
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from aiohttp import web

from retinue import Retinue
from retinue.errors import DefinitionError
from retinue.testing import call
from tests.support.provider import forever
from tests.support.teams import of_type, once

SECRET = "sk/acme+very=secret"
TEXT = {"type": "string"}


def write(provider, url, http, **entry):
    parameters = {"properties": {"id": TEXT, "note": TEXT, "tags": {"type": "array"}}}
    document = {
        "model": "lab:small",
        "providers": {"lab": {"base_url": provider.url}},
        "tools": [{"name": "shop", "parameters": parameters, "http": {"url": url, **http}, **entry}],
        "agents": {"clerk": {"instructions": "[clerk]", "tools": ["shop"]}},
        "tenants": {"acme": {}, "rival": {}},
    }
    Path("retinue.yaml").write_text(json.dumps(document, indent=1))


@pytest.fixture
async def shop(provider, endpoint):
    """Gives an app with one HTTP tool, the service behind it, and a way to have the model call it."""
    async with AsyncExitStack() as stack:

        async def start(answer=204, path="/orders", entry=None, **http):
            service = await endpoint(answer)
            write(provider, service.url + path, http, **(entry or {}))
            app = await stack.enter_async_context(Retinue.load())

            def use(tenant="acme", **arguments):
                provider.script(clerk=once(call("shop", **arguments), lambda request: request.last))
                return app.run("clerk", "go", tenant=tenant, user="ann")

            return app, service, use

        yield start


async def test_arguments_fill_the_path_and_the_query_as_data(shop):
    query, headers = {"account": "{{ tenant.name }}", "q": "{{ args.note }}"}, {"X-User": "{{ user }}"}
    _, service, use = await shop(
        lambda _: web.json_response({"state": "sent"}), "/orders/{{ args.id }}", query=query, headers=headers
    )
    run = await use(id="a b?c#%2e@é", note="x&account=rival{{ user }}", tags=[1, True], undeclared="1")
    await use(id="7")

    full, bare = service.seen
    assert full.target == (
        "/orders/a%20b%3Fc%23%252e%40%C3%A9?account=acme&q=x%26account%3Drival%7B%7B%20user%20%7D%7D&tags=1&tags=true"
    )
    assert (bare.target, bare.headers["x-user"]) == ("/orders/7?account=acme", "ann")
    assert json.loads(run.output) == {"state": "sent"} and full.headers["idempotency-key"].startswith(run.id)


@pytest.mark.parametrize(
    ("body", "sent"),
    [
        (None, {"note": '", "x": "', "tags": [1]}),
        ({"o": {"tags": "{{ args.tags }}", "id": "{{ args.id }}"}, "n": 1}, {"o": {"tags": [1]}, "n": 1}),
    ],
)
async def test_body_is_json_of_the_arguments_or_of_its_template(shop, body, sent):
    _, service, use = await shop(method="POST", body=body)
    assert "204" in (await use(note='", "x": "', tags=[1])).output
    assert (service.seen[0].json, service.seen[0].headers["content-type"]) == (sent, "application/json")


async def test_argument_cannot_leave_its_segment_or_its_header(shop):
    _, service, use = await shop(path="/orders/{{ args.id }}/items", headers={"X-Note": "{{ args.note }}"})
    attempts = [{"id": each} for each in ("..", ".", "", "..;", "../admin", "a\\b", "a/b", "a\n", "x" * 9000)]
    for arguments in [*attempts, {}, {"id": "1", "note": "a\r\nX-Admin: 1"}]:
        assert "Nothing was sent" in (await use(**arguments)).output
    assert service.seen == []


@pytest.mark.parametrize(
    ("owner", "acme_gets", "rival_gets"),
    [("tenant", "acmes", None), ("operator", "ours", "ours"), ("either", "acmes", "ours")],
)
async def test_operators_credential_is_used_only_where_the_file_says_so(shop, owner, acme_gets, rival_gets):
    app, service, use = await shop(credential={"name": "key", "owner": owner, "header": "X-Key"})
    await app.connectors.add("credential", "key", origin=service.url, secret="ours")
    await app.connectors.add("credential", "key", origin=service.url, secret="acmes", tenant="acme")
    await use("acme")
    rivals = await use("rival")
    assert [each.headers["x-key"] for each in service.seen] == [key for key in (acme_gets, rival_gets) if key]
    assert ("has no credential" in rivals.output) == (rival_gets is None)
    assert (await app.connectors.test("key")).ok == (owner != "tenant")


async def test_credential_goes_only_to_its_origin_and_follows_no_redirect(shop, endpoint):
    elsewhere = await endpoint()
    app, service, use = await shop(
        lambda _: web.Response(status=307, headers={"location": elsewhere.url}), credential="key"
    )
    await app.connectors.add("credential", "key", origin=service.url + "/", secret="first", tenant="acme")
    await app.connectors.add("credential", "key", origin=elsewhere.url, secret=SECRET, tenant="rival")
    await app.connectors.rotate("key", tenant="acme", secret=SECRET)

    assert "not followed" in (await use("acme")).output and "another origin" in (await use("rival")).output
    await app.connectors.disable("key", tenant="acme")
    assert "disabled" in (await use("acme")).output
    assert [each.headers["authorization"] for each in service.seen] == [f"Bearer {SECRET}"] and not elsewhere.seen


@pytest.mark.parametrize(("status", "kind"), [(200, "application/json"), (401, "application/json"), (500, "text/html")])
async def test_echoed_credential_is_redacted(shop, provider, caplog, status, kind):
    text = json.dumps({"pad": "x" * 965, "got": SECRET}).replace("/", "\\/")
    app, service, use = await shop(
        lambda _: web.Response(status=status, text=text, content_type=kind), credential="key"
    )
    await app.connectors.add("credential", "key", origin=service.url, secret=SECRET, tenant="acme")
    run = await use()
    everything = await run.export() + caplog.text + repr([request.raw for request in provider.requests])
    assert "[redacted]" in run.output and "acme+very" not in everything


def hang_up(request):
    request.transport.abort()
    return 200


@pytest.mark.parametrize(("method", "answer"), [("POST", hang_up), ("PUT", hang_up), ("DELETE", 504), ("POST", 303)])
async def test_hidden_outcome_waits_for_a_person_and_is_repeated_under_the_same_key(shop, method, answer):
    _, service, use = await shop(answer, method=method)
    run = await use()
    assert (run.status, run.approvals[0].reason, len(service.seen)) == ("waiting", "outcome_unknown", 1)
    service.answer = 200
    await run.approve(run.approvals[0].id)
    assert (await run.resume()).status == "completed"
    assert len({each.headers["idempotency-key"] for each in service.seen}) == 1


async def test_known_failure_goes_to_the_model(shop):
    _, service, use = await shop(lambda _: web.Response(status=422, text="no such order"), method="POST")
    assert "422. no such order" in (await use()).output
    await service.close()
    assert "Nothing was sent" in (await use()).output


async def test_answer_that_is_too_large_still_counts_as_done(shop):
    _, _, use = await shop(lambda _: web.Response(text="x" * 5000), method="POST", max_size_kb=1)
    run = await use()
    assert "limit of 1 KB" in run.output and of_type(await run.events(), "tool.completed")


async def test_approval_idempotent_and_timeout_are_as_for_any_tool(shop):
    entry = {"approval": True, "idempotent": True, "timeout": 0.05}
    _, service, use = await shop(lambda _: forever(), entry=entry, method="POST")
    run = await use()
    assert (run.approvals[0].reason, service.seen) == ("required", [])
    await run.approve(run.approvals[0].id)
    assert of_type(await (await run.resume()).events(), "tool.failed")[0].reason == "timeout"


@pytest.mark.parametrize(
    ("url", "http", "said"),
    [
        ("https://{{ args.id }}.example/", {}, "host written out"),
        ("https://a.example{{ args.id }}", {}, "host written out"),
        ("https://a.example:{{ args.id }}/", {}, "host written out"),
        ("https://a.example/{id}", {}, "args.name"),
        ("https://a.example/?x=1", {}, '"query"'),
        ("https://a.example/{{ args.idd }}", {}, 'Did you mean "id"'),
        ("https://a.example/", {"headers": {"Host": "b"}}, "set for you"),
        ("https://a.example/", {"headers": {"X": "{{ secrets.x }}"}}, 'variable "secrets"'),
        ("https://a.example/", {"body": {}}, "GET has no body"),
    ],
)
async def test_mistake_is_reported_at_load_with_its_line(provider, url, http, said):
    write(provider, url, http)
    with pytest.raises(DefinitionError, match=rf"retinue.yaml:\d+: .*{said}"):
        Retinue.load()
