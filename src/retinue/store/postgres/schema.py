"""Brings the schema up to date, however many processes start at once."""

import asyncio

from retinue.errors import MissingExtra, StoreError
from retinue.store import migrations
from retinue.store.postgres.connections import Address, Connection

QUEUE_SCHEMA = "retinue_dbos"
_LOCK = "hashtextextended('retinue migrations', 0)"
_HAS_VECTORS = """SELECT EXISTS (SELECT FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    WHERE attrelid = to_regclass('memories') AND typname = 'halfvec')"""
_CAN_HAVE_VECTORS = """SELECT EXISTS (SELECT FROM pg_type WHERE typname = 'halfvec') OR EXISTS (
    SELECT FROM pg_available_extensions, pg_roles WHERE name = 'vector' AND installed_version IS NULL
    AND rolname = current_user AND rolsuper AND string_to_array(default_version, '.')::int[] >= '{0,7}')"""


async def prepare(address: Address, migrate: bool) -> bool:
    """Returns whether memory has pgvector. All else works without it."""
    connection = await address.connect(idle_in_transaction_session_timeout="0", lock_timeout="0")
    try:
        behind = migrations.is_behind(address.shown, await _format(connection, address))
        if behind and not migrate:
            raise StoreError(f'the store {address.shown} needs "retinue db migrate", as RETINUE_DB_MIGRATE is off.')
        if migrate and (behind or await _lacks_vectors(connection)):
            await _take_turn(connection)
            await _migrate(connection, address)
        return bool(await connection.fetchval(_HAS_VECTORS))
    finally:
        connection.terminate()


async def upgrade_queue(address: Address) -> None:
    """A new release of DBOS may have migrations when the store has none."""
    connection = await address.connect()
    try:
        await _take_turn(connection)
        await asyncio.to_thread(migrate_queue, address)
    finally:
        connection.terminate()


async def _take_turn(connection: Connection) -> None:
    # Not a wait in the database: DBOS builds indexes concurrently, which waits for every open statement.
    while not await connection.fetchval(f"SELECT pg_try_advisory_lock({_LOCK})"):
        await asyncio.sleep(0.05)


async def _format(connection: Connection, address: Address) -> int:
    tables = [
        name
        for (name,) in await connection.fetch("SELECT tablename FROM pg_tables WHERE schemaname = $1", address.schema)
    ]
    if tables and "retinue_format" not in tables:
        raise StoreError(f"{address.shown} has another program's tables. Give Retinue a schema of its own.")
    return int(await connection.fetchval("SELECT version FROM retinue_format")) if tables else 0


async def _lacks_vectors(connection: Connection) -> bool:
    return not await connection.fetchval(_HAS_VECTORS) and bool(await connection.fetchval(_CAN_HAVE_VECTORS))


async def _migrate(connection: Connection, address: Address) -> None:
    found = await _format(connection, address)
    if found < migrations.FORMAT and not await connection.fetchval(f"SELECT to_regclass('{QUEUE_SCHEMA}.queues')"):
        await asyncio.to_thread(migrate_queue, address)
    async with connection.transaction():
        if not found:
            if not await connection.fetchval("SELECT 1 FROM pg_namespace WHERE nspname = $1", address.schema):
                await connection.execute(f'CREATE SCHEMA "{address.schema}"')
            await connection.execute("CREATE TABLE retinue_format AS SELECT 0 AS version")
        for script in migrations.scripts(found, "postgres"):
            await connection.execute(script)
        await connection.execute(f"UPDATE retinue_format SET version = {migrations.FORMAT}")
        if await _lacks_vectors(connection):  # Then memory has been refused until now, and is empty.
            await connection.execute("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
            kind = await connection.fetchval("SELECT oid::regtype::text FROM pg_type WHERE typname = 'halfvec'")
            await connection.execute(f"ALTER TABLE memories ALTER vector TYPE {kind} USING NULL")


def migrate_queue(address: Address) -> None:
    try:
        from dbos import DBOS
    except ModuleNotFoundError:
        raise MissingExtra("PostgreSQL", "cluster") from None
    try:
        DBOS.migrate(address.url, schema=QUEUE_SCHEMA)
    except Exception as error:
        raise StoreError(f"the queue of {address.shown} could not be set up: {str(error).splitlines()[0]}") from None
