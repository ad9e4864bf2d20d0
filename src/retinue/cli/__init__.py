"""The `retinue` command. It acts as the operator, and holds no rules of its own."""

import os
import sys

import typer

from retinue.cli import (
    catalog,
    connector,
    db,
    deciding,
    key,
    kill_switch,
    mcp,
    memory,
    project,
    running,
    runs,
    schedule,
    serving,
    targets,
    tenant,
)
from retinue.cli.output import Exit, complain
from retinue.errors import InputError, Refused, RetinueError

cli = typer.Typer(
    help="Run teams of LLM agents for many tenants.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (project.commands, running.commands, deciding.commands, catalog.top, serving.commands):
    cli.add_typer(commands)
for group in (runs, tenant, key, kill_switch, catalog, mcp, memory, connector, schedule, db):
    cli.add_typer(group.commands, name=group.__name__.rpartition(".")[2].replace("_", "-"))
for noun, each in targets.groups.items():
    cli.add_typer(each, name=noun)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        cli(prog_name="retinue")
    except RetinueError as error:
        complain(f"error: {error}")
        sys.exit(
            Exit.BAD_INPUT
            if isinstance(error, InputError)
            else Exit.HALTED
            if isinstance(error, Refused)
            else Exit.FAILED
        )
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python complains as it flushes at exit.
        sys.exit(Exit.FAILED)
