"""Migrates a store on request, for deployments whose processes may not."""

from msgspec import Struct

from retinue.store.database import database_at
from retinue.store.migrations import FORMAT


class Upgraded(Struct):
    store: str
    format: int
    memory: bool
    """False on a PostgreSQL without pgvector."""


async def upgrade(location: str) -> Upgraded:
    db, memory = database_at(location, migrate=True), True
    await db.open()
    try:
        if db.dialect == "postgres":
            from retinue.store.postgres import Postgres, schema

            assert isinstance(db, Postgres)
            await db.submit(schema.upgrade_queue(db.address))
            memory = db.has_vectors
    finally:
        await db.close()
    return Upgraded(db.location, FORMAT, memory)
