import base64
import json
from pathlib import Path
from urllib.parse import quote

import pytest

from retinue import Approval, Context, InputError, RetinueError, tool
from retinue.testing import call
from tests.support.stores import tables
from tests.support.teams import agent, collect, once

SECRET = 's3cr3t "value"/ü&9'
CORE = "s3cr3t"


def _leaky(ctx, args):
    raise RuntimeError(ctx.secrets["token"])


async def test_secret_reaches_tools_and_nothing_else(make, provider, caplog):
    got = []

    @tool(approval=Approval(when=_leaky))
    def echo(ctx: Context, how: str) -> object:
        got.append(token := ctx.secrets["token"])
        if how == "raise":
            raise ValueError(f"bad token {token!r}")
        basic = base64.b64encode(f"me:{token}".encode()).decode(), base64.b64encode(f"you:{token}".encode()).decode()
        return {token: [f"<{token}>", quote(token), json.dumps(token), repr(ctx), basic, int(ctx.secrets["pin"])]}

    app = await make(agent("a", "{{ context.note }}", tools=[echo]), secrets={"pin": "4815162342"})
    provider.script(a=[[call("echo", how="return"), call("echo", how="raise")], "done"])
    run = await app.run("a", f"use {SECRET}", context={"note": SECRET}, secrets={"token": SECRET})
    for request in run.approvals:
        await run.approve(request.id, note=SECRET)
    live = await collect(run.stream())
    assert (run.output, got) == ("done", [SECRET] * 2)
    files = Path(".retinue").glob("*")
    stored = repr(await tables()) + b"".join(path.read_bytes() for path in files).decode(errors="replace")
    everything = " ".join(
        [stored, caplog.text, await run.export(), *(e.to_json() for e in live), *(r.text for r in provider.requests)]
    )
    encoded = [base64.b64encode(SECRET.encode()[n : n + 9]).decode() for n in range(3)]
    assert not [form for form in (CORE, "4815162342", *encoded) if form in everything]
    assert "ValueError" in caplog.text and "[redacted]" in provider.requests[-1].results[0]


@tool
def peek(ctx: Context) -> int:
    return len(ctx.secrets["token"])


async def test_run_that_resumes_without_its_secrets_says_so(make, provider):
    provider.script(a=once(call("peek"), lambda r: r.last))
    run = await (await make(agent("a", tools=[peek]))).create("a", "go", secrets={"token": "abcde"})
    run = await (await make(agent("a", tools=[peek]))).get(run.id)
    assert ((await run.resume()).reason, provider.requests) == ("secrets_missing", []) and "token" in run.explanation
    assert (await run.resume(secrets={"token": "abcdef"})).output == "6"


async def test_resolver_is_asked_at_each_drive(make, provider):
    asked = []

    async def vault(tenant, user):
        asked.append((tenant, user))
        return {"token": "x" * (4 + len(asked))}

    provider.script(a=once(call("peek"), lambda r: r.last))
    run = await (await make(agent("a", tools=[peek]), secrets=vault)).create("a", "go", user="u")
    assert ((await run.resume()).output, asked) == ("6", [("default", "u")] * 2)


async def test_failing_resolver_and_short_secret_are_refused_without_showing_it(make):
    with pytest.raises(RetinueError) as caught:
        await (await make(agent("a"), secrets=lambda *_: int(SECRET))).run("a", "go")
    assert CORE not in str(caught.value) and caught.value.__suppress_context__
    with pytest.raises(InputError, match='"pin" must be text of 4'):
        await (await make(agent("a"))).run("a", "go", secrets={"pin": "1"})


async def test_providers_key_that_a_tool_echoes_is_redacted(make, provider, monkeypatch):
    monkeypatch.setenv("LAB_KEY", key := "sk-0123456789abcdef")
    provider.script(a=[call("env"), "done"])
    await (await make(agent("a", tools=[tool(name="env")(lambda: key)]), endpoint={"api_key_env": "LAB_KEY"})).run(
        "a", "go"
    )
    assert provider.requests[-1].last == "[redacted]"
