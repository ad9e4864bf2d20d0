"""PostgreSQL: transactions run side by side, on a thread of their own, so a blocked event loop holds no lock."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import asyncpg
import uvloop

from retinue.errors import InputError, StoreError
from retinue.store.migrations import Dialect
from retinue.store.postgres import schema
from retinue.store.postgres.connections import LOST, Address, Pool
from retinue.store.postgres.wire import Wire
from retinue.store.sql import T, Transaction

TICK_SECONDS = 0.1
SILENT_SECONDS = 300
_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = '60s'"
_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"


class Postgres:
    dialect: Dialect = "postgres"

    def __init__(self, url: str, migrate: bool) -> None:
        self.address, self.migrates, self.has_vectors = Address(url), migrate, False
        self.location = self.address.shown
        self.on_message: Callable[[str], None] = lambda _: None
        self.wire = Wire(self.address, self._deliver)
        self._pool, self._for_chores, self._apart = (Pool(self.address, size) for size in (self.address.pool, 1, 1))
        self._caller, self._loop = asyncio.get_running_loop(), uvloop.new_event_loop()
        self._working: set[asyncio.Task[None]] = set()
        self._listening: asyncio.Task[None] | None = None
        self._chore: Callable[[], bool] | None = None
        self._chore_wanted, self._closed = threading.Event(), threading.Event()
        self._chores = threading.Thread(target=self._do_chores, name="retinue-leases", daemon=True)
        self._thread = threading.Thread(target=self._loop.run_forever, name="retinue-store", daemon=True)

    async def open(self) -> None:
        self._thread.start()
        self._chores.start()
        try:
            await self.submit(self._open())
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        self._closed.set()
        self._chore_wanted.set()
        await asyncio.to_thread(self._shut_down)

    def write(self, transaction: Transaction[T]) -> asyncio.Future[T]:
        return self.submit(_execute(self._pool, _WRITE, transaction))

    def read(self, transaction: Transaction[T]) -> asyncio.Future[T]:
        return self.submit(_execute(self._pool, _READ, transaction))

    def apart(self, transaction: Transaction[T]) -> asyncio.Future[T]:
        """On a connection of its own, for when all the others may be waiting for a lock."""
        return self.submit(_execute(self._apart, _READ, transaction))

    async def version(self) -> int:
        return 0

    async def scrub(self) -> None:
        """Autovacuum reuses the space. The log, replicas and backups are beyond our reach."""

    def send(self, to: str | None, message: str) -> None:
        """To the process whose wire has that name, or to all, this one too."""
        if not self._closed.is_set():
            self._loop.call_soon_threadsafe(self.wire.send, to, message)

    def set_chore(self, chore: Callable[[], bool]) -> None:
        self._chore = chore
        self._chore_wanted.set()

    def run_here(self, transaction: Transaction[T], *, writes: bool = True) -> T:
        work = _execute(self._for_chores, _WRITE if writes else _READ, transaction)
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def submit(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Runs it on the database's thread."""
        if self._closed.is_set():
            work.close()
            raise StoreError(f"the store {self.location} is closed.")
        future: asyncio.Future[T] = self._caller.create_future()
        self._loop.call_soon_threadsafe(self._start, work, future)
        return future

    # The rest runs on other threads.

    def _start(self, work: Coroutine[Any, Any, T], future: asyncio.Future[T]) -> None:
        self._working.add(task := self._loop.create_task(self._perform(work, future)))
        task.add_done_callback(self._working.discard)

    async def _perform(self, work: Coroutine[Any, Any, T], future: asyncio.Future[T]) -> None:
        outcome: Any
        try:
            outcome = await work
        except Exception as error:
            outcome = self._explain(error)
        with suppress(RuntimeError):  # The loop has closed, and nobody is waiting.
            self._caller.call_soon_threadsafe(_resolve, future, outcome)

    def _explain(self, error: Exception) -> Exception:
        match error:
            case asyncpg.CharacterNotInRepertoireError():
                return InputError("PostgreSQL cannot store the character U+0000.")
            case asyncpg.DiskFullError():
                why = "cannot grow, because its disk is full. What was committed is safe"
            case _ if isinstance(error, LOST):
                why = f"cannot be reached: {getattr(error, 'strerror', None) or str(error) or 'no answer'}"
            case asyncpg.PostgresError() | asyncpg.InternalClientError():
                why = f"failed: {str(error).splitlines()[0]}"
            case _:
                return error
        return StoreError(f"the store {self.location} {why.rstrip('.')}.")

    async def _open(self) -> None:
        self.has_vectors = await schema.prepare(self.address, self.migrates)
        await self.wire.connect()
        self._listening = asyncio.create_task(self.wire.serve())

    def _deliver(self, message: str) -> None:
        with suppress(RuntimeError):
            self._caller.call_soon_threadsafe(self.on_message, message)

    def _do_chores(self) -> None:
        while self._chore_wanted.wait() and not self._closed.is_set():
            self._chore_wanted.clear()
            more = True
            with suppress(Exception):  # It comes round again, and a run's next append reports what is wrong.
                more = bool(self._chore and self._chore())
            if more:
                self._chore_wanted.set()
            self._closed.wait(TICK_SECONDS)

    def _shut_down(self) -> None:
        async def finish() -> None:
            await asyncio.gather(*self._working)
            if self._listening:
                self._listening.cancel()
                await asyncio.wait([self._listening])
            for each in (self.wire, self._pool, self._for_chores, self._apart):
                each.close()
            await asyncio.sleep(0)

        self._chores.join()
        asyncio.run_coroutine_threadsafe(finish(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


async def _execute(pool: Pool, begin: str, transaction: Transaction[T]) -> T:
    rows: Any = None
    async with pool.transaction(begin) as connection:
        while True:
            try:
                sql, values = transaction.send(rows)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            sql = getattr(sql, "on_postgres", sql)
            if not sql or values == []:
                rows = []
            elif isinstance(values, list):
                rows = [*map(tuple, await connection.fetchmany(sql, values, timeout=SILENT_SECONDS))]
            else:
                rows = [*map(tuple, await connection.fetch(sql, *values, timeout=SILENT_SECONDS))]


def _resolve(future: asyncio.Future[Any], outcome: object) -> None:
    if not future.done():
        future.set_exception(outcome) if isinstance(outcome, Exception) else future.set_result(outcome)
