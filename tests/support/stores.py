"""Looking into the test's store from outside, on either database."""

import asyncio
import os
from contextlib import closing
from pathlib import Path

import apsw

from retinue.store.postgres.connections import Address
from retinue.store.sqlite import DEFAULT_PATH


async def query(sql):
    if url := os.environ.get("RETINUE_DB"):
        connection = await Address(url).connect()
        try:
            return [tuple(row) for row in await connection.fetch(sql)]
        finally:
            await connection.close()
    with closing(apsw.Connection(DEFAULT_PATH)) as db:
        db.set_busy_timeout(5000)
        return db.execute(sql).fetchall()


async def tables():
    """The rows of each, by its name."""
    on_postgres = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    names = await query(
        on_postgres if "RETINUE_DB" in os.environ else "SELECT name FROM sqlite_schema WHERE type = 'table'"
    )
    return {name: await query(f"SELECT * FROM {name}") for (name,) in names}


async def holds(*texts, folder=Path(DEFAULT_PATH).parent):
    """Whether any is in SQLite's files, or in PostgreSQL's rows."""
    if "RETINUE_DB" in os.environ:
        rows = repr(await tables())
        return any(text in rows for text in texts)
    # From another process: closing a file here would drop SQLite's locks on it.
    grep = await asyncio.create_subprocess_exec("grep", "-rqaF", *(f"-e{text}" for text in texts), folder)
    assert await grep.wait() in (0, 1)
    return grep.returncode == 0
