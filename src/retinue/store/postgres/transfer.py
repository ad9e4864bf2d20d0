"""Copies a SQLite store to an empty one on PostgreSQL, from one snapshot and in one transaction."""

import threading
import time
from collections.abc import Iterator
from math import ceil

import apsw
import asyncpg
from msgspec import Struct

from retinue.errors import Conflict, NotReady, StoreError
from retinue.store import existing, migrations
from retinue.store.postgres.connections import Connection
from retinue.store.postgres.database import Postgres
from retinue.store.sql import Row

# Virtual tables, and the shadows behind them, are indexes, which PostgreSQL builds for itself.
_TABLES = "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table' AND name NOT GLOB 'sqlite_*'"
_IN_USE_UNTIL = """SELECT coalesce(max(until), 0) FROM (
    SELECT lease_until AS until FROM runs UNION ALL SELECT expires FROM schedule_workers)"""
_SEQUENCES = """SELECT table_name, pg_get_serial_sequence(quote_ident(table_name), column_name)
    FROM information_schema.columns WHERE table_schema = $1 AND is_identity = 'YES'"""


class Copied(Struct):
    source: str
    target: str
    rows: dict[str, int]
    enqueued: int
    key_file: str | None


async def copy(location: str, url: str) -> Copied:
    store, abandoned = existing.file_of(location, "copy"), threading.Event()
    with existing.opened(store) as db:
        source, target = _Snapshot(db, str(store), abandoned), Postgres(url, migrate=True)
        await target.open()
        try:
            rows, enqueued = await target.submit(_transfer(source, target))
        finally:
            abandoned.set()  # Closing waits for the work, which after Ctrl-C would otherwise go on and commit.
            await target.close()
    return Copied(str(store), target.location, rows, enqueued, existing.key_file_of(store))


class _Snapshot:
    def __init__(self, db: apsw.Connection, location: str, abandoned: threading.Event) -> None:
        self._db, self.location, self._abandoned = db, location, abandoned
        db.execute("BEGIN")
        if migrations.is_behind(location, db.pragma("user_version")):
            raise StoreError(f'the store {location} is in an older format. Run "retinue db migrate" first.')
        if (left := db.execute(_IN_USE_UNTIL).get - time.time()) > 0:
            raise Conflict(
                f"a process is working on {location}. Stop it first, or if it was killed, wait {ceil(left)} s."
            )
        self._version = db.pragma("data_version")
        self.counts: dict[str, int] = {
            table: db.execute(f'SELECT count(*) FROM "{table}"').get for (table,) in sorted(db.execute(_TABLES))
        }
        self.sequences: dict[str, int] = dict(db.execute("SELECT name, seq FROM sqlite_sequence"))

    def columns(self, table: str) -> list[str]:
        return [name for (name,) in self._db.execute("SELECT name FROM pragma_table_info(?)", (table,))]

    def rows(self, table: str) -> Iterator[Row]:
        for row in self._db.execute(f'SELECT * FROM "{table}"'):
            self._check_wanted()
            yield row

    def end(self) -> None:
        """An idle server holds no lease, so it shows only by what it writes, which the copy would lack."""
        self._check_wanted()
        self._db.execute("COMMIT")
        if self._db.pragma("data_version") != self._version:
            raise Conflict(f"a process wrote to {self.location} meanwhile, so nothing was copied. Stop it first.")

    def _check_wanted(self) -> None:
        if self._abandoned.is_set():
            raise StoreError("the copy was interrupted.")


async def _transfer(source: _Snapshot, target: Postgres) -> tuple[dict[str, int], int]:
    connection = await target.address.connect(idle_in_transaction_session_timeout="0", statement_timeout="0")
    try:
        await connection.execute("BEGIN")
        await _claim(connection, source, target)
        for table in source.counts:
            await _copy_table(connection, source, table)
        for table, sequence in await connection.fetch(_SEQUENCES, target.address.schema):
            if reached := source.sequences.get(table):  # Not the highest key: those of deleted rows stay used.
                await connection.execute("SELECT setval($1::text::regclass, $2)", sequence, reached)
        # Any change of `due` enqueues. The leases that are left are those of processes that died.
        enqueued = await connection.fetchval(
            """WITH woken AS (UPDATE runs SET due = due + 0.001, lease_until = NULL, epoch = epoch + 1
            WHERE due IS NOT NULL RETURNING 1) SELECT count(*) FROM woken"""
        )
        source.end()
        await connection.execute("COMMIT")
    finally:
        connection.terminate()
    return source.counts, enqueued


async def _claim(connection: Connection, source: _Snapshot, target: Postgres) -> None:
    """Keeps other writers out of the target, and checks that it can take the source."""
    sql = "SELECT tablename FROM pg_tables WHERE schemaname = $1 AND tablename != 'retinue_format'"
    tables = {name for (name,) in await connection.fetch(sql, target.address.schema)}
    if odd := tables ^ source.counts.keys():
        raise StoreError(f'only one of {source.location} and {target.location} has the table "{min(odd)}".')
    for table in sorted(tables):
        await connection.execute(f'LOCK "{table}" IN SHARE ROW EXCLUSIVE MODE')
        if await connection.fetchval(f'SELECT EXISTS (SELECT FROM "{table}")'):
            raise Conflict(f'{target.location} holds data already, in "{table}". Copy to a new schema or database.')
    if source.counts["memories"] and not target.has_vectors:
        raise NotReady(f'the store has memories, so {target.location} needs pgvector 0.7: "CREATE EXTENSION vector".')


async def _copy_table(connection: Connection, source: _Snapshot, table: str) -> None:
    # What triggers keep, such as the ledger's sums, is copied too, and they would add it again.
    await connection.execute(f'ALTER TABLE "{table}" DISABLE TRIGGER USER')
    try:
        await connection.copy_records_to_table(table, records=source.rows(table), columns=source.columns(table))
    except (asyncpg.DataError, TypeError, ValueError, OverflowError) as error:
        why = str(error).splitlines()[0]
        raise StoreError(f'PostgreSQL cannot hold a row of "{table}" ({why}), so nothing was copied.') from None
    await connection.execute(f'ALTER TABLE "{table}" ENABLE TRIGGER USER; ANALYZE "{table}"')
    if (arrived := await connection.fetchval(f'SELECT count(*) FROM "{table}"')) != source.counts[table]:
        raise StoreError(f'{arrived} of the {source.counts[table]} rows of "{table}" arrived, so nothing was copied.')
