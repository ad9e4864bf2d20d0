"""A SQLite store as it is on disk, for reading it whole. It is neither created nor migrated."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import apsw

from retinue.errors import InputError, NotFound, StoreError
from retinue.store.sqlite import APPLICATION_ID, BUSY_SECONDS, MEMORY, explain


def file_of(location: str, command: str) -> Path:
    if "://" in location or location == MEMORY:  # A URL is not shown, as it may hold a password.
        raise InputError(f'"retinue db {command}" reads a SQLite file, and this app\'s store is not one.')
    return Path(location).expanduser().absolute()


def key_file_of(store: Path) -> str | None:
    """Where the key to its secrets is, unless that has always come from the environment."""
    return str(path) if (path := Path(f"{store}.key")).exists() else None


@contextmanager
def opened(store: Path) -> Iterator[apsw.Connection]:
    try:
        if not store.is_file():
            raise NotFound(f"there is no store at {store}.")
        # Read-only, it would leave the log's files behind.
        with closing(apsw.Connection(str(store), flags=apsw.SQLITE_OPEN_READWRITE)) as db:
            db.set_busy_timeout(int(BUSY_SECONDS * 1000))
            if db.pragma("application_id") != APPLICATION_ID:
                raise StoreError(f"{store} is not a Retinue store.")
            yield db
    except (apsw.Error, PermissionError) as error:
        raise StoreError(f"the store {store} {explain(error)}.") from None
