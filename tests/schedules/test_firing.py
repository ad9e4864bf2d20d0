import asyncio
from contextlib import nullcontext

import pytest

from retinue import Workflow
from retinue.errors import StoreError
from retinue.store import schedules, ticks
from retinue.testing import call
from tests.support.stores import tables
from tests.support.teams import agent, once, recorder


async def finish_last(app):
    await (await app.get((await app.runs())[0].id)).resume()


async def test_worker_starts_a_run_with_the_schedules_values(hourly, provider, clock, later):
    steps = {"write": {"agent": "solo", "prompt": "{{ params.days }} days of {{ context.area }}"}}
    report = Workflow(name="report", params={"days": {"type": "integer"}}, nodes=steps)
    job = {"target": "report", "input": "", "params": {"days": 7}, "context": {"area": "sales"}, "user": "ann"}
    app = await hourly(job | {"limits": {"max_model_calls": 3}}, report, agent("solo"))
    await later(59, app)
    assert await app.runs() == []

    async with app.worker():
        clock.advance(60)
        await provider.until(lambda: provider.requests)
        run = await (await app.get((await app.runs(user="ann"))[0].id)).wait()

    assert "7 days of sales" in provider.requests[0].last
    assert (run.output, run.limits["max_model_calls"]) == ("done", 3)


@pytest.mark.parametrize(
    ("overlap", "second", "statuses"),
    [
        ("skip", "skipped overlap", ["pending"]),
        ("queue", "pending overlap", ["pending"]),
        ("allow", "started", ["pending", "pending"]),
        ("replace", "started", ["pending", "cancelled"]),
    ],
)
async def test_tick_during_an_earlier_run_follows_the_policy(hourly, later, story, overlap, second, statuses):
    app = await hourly({"overlap": overlap})
    for minutes in (0, 60, 60):
        await later(minutes, app)

    assert await story(app) == ["01:00 started", f"02:00 {second}"]
    assert [run.status for run in await app.runs()] == statuses


async def test_queue_is_bounded_and_goes_in_order(hourly, later, story):
    app = await hourly({"overlap": "queue", "backlog": 2})
    for minutes in (0, 60, 60, 60, 60):
        await later(minutes, app)
    await finish_last(app)
    await later(0, app)

    assert await story(app) == ["01:00 started", "02:00 started", "03:00 pending overlap", "04:00 skipped backlog_full"]


async def test_run_waits_for_its_approval_and_later_ticks_add_no_more(hourly, provider, later, story):
    paid = []
    app = await hourly({}, agent("solo", tools=[recorder("pay", paid, approval=True)]))
    provider.script(solo=once(call("pay")))
    await later(0, app)
    await later(60, app)
    await finish_last(app)
    await later(60, app)

    assert not paid and await story(app) == ["01:00 started", "02:00 skipped overlap"]
    (approval,) = await app.approvals()
    run = await app.get_by_approval(approval.id)
    await run.approve(approval.id)
    assert (await run.resume()).status == "completed" and len(paid) == 1


async def test_halted_run_does_not_stop_the_schedule(hourly, later):
    app = await hourly({"limits": {"max_model_calls": 0}})
    await later(0, app)
    await later(60, app)
    await finish_last(app)
    await later(60, app)

    assert [tick.run_status for tick in await app.schedules.history("job")] == ["pending", "halted"]


@pytest.mark.parametrize("with_worker", [False, True])
async def test_refusals_are_in_the_history_with_their_reasons(hourly, story, with_worker):
    app = await hourly(None)
    await app.apply({"plans": {"p": {}}, "tenants": {"t": {"plan": "p"}}})
    await app.schedules.add({"name": "job", "cron": "0 * * * *", "target": "solo", "input": "go", "tenant": "t"})

    async with app.worker() if with_worker else nullcontext():
        await app.kill_switch(True, tenant="t", reason="unpaid")
        assert "unpaid" in (await app.schedules.run("job")).detail
        await app.kill_switch(False, tenant="t")
        for plan in ({"quota": {"tokens": 1}}, {"agents": []}):
            await app.apply({"plans": {"p": plan}})
            await app.schedules.run("job")

    assert await story(app) == [f"00:00 refused {reason}" for reason in ("kill_switch", "quota", "unavailable")]
    assert await app.runs() == []


async def test_tick_over_a_rate_is_tried_again_within_its_grace(hourly, later, story):
    app = await hourly({"tenant": "t", "overlap": "allow"}, tenants={"t": {"quota": {"runs_at_once": 1}}})
    await app.submit("solo", "first", tenant="t")
    await later(0, app)
    await later(60, app)
    assert await story(app) == ["01:00 pending runs_at_once"]
    await finish_last(app)
    for minutes in (1, 59, 6):
        await later(minutes, app)

    assert await story(app) == ["01:00 started", "02:00 refused runs_at_once"]


async def test_slow_and_failing_schedules_delay_no_other(hourly, provider, clock, story):
    trouble, failed = False, asyncio.Event()

    async def resolve(name):
        if trouble and name == "slow":
            await asyncio.Event().wait()
        if trouble and name == "broken":
            failed.set()
            raise OSError("down")
        return {}

    app = await hourly(None, resolve_tenant=resolve)
    for name, tenant in [*((f"slow{n}", "slow") for n in range(30)), ("broken", "broken"), ("fine", "fine")]:
        cron = "1 * * * *" if tenant == "fine" else "0 * * * *"
        await app.schedules.add({"name": name, "cron": cron, "target": "solo", "input": name, "tenant": tenant})
    trouble = True
    async with app.worker():
        clock.advance(61 * 60)
        await provider.until(lambda: provider.requests)
        await failed.wait()

    assert [request.last for request in provider.requests] == ["fine"]
    assert await story(app, "slow0") == ["01:00 pending"]
    other = await hourly(None, resolve_tenant=lambda _: {})
    await other.schedules.fire_due()
    assert await story(app, "slow0") == ["01:00 started"]


