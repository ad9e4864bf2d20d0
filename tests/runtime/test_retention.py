import asyncio
import json
from pathlib import Path

import pytest

from retinue.runtime.audit import ACTOR
from retinue.store import mail, runs
from retinue.testing import call
from tests.memory.embedders import WordEmbedder
from tests.support.provider import Says, forever
from tests.support.stores import holds, tables
from tests.support.teams import agent, once, recorder

DAY = 86400
WITHOUT_CONTENT = {"ledger", "ledger_days", "switches", "sqlite_sequence", "memory_words_config", "memory_words_idx"}
WITHOUT_CONTENT |= {"retinue_format", "requests", "sessions", "starts", "schedule_workers", "provider_keys"}
"""Every other table must hold the marker before an erasure, so a new table fails the test until it is covered."""


async def tables_holding(marker):
    found = await tables()
    return {name for name, rows in found.items() if marker in repr(rows)}, set(found)


@pytest.mark.parametrize("whole_tenant", [False, True])
async def test_erased_marker_is_nowhere_in_the_stores_files(make, provider, whole_tenant):
    marker = "zq7marker"
    tenants = {"t": {"instructions": marker if whole_tenant else ""}, "other": {}}
    team = agent("a", "{{ context }}", tools=[recorder("pay", [], approval=True)])
    app, operator = await make(team, tenants=tenants, embedder=WordEmbedder()), await make()
    await app.apply({"agents": {"own": {"instructions": marker if whole_tenant else "x"}}}, tenant="t")
    provider.script(a=lambda r: {"p": call("pay"), "s": Says(r.last, then=forever)}.get(r.last[0], r.last * 40))
    theirs = {
        "tenant": "t",
        "user": f"user-{marker}",
        "context": {"k": marker},
        "attachments": [f"%PDF-{marker}".encode()],
    }
    for n in range(30):
        await asyncio.gather(
            app.run("a", f"{n} {marker} " * n + "x", conversation=marker, **theirs),
            app.run("a", "kept", tenant="other"),
        )
    Path(handbook := f"{marker if whole_tenant else 'handbook'}.md").write_text("Some knowledge.")
    await app.memory.index(handbook, tenant="t")
    await app.memory.create(f"likes {marker}", tenant="t", user=theirs["user"])
    await app.memory.create(f"shared {marker}", tenant="t", author=theirs["user"])
    acting = ACTOR.set(("auth", theirs["user"]))
    await app.keys.create(tenant="t", user=theirs["user"], name=marker)
    await app.connectors.add("inbound", marker, tenant="t", user=theirs["user"], target="a", input=marker)
    ACTOR.reset(acting)
    await app.schedules.add(
        {"name": "s", "cron": "0 0 * * *", "target": "a", "input": marker, "tenant": "t", "user": theirs["user"]}
    )
    await app.schedules.run("s")
    await app.connectors.add("outbound", "operators", url="https://hooks.example/")
    waiting = await app.run("a", f"pay {marker}", **theirs)
    await waiting.fork(message=marker)
    await app.host.db.write(mail.post((await app.host.db.read(runs.find(waiting.id))).key, mail.Steer(marker)))
    live = asyncio.create_task(app.run("a", f"slow {marker}", **theirs))
    await provider.until(lambda: provider.requests[-1].last.startswith("slow"))
    holding, every = await tables_holding(marker)
    assert holding == every - WITHOUT_CONTENT - (set() if whole_tenant else {"rosters", "definitions", "memory_files"})
    assert await holds(marker)
    scope = {} if whole_tenant else {"user": theirs["user"]}
    exported = json.loads(await operator.export("t", **scope))
    assert all(marker in str(exported[part]) for part in ("keys", "connectors", "schedules"))
    assert len(exported["runs"]) == await operator.erase("t", **scope) == 34
    assert (await live).status == "cancelled"
    assert not await holds(marker)
    assert len(await app.runs(limit=99)) == 30 and await holds("kept")
    assert sum(row.calls for row in await app.usage()) == len(provider.requests)


async def test_erasing_a_conversation_follows_its_forks(make, provider):
    app = await make(agent("a"))
    provider.script(a="ok")
    fork = await (await (await app.run("a", "one", user="u", conversation="c")).fork()).fork()
    await app.run("a", "more", user="u", conversation=fork.conversation)
    kept = [await app.run("a", "x", user="u", conversation="d"), await app.run("a", "x", user="v", conversation="c")]
    assert await app.erase("default", user="u", conversation="c") == 4
    assert {run.id for run in await app.runs()} == {run.id for run in kept}
    await app.run("a", "anew", user="u", conversation="c")
    assert len(provider.requests[-1].turns) == 1


async def test_prune_spares_waiting_runs_forks_and_live_conversations(make, provider, clock):
    app = await make(agent("a", tools=[recorder("pay", [], approval=True)]))
    provider.script(a=lambda r: once(call("pay"))(r) if r.turns[0].text == "pay" else "ok")
    await app.run("a", "alone")
    for name in ("dead", "alive", "forked"):
        first = await app.run("a", "one", conversation=name)
        second = await app.run("a", "two", conversation=name)
    waiting = await app.run("a", "pay")
    clock.advance(10 * DAY)
    fork = await second.fork(message="three")
    await app.run("a", "three", conversation="alive")
    usage = await app.usage()
    assert await app.prune("7d") == 3
    assert (await app.usage(), await app.history("dead"), len(await app.history("alive"))) == (usage, [], 6)
    await waiting.approve(waiting.approvals[0].id)
    assert (await waiting.resume()).output == "done"
    await fork.resume()
    assert provider.requests[-1].turns[0].text == first.input and len(provider.requests[-1].turns) == 5
    clock.advance(10 * DAY)
    assert (await app.prune("7d"), await app.runs()) == (7, [])


async def test_retention_prunes_its_own_apps_runs_as_time_passes(make, provider, clock):
    app, other = await make(agent("a"), retention="1d"), await make(agent("a"), name="other")
    provider.script(a="ok")
    await app.run("a", "go")
    kept = await other.run("a", "go")
    clock.advance(2 * DAY)
    while len(left := await app.runs()) == 2:
        pass
    assert [run.id for run in left] == [kept.id]
