"""`retinue serve` and `retinue worker`."""

import asyncio
import gc
import os
import resource
import signal
import socket
from collections.abc import Coroutine
from contextlib import suppress
from typing import Annotated, Any

import typer
from typer import Option

from retinue.cli.logs import Level, start_logging
from retinue.cli.options import App, File, Json, load_app
from retinue.cli.output import Exit, say, say_json
from retinue.cli.telemetry import export_traces
from retinue.errors import MissingExtra
from retinue.runtime import sessions
from retinue.runtime.stage import log
from retinue.runtime.worker import SLOTS, TENANT_SLOTS

commands = typer.Typer()
Slots = Annotated[int, Option(min=1, help="How many runs it drives at once.")]
TenantSlots = Annotated[int, Option(min=1, help="How many of those one tenant may have.")]
Address = Annotated[str, Option("--host", help="The address to listen on. 0.0.0.0 opens it to the network.")]
LogLevel = Annotated[Level, Option(envvar="RETINUE_LOG_LEVEL", help="At info, each request and stop of a run.")]


@commands.command()
def serve(
    host: Address = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="With 0, any that is free.")] = 8000,
    worker: Annotated[bool, Option(help="Drive runs in this process too.")] = True,
    cors: Annotated[list[str] | None, Option(metavar="ORIGIN", help="A site whose pages may call it.")] = None,
    slots: Slots = SLOTS,
    tenant_slots: TenantSlots = TENANT_SLOTS,
    log_level: LogLevel = "info",
    file: File = None,
    app: App = None,
    json: Json = False,
) -> None:
    """Serve the HTTP API and the console. The first start prints the operator's key, once."""
    from retinue.server import Server
    from retinue.server.serving import listen, serve

    loaded = load_app(file, app)
    server = Server(loaded, worker=worker, slots=slots, tenant_slots=tenant_slots, cors=cors or ())

    async def main() -> None:
        stop = on_signal()
        with listen(host, port) as listener:
            async with server:
                url, first = _url(host, listener), await loaded.keys.first()
                link = first and f"{url}/#/link/{await sessions.new_link(loaded, first.key.id)}"
                if json:
                    say_json({"url": url, "key": first and first.secret, "link": link})
                else:
                    say(f"Serving {loaded.name} at {url}")
                    if first:
                        say(f"The operator's key, which is shown only now: {first.secret}")
                        say(f"This link signs you in to the console, once: {link}")
                await serve(server, listener, stop.wait)

    run_service(main(), json, log_level)


@commands.command()
def worker(
    host: Address = "127.0.0.1",
    port: Annotated[int | None, Option(min=0, max=65535, help="Serve health and metrics, and no more, here.")] = None,
    slots: Slots = SLOTS,
    tenant_slots: TenantSlots = TENANT_SLOTS,
    log_level: LogLevel = "info",
    file: File = None,
    app: App = None,
    json: Json = False,
) -> None:
    """Drive the runs that servers accept."""
    loaded = load_app(file, app)

    async def main() -> None:
        stop = on_signal()
        async with loaded, loaded.worker(slots=slots, tenant_slots=tenant_slots):
            say_json({"worker": loaded.name}) if json else say(f"Working for {loaded.name}")
            await stop.wait()

    async def observed(port: int) -> None:
        from retinue.server import Server
        from retinue.server.serving import listen, serve

        stop, server = on_signal(), Server(loaded, parts=["health", "metrics"], slots=slots, tenant_slots=tenant_slots)
        with listen(host, port) as listener:
            async with server:
                url = _url(host, listener)
                say_json({"worker": loaded.name, "url": url}) if json else say(f"Working for {loaded.name}, at {url}")
                await serve(server, listener, stop.wait)

    run_service(main() if port is None else observed(port), json, log_level)


def _url(host: str, listener: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def run_service(main: Coroutine[Any, Any, None], json: bool, level: Level) -> None:
    try:
        import uvloop
    except ModuleNotFoundError:
        main.close()
        raise MissingExtra("A worker", "server") from None
    start_logging(json, level)
    export_traces()
    # Each run that streams holds a socket to its client and others to models, and the usual limit is 1,024.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Runs in flight are many live objects and few cycles. At the usual threshold, collections take a third of the CPU.
    gc.set_threshold(50_000)
    uvloop.run(main)


def on_signal() -> asyncio.Event:
    stop = asyncio.Event()

    def told() -> None:
        if stop.is_set():
            os._exit(Exit.TERMINATED)  # The journal is whole at every moment, so this is only a crash.
        log.info("Draining: open calls may finish. Signal again to stop at once.")
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, told)
    return stop