async def test_tick_that_keeps_failing_is_given_up_with_the_cause(hourly, later):
    def resolve(_):
        raise OSError("down")

    app = await hourly({"tenant": "t"}, resolve_tenant=resolve)
    for minutes in (0, 60, 6):
        await later(minutes, app)

    (tick,) = await app.schedules.history("job")
    assert (tick.outcome, tick.reason) == ("failed", "not_ready") and "OSError" in tick.detail


@pytest.mark.parametrize("hold", [30, -1], ids=["held", "holds run out"])
async def test_apps_that_race_start_one_run_a_tick(hourly, later, clock, story, monkeypatch, hold):
    monkeypatch.setattr(schedules, "HOLD_SECONDS", hold)
    apps = [await hourly({"overlap": "replace"}) for _ in range(3)]
    await later(0, *apps)
    for _ in range(5):
        clock.advance(3600)
        await asyncio.gather(*(app.schedules.fire_due() for app in apps))

    assert await story(apps[0]) == [f"0{hour}:00 started" for hour in range(1, 6)]
    assert [run.status for run in await apps[0].runs()] == ["pending"] + ["cancelled"] * 4


@pytest.mark.parametrize("step", ["retinue.runtime.submission.submit_once", "retinue.store.ticks.settle"])
async def test_crash_before_or_after_the_run_is_stored_gives_one_run(hourly, later, story, monkeypatch, step):
    def crash(*_):
        raise StoreError("gone")

    dying = await hourly()
    await later(0, dying)
    with monkeypatch.context() as patch:
        patch.setattr(step, crash)
        await later(60, dying)
    assert await story(dying) == ["01:00 pending"]

    monkeypatch.setattr(schedules, "HOLD_SECONDS", 0)
    heir = await hourly({"input": "changed meanwhile", "user": "ann"})
    await later(30, heir)

    assert [tick.run_id for tick in await heir.schedules.history("job")] == [run.id for run in await heir.runs()]
    assert await story(heir) == ["01:00 started"]


async def test_pause_drops_what_waits_and_resume_makes_up_for_nothing(hourly, later, story):
    app = await hourly({"overlap": "queue", "missed": "all"})
    for minutes in (0, 60, 60):
        await later(minutes, app)
    assert (await app.schedules.pause("job")).next_tick is None
    await finish_last(app)
    await later(150, app)
    assert (await app.schedules.resume("job")).next_tick.hour == 5
    await later(30, app)

    assert await story(app) == ["01:00 started", "02:00 skipped paused", "05:00 started"]


async def test_history_is_bounded_but_remembers_the_run_that_is_going(hourly, later, story, monkeypatch):
    monkeypatch.setattr(ticks, "KEPT", 2)
    app = await hourly()
    for minutes in (0, *[60] * 6):
        await later(minutes, app)

    assert await story(app) == ["01:00 started", "05:00 skipped overlap", "06:00 skipped overlap"]


async def test_idle_work_does_not_grow_with_the_number_of_schedules(make):
    async def steps_when_idle(count):
        job, steps = {"cron": "0 * * * *", "target": "solo", "input": "go"}, []
        app = await make(agent("solo"), db=":memory:", schedules={f"s{n}": job for n in range(count)})
        await app.schedules.fire_due()
        app.host.db._db.set_progress_handler(lambda: steps.append(1) or False, 1)
        await app.schedules.fire_due()
        return len(steps)

    assert await steps_when_idle(10_000) <= 2 * await steps_when_idle(1)


@pytest.mark.parametrize("whose", [{}, {"user": "ann-zq7"}])
async def test_erasure_leaves_no_content_and_keeps_the_files_pause(hourly, whose):
    app = await hourly({"tenant": "t", "user": "ann-zq7", "input": "zq7"}, tenants={"t": {}, "other": {}})
    job = {"cron": "0 * * * *", "target": "solo"}
    await app.schedules.add(job | {"name": "zq7", "input": "zq7", "tenant": "t", "user": "ann-zq7"})
    await app.schedules.add(job | {"name": "kept", "input": "go", "tenant": "other"})
    await app.schedules.fire_due()
    await app.schedules.pause("job")
    for name in ("job", "zq7", "kept"):
        await app.schedules.run(name)
    await app.erase("t", **whose)

    assert "zq7" not in repr(await tables())
    assert {each.name: each.paused for each in await app.schedules.list()} == {"job": True, "kept": False}
    assert len(await app.schedules.history("kept")) == 1


async def test_schedule_that_is_erased_while_its_run_is_prepared_starts_nothing(hourly, later):
    erasing = False

    async def resolve(name):
        if erasing:
            await operator.erase(name)
        return {}

    app, operator = await hourly(None, resolve_tenant=resolve), await hourly(None)
    await app.schedules.add({"name": "job", "cron": "0 * * * *", "target": "solo", "input": "go", "tenant": "t"})
    erasing = True
    await later(60, app)

    assert await app.runs() == [] and await app.schedules.list() == []
