"""The schedules of the app's own definitions, and how the store comes to follow them."""

from collections.abc import Callable
from functools import cache
from hashlib import sha256

import msgspec

from retinue.definitions.cron import Cron
from retinue.definitions.resolve import resolve
from retinue.definitions.roster import Roster
from retinue.definitions.schedule import Schedule
from retinue.definitions.tenant import DEFAULT_TENANT, Tenant
from retinue.errors import DefinitionError, InputError, NotFound, suggest
from retinue.runtime.host import Host
from retinue.runtime.options import as_data, as_seconds, new_id
from retinue.runtime.schedules.checks import check_request, check_target
from retinue.store import editions, schedules, ticks
from retinue.store.schedules import ScheduleRow
from retinue.store.sql import Transaction

REMEMBERED_SECONDS = 7 * 86400
"""For so long one that has left the file keeps its pause and its history, in case the deploy is rolled back."""


def encode(schedule: Schedule) -> bytes:
    return msgspec.json.encode(as_data("the schedule", schedule.model_dump()), order="sorted")


def timing_of(schedule: Schedule) -> str:
    return f"{schedule.cron} {schedule.timezone}"


def cron_of(row: ScheduleRow) -> Cron:
    return Cron(*row.timing.rsplit(" ", 1))


class Declared:
    """Building it raises a DefinitionError for the first schedule that could never run."""

    def __init__(self, host: Host) -> None:
        self._host, self.app = host, host.rosters.base.config.name
        self._schedules: dict[tuple[str, str], Schedule] = {}
        digest, roster_of = sha256(), cache(self._roster)
        for name, schedule in sorted(host.rosters.base.config.schedules.items()):
            try:
                self._check(schedule, roster_of)
                digest.update(encode(schedule))
            except InputError as error:
                place = error.place if isinstance(error, DefinitionError) else ()
                raise DefinitionError(f'schedule "{name}": {error}', ("schedules", name, *place)) from None
            self._schedules[schedule.tenant or DEFAULT_TENANT, name] = schedule
        self.edition = digest.hexdigest()[:32]

    def __len__(self) -> int:
        return len(self._schedules)

    def has(self, row: ScheduleRow) -> bool:
        return (row.tenant, row.name) in self._schedules

    def definition(self, row: ScheduleRow) -> Schedule:
        if row.body is None:
            if not self.has(row):
                raise NotFound(f'the schedule "{row.name}" now belongs to another version of the app\'s definitions.')
            return self._schedules[row.tenant, row.name]
        # It was checked when it was added. A zone that this machine lacks fails its firing, and not every listing.
        return Schedule.model_construct(**msgspec.json.decode(row.body))

    async def enrol(self) -> None:
        """Gives each a row, so that it can be paused before any worker has seen it. No such row fires yet."""
        db = self._host.db
        if self._schedules and self._schedules.keys() - await db.read(schedules.operators_names(self.app)):
            await db.write(self._add_missing(self._host.clock.now().timestamp()))

    def install(self, now: float) -> Transaction[None]:
        """Puts this edition in force."""
        if (yield from editions.installed(self.app)) == ({self.edition: len(self)} if self._schedules else {}):
            return
        yield from self._add_missing(now)
        first_after = cache(Cron.next)
        for row in (yield from schedules.lock_operators(self.app)):
            if schedule := self._schedules.get((row.tenant, row.name)):
                if row.edition is None or row.timing != timing_of(schedule):
                    # A tick that the old timing had coming, and that the new one shares, is not lost in the handover.
                    start = min(now, max((row.next_tick or now + 1) - 1, now - as_seconds(schedule.grace)))
                    row.next_tick = None if row.paused else first_after(schedule.ticks, start)
                    row.timing, row.planned = timing_of(schedule), now
                    row.due = now if (yield from ticks.pending(row.id)) else row.next_tick
                row.source, row.edition, row.body, row.user_id = "file", self.edition, None, ""
                yield from schedules.save(row)
            elif row.source == "file" and row.edition is not None:
                row.edition = row.next_tick = row.due = row.behind = None
                row.planned = now
                yield from ticks.drop_pending(row.id, "removed")
                yield from schedules.save(row)
            elif row.source == "file" and row.planned < now - REMEMBERED_SECONDS:
                yield from schedules.remove(row.id)

    def _add_missing(self, now: float) -> Transaction[None]:
        known = yield from schedules.operators_names(self.app)
        missing = [key for key in self._schedules if key not in known]
        yield from schedules.add_missing(
            [ScheduleRow(new_id("sch"), self.app, tenant, "", name, "file", planned=now) for tenant, name in missing]
        )

    def _check(self, schedule: Schedule, roster_of: Callable[[str | None], Roster | None]) -> None:
        if (roster := roster_of(schedule.tenant)) is None:
            if schedule.target not in self._host.rosters.base.targets:
                return  # It may be an agent of that tenant's own.
            roster = roster_of("")
        assert roster
        try:
            check_target(schedule.target, roster, only_public=False)
        except NotFound as error:
            raise DefinitionError(str(error), ("target",)) from None
        check_request(schedule, roster, self._host.rosters.base)

    def _roster(self, name: str | None) -> Roster | None:
        """None for a tenant that only `resolve_tenant` knows. For "", that of a tenant who has everything."""
        catalog, resolves = self._host.rosters.base, self._host.rosters.resolver is not None
        known = catalog.config.tenants
        if name in known:
            return resolve(catalog, known[name])
        if name == "" or (name in (None, DEFAULT_TENANT) and not (known or resolves)):
            return resolve(catalog, Tenant(name=DEFAULT_TENANT))
        if name is None:
            raise DefinitionError("this app has tenants, so name one.", ("tenant",))
        if not resolves:
            raise DefinitionError(f'the tenant "{name}" does not exist.{suggest(name, known)}', ("tenant",))
        return None
