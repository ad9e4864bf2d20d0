"""Connections, which are made again for as long as it takes a database to restart."""

import asyncio
import os
import re
import struct
import time
from array import array
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, urlencode, urlsplit

import asyncpg

from retinue.errors import InputError

Connection: TypeAlias = "asyncpg.Connection[Any]"
PATIENCE_SECONDS = 5.0
LOST = OSError, asyncpg.PostgresConnectionError, asyncpg.OperatorInterventionError, asyncpg.InterfaceError
_UNREADABLE = "the store's URL cannot be read. Percent-encode what is special in its password."
_SETTINGS = {
    "application_name": "retinue",
    # A process that freezes in a transaction must not keep its locks until it wakes.
    "idle_in_transaction_session_timeout": "5s",
    "tcp_user_timeout": "20s",
    "lock_timeout": "20s",
    "jit": "off",
}


class Address:
    """A URL, whose `schema` and `pool` are ours. The rest is libpq's."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            query, _ = dict(parse_qsl(parts.query)), parts.port
            self.schema, self.pool = query.pop("schema", "retinue"), int(query.pop("pool", 8))
        except ValueError:
            raise InputError(_UNREADABLE) from None
        if "@" in f"{parts.path}{parts.fragment}" or any("@" in key for key, _ in parse_qsl(parts.query, True)):
            raise InputError(_UNREADABLE)  # Part of the password was taken for something that errors show.
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,39}", self.schema) or self.pool < 1:
            raise InputError("the store's schema is up to 40 of a-z, 0-9 and _, and its pool is 1 or more.")
        self.process = f"retinue {os.urandom(8).hex()}"
        """The name of its pools' connections, by which those of a frozen process are ended together."""
        self.url = f"postgresql://{parts.netloc}{parts.path}{'?' * bool(query)}{urlencode(query)}"
        self.shown = f"postgresql://{parts.netloc.rpartition('@')[2]}{parts.path}?schema={self.schema}"

    async def connect(self, **settings: str) -> Connection:
        deadline, given = (
            time.monotonic() + PATIENCE_SECONDS,
            {**_SETTINGS, "search_path": f'"{self.schema}"', **settings},
        )
        while True:
            try:
                connection = await asyncpg.connect(
                    self.url, timeout=PATIENCE_SECONDS, server_settings=given, statement_cache_size=500
                )
                break
            except (OSError, asyncpg.OperatorInterventionError):
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.1)
        try:
            await _set_codecs(connection)
        except BaseException:
            connection.terminate()
            raise
        return connection


async def _set_codecs(connection: Connection) -> None:
    await connection.set_type_codec("numeric", schema="pg_catalog", encoder=str, decoder=int)  # Only sums are numeric.
    sql = "SELECT nspname FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = 'vector'"
    if home := await connection.fetchval(f"{sql} AND EXISTS (SELECT FROM pg_type WHERE typname = 'halfvec')"):
        await connection.set_type_codec(
            "halfvec",
            schema=home,
            encoder=lambda data: struct.pack("!HH", len(data) // 2, 0) + _swapped(data),
            decoder=lambda data: _swapped(data[4:]),
            format="binary",
        )
        await connection.execute(
            "SELECT set_config('search_path', current_setting('search_path') || ', ' || quote_ident($1), false)", home
        )


def _swapped(halves: bytes) -> bytes:
    """Ours are little-endian, and the wire's are not."""
    numbers = array("H", halves)
    numbers.byteswap()
    return numbers.tobytes()


class Pool:
    """asyncpg's own resets each connection that comes back, which would be a further round trip for every commit."""

    def __init__(self, address: Address, size: int) -> None:
        self._address, self._room, self._idle = address, asyncio.Semaphore(size), list[Connection]()
        self._down: tuple[float, Exception] | None = None

    @asynccontextmanager
    async def transaction(self, begin: str) -> AsyncIterator[Connection]:
        asked = time.monotonic()
        async with self._room:
            if self._down and asked < self._down[0] - PATIENCE_SECONDS / 2:  # Or each in the queue would wait anew.
                raise self._down[1]
            connection = await self._begin(begin)
            try:
                yield connection
                await connection.execute("COMMIT")
            finally:
                await self._give_back(connection)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    async def _begin(self, begin: str) -> Connection:
        while True:
            fresh = not self._idle
            try:
                connection = (
                    await self._address.connect(application_name=self._address.process) if fresh else self._idle.pop()
                )
            except LOST as error:
                self._down = time.monotonic(), error
                raise
            try:
                await connection.execute(begin)
                return connection
            except (*LOST, asyncpg.InternalClientError):  # The last is from one that has just been told of its end.
                # Nothing has been done yet, so another connection will do as well.
                connection.terminate()
                if fresh:
                    raise

    async def _give_back(self, connection: Connection) -> None:
        try:
            if connection.is_closed() or connection.is_in_transaction():
                await connection.execute("ROLLBACK")
            self._idle.append(connection)
        except Exception:
            connection.terminate()
