import asyncio
from datetime import UTC, datetime, timedelta

from retinue import Retinue
from retinue.testing import FakeClock, override
from tests.support.commands import finish, retinue, spawn

AGENT = "agents:\n  solo: {instructions: '[solo]'}\n"


async def test_schedule_is_managed_from_the_command_line(project):
    project(AGENT)
    timing = "--cron", "0 9 * * MON", "--timezone", "Asia/Tokyo"
    added = await retinue("schedule", "add", "job", "solo", "go", *timing, "--limit", "max_depth=1", "--json")
    assert (added.json["input"], added.json["limits"]) == ("go", {"max_depth": 1})
    assert "paused" in (await retinue("schedule", "pause", "job")).out
    started, skipped = [await retinue("schedule", "run", "job") for _ in range(2)]
    assert (started.status, skipped.status) == (0, 4) and "overlap" in skipped.err

    commands = ["history", "job"], ["show", "job"], ["preview", "job"], ["preview", *timing], ["show", "jab"]
    history, shown, stored, tried, typo = await asyncio.gather(*(retinue("schedule", *each) for each in commands))
    assert started.out.strip() in history.out and "timezone: Asia/Tokyo" in shown.out
    assert stored.out == tried.out and stored.out.count("09:00 JST") == 5
    assert typo.status == 2 and 'Did you mean "job"' in typo.err
    assert "09:00 JST" in (await retinue("schedule", "resume", "job")).out
    await retinue("schedule", "remove", "job")
    assert (await retinue("schedule", "list", "--json")).json == []


async def test_two_worker_processes_start_each_tick_once(project, provider):
    project(AGENT)
    provider.script(solo="done")
    app, job = Retinue.load(), {"cron": "0 0 1 1 *", "target": "solo", "missed": "all", "backlog": 3}
    workers = [await spawn("worker") for _ in range(2)]
    try:
        await asyncio.gather(*(worker.stdout.readline() for worker in workers))
        with override(app, clock=FakeClock(datetime.now(UTC) - timedelta(days=5 * 366))):
            async with app:
                for n in range(10):
                    await app.schedules.add(job | {"name": f"s{n}", "input": f"s{n}", "overlap": "allow"})
        await provider.until(lambda: len(provider.requests) >= 30)
    finally:
        for worker in workers:
            worker.terminate()
        await asyncio.gather(*map(finish, workers))

    async with app:
        assert len(await app.runs()) == 30
    assert sorted(request.last for request in provider.requests) == sorted([f"s{n}" for n in range(10)] * 3)
