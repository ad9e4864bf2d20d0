"""`retinue key`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated

import typer
from typer import Argument, Option

from retinue.cli.options import App, Context, File, Json, Tenant, User, load_app, pairs, within
from retinue.cli.output import say, say_json, say_table
from retinue.runtime.keys import NewKey
from retinue.store.keys import Key

commands = typer.Typer(help="Keys for the HTTP API.", no_args_is_help=True)
KeyId = Annotated[str, Argument(metavar="KEY_ID", help="As `retinue key list` shows it.")]


@commands.command()
def create(
    tenant: Tenant = None,
    user: User = None,
    scope: Annotated[list[str] | None, Option(help="run, approve, manage or admin. [default: run]")] = None,
    name: Annotated[str, Option(help="What it is for.")] = "",
    expires: Annotated[str | None, Option(metavar="DURATION", help="Such as 4h or 30d.")] = None,
    context: Context = None,
    file: File = None,
    app: App = None,
    json: Json = False,
) -> None:
    """Print a new key, this once. With the scope admin and no tenant, it is the operator's."""
    loaded, values = load_app(file, app), pairs("--context", context)
    scopes = scope or ["run"]
    _say_new(
        within(
            loaded,
            lambda: loaded.keys.create(
                tenant=tenant, user=user, scopes=scopes, name=name, context=values, expires=expires
            ),
        ),
        json,
    )


@commands.command("list")
def list_keys(tenant: Tenant = None, user: User = None, file: File = None, app: App = None, json: Json = False) -> None:
    """List the keys, without their secrets."""
    loaded = load_app(file, app)
    _say_keys(within(loaded, lambda: loaded.keys.list(tenant=tenant, user=user, limit=2**31)), json)


@commands.command()
def rotate(
    key_id: KeyId,
    grace: Annotated[str, Option(metavar="DURATION", help="How much longer the old one works.")] = "0s",
    file: File = None,
    app: App = None,
    json: Json = False,
) -> None:
    """Print a key that replaces this one."""
    loaded = load_app(file, app)
    _say_new(within(loaded, lambda: loaded.keys.rotate(key_id, grace=grace)), json)


@commands.command()
def revoke(key_id: KeyId, file: File = None, app: App = None, json: Json = False) -> None:
    """End a key, and its open streams."""
    loaded = load_app(file, app)
    _say_keys([within(loaded, lambda: loaded.keys.revoke(key_id))], json)


def _say_new(new: NewKey, json: bool) -> None:
    say_json(new) if json else say(new.secret)


def _say_keys(keys: Sequence[Key], json: bool) -> None:
    if json:
        say_json(keys)
    elif keys:
        rows = [(k.id, k.name or None, k.tenant or "(operator)", k.user, ",".join(k.scopes), _state(k)) for k in keys]
        say_table(["ID", "NAME", "TENANT", "USER", "SCOPES", "STATE"], rows)
    else:
        say("There are no keys.")


def _state(key: Key) -> str:
    if not key.is_live(datetime.now(UTC)):
        return "revoked" if key.revoked else "expired"
    return f"until {key.expires:%Y-%m-%d %H:%M} UTC" if key.expires else "live"
