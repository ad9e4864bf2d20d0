"""SQLite: one thread owns the connection, and the transactions that are ready together share a commit."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

import apsw

from retinue.errors import StoreError
from retinue.store import migrations
from retinue.store.migrations import FORMAT, Dialect
from retinue.store.sql import Row, T, Transaction

MEMORY = ":memory:"
DEFAULT_PATH = ".retinue/retinue.db"
APPLICATION_ID = 0x52544E55
BUSY_SECONDS = 5.0
TICK_SECONDS = 0.1


class _Job(NamedTuple):
    work: Callable[[], Any] | Transaction[Any]
    writes: bool
    future: asyncio.Future[Any]


class SQLite:
    dialect: Dialect = "sqlite"

    def __init__(self, location: str, migrate: bool = True) -> None:
        self.location, self._migrates = location, migrate
        self._chore: Callable[[], bool] | None = None
        self._resting = True
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._loop = asyncio.get_running_loop()
        self._closed = False
        Thread(target=self._serve, name="retinue-store", daemon=True).start()

    async def open(self) -> None:
        try:
            await self._submit(self._connect, False)
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        closing = self._submit(lambda: self._db.close() if hasattr(self, "_db") else None, False)
        self._closed, self._chore = True, None
        self._jobs.put(None)
        await closing

    def write(self, transaction: Transaction[T]) -> asyncio.Future[T]:
        """Done once it is on disk. If it raises, nothing of it is kept, and others in its commit are unaffected."""
        return self._submit(transaction, True)

    def read(self, transaction: Transaction[T]) -> asyncio.Future[T]:
        return self._submit(lambda: self.run_here(transaction, writes=False), False)

    async def version(self) -> int:
        return int(await self._submit(lambda: self._db.pragma("data_version"), False))

    def set_chore(self, chore: Callable[[], bool]) -> None:
        """Has it called on the database's thread ten times a second, until it returns False."""
        self._chore = chore
        if self._resting:
            self._submit(bool, False)  # Any job wakes the thread.

    async def scrub(self) -> None:
        await self._submit(self._scrub, False)

    def _submit(self, work: Callable[[], Any] | Transaction[Any], writes: bool) -> asyncio.Future[Any]:
        if self._closed:
            raise StoreError(f"the store {self.location} is closed.")
        future = self._loop.create_future()
        self._jobs.put(_Job(work, writes, future))
        return future

    # The rest runs on the database's thread.

    def run_here(self, transaction: Transaction[T], *, writes: bool = True) -> T:
        self._db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        try:
            result = self._execute(transaction)
            self._db.execute("COMMIT")
            return result
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")

    def _serve(self) -> None:
        next_chore, serving = 0.0, True
        while serving:
            jobs = []
            with suppress(Empty):
                jobs.append(self._jobs.get(timeout=None if self._resting else TICK_SECONDS))
            while not self._jobs.empty():
                jobs.append(self._jobs.get())
            serving = None not in jobs
            if (chore := self._chore) and (self._resting or time.monotonic() >= next_chore):
                next_chore, self._resting = time.monotonic() + TICK_SECONDS, True
                # If it fails it comes round again, and a run's next append reports what is wrong.
                self._resting = self._attempt(chore) is False
            if writes := [job for job in jobs if job and job.writes]:
                self._deliver(writes, self._commit(writes))
            for job in jobs:
                if job and callable(job.work):
                    self._deliver([job], [self._attempt(job.work)])

    def _commit(self, jobs: list[_Job]) -> list[Any]:
        if len(jobs) == 1:
            return [self._attempt(self.run_here, jobs[0].work)]
        outcomes = self._attempt(self.run_here, self._together(jobs))
        return outcomes if isinstance(outcomes, list) else [outcomes] * len(jobs)

    def _together(self, jobs: list[_Job]) -> Transaction[list[Any]]:
        outcomes = []
        for job in jobs:
            yield "SAVEPOINT job", ()
            outcomes.append(outcome := self._attempt(self._execute, job.work))
            if isinstance(outcome, Exception):
                if not self._db.in_transaction:  # SQLite gave up the whole transaction, as it may on a full disk.
                    raise outcome
                yield "ROLLBACK TO job", ()
            yield "RELEASE job", ()
        return outcomes

    def _execute(self, transaction: Transaction[T]) -> T:
        rows: Any = None
        cursor = self._cursor
        try:
            while True:
                sql, values = transaction.send(rows)
                run: Any = cursor.executemany if isinstance(values, list) else cursor.execute
                rows = list(run(_numbered(sql), values)) if sql else []
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]

    def _attempt(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except (apsw.Error, OSError) as error:
            return StoreError(f"the store {self.location} {explain(error)}.")
        except Exception as error:
            return error

    def _deliver(self, jobs: list[_Job], outcomes: list[Any]) -> None:
        with suppress(RuntimeError):  # The loop has closed, and nobody is waiting.
            self._loop.call_soon_threadsafe(_resolve, jobs, outcomes)

    def _connect(self) -> None:
        if self.location != MEMORY:
            _create_private(Path(self.location))
        self._db = apsw.Connection(self.location)
        self._db.set_busy_timeout(int(BUSY_SECONDS * 1000))
        self._cursor = self._db.cursor()
        self._db.pragma("page_size", 1024)  # A commit changes a few short rows, and writes each of their pages whole.
        if migrations.is_behind(self.location, self.run_here(self._format(), writes=False)):
            if not self._migrates:
                raise StoreError(f'the store {self.location} needs "retinue db migrate", as RETINUE_DB_MIGRATE is off.')
            self.run_here(self._migrate())
        deadline = time.monotonic() + BUSY_SECONDS
        while True:  # Switching to WAL does not wait for the lock by itself.
            try:
                self._db.pragma("journal_mode", "wal")
                break
            except apsw.BusyError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        self._db.pragma("synchronous", "full")
        self._db.pragma("temp_store", "memory")
        self._db.pragma("cache_size", -1024)  # KiB. Journals are seldom read again, and the system caches them too.
        # A short log is soon written over in place, and syncing that is half the cost of syncing one that grows.
        self._db.pragma("wal_autocheckpoint", 256)

    def _format(self) -> Transaction[int]:
        ((application, version, tables),) = yield (
            "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version",
            (),
        )
        if tables and application != APPLICATION_ID:
            raise StoreError(f"{self.location} is another program's database. Give Retinue a file of its own.")
        return int(version) if tables else 0

    def _migrate(self) -> Transaction[None]:
        if migrations.is_behind(self.location, found := (yield from self._format())):  # Another may have been quicker.
            for script in migrations.scripts(found, "sqlite"):
                yield script, ()
            yield f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}", ()

    def _scrub(self) -> None:
        self._db.pragma("temp_store", "file")  # Its copy is as large as the store.
        try:
            self._db.execute("VACUUM")
        finally:
            self._db.pragma("temp_store", "memory")
        if self.location != MEMORY:
            self._db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)


