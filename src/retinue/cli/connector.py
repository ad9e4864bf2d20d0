"""`retinue connector`."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar, cast

import msgspec
import typer
from typer import Argument, Option

from retinue.cli.options import App, Context, File, Json, Tenant, User, load_app, pairs, secrets_from, within
from retinue.cli.output import Exit, complain, say, say_json, say_table
from retinue.errors import InputError
from retinue.runtime.connectors import Connectors, NewConnector
from retinue.store.connectors import Connector, Kind
from retinue.store.outbox import Delivery, Status

T = TypeVar("T")
commands = typer.Typer(help="Webhooks in and out, and credentials for HTTP tools.", no_args_is_help=True)
Which = Annotated[str, Argument(metavar="CONNECTOR", help="Its id, or its name.")]
Secret = Annotated[str | None, Option(metavar="NAME", help="Take the secret from this environment variable.")]


@commands.command()
def add(
    kind: Annotated[str, Argument(help="inbound, outbound or credential.")],
    name: str,
    tenant: Tenant = None,
    secret: Secret = None,
    target: Annotated[str | None, Option(help="Inbound: the agent, team or workflow to run.")] = None,
    auth: Annotated[str | None, Option(help="Inbound: token or signature. [default: token]")] = None,
    user: User = None,
    conversation: Annotated[str | None, Option(metavar="TEMPLATE", help="Inbound: the run's conversation.")] = None,
    input: Annotated[str | None, Option(metavar="TEMPLATE", help="Inbound: the input. [default: the payload]")] = None,
    param: Annotated[list[str] | None, Option(metavar="K=TEMPLATE", help="Inbound: one of the run's params.")] = None,
    when: Annotated[str | None, Option(metavar="CONDITION", help="Inbound: which payloads start a run.")] = None,
    context: Context = None,
    expires: Annotated[str | None, Option(metavar="DURATION", help="Inbound: such as 4h or 30d.")] = None,
    url: Annotated[str | None, Option(help="Outbound: where events are sent.")] = None,
    event: Annotated[list[str] | None, Option(metavar="TYPE", help="Outbound: an event to send.")] = None,
    allow_address: Annotated[list[str] | None, Option(help="Outbound: a private host or network to allow.")] = None,
    origin: Annotated[str | None, Option(help="Credential: the only scheme, host and port that get it.")] = None,
    file: File = None,
    app: App = None,
    json: Json = False,
) -> None:
    """Add a connector, and print its secret, this once."""
    given: dict[str, Any] = {"target": target, "auth": auth, "user": user, "conversation": conversation, "when": when}
    given |= {"input": input, "params": pairs("--param", param) or None, "context": pairs("--context", context) or None}
    given |= {"url": url, "events": event or None, "allow_addresses": allow_address or None, "origin": origin}
    given |= {"expires": expires, "secret": _secret(secret)}
    _say_new("Added", _do(file, app, lambda them: them.add(cast(Kind, kind), name, tenant=tenant, **given)), json)


@commands.command("list")
def list_connectors(tenant: Tenant = None, file: File = None, app: App = None, json: Json = False) -> None:
    """List the connectors, without their secrets."""
    found = _do(file, app, lambda them: them.list(tenant=tenant, limit=2**31))
    say_json(found) if json else _say_table(found) if found else say("There are no connectors.")


@commands.command()
def test(
    which: Which,
    payload: Annotated[str, Option(metavar="JSON", help="Inbound: a payload to try.")] = "{}",
    tenant: Tenant = None,
    file: File = None,
    app: App = None,
    json: Json = False,
) -> None:
    """Send an outbound connector a test event, or check one of another kind. It starts no run."""
    try:
        sample = msgspec.json.decode(payload)
    except (ValueError, RecursionError) as error:
        raise InputError(f"--payload is not JSON: {error}.") from None
    trial = _do(file, app, lambda them: them.test(which, sample, tenant=tenant))
    say_json(trial) if json else say(trial.message)
    if trial.run and not json:
        say(msgspec.json.format(msgspec.json.encode(trial.run)).decode())
    raise typer.Exit(Exit.DONE if trial.ok else Exit.FAILED)


@commands.command()
def rotate(
    which: Which,
    grace: Annotated[str, Option(metavar="DURATION", help="How much longer the old secret works.")] = "0s",
    secret: Secret = None,
    tenant: Tenant = None,
    file: File = None,
    app: App = None,
    json: Json = False,
) -> None:
    """Replace a connector's secret, and print the new one."""
    given = _secret(secret)
    _say_new("Rotated", _do(file, app, lambda them: them.rotate(which, tenant=tenant, grace=grace, secret=given)), json)


def _changer(verb: str, about: str) -> None:
    @commands.command(verb, help=about)
    def change(which: Which, tenant: Tenant = None, file: File = None, app: App = None, json: Json = False) -> None:
        changed = _do(file, app, lambda them: getattr(them, verb)(which, tenant=tenant))
        say_json(changed) if json else say(f'{verb.capitalize()}d "{changed.name}".')


_changer("remove", "Remove a connector, with its secret and its deliveries.")
_changer("disable", "Turn a connector off.")
_changer("enable", "Turn a connector on again.")


@commands.command()
def deliveries(
    which: Which,
    status: Annotated[str | None, Option(help="pending, sending, delivered or failed.")] = None,
    limit: int = 50,
    tenant: Tenant = None,
    file: File = None,
    app: App = None,
    json: Json = False,
) -> None:
    """List what an outbound connector was sent, or is yet to be."""
    found = _do(file, app, lambda them: them.deliveries(which, tenant=tenant, status=cast(Status, status), limit=limit))
    say_json(found) if json else _say_deliveries(found) if found else say("There are no deliveries.")


@commands.command()
def redeliver(
    which: Which, delivery_id: str, tenant: Tenant = None, file: File = None, app: App = None, json: Json = False
) -> None:
    """Have a server or a worker send a delivery again."""
    queued = _do(file, app, lambda them: them.redeliver(which, delivery_id, tenant=tenant))
    say_json(queued) if json else _say_deliveries([queued])


def _do(file: File, app: App, work: Callable[[Connectors], Awaitable[T]]) -> T:
    loaded = load_app(file, app)
    return within(loaded, lambda: work(loaded.connectors))


def _secret(variable: str | None) -> str | None:
    return None if variable is None else secrets_from([variable])[variable]


def _say_new(verb: str, new: NewConnector, json: bool) -> None:
    """The secret is alone on stdout, so that it can be piped."""
    if json:
        return say_json(new)
    made = new.connector
    complain(f'{verb} "{made.name}" ({made.id}).' + (f" It listens at POST {made.path}" if made.path else ""))
    return say(new.secret) if new.secret else None


def _say_table(found: Sequence[Connector]) -> None:
    rows = [
        (
            c.id,
            c.kind,
            c.name,
            c.tenant or "(operator)",
            c.target or c.url or c.origin,
            "disabled" if c.disabled else "expired" if c.has_expired(datetime.now(UTC)) else "live",
        )
        for c in found
    ]
    say_table(["ID", "KIND", "NAME", "TENANT", "TO", "STATE"], rows)


def _say_deliveries(found: Sequence[Delivery]) -> None:
    rows = [(d.id, d.type, d.run_id, d.status, d.attempts, d.error or d.response) for d in found]
    say_table(["ID", "EVENT", "RUN", "STATUS", "ATTEMPTS", "LAST ANSWER"], rows)
