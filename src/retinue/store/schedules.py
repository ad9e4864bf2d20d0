"""Schedules."""

from retinue.store.sql import Transaction


def erase(tenant: str, user: str | None) -> Transaction[None]:
    yield from ()
