"""`retinue schedule`."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

import msgspec
import typer
from typer import Argument, Option

from retinue.cli import options
from retinue.cli.options import App, Context, File, Json, Params, Tenant, User, load_app, pairs, within
from retinue.cli.output import Exit, complain, say, say_json, say_table
from retinue.definitions.cron import Cron
from retinue.errors import InputError
from retinue.runtime.schedules import ScheduleView, TickView

commands = typer.Typer(help="Runs that start at set times.", no_args_is_help=True)
Name = Annotated[str, Argument(metavar="NAME", help="The schedule's name or id.")]
Timezone = Annotated[str | None, Option(metavar="ZONE", help="Such as Europe/Lisbon. [default: UTC]")]
_CRON = 'Minute, hour, day, month and weekday, such as "0 9 * * MON-FRI".'
_EXITS = {"started": Exit.DONE, "pending": Exit.WAITING, "failed": Exit.FAILED}


@commands.command()
def add(
    name: Annotated[str, Argument(metavar="NAME", help="What to call it.")],
    target: Annotated[str, Argument(metavar="TARGET", help="An agent, a team or a workflow.")],
    cron: Annotated[str, Option(metavar="EXPRESSION", help=_CRON)],
    prompt: Annotated[str, Argument(metavar="[PROMPT]", help="The input of each run.")] = "",
    timezone: Timezone = None,
    overlap: Annotated[str | None, Option(help="skip, queue, allow or replace. [default: skip]")] = None,
    missed: Annotated[str | None, Option(help="skip, latest or all. [default: latest]")] = None,
    grace: Annotated[str | None, Option(metavar="DURATION", help="How late a tick may be. [default: 5m]")] = None,
    backlog: Annotated[int | None, Option(help="How many ticks may wait. [default: 10]")] = None,
    tenant: Tenant = None,
    user: User = None,
    param: Params = None,
    context: Context = None,
    limit: Annotated[list[str] | None, Option(metavar="K=V", help="A limit of each run.")] = None,
    file: File = None,
    app: App = None,
    json: Json = False,
) -> None:
    """Store a schedule. It fires while `retinue serve` or `retinue worker` runs."""
    given: dict[str, Any] = {"name": name, "target": target, "cron": cron, "input": prompt, "timezone": timezone}
    given |= {"overlap": overlap, "missed": missed, "grace": grace, "backlog": backlog, "tenant": tenant, "user": user}
    given |= {"params": pairs("--param", param), "context": pairs("--context", context)}
    given["limits"] = options.limits(limit) or None
    loaded, fields = load_app(file, app), {key: value for key, value in given.items() if value is not None}
    _say_one(within(loaded, lambda: loaded.schedules.add(fields)), json)


@commands.command("list")
def list_schedules(
    tenant: Tenant = None, user: User = None, file: File = None, app: App = None, json: Json = False
) -> None:
    """List the schedules: the file's, and the stored ones."""
    loaded = options.without_a_new_store(load_app(file, app))
    found = within(loaded, lambda: loaded.schedules.list(tenant=tenant, user=user, limit=2**31))
    say_json(found) if json else _say_schedules(found) if found else say("There are no schedules.")


@commands.command()
def show(name: Name, tenant: Tenant = None, file: File = None, app: App = None, json: Json = False) -> None:
    """Show all of a schedule."""
    from retinue.definitions.source import write_yaml

    loaded = options.without_a_new_store(load_app(file, app))
    found = within(loaded, lambda: loaded.schedules.get(name, tenant=tenant))
    say_json(found) if json else say(write_yaml(msgspec.to_builtins(found)).rstrip())


@commands.command()
def pause(name: Name, tenant: Tenant = None, file: File = None, app: App = None, json: Json = False) -> None:
    """Start no more runs until it is resumed."""
    loaded = load_app(file, app)
    _say_one(within(loaded, lambda: loaded.schedules.pause(name, tenant=tenant)), json)


@commands.command()
def resume(name: Name, tenant: Tenant = None, file: File = None, app: App = None, json: Json = False) -> None:
    """End a pause, from the next tick on."""
    loaded = load_app(file, app)
    _say_one(within(loaded, lambda: loaded.schedules.resume(name, tenant=tenant)), json)


