"""A backup of a SQLite store, as it was at one moment. Writers carry on meanwhile."""

import os
from pathlib import Path
from tempfile import NamedTemporaryFile

import apsw
from msgspec import Struct

from retinue.errors import Conflict, InputError, StoreError
from retinue.store import existing


class Backup(Struct):
    store: str
    path: str
    bytes: int
    key_file: str | None


def back_up(location: str, to: str) -> Backup:
    store, path = existing.file_of(location, "backup"), Path(os.path.expanduser(to)).absolute()  # noqa: PTH111
    if "://" in to:
        raise InputError("a backup goes to a file, not to a URL.")
    # SQLite would apply a log that was left there to the backup.
    for taken in (str(path), f"{path}-wal", f"{path}-journal"):
        if os.path.lexists(taken):
            raise Conflict(f"{taken} exists already. Give the backup a new name.")
    with existing.opened(store) as db:
        try:
            size = _write(db, path)
        except OSError as error:
            raise InputError(f"the backup {path} cannot be written: {error.strerror}.") from None
        except (apsw.FullError, apsw.IOError) as error:
            raise StoreError(f"the backup {path} could not be written: {error}.") from None
    return Backup(str(store), str(path), size, existing.key_file_of(store))


def _write(db: apsw.Connection, path: Path) -> int:
    with NamedTemporaryFile(dir=path.parent, prefix=".retinue-", suffix=".partial") as draft:
        db.execute("VACUUM INTO ?", (draft.name,))  # Unlike a copy of the pages, it holds nothing that was deleted.
        os.fsync(draft.fileno())
        os.link(draft.name, path)  # Whole or not at all, and never over a file that has appeared since.
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
    return path.stat().st_size
