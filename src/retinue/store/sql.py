"""The form that a transaction takes."""

from collections.abc import Generator
from decimal import Decimal
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
Row = tuple[Any, ...]
Statement = tuple[str, Row | list[Row]]
"""SQL with $1, $2, ... and its values. A list of rows runs it once for each."""

Transaction = Generator[Statement, list[Row], T]
"""Yields statements, is sent the rows of each, and returns its result."""

UNFINISHED = "status NOT IN ('completed', 'failed', 'cancelled')"


class Either(str):
    """SQL that has to differ: it is SQLite's, and has PostgreSQL's beside it. One that is empty is left out."""

    on_postgres: str


@cache
def either(on_sqlite: str, on_postgres: str) -> str:
    sql = Either(on_sqlite)
    sql.on_postgres = on_postgres
    return sql


def lock(*name: str, shared: bool = False) -> Statement:
    """Until the transaction ends, no other that takes this lock goes on. On SQLite, writers take turns anyway.

    To keep clear of deadlocks they are taken in this order: settings, request, starts, quota, conversation, runs' rows,
    memory, pins.
    """
    take = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
    return either("", f"SELECT {take}(hashtextextended(current_schema() || $1, 0))"), (repr(name),)


def lock_run(key: int) -> Statement:
    return _LOCK_RUN, (key,)


_LOCK_RUN = either("", "SELECT FROM runs WHERE key = $1 FOR NO KEY UPDATE")


def to_nanos(dollars: Decimal | None) -> int | None:
    return None if dollars is None else int(dollars * 10**9)


def to_dollars(nanos: int) -> Decimal:
    return Decimal(f"{(Decimal(nanos) / 10**9).normalize():f}")
