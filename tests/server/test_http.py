import asyncio

import pytest
from fastapi import FastAPI

from retinue import InputError, Principal, Retinue
from retinue.server import Server
from retinue.server.bodies import MAX_BYTES, MAX_UPLOAD_BYTES
from tests.support.served import on_a_port
from tests.support.teams import agent

START = {"target": "solo", "input": "hi"}


@pytest.fixture
async def api_client(make, serve):
    return await serve(await make(agent("solo")))


@pytest.mark.parametrize(
    "path, body, error",
    [
        ("/v1/runs", b"{nope", (400, "bad_json")),
        ("/v1/runs", b'{"target": "\xff"}', (400, "bad_json")),
        ("/v1/runs", b'{"target": "solo", "imput": "hi"}', (422, "invalid")),
        ("/v1/runs", b'{"target": "solo", "input": " "}', (422, "invalid")),
        ("/v1/runs?wait=perhaps", b"{}", (422, "invalid")),
        ("/v1/runs", b'{"context": ' + b'{"a":' * 60 + b"1" + b"}" * 61, (413, "too_large")),
        ("/v1/runs", b"[" * 10**6, (413, "too_large")),
        ("/v1/runs", b"[" + b"[]," * 10**6 + b"[]]", (413, "too_large")),
        ("/v1/runs", b"[" + b",".join([b"[" * 40 + b"]" * 40] * 2000) + b"]", (413, "too_large")),
        ("/v1/keys", b" " * (MAX_BYTES + 1), (413, "too_large")),
        ("/v1/nothing", b"", (404, "not_found")),
        ("/v1/me", b"", (405, "method_not_allowed")),
    ],
    ids=lambda value: repr(value)[:24],
)
async def test_bad_request_gets_the_one_error_shape(api_client, path, body, error):
    async def chunks():
        yield body

    assert (await api_client.post(path, data=chunks())).error == error


async def test_body_that_is_declared_too_large_is_refused_unread(api_client):
    host, port = api_client.url.removeprefix("http://").split(":")
    reader, writer = await asyncio.open_connection(host, port)
    head = f"POST /v1/runs HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {api_client.key}\r\n"
    writer.write(f"{head}Content-Length: {MAX_UPLOAD_BYTES + 1}\r\n\r\n".encode())

    assert b" 413 " in await reader.readline()
    writer.close()


async def test_body_with_a_byte_order_mark_reads_like_a_clean_one(api_client, provider):
    provider.script(solo="ok")
    body = '\ufeff{"target": "solo",\r\n "input": "olá"}\r\n'.encode()

    assert (await api_client.post("/v1/runs?wait=true", data=body)).json["input"] == "olá"


async def test_openapi_describes_the_routes(api_client):
    document = (await api_client.get("/openapi.json")).json
    start = document["paths"]["/v1/runs"]["post"]

    assert {p["name"] for p in start["parameters"]} == {"wait", "stream", "Idempotency-Key"}
    assert "ifBusy" in document["components"]["schemas"]["NewRun"]["properties"]
    names = [operation["operationId"] for path in document["paths"].values() for operation in path.values()]
    assert len(names) == len(set(names))


async def test_parts_are_mounted_in_the_users_app_under_its_own_sign_in(provider):
    provider.script(solo="ok")
    app = Retinue([agent("solo")], model="lab:m", providers={"lab": {"base_url": provider.url}}, tenants={"acme": {}})

    async def auth(request):
        user = request.cookies.get("user")
        return Principal("acme", user) if user else None

    server = Server(app, auth=auth, parts=["runs"])
    site = FastAPI(lifespan=server.lifespan)
    site.mount("/agents", server)

    async with on_a_port(site, "on") as client:
        signed = {"cookie": "user=u1"}
        assert (await client.post("/agents/v1/runs", START)).status == 401
        assert (await client.post("/agents/v1/runs?wait=true", START, headers=signed)).json["output"] == "ok"
        assert (await client.get("/agents/v1/keys", headers=signed)).status == 404
        forged = await client.post("/agents/v1/runs", START, headers=signed | {"origin": "http://127.0.0.1:1"})
        assert forged.error == (403, "forbidden")


async def test_server_that_was_not_entered_says_so(make):
    async with on_a_port(Server(await make(agent("solo")))) as client:
        assert "lifespan" in (await client.get("/healthz")).text
    with pytest.raises(InputError, match='Did you mean "runs"'):
        Server(await make(agent("solo")), parts=["run"])


async def test_cors_is_closed_unless_configured(make, serve):
    asking = {"origin": "https://shop.example", "access-control-request-method": "POST"}
    closed = await serve(await make(agent("solo")))
    opened = await serve(await make(agent("solo")), cors=["https://shop.example"])

    assert "access-control-allow-origin" not in (await closed.send("OPTIONS", "/v1/runs", headers=asking)).headers
    allowed = await opened.send("OPTIONS", "/v1/runs", headers=asking)
    assert allowed.headers["access-control-allow-origin"] == "https://shop.example"
