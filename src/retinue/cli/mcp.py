"""`retinue mcp`."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, BinaryIO, TextIO

import typer
from typer import Argument, Option

from retinue.cli.catalog import say_changes
from retinue.cli.options import App, File, Json, Secrets, Tenant, User, load_app, pairs, secrets_from, within
from retinue.cli.output import one_line, say, say_json, say_table
from retinue.cli.serving import LogLevel, on_signal, run_service
from retinue.definitions.base import slug_of
from retinue.definitions.mcp import McpServer
from retinue.definitions.tool import AnyTool
from retinue.errors import InputError
from retinue.runtime.access import Access
from retinue.runtime.principal import Principal

commands = typer.Typer(help="Use MCP servers, or be one.", no_args_is_help=True)
Name = Annotated[str, Argument(help="The server's name or title.")]
_TRANSPORTS = {"streamable-http": "http", "streamable_http": "http"}
_KEPT = "approval", "tools", "resources", "instructions", "timeout"  # No option sets these.


@commands.command()
def connect(
    name: Annotated[str, Option(help="Its title, from which its name is made.")],
    url: Annotated[str | None, Option(help="Where it is served.")] = None,
    command: Annotated[str | None, Option(help="The command line that starts it.")] = None,
    transport: Annotated[str | None, Option(help="stdio or http. [default: from --command or --url]")] = None,
    agent: Annotated[list[str] | None, Option(help="Give its tools to this agent.")] = None,
    header: Annotated[
        list[str] | None, Option(metavar="K=V", help="Stored as typed, so write {{ env.NAME }} for a key.")
    ] = None,
    env: Annotated[list[str] | None, Option(metavar="K=V", help="The same, for the command's environment.")] = None,
    replace: Annotated[bool, Option("--replace", help="Change the stored server of that name.")] = False,
    try_as: Annotated[
        str | None, Option(metavar="TENANT", help="Try it with this tenant's secrets. It is stored for all.")
    ] = None,
    secret: Secrets = None,
    file: File = None,
    app: App = None,
    json: Json = False,
) -> None:
    """Try a server, store it for all tenants, and give its tools to agents."""
    try:
        words = shlex.split(command) if command else None
    except ValueError as error:
        raise InputError(f"--command cannot be split into words: {error}.") from None
    fields: dict[str, Any] = {
        "title": name,
        "url": url,
        "command": words,
        "transport": _TRANSPORTS.get(transport or "", transport),
    }
    fields |= {"agents": agent, "headers": pairs("--header", header), "env": pairs("--env", env)}
    slug = slug_of(name)
    given = {"name": slug, **{key: value for key, value in fields.items() if value}}
    loaded = load_app(file, app)

    async def work() -> Sequence[AnyTool]:
        stored = (await loaded.catalog.document()).get("mcp", {}).get(slug, {})
        server = McpServer.parse({key: stored[key] for key in _KEPT if key in stored} | given)
        (change,) = await loaded.apply({"mcp": [server]}, dry_run=True)
        if change.action == "updated" and not replace:
            raise InputError(f'"{server.name}" is already connected in another way. To change it, add --replace.')
        found = await loaded.mcp_tools(server, tenant=try_as, secrets=secrets_from(secret))
        await loaded.apply({"mcp": [server]})
        return found

    found = within(loaded, work)
    if not json:
        whose = f"for {', '.join(agent)}" if agent else f'for any agent that lists "{slug}" among its tools'
        say(f'Connected "{slug}", {whose}. The server is for all tenants whose plan allows it.\n')
    _say_tools(found, json)


@commands.command("list")
def list_servers(file: File = None, app: App = None, json: Json = False) -> None:
    """List the servers of the file and of the catalog."""
    loaded = load_app(file, app)
    stored = {
        entry.name for entry in within(loaded, loaded.catalog.entries)
    } - loaded.host.rosters.base.config.mcp.keys()
    rows = [
        {"name": s.name, "title": s.title or None, "from": "catalog" if s.name in stored else "file"}
        | {
            "address": s.url or shlex.join(s.command or ()),
            "agents": ", ".join(loaded.host.catalog.users_of(s.name)) or None,
        }
        for s in loaded.host.catalog.config.mcp.values()
    ]
    if json:
        say_json(rows)
    elif rows:
        say_table([key.upper() for key in rows[0]], [list(row.values()) for row in rows])
    else:
        say("No MCP servers.")


@commands.command()
def tools(
    name: Name, tenant: Tenant = None, secret: Secrets = None, file: File = None, app: App = None, json: Json = False
) -> None:
    """List what a server offers."""
    loaded = load_app(file, app)
    _say_tools(
        within(loaded, lambda: loaded.mcp_tools(slug_of(name), tenant=tenant, secrets=secrets_from(secret))), json
    )


@commands.command()
def remove(name: Name, file: File = None, app: App = None, json: Json = False) -> None:
    """Remove a stored server."""
    loaded = load_app(file, app)
    say_changes([within(loaded, lambda: loaded.catalog.remove("mcp", slug_of(name)))], json)


@commands.command()
def serve(
    tenant: Tenant = None,
    user: User = None,
    log_level: LogLevel = "warning",
    file: File = None,
    app: App = None,
    json: Json = False,
) -> None:
    """Offer a tenant's public targets as tools, to an MCP client on stdin and stdout."""
    reader, writer = _take_stdio()  # First, as the app's modules may print while they load.
    from retinue.server.protocols.mcp import need_sdk

    need_sdk()
    from retinue.server.protocols.mcp import stdio

    loaded, principal = load_app(file, app), Principal(tenant, user)

    async def main() -> None:
        stop = on_signal()
        async with loaded:
            await loaded.roster(tenant)  # Its error suggests a name, which Access would not.
            await stdio.serve(await Access.open(loaded, principal), reader, writer, stop)

    run_service(main(), json, log_level)


def _take_stdio() -> tuple[BinaryIO, TextIO]:
    """From now on, what a tool or its child process prints goes to stderr, and it finds nothing to read."""
    reader, writer = os.dup(0), os.dup(1)
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    # Never closed: at exit a thread may still be reading, and a client that has gone cannot be flushed to.
    return open(reader, "rb", closefd=False), open(writer, "w", encoding="utf-8", closefd=False)


def _say_tools(found: Sequence[AnyTool], json: bool) -> None:
    if json:
        say_json(
            [
                {"name": t.name, "description": t.description, "parameters": t.parameters, "approval": bool(t.approval)}
                for t in found
            ]
        )
    else:
        say_table(
            ["TOOL", "APPROVAL", "DESCRIPTION"],
            [(t.name, "yes" if t.approval else "no", one_line(t.description, 80)) for t in found],
        )
