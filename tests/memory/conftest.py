import os
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import pytest

from retinue.memory import Memory
from retinue.store.database import database_at
from tests.memory.embedders import WordEmbedder


async def tenant_name(name):
    return name or "default"


@pytest.fixture
async def connect():
    """Opens another connection to the test's store, as another process would."""
    async with AsyncExitStack() as stack:

        async def open_memory(embedder=None):
            db = database_at(os.environ.get("RETINUE_DB", "store/retinue.db"))
            await db.open()
            stack.push_async_callback(db.close)
            memory = Memory(db, embedder or WordEmbedder(), tenant_name, lambda: datetime(2026, 1, 1, tzinfo=UTC))
            stack.push_async_callback(memory.close)
            memory.db = db
            return memory

        yield open_memory


@pytest.fixture
async def memory(connect):
    return await connect()
