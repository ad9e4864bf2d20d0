"""`retinue init` and `retinue check`."""

from pathlib import Path
from typing import Annotated

import typer

from retinue.cli.options import App, Context, File, Json, Params, Tenant, load_app, pairs, within, without_a_new_store
from retinue.cli.output import Exit, complain, one_line, say, say_json, say_table
from retinue.definitions.config import FILE_NAMES, kind_of
from retinue.definitions.limits import NODE_DEFAULTS, TREE_DEFAULTS, tighten
from retinue.definitions.roster import Roster
from retinue.errors import InputError
from retinue.kernel.messages import as_text
from retinue.runtime.app import Retinue
from retinue.runtime.preview import Preview
from retinue.store.database import location_of

commands = typer.Typer()
FIRST_COMMAND = 'retinue run assistant "What day of the week is 2031-03-14?"'


@commands.command()
def init(
    folder: Annotated[Path | None, typer.Argument(help="Where to put it. [default: here]")] = None,
    file: File = None,
    json: Json = False,
) -> None:
    """Write a small team to start from."""
    place = file or folder or Path()
    definition = place if place.suffix in (".yaml", ".yml") else place / FILE_NAMES[0]
    targets = {"retinue.yaml": definition, "tools.py": definition.with_name("tools.py")}
    try:
        if taken := [path for path in targets.values() if path.exists()]:
            raise InputError(f"{taken[0]} already exists, so nothing was written.")
        definition.parent.mkdir(parents=True, exist_ok=True)
        for name, path in targets.items():
            path.write_bytes((Path(__file__).with_name("starter") / name).read_bytes())
    except OSError as error:
        raise InputError(f"cannot write {error.filename}: {error.strerror}.") from None
    if json:
        say_json({"written": [str(path) for path in targets.values()]})
    else:
        where = "" if definition == Path(FILE_NAMES[0]) else f" -f {definition}"
        say(f"Wrote {definition} and {targets['tools.py']}. Try:\n\n  {FIRST_COMMAND}{where}")


@commands.command()
def check(
    tenant: Tenant = None,
    prompt: Annotated[str | None, typer.Option(metavar="AGENT", help="Show what this agent would be sent.")] = None,
    graph: Annotated[bool, typer.Option("--graph", help="Print a Mermaid flowchart.")] = False,
    waiting: Annotated[bool, typer.Option("--waiting", help="Say which unfinished runs these would break.")] = False,
    param: Params = None,
    context: Context = None,
    file: File = None,
    app: App = None,
    json: Json = False,
) -> None:
    """Check the definitions. With --tenant, show what that tenant gets."""
    loaded = without_a_new_store(load_app(file, app))
    if waiting:
        if tenant or prompt or graph:
            raise InputError("--waiting checks the runs of every tenant, and takes no --tenant, --prompt or --graph.")
        raise typer.Exit(_check_waiting(loaded, json))
    if graph:
        chart = within(loaded, lambda: loaded.diagram(tenant))
        say_json({"mermaid": chart}) if json else say(chart)
        return
    if prompt:
        values = pairs("--param", param), pairs("--context", context)
        _show_request(
            within(loaded, lambda: loaded.preview(prompt, tenant=tenant, params=values[0], context=values[1])), json
        )
        return
    warnings = within(loaded, lambda: loaded.check(tenant))
    roster = within(loaded, lambda: loaded.roster(tenant)) if tenant else None
    catalog = loaded.host.catalog
    found = {"agents": [name for name, target in catalog.targets.items() if kind_of(target) == "agents"]}
    found |= {"plans": [*catalog.config.plans], "tenants": [*catalog.config.tenants]}
    found |= {
        kind: names
        for kind in ("teams", "workflows")
        if (names := [n for n, f in catalog.flows.items() if kind_of(f) == kind])
    }
    if json:
        say_json({**({"roster": roster} if roster else found), "warnings": warnings})
        return
    if roster:
        _show(roster)
    else:
        counts = [f"{len(names)} {nouns[:-1] if len(names) == 1 else nouns}" for nouns, names in found.items()]
        say(f"OK: {', '.join(counts)}.")
    for warning in warnings:
        complain(f"warning: {warning}")


def _check_waiting(app: Retinue, json: bool) -> Exit:
    location = location_of(app.db)
    if not ("://" in location or Path(location).expanduser().exists()):  # Or a wrong path would pass any deploy.
        raise InputError("there is no store to check. Run this in the server's folder, or set RETINUE_DB.")
    catalog = app.host.rosters.base  # Opening the app would prune the store, by a retention that is not yet deployed.
    catalog.config = catalog.config.model_copy(update={"retention": None})
    forecast = within(app, app.check_waiting)
    broken = len(forecast.broken)
    if json:
        say_json(forecast)
    else:
        if lines := [f"{i.run_id}  {i.effect}  {i.reason}: {one_line(i.message, 1000)}" for i in forecast.affected]:
            say("\n".join(lines))
        complain(f"Unfinished runs: {forecast.checked}. {broken} would break, and {len(lines) - broken} would change.")
    return Exit.FAILED if broken else Exit.DONE


def _show_request(preview: Preview, json: bool) -> None:
    if json:
        say_json(preview.body)
        return
    say(f"Model: {preview.model}\n\n--- Instructions\n{preview.instructions}")
    for offered in preview.tools:
        say(f"\n--- Tool: {offered['name']}\n{offered['description']}\n{as_text(offered['parameters'])}")


def _show(roster: Roster) -> None:
    say(f"Tenant {roster.tenant}, on {f'the plan {roster.plan}' if roster.plan else 'no plan'}\n")
    rows = [
        (m.name, m.model or None, *(", ".join(names) or None for names in (m.tools + m.mcp, m.delegates, m.transfers)))
        for m in roster.agents.values()
        if not m.guard_only
    ]
    say_table(["AGENT", "MODEL", "TOOLS", "DELEGATES", "TRANSFERS"], rows)
    limits = tighten(TREE_DEFAULTS | NODE_DEFAULTS | roster.limits, roster.ceilings)
    say("")
    say_table(["LIMIT", "VALUE", "CEILING"], [(name, cap, roster.ceilings.get(name)) for name, cap in limits.items()])
    if roster.instructions:
        say(f"\nAdded to every prompt: {roster.instructions}")
