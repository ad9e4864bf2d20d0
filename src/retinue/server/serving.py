"""Runs a server on a port, with uvicorn, until it is told to stop."""

import asyncio
import gc
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import uvicorn

from retinue.errors import InputError
from retinue.server.bodies import MAX_BYTES
from retinue.server.server import Server

BACKLOG = 4096
CLOSING_SECONDS = 2
"""How long connections get to end, once the runs are drained."""


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host} at port {port}: {getattr(error, 'strerror', error)}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # They are the caller's, as the app has to drain first.


async def serve(server: Server, listener: socket.socket, stop: Callable[[], Awaitable[object]]) -> None:
    """The server is open already. While it drains it still answers, so that readiness says so and streams end whole."""
    config = uvicorn.Config(
        server,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        backlog=BACKLOG,
        ws_max_size=2 * MAX_BYTES,
        timeout_keep_alive=75,  # Longer than load balancers keep theirs, or they would reuse one that is closing.
        timeout_graceful_shutdown=CLOSING_SECONDS,
    )
    running = _Uvicorn(config)
    serving = asyncio.create_task(running.serve([listener]))
    gc.freeze()  # What is loaded by now lives for ever, and no collection need look at it again.
    try:
        await stop()
        await server.app.drain()
    finally:
        running.should_exit = True
        await serving
