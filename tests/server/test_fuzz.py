"""Schemathesis, over the server's own OpenAPI document. For a deeper search, set FUZZ_EXAMPLES and FUZZ_SEED."""

import asyncio
import os
import re
import socket
from urllib.parse import urlsplit

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from retinue import Workflow
from retinue.testing import ScriptedModel, call, override
from tests.memory.embedders import WordEmbedder
from tests.support.teams import agent, recorder

EXAMPLES, SEED = int(os.environ.get("FUZZ_EXAMPLES", 6)), int(os.environ.get("FUZZ_SEED", 0))
# These ask an MCP server, or make, test or redeliver a connector.
REACHES_OUT = re.compile(r"GET /v1/mcp-servers/.*/tools|(?!GET)\w+ .*(connector|deliver|hook)")


@pytest.fixture
def only_to(monkeypatch):
    """Refuses every look-up and connection but those to one URL and the store, and gives a list of what it refused."""

    def guard(url):
        own = url, os.environ.get("RETINUE_DB", url)
        allowed, refused = {(urlsplit(each).hostname, urlsplit(each).port) for each in own}, []

        def check(address):
            if (address[0], int(address[1] or 0)) not in allowed:
                refused.append(address)
                raise OSError("this test contacts nothing")
            return address

        connect, look_up = socket.socket.connect, socket.getaddrinfo
        monkeypatch.setattr(socket.socket, "connect", lambda self, address: connect(self, check(address)))
        monkeypatch.setattr(socket, "getaddrinfo", lambda *where, **options: look_up(*check(where), **options))
        return refused

    return guard


def make_real(case, real):
    """Random names lead only to 404s, so some requests get ones that exist."""
    for part in (case.path_parameters, case.query, case.body):
        if isinstance(part, dict):
            part.update({name: real[name] for name in part.keys() & real.keys()})
    if case.path_parameters and "name" in case.path_parameters:
        case.path_parameters["name"] = real.get(case.path.split("/")[2], "spare")


def fuzz(operation, session, url, real):
    """The statuses of its answers, each with the request that led to it."""
    answers = []

    @seed(SEED)
    @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(st.data())
    def send(data):
        mode = data.draw(st.sampled_from([GenerationMode.POSITIVE, GenerationMode.NEGATIVE]))
        case = data.draw(operation.as_strategy(generation_mode=mode))
        if data.draw(st.booleans()):
            make_real(case, real | {"run_id": data.draw(st.sampled_from(real["run_id"]))})
        if case.path == "/v1/erase" and isinstance(case.body, dict) and not case.body.get("user"):
            case.body["user"] = "nobody"  # A whole tenant would take its keys with it.
        request = case.as_transport_kwargs(base_url=url)
        # A stream may never end, so only its head is read.
        with session.request(**request, stream=True, timeout=20) as response:
            answers.append((response.status_code, request))

    send()
    return answers


@pytest.mark.filterwarnings("ignore:Do not use the `random` module")  # It is DBOS, on a thread of its own.
@pytest.mark.timeout(20 * EXAMPLES)
@pytest.mark.parametrize("tenant", [None, "acme"], ids=["operator", "tenant"])
async def test_no_request_gets_a_5xx(make, serve, only_to, caplog, tenant):
    flow = Workflow(name="flow", nodes={"only": {"agent": "solo"}})
    team = agent("solo", public=True), agent("clerk", tools=[recorder("pay", [], approval=True)], public=True), flow
    app = await make(*team, tenants={"acme": {}}, embedder=WordEmbedder())
    # Whichever model a request names, this one answers.
    with override(app, model=ScriptedModel(solo=lambda _: "done", clerk=lambda _: call("pay"), spare=lambda _: "done")):
        operator = await serve(app)
        api = await operator.key_for(tenant, "admin")
        refused, document = only_to(api.url), (await api.get("/openapi.json")).json
        schema = schemathesis.openapi.from_dict(document)
        schema.config.generation.update(with_security_parameters=False)
        statuses, faults = set(), []
        with requests.Session() as session:
            session.trust_env, session.headers["authorization"] = False, f"Bearer {api.key}"
            for operation in (result.ok() for result in schema.get_all_operations()):
                if REACHES_OUT.match(operation.label):
                    continue
                real = await things_that_exist(app)
                answers = await asyncio.to_thread(fuzz, operation, session, api.url, real)
                statuses |= {status for status, _ in answers}
                faults += [(status, request) for status, request in answers if status >= 500]
                for switch in await app.kill_switches():
                    await app.kill_switch(False, **({} if switch.kind == "all" else {switch.kind: switch.name}))

        assert not faults
        assert not [record.exc_info for record in caplog.records if record.exc_info], "a stream or a run failed inside"
        assert statuses >= {200, 201, 202, 404, 422} and (await api.get("/v1/me")).status == 200
        assert not refused


async def things_that_exist(app):
    """Made anew for each operation, as the one before may have ended them."""
    done = await app.run("solo", "hi", tenant="acme", user="ada", conversation="talk")
    waiting, spare = await app.run("clerk", "pay", tenant="acme"), await app.keys.create(tenant="acme")
    names = {"tenant": "acme", "target": "solo", "model": None, "workflows": "flow", "conversations": "talk"}
    ids = {"run_id": [done.id, waiting.id], "approval_id": waiting.approvals[0].id, "key_id": spare.key.id}
    return names | ids | {"input": "hi", "user": "ada"}
