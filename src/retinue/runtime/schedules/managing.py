"""`app.schedules`: adding, reading, pausing and removing schedules, as the operator or as a tenant."""

from collections.abc import Mapping, Sequence
from copy import copy
from datetime import datetime
from itertools import islice
from typing import Any, Self

from retinue.definitions.schedule import Schedule, Timing
from retinue.errors import Conflict, DefinitionError, Forbidden, InputError, NotFound, suggest
from retinue.runtime import audit
from retinue.runtime.host import Host
from retinue.runtime.options import check_ids, new_id
from retinue.runtime.principal import Principal
from retinue.runtime.schedules import planning, views
from retinue.runtime.schedules.checks import check_request, check_target
from retinue.runtime.schedules.declared import Declared, cron_of, encode, timing_of
from retinue.runtime.schedules.firing import fire
from retinue.runtime.schedules.timekeeper import Timekeeper
from retinue.runtime.schedules.views import ScheduleView, TickView
from retinue.runtime.worker import Duty
from retinue.store import schedules, ticks
from retinue.store.schedules import ANY_EDITION, ScheduleRow
from retinue.store.sql import T, Transaction

MOST_OWN_SCHEDULES = 100
MOST_OWN_BYTES = 100_000
MOST_PREVIEWED = 100


class Schedules:
    """`name` is a schedule's name or its id. Where several share a name, `tenant` or the id tells them apart."""

    def __init__(self, host: Host) -> None:
        self._host, self._declared, self._who = host, Declared(host), Principal(scopes=("admin",))
        self._timekeeper = Timekeeper(host, self._declared)

    def seen_by(self, principal: Principal) -> Self:
        """For a tenant there are only the schedules that it made, and for one of its users only that user's."""
        principal.require("manage" if principal.tenant else "operator")
        narrowed = copy(self)
        narrowed._who = principal
        return narrowed

    def duties(self) -> list[Duty]:
        return [self._timekeeper.keep_time]

    async def fire_due(self) -> None:
        """Does once what a worker does each second, and returns when the runs are stored. It is meant for tests."""
        await self._timekeeper.fire_due()

    async def add(self, schedule: Schedule | Mapping[str, Any]) -> ScheduleView:
        """Stores it. Its first tick is the next one from now."""
        host, who, schedule = self._host, self._who, Schedule.parse(schedule)
        who.require("run")
        if not schedule.name:
            raise DefinitionError("a schedule needs a name.", ("name",))
        await host.refresh(now=True)
        roster = (await host.rosters.get(self._tenant(schedule.tenant)))[1].roster
        check_target(schedule.target, roster, only_public=not who.is_operator)
        check_request(schedule, roster, host.catalog)
        bound = {"user": who.user or schedule.user, "context": {**schedule.context, **who.context}}
        body = encode(schedule := schedule.model_copy(update=bound))
        if who.is_operator:
            await self._declared.enrol()
        elif schedule.limits:
            raise Forbidden("only the operator may give a schedule limits.")
        elif len(body) > MOST_OWN_BYTES:
            raise InputError(f"a tenant's schedule may be {MOST_OWN_BYTES // 1000} KB long.")
        whose = self._declared.app, roster.tenant, schedule.user or ""
        row = ScheduleRow(new_id("sch"), *whose, schedule.name, "operator" if who.is_operator else "tenant", body)
        row.edition, row.timing, row.planned = ANY_EDITION, timing_of(schedule), self._now()
        row.next_tick = row.due = schedule.ticks.next(row.planned)
        if row.next_tick is None:
            raise DefinitionError(f"that time never comes round in {schedule.timezone}.", ("cron",))
        await self._write("added", row, self._insert(row))
        return self._view(row)

    async def list(
        self, *, tenant: str | None = None, user: str | None = None, limit: int = 1000, after: str | None = None
    ) -> list[ScheduleView]:
        """Oldest first. For the next page, pass the last one's id as `after`."""
        check_ids(user=user, cursor=after)
        return [self._view(row) for row in await self._select(tenant, _checked(limit), after or "", user)]

    async def get(self, name: str, *, tenant: str | None = None) -> ScheduleView:
        return self._view(await self._find(name, tenant))

    async def pause(self, name: str, *, tenant: str | None = None) -> ScheduleView:
        """No tick starts until it is resumed, and those that wait are dropped. Runs that have started go on."""
        row = await self._find(name, tenant)
        return self._view(await self._write("paused", row, self._set_paused(row.id, True)))

    async def resume(self, name: str, *, tenant: str | None = None) -> ScheduleView:
        """From the next tick on. Those of the pause are not made up for."""
        row = await self._to_start(name, tenant)
        return self._view(await self._write("resumed", row, self._set_paused(row.id, False)))

    async def remove(self, name: str, *, tenant: str | None = None) -> ScheduleView:
        """With its history. Its runs stay."""
        row = await self._find(name, tenant)

        def unless_declared() -> Transaction[None]:
            if (yield from _lock(row.id)).source == "file":
                raise Conflict(f'"{row.name}" is in the app\'s own definitions. Remove it there, or pause it.')
            yield from schedules.remove(row.id)

        await self._write("removed", row, unless_declared())
        return self._view(row)

    async def run(self, name: str, *, tenant: str | None = None) -> TickView:
        """An extra tick, now, even in a pause. It is subject to `overlap`, and its outcome says what became of it."""
        self._host.refuse_if_closing()
        row, now = await self._to_start(name, tenant), self._now()
        schedule = self._declared.definition(row)
        tick = planning.new_tick(row, schedule, "manual", now, now, new_id("manual"))

        def enqueue() -> Transaction[None]:
            locked = yield from _lock(row.id)
            locked.due = now
            yield from planning.enqueue(tick, schedule)
            yield from schedules.save(locked)

        await self._write("triggered", row, enqueue())
        await fire(self._host, self._declared, row.id, None)
        for stored in await self._host.db.read(ticks.newest(1, request=tick.request)):
            return views.of_tick(stored, for_operator=self._who.is_operator)
        raise NotFound(f'the schedule "{row.name}" no longer exists.')

    async def history(
        self, name: str, *, tenant: str | None = None, limit: int = 50, before: int | None = None
    ) -> Sequence[TickView]:
        """Newest first. For the next page, pass the last one's id as `before`."""
        row = await self._find(name, tenant)
        found = await self._host.db.read(ticks.newest(_checked(limit), before, schedule=row.id))
        return [views.of_tick(tick, for_operator=self._who.is_operator) for tick in found]

    async def preview(self, name: str, *, tenant: str | None = None, count: int = 5) -> Sequence[datetime]:
        """Its next ticks, in its own time zone, whether or not it is paused."""
        schedule = self._declared.definition(await self._find(name, tenant))
        return self.preview_cron(schedule.cron, schedule.timezone, count=count)

    def preview_cron(self, cron: str, timezone: str = "UTC", *, count: int = 5) -> Sequence[datetime]:
        """The same for an expression that is not stored."""
        if not 1 <= count <= MOST_PREVIEWED:
            raise InputError(f"a preview has 1 to {MOST_PREVIEWED} ticks.")
        times = Timing(cron=cron, timezone=timezone).ticks
        return [times.local(tick) for tick in islice(times.after(self._now()), count)]

    def _insert(self, row: ScheduleRow) -> Transaction[None]:
        if row.source == "operator" and not self._declared.has(row):  # One that has left the file gives up its name.
            for old in (yield from schedules.select(1, app=row.app, tenant=row.tenant, name=row.name, source="file")):
                if (yield from _lock(old.id)).edition is None:
                    yield from schedules.remove(old.id)
        yield from schedules.add(row, MOST_OWN_SCHEDULES)

    def _set_paused(self, schedule_id: str, paused: bool) -> Transaction[ScheduleRow]:
        row, now = (yield from _lock(schedule_id)), self._now()
        if paused:
            row.next_tick = row.due = row.behind = None
            yield from ticks.drop_pending(row.id, "paused")
        elif row.paused and row.edition is not None:
            # By the timing in force, which in a deploy may not be that of this process's file.
            row.next_tick, row.planned, row.due = cron_of(row).next(now), now, now
        row.paused = int(paused)
        yield from schedules.save(row)
        return row

    async def _to_start(self, name: str, tenant: str | None) -> ScheduleRow:
        """One whose runs the principal could start itself."""
        who, row = self._who, await self._find(name, tenant)
        who.require("run")
        if not who.agrees_with(self._declared.definition(row).context):
            raise Forbidden("that schedule has another context than the one that you are bound to.")
        return row

    async def _find(self, name: str, tenant: str | None) -> ScheduleRow:
        if not (isinstance(name, str) and name.isprintable()):
            raise NotFound(f"the schedule {name!r:.60} does not exist.")
        found = await self._select(tenant, 1, id=name) or await self._select(tenant, 5, name=name)
        if len(found) > 1:
            some = ", ".join(f"{row.id} ({row.tenant})" for row in found)
            raise Conflict(f'several schedules are named "{name}", so give its id: {some}.')
        if not found:
            hint = suggest(name, [row.name for row in await self._select(tenant, 1000)])
            raise NotFound(f"the schedule {name!r:.60} does not exist.{hint}")
        return found[0]

    async def _select(
        self, tenant: str | None, limit: int, after: str = "", user: str | None = None, **filters: str
    ) -> Sequence[ScheduleRow]:
        """Of the file's schedules, a process knows only those of its own file."""
        who, declared, found = self._who, self._declared, list[ScheduleRow]()
        whose = {"app": declared.app, "tenant": self._tenant(tenant), "source": None if who.is_operator else "tenant"}
        user = who.user or user
        if who.is_operator:
            await declared.enrol()
        while len(found) < limit:
            rows = await self._host.db.read(schedules.select(limit, after, **whose, **filters))
            known = (row for row in rows if row.source != "file" or declared.has(row))
            found += [row for row in known if user is None or declared.definition(row).user == user]
            if len(rows) < limit:
                break
            after = rows[-1].id
        return found[:limit]

    def _tenant(self, named: str | None) -> str | None:
        check_ids(tenant=named)
        if self._who.tenant is not None and named not in (None, self._who.tenant):
            raise Forbidden("that is another tenant's name.")
        return self._who.tenant or named

    async def _write(self, verb: str, row: ScheduleRow, change: Transaction[T]) -> T:
        """The log outlives an erasure, so it has no stored name. A tenant's part of it shows only its own schedules."""
        subject = f"{row.id} {row.name}" if row.source == "file" else row.id
        action = audit.action(self._host, f"schedule.{verb}", subject, row.tenant if row.source == "tenant" else None)
        return await audit.write(self._host, change, action)

    def _view(self, row: ScheduleRow) -> ScheduleView:
        return views.of_schedule(row, self._declared.definition(row), self._now())

    def _now(self) -> float:
        return self._host.clock.now().timestamp()


def _lock(schedule_id: str) -> Transaction[ScheduleRow]:
    if (row := (yield from schedules.lock(schedule_id))) is None:
        raise NotFound(f"the schedule {schedule_id} no longer exists.")
    return row


def _checked(limit: int) -> int:
    if not 1 <= limit <= 2**31:
        raise InputError(f"limit must be from 1 to {2**31}.")
    return limit
