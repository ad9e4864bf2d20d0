"""When a cron expression comes round in a time zone. All times that go in or out are seconds since 1970."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache, lru_cache
from heapq import merge
from itertools import islice, takewhile, tee

from retinue.errors import MissingExtra, suggest

MOST_CHARACTERS = 400
MOST_YEARS = 100


@dataclass(frozen=True)
class Cron:
    expression: str
    timezone: str

    def after(self, moment: float) -> Iterator[float]:
        here = self.local(moment)
        # If this hour is about to be repeated, times of day that have passed will come again.
        repeat = max(0, here.replace(fold=1).timestamp() - here.timestamp())
        walls = self._walls(here - timedelta(seconds=repeat))
        times: Iterable[datetime]
        if any(field.startswith("*") for field in self.expression.split()[:2]):
            first, second = tee(filter(_exists, walls))
            times = merge(first, (wall.replace(fold=1) for wall in second), key=datetime.timestamp)
        else:  # A fixed time of day comes once, whatever the clocks do.
            times = map(_out_of_gap, walls)
        for each in times:
            if (tick := each.timestamp()) > moment:
                yield (moment := tick)

    def next(self, moment: float) -> float | None:
        return next(self.after(moment), None)

    def newest(self, count: int, first: float, now: float) -> list[float]:
        """The last so many of the ticks from `first` to `now`, at a cost that does not grow with the gap."""
        # Going backwards only finds where to begin, so that one direction decides what a change of the clocks means.
        earlier = islice(filter(_exists, self._walls(self.local(now), reverse=True)), count - 1, None)
        start = max(first, next((each.timestamp() for each in earlier), first))
        return list(takewhile(lambda tick: tick <= now, self.after(start - 1)))[-count:]

    def local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, _zone(self.timezone))

    def _walls(self, start: datetime, *, reverse: bool = False) -> Iterator[datetime]:
        """The times of day that match, real or not.

        cronsim is not told the zone. With one, it loops for ever on some changes (Pacific/Chatham, America/Nuuk),
        drops ticks on others (Australia/Lord_Howe), and within a repeated hour may answer with a time that has passed.
        """
        for wall in _matches(self.expression, start.replace(tzinfo=None, fold=0), reverse=reverse):
            if abs(wall.year - start.year) > MOST_YEARS:  # Every match may fall in a gap.
                return
            yield wall.replace(tzinfo=start.tzinfo)


def _exists(wall: datetime) -> bool:
    return wall.timestamp() <= wall.replace(fold=1).timestamp()


def _out_of_gap(wall: datetime) -> datetime:
    while not _exists(wall):
        wall += timedelta(minutes=1)
    return wall


@lru_cache(1024)
def check_expression(text: str) -> str:
    fields = text.split()
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"a cron expression may have {MOST_CHARACTERS} characters")
    if len(fields) != 5:  # cronsim would take a sixth, for seconds.
        raise ValueError(f'{text!r:.60} is not five fields: minute, hour, day, month and weekday, as in "0 9 * * MON"')
    if next(_matches(text, datetime(2000, 1, 1, tzinfo=UTC)), None) is None:
        raise ValueError(f"{text!r:.60} never comes round")
    return " ".join(fields)


def check_timezone(name: str) -> str:
    if name != "UTC" and name not in (known := _zone_names()):
        hint = suggest(name, known).removesuffix("?").replace("Did you mean", "The nearest is")
        raise ValueError(f"{name!r:.60} is not a time zone.{hint or ' Use a name such as Europe/Lisbon'}")
    return name


def _matches(expression: str, start: datetime, *, reverse: bool = False) -> Iterator[datetime]:
    try:
        from cronsim import CronSim, CronSimError
    except ModuleNotFoundError:
        raise MissingExtra("A schedule", "server") from None
    try:
        return CronSim(expression, start, reverse)
    except CronSimError as error:
        raise ValueError(f"{expression!r:.60} has a {str(error).lower()}") from None


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    return UTC if name == "UTC" else ZoneInfo(name)


@cache
def _zone_names() -> set[str]:
    from zoneinfo import available_timezones

    return available_timezones() - {"localtime"}  # That one differs from machine to machine.
