"""The file changes while processes of the old one still run."""

import time
from types import SimpleNamespace

import pytest

from retinue import Conflict
from retinue.store import editions

STORED = {"name": "job", "cron": "0 * * * *", "target": "solo", "input": "stored"}


async def inputs(app):
    return [(await app.get(run.id)).input for run in reversed(await app.runs())]


async def test_changed_schedule_fires_once_and_in_its_new_form(hourly, later):
    old, new = await hourly({"input": "old", "overlap": "allow"}), await hourly({"input": "new", "overlap": "allow"})
    await later(0, old)
    await later(60, old)
    await later(60, new, old)
    restarted = await hourly({"input": "old", "overlap": "allow"})
    await later(60, restarted, old, new)

    assert await inputs(new) == ["old", "new", "new"] and len(await new.schedules.history("job")) == 3


async def test_changed_timing_starts_from_now_and_keeps_a_tick_that_both_share(hourly, later, story):
    old, new = await hourly(), await hourly({"cron": "*/20 * * * *", "overlap": "allow"})
    await later(0, old)
    await later(61, new, old)
    await later(19, old, new)

    assert await story(new) == ["01:00 started", "01:20 started"]


async def test_removed_schedule_stops_at_once_and_a_rollback_brings_it_back(hourly, later, story):
    old, new = await hourly(), await hourly(None)
    await later(0, old)
    async with new.worker():
        await later(0, new)
        await later(90, old, new)
        assert await old.runs() == [] and await new.schedules.list() == []
    await later(0, old)
    await later(30, old)

    assert await story(old) == ["02:00 started"]


async def test_old_worker_without_schedules_leaves_a_new_one_alone(hourly, later, story):
    old, new = await hourly(None), await hourly()
    await later(0, old, new, old)
    await later(60, old, new)

    assert await story(new) == ["01:00 started"]


async def test_old_workers_take_over_when_the_new_one_dies(hourly, later, monkeypatch):
    old, new = await hourly({"input": "old"}), await hourly({"input": "new"})
    await later(0, old, new)
    await later(60, old)
    assert await inputs(old) == []
    monkeypatch.setattr(editions, "time", SimpleNamespace(time=lambda: time.time() + editions.ALIVE_SECONDS))
    await later(0, old)

    assert await inputs(old) == ["old"]


async def test_pause_holds_from_before_the_first_worker_and_through_every_change(hourly, later):
    await (await hourly()).schedules.pause("job")
    for job in ({}, {"cron": "* * * * *"}, None, {"input": "back"}):
        app = await hourly(job)
        await later(0, app)
        await later(60, app)

    assert await app.runs() == [] and (await app.schedules.get("job")).paused


async def test_process_that_is_no_worker_changes_nothing_by_looking(hourly, later):
    worker, draft = await hourly(), await hourly({"cron": "* * * * *", "input": "draft"})
    await later(0, worker)
    await draft.schedules.pause("job")
    await draft.schedules.resume("job")
    await later(59, worker)
    await later(1, worker)

    assert await inputs(worker) == ["go"]


async def test_file_takes_over_a_stored_schedule_of_its_name(hourly, later):
    before, after = await hourly(None), await hourly()
    stored = await before.schedules.add(STORED)
    await later(60, after, before)

    assert [(each.id, each.source) for each in await after.schedules.list()] == [(stored.id, "file")]
    assert await inputs(after) == ["go"]
    with pytest.raises(Conflict, match="already"):
        await after.schedules.add(STORED)
    with pytest.raises(Conflict, match="Remove it there"):
        await after.schedules.remove("job")


async def test_name_that_has_left_the_file_is_free(hourly, later):
    old, new = await hourly(), await hourly(None)
    await later(0, old, new)
    assert (await new.schedules.add(STORED)).source == "operator"
