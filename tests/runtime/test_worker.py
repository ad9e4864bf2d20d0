import asyncio

import pytest

from retinue import Conflict, InputError
from retinue.runtime import worker
from retinue.testing import call
from tests.support.provider import Says
from tests.support.teams import agent, once, recorder


async def test_submitted_run_waits_for_a_worker_in_any_process(make, provider):
    provider.script(solo="hello")
    front, back = await make(agent("solo")), await make(agent("solo"))
    run = await front.submit("solo", "hi", idempotency_key="k")
    assert run.status == "pending" and (await front.submit("solo", "hi", idempotency_key="k")).id == run.id

    async with back.worker():
        assert (await run.wait()).output == "hello"
    with pytest.raises(Conflict, match="has ended"):
        await run.submit()
    with pytest.raises(InputError, match="never stored"):
        await front.submit("solo", "hi", secrets={"token": "hunter2"})


async def test_worker_leaves_other_apps_runs_and_those_that_a_caller_drives(make, provider):
    ours, theirs = [], []
    provider.script(solo=once(call("act")))
    one = await make(agent("solo", tools=[recorder("act", ours)]), name="one")
    two = await make(agent("solo", tools=[recorder("act", theirs)]), name="two")
    foreign, created = await two.submit("solo", "hi"), await one.create("solo", "hi")
    own = await one.submit("solo", "hi")

    async with one.worker():
        await own.wait()
    assert [(await run.refresh()).status for run in (foreign, created)] == ["pending", "pending"]
    async with two.worker():
        await foreign.wait()

    assert len(ours) == len(theirs) == 1


async def test_one_tenants_backlog_does_not_delay_another(make, provider):
    release = asyncio.Event()
    provider.script(solo=lambda request: Says("ok", then=release.wait if request.turns[-1].text == "busy" else None))
    app = await make(agent("solo"), tenants={"big": {}, "small": {}})
    backlog = [await app.submit("solo", "busy", tenant="big") for _ in range(20)]

    async with app.worker(slots=4, tenant_slots=3):
        await provider.until(lambda: provider.open == 3)
        assert (await (await app.submit("solo", "quick", tenant="small")).wait()).output == "ok"
        assert len(provider.requests) == 4
        release.set()
        assert {(await run.wait()).status for run in backlog} == {"completed"}


@pytest.mark.sqlite_only  # DBOS takes the tenants in a random order.
async def test_free_slot_goes_to_the_tenant_that_has_the_fewest(make, provider):
    provider.script(solo="ok")
    app = await make(agent("solo"), tenants={"big": {}, "small": {}})
    runs = [await app.submit("solo", tenant, tenant=tenant) for tenant in ["big"] * 10 + ["small"]]

    async with app.worker(slots=1):
        await asyncio.gather(*(run.wait() for run in runs))

    assert [request.turns[-1].text for request in provider.requests].index("small") <= 1


async def test_run_that_the_worker_cannot_set_up_halts_with_the_cause(make, provider, monkeypatch):
    monkeypatch.setattr(worker, "RETRY_SECONDS", (0, 0))
    monkeypatch.setenv("LAB_KEY", "a-key")
    run = await (await make(agent("solo"), endpoint={"api_key_env": "LAB_KEY"})).submit("solo", "hi")
    monkeypatch.delenv("LAB_KEY")

    async with (await make(agent("solo"), endpoint={"api_key_env": "LAB_KEY"})).worker():
        await run.wait()

    assert (run.status, run.reason) == ("halted", "not_ready") and "LAB_KEY" in run.explanation


async def test_resolver_that_fails_once_does_not_strand_a_run(make, provider, monkeypatch):
    monkeypatch.setattr(worker, "RETRY_SECONDS", (0, 0))
    provider.script(solo="ok")
    answers = [{}, ConnectionError(), {}]

    async def resolve(_):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    app = await make(agent("solo"), resolve_tenant=resolve)
    run = await app.submit("solo", "hi", tenant="acme")

    async with app.worker():
        assert (await run.wait()).output == "ok"