@commands.command()
def remove(name: Name, tenant: Tenant = None, file: File = None, app: App = None, json: Json = False) -> None:
    """Remove a stored schedule and its history. Its runs stay."""
    loaded = load_app(file, app)
    removed = within(loaded, lambda: loaded.schedules.remove(name, tenant=tenant))
    say_json(removed) if json else say(f"Removed {removed.name}.")


@commands.command()
def run(name: Name, tenant: Tenant = None, file: File = None, app: App = None, json: Json = False) -> None:
    """Add a tick now, and print the id of its run, which a worker drives."""
    loaded = load_app(file, app)
    tick = within(loaded, lambda: loaded.schedules.run(name, tenant=tenant))
    if json:
        say_json(tick)
    elif tick.run_id:
        say(tick.run_id)
        complain(f"A worker will drive it. Without one: retinue resume {tick.run_id}{options.same_app()}")
    else:
        complain(f"{tick.outcome}: {_why(tick) or 'it waits behind earlier ticks.'}")
    raise typer.Exit(_EXITS.get(tick.outcome, Exit.HALTED))


@commands.command()
def history(
    name: Name,
    limit: Annotated[int, Option(min=1, help="How many ticks.")] = 20,
    tenant: Tenant = None,
    file: File = None,
    app: App = None,
    json: Json = False,
) -> None:
    """Show what became of its ticks, newest first."""
    loaded = options.without_a_new_store(load_app(file, app))

    async def read() -> tuple[ScheduleView, Sequence[TickView]]:
        schedule = await loaded.schedules.get(name, tenant=tenant)
        return schedule, await loaded.schedules.history(schedule.id, limit=limit)

    schedule, ticks = within(loaded, read)
    if json:
        say_json(ticks)
    elif ticks:
        rows = [(_span(t, schedule), t.kind, t.outcome, t.run_id, t.run_status, _why(t)) for t in ticks]
        say_table(["TIME", "KIND", "OUTCOME", "RUN", "STATUS", "REASON"], rows)
    else:
        say("It has had no ticks.")


@commands.command()
def preview(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The schedule's name or id.")] = None,
    cron: Annotated[str | None, Option(metavar="EXPRESSION", help=_CRON)] = None,
    timezone: Timezone = None,
    count: Annotated[int, Option(help="How many ticks.")] = 5,
    tenant: Tenant = None,
    file: File = None,
    app: App = None,
    json: Json = False,
) -> None:
    """Show the next ticks of a schedule, or of --cron."""
    if name is not None and cron is None and timezone is None:
        loaded = options.without_a_new_store(load_app(file, app))
        times = within(loaded, lambda: loaded.schedules.preview(name, tenant=tenant, count=count))
    elif name is None and cron is not None:
        times = options.load_store(file, app).schedules.preview_cron(cron, timezone or "UTC", count=count)
    else:
        raise InputError("give either a schedule's name, or --cron with its --timezone.")
    say_json(times) if json else say("\n".join(f"{time:%a %Y-%m-%d %H:%M %Z}" for time in times))


def _say_one(schedule: ScheduleView, json: bool) -> None:
    say_json(schedule) if json else _say_schedules([schedule])


def _say_schedules(found: Sequence[ScheduleView]) -> None:
    rows = [
        (s.id, s.name, s.source, s.tenant, s.target, s.cron, "paused" if s.paused else _local(s.next_tick, s))
        for s in found
    ]
    say_table(["ID", "NAME", "SOURCE", "TENANT", "TARGET", "CRON", "NEXT"], rows)


def _local(time: datetime | None, schedule: ScheduleView) -> str | None:
    return f"{Cron(schedule.cron, schedule.timezone).local(time.timestamp()):%Y-%m-%d %H:%M %Z}" if time else None


def _span(tick: TickView, schedule: ScheduleView) -> str:
    return " to ".join(dict.fromkeys(filter(None, (_local(tick.time, schedule), _local(tick.through, schedule)))))


def _why(tick: TickView) -> str | None:
    return f"{tick.reason}: {tick.detail}" if tick.detail else tick.reason
