"""`retinue db`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from retinue.cli.options import App, File, Json, load_store
from retinue.cli.output import say, say_json
from retinue.errors import InputError, MissingExtra
from retinue.runtime.vault import VARIABLE
from retinue.store.backup import back_up
from retinue.store.database import is_postgres, location_of
from retinue.store.upgrade import upgrade

commands = typer.Typer(help="Migrate the store, back it up, or copy it to PostgreSQL.", no_args_is_help=True)


@commands.command()
def migrate(file: File = None, app: App = None, json: Json = False) -> None:
    """Bring the store and its queue up to date, even if RETINUE_DB_MIGRATE is off."""
    done = asyncio.run(upgrade(_location(file, app)))
    if json:
        say_json(done)
        return
    say(f"{done.store} is up to date, in format {done.format}.")
    if not done.memory:
        say('Memory needs pgvector 0.7 or later. To use it, run "CREATE EXTENSION vector" and migrate again.')


@commands.command()
def copy(
    url: Annotated[str, Argument(help="The postgresql:// URL of an empty store.")],
    file: File = None,
    app: App = None,
    json: Json = False,
) -> None:
    """Copy a SQLite store to PostgreSQL, with waiting runs intact. Stop its servers and workers first."""
    if not (url and is_postgres(url)):
        raise InputError("the target of a copy is a postgresql:// URL.")
    try:
        from retinue.store.postgres import transfer
    except ModuleNotFoundError:
        raise MissingExtra("PostgreSQL", "cluster") from None
    done = asyncio.run(transfer.copy(_location(file, app), url))
    if json:
        say_json(done)
        return
    say(f"Copied {done.source} to {done.target}.")
    say(f"Rows: {sum(done.rows.values())}. Runs: {done.rows['runs']}. Queued for workers: {done.enqueued}.")
    say("Set RETINUE_DB to the new URL in every process, and start none on the old store.")
    if done.key_file:
        say(f"Put the contents of {done.key_file} in {VARIABLE}, or stored secrets cannot be read.")
    else:
        say(f"Give every process the same {VARIABLE}: the one that you have used, if any.")


@commands.command()
def backup(
    path: Annotated[str, Argument(help="A file that does not exist yet.")],
    file: File = None,
    app: App = None,
    json: Json = False,
) -> None:
    """Back up a SQLite store, even while it is in use. For PostgreSQL, use pg_dump."""
    done = back_up(_location(file, app), path)
    if json:
        say_json(done)
        return
    say(f"Backed up {done.store} to {done.path} ({done.bytes:,} bytes).")
    if done.key_file:
        say(f"Its secrets need the key in {done.key_file}, which is not in the backup. Keep that elsewhere.")


def _location(file: Path | None, app: str | None) -> str:
    return location_of(load_store(file, app, create=True).db)
