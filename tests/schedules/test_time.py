"""New York's clocks go from 02:00 to 03:00 on 2030-03-10, and from 02:00 back to 01:00 on 2030-11-03."""

from datetime import UTC, datetime
from itertools import takewhile
from zoneinfo import ZoneInfo

import pytest

from retinue.definitions.cron import Cron

SPRING, AUTUMN = datetime(2030, 3, 10, 5, tzinfo=UTC), datetime(2030, 11, 3, 4, tzinfo=UTC)  # Local midnights.
YEAR = 365 * 24 * 60


@pytest.mark.parametrize(
    ("midnight", "cron", "in_utc"),
    [
        (SPRING, "30 2 * * *", ["07:00"]),
        (SPRING, "0,30 2,3 * * *", ["07:00", "07:30"]),
        (SPRING, "30 * * * *", ["05:30", "06:30", "07:30", "08:30"]),
        (AUTUMN, "30 1 * * *", ["05:30"]),
        (AUTUMN, "30 * * * *", ["04:30", "05:30", "06:30", "07:30"]),
    ],
)
async def test_daylight_saving_neither_drops_nor_doubles_a_tick(hourly, clock, later, story, midnight, cron, in_utc):
    clock.advance((midnight - clock.now()).total_seconds())
    app = await hourly({"cron": cron, "timezone": "America/New_York", "overlap": "allow"})
    promised = [f"{time.astimezone(UTC):%H:%M}" for time in await app.schedules.preview("job", count=len(in_utc))]
    await later(0, app)
    for _ in range(16):
        await later(15, app)

    assert await story(app) == [f"{time} started" for time in in_utc] and promised == in_utc


async def test_schedule_made_in_the_repeated_hour_does_not_fire_for_its_first_pass(hourly, clock):
    clock.advance((AUTUMN - clock.now()).total_seconds() + 2.25 * 3600)
    app = await hourly({"cron": "30 1 * * *", "timezone": "America/New_York"})
    assert (await app.schedules.get("job")).next_tick == datetime(2030, 11, 4, 6, 30, tzinfo=UTC)


@pytest.mark.parametrize("expression", ["30 1,2 * * *", "*/20 * * * *", "*/30 0-2 * * *"])
@pytest.mark.parametrize("midnight", [SPRING, AUTUMN])
def test_catching_up_finds_the_ticks_that_waiting_would_have(expression, midnight):
    cron, start = Cron(expression, "America/New_York"), midnight.timestamp()
    for now in range(int(start), int(start) + 5 * 3600, 600):
        every = list(takewhile(now.__ge__, map(int, cron.after(start - 3 * 86400))))
        assert cron.newest(3, every[0], now) == every[-3:]


@pytest.mark.parametrize(
    ("missed", "late", "expected"),
    [
        ("latest", 30, ["01:00 missed", "05:00 started"]),
        ("skip", 30, ["01:00 missed"]),
        ("skip", 4, ["01:00 missed", "05:00 started"]),
        ("all", 30, ["01:00 missed", "03:00 started", "04:00 pending overlap", "05:00 pending"]),
    ],
)
async def test_missed_ticks_follow_the_policy(hourly, later, story, missed, late, expected):
    app = await hourly({"missed": missed, "backlog": 3})
    await later(0, app)
    await later(5 * 60 + late, app)

    assert await story(app) == expected
    assert (await app.schedules.history("job"))[-1].through.hour == 6 - len(expected)


async def test_clock_that_goes_back_repeats_no_tick(hourly, later, story):
    app = await hourly({"overlap": "allow"})
    for minutes in (0, 60, -10, 10, 60, 60, -170, 50, 60, 60, 60):
        await later(minutes, app)

    assert await story(app) == [f"0{hour}:00 started" for hour in (1, 2, 3, 4)] and len(await app.runs()) == 4


async def test_clock_that_was_years_ahead_fires_once_and_does_not_silence_the_schedule(hourly, later):
    app = await hourly({"cron": "* * * * *", "overlap": "allow"})
    for minutes in (0, 20 * YEAR, -20 * YEAR, 1):
        await later(minutes, app)

    ticks = await app.schedules.history("job")
    assert [(tick.time.year, tick.outcome) for tick in ticks] == [
        (2030, "started"),
        (2049, "started"),
        (2030, "missed"),
    ]


@pytest.mark.parametrize(
    ("zone", "month", "day"),
    [
        ("Pacific/Chatham", 4, 6),
        ("Pacific/Chatham", 9, 28),
        ("America/Nuuk", 3, 30),
        ("America/Nuuk", 10, 26),
        ("Australia/Lord_Howe", 4, 6),
        ("Australia/Lord_Howe", 10, 5),
    ],
)
@pytest.mark.parametrize(
    ("expression", "matches"),
    [
        ("*/15 2 * * *", lambda time: time.hour == 2),
        ("0 */2 * * *", lambda time: time.minute == time.hour % 2 == 0),
        ("*/15 * * * SAT", lambda time: time.weekday() == 5),
    ],
)
def test_unusual_changes_of_the_clocks_give_the_ticks_that_a_wall_clock_shows(zone, month, day, expression, matches):
    cron, start = Cron(expression, zone), int(datetime(2030, month, day, tzinfo=UTC).timestamp())
    quarters = range(start - 8 * 86400, start + 9 * 86400, 900)
    shown = [moment for moment in quarters if matches(datetime.fromtimestamp(moment, ZoneInfo(zone)))]
    for now in range(start, start + 30 * 3600, 1700):
        assert cron.next(now) == min(tick for tick in shown if tick > now)
        assert cron.newest(2, shown[0], now) == [tick for tick in shown if tick <= now][-2:]


async def test_expression_that_only_matches_a_gap_has_no_ticks(hourly):
    app = await hourly(None)
    assert app.schedules.preview_cron("*/30 2 8-14 3 */7", "America/New_York") == []