def _resolve(jobs: list[_Job], outcomes: list[Row]) -> None:
    for job, outcome in zip(jobs, outcomes, strict=True):
        if job.future.done():
            continue
        if isinstance(outcome, Exception):
            job.future.set_exception(outcome)
        else:
            job.future.set_result(outcome)


@lru_cache(2000)
def _numbered(sql: str) -> str:
    return sql.replace("$", "?")  # SQLite would bind $2 before $1 if it came first in the text.


def _create_private(path: Path) -> None:
    if not path.parent.exists():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if path.parent.name == Path(DEFAULT_PATH).parent.name:
            (path.parent / ".gitignore").write_text("*\n")
    with suppress(FileExistsError):  # Closing a file that is already open here would drop SQLite's locks on it.
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))


def explain(error: Exception) -> str:
    match error:
        case apsw.BusyError() | apsw.LockedError():
            return f"stayed locked by another process for {BUSY_SECONDS:g} s"
        case apsw.FullError():
            return "cannot grow, because the disk is full. What was committed is safe"
        case apsw.CorruptError() | apsw.NotADBError():
            return f"is damaged, or is not a database ({error}). It was left as it is"
        case apsw.IOError():
            return f"could not be read or written ({error}). Is the disk full? What was committed is safe"
        case OSError():
            return f"cannot be opened: {error.strerror}"
    return f"failed: {error}"
