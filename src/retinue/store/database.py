"""What the runtime asks of a database, and which one a location means."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from retinue.errors import InputError, MissingExtra
from retinue.store.migrations import Dialect
from retinue.store.sql import T, Transaction
from retinue.store.sqlite import DEFAULT_PATH, MEMORY, SQLite


class Database(Protocol):
    dialect: Dialect
    location: str
    """Fit to show."""

    async def open(self) -> None: ...

    async def close(self) -> None: ...

    def write(self, transaction: Transaction[T]) -> asyncio.Future[T]:
        """Done once it is durable. If it raises, nothing of it is kept. Cancelling the wait does not stop it."""

    def read(self, transaction: Transaction[T]) -> asyncio.Future[T]:
        """All its statements see the same moment."""

    async def version(self) -> int:
        """It changes whenever another process commits, where that is the only way to tell."""

    async def scrub(self) -> None:
        """Leaves nothing that was deleted in the files, where that is ours to do."""

    def set_chore(self, chore: Callable[[], bool]) -> None:
        """Has it called off the event loop ten times a second, until it returns False."""

    def run_here(self, transaction: Transaction[T], *, writes: bool = True) -> T:
        """For a chore."""


def location_of(given: str | os.PathLike[str] | None) -> str:
    return os.fspath(given or os.environ.get("RETINUE_DB") or DEFAULT_PATH)


def is_postgres(given: str | os.PathLike[str] | None) -> bool:
    return location_of(given).startswith(("postgresql://", "postgres://"))


def database_at(given: str | os.PathLike[str] | None, *, migrate: bool | None = None) -> Database:
    """`migrate` says whether opening may change its schema. By default it may, unless RETINUE_DB_MIGRATE is off."""
    location = location_of(given)
    if migrate is None:
        migrate = os.environ.get("RETINUE_DB_MIGRATE", "").strip().lower() not in ("off", "false", "no", "0")
    if is_postgres(location):
        try:
            from retinue.store.postgres import Postgres
        except ModuleNotFoundError:
            raise MissingExtra("PostgreSQL", "cluster") from None
        return Postgres(location, migrate)
    if "://" in location:
        kinds = 'a postgresql:// URL, the path of a SQLite file or ":memory:"'
        raise InputError(f"the store is {kinds}, not a {location.split(':')[0]} URL.")
    return SQLite(location if location == MEMORY else str(Path(location).expanduser().absolute()), migrate)
