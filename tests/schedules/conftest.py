import pytest

from tests.support.teams import agent


@pytest.fixture
def hourly(make, provider):
    """Opens an app whose file has the schedule "job", with these changes. With `job=None` it has none."""
    provider.script(solo="done")

    def open_app(job=(), *agents, **options):
        plain = {"cron": "0 * * * *", "target": "solo", "input": "go"}
        schedules = {} if job is None else {"job": plain | dict(job)}
        return make(*(agents or [agent("solo")]), schedules=schedules, **options)

    return open_app


@pytest.fixture
def later(clock):
    """Lets so many minutes pass, and has those apps fire what is due."""

    async def pass_time(minutes, *apps):
        clock.advance(60 * minutes)
        for app in apps:
            await app.schedules.fire_due()

    return pass_time


@pytest.fixture
def story():
    """A schedule's history, oldest first, in short lines."""

    async def read(app, name="job"):
        ticks = reversed(await app.schedules.history(name, limit=1000))
        return [" ".join(filter(None, (f"{t.time:%H:%M}", t.outcome, t.reason))) for t in ticks]

    return read
