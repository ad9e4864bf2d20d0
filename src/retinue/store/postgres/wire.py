"""Messages between the processes of a store, over LISTEN and NOTIFY. Any of them may be lost, but none out of order."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress

import asyncpg

from retinue.store.postgres.connections import LOST, Address, Connection

PIECE = 7900
"""A notification holds under 8,000 bytes."""
MOST_UNSENT = 1000


class Wire:
    """It has a connection of its own, since a NOTIFY in a journal's transaction would make all commits take turns."""

    def __init__(self, address: Address, deliver: Callable[[str], None]) -> None:
        self.own, self._everybody = f"{address.schema}_{os.urandom(8).hex()}", address.schema
        self._address, self._deliver = address, deliver
        self._unsent: asyncio.Queue[tuple[str, str]] = asyncio.Queue(MOST_UNSENT)
        self._pieces: list[str] = []
        self._connection: Connection | None = None

    def send(self, to: str | None, message: str) -> None:
        with suppress(asyncio.QueueFull):
            self._unsent.put_nowait((to or self._everybody, message))

    async def connect(self) -> Connection:
        self._connection = connection = await self._address.connect(synchronous_commit="off")
        for channel in (self.own, self._everybody):
            await connection.add_listener(channel, self._receive)
        connection.add_termination_listener(lambda _: self.send(self.own, ""))  # Sending finds out, and connects again.
        return connection

    async def serve(self) -> None:
        while True:
            channel, message = await self._unsent.get()
            size = PIECE if message.isascii() else PIECE // 4
            starts = range(0, len(message), size)
            # Numbered also because equal notifications of one transaction are sent only once.
            pieces = [f"{len(starts) - n - 1} {message[start : start + size]}" for n, start in enumerate(starts)]
            try:
                connection = self._connection or await self.connect()
                await connection.execute("SELECT pg_notify($1, piece) FROM unnest($2::text[]) piece", channel, pieces)
            except (*LOST, asyncpg.PostgresError, asyncpg.InternalClientError):
                self.close()
                self.send(self.own, "")
                await asyncio.sleep(0.1)

    def close(self) -> None:
        connection, self._connection, self._pieces = self._connection, None, []
        if connection:
            connection.terminate()

    def _receive(self, connection: object, pid: int, channel: str, payload: object) -> None:
        left, _, piece = str(payload).partition(" ")
        self._pieces.append(piece)
        if left == "0":
            message, self._pieces = "".join(self._pieces), []
            self._deliver(message)
