"""Billing periods, and the ledger summed over them."""

from calendar import monthrange
from collections import defaultdict
from collections.abc import Collection
from datetime import date, timedelta
from decimal import Decimal
from functools import cache
from typing import Literal

from msgspec import Struct

from retinue.errors import InputError, NotFound
from retinue.runtime.host import Host
from retinue.store import ledger
from retinue.store.sql import Row, to_dollars

Per = Literal["day", "month"]
_EPOCH = date(1970, 1, 1)


class UsageRow(Struct, frozen=True, rename="camel"):
    """From `start` to `end`, both included. `cost` covers the priced calls, and is None if there were none."""

    tenant: str
    start: date
    end: date
    agent: str | None
    model: str | None
    calls: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    unpriced_calls: int
    estimated_calls: int
    cost: Decimal | None


def day_number(day: date) -> int:
    return day.toordinal() - _EPOCH.toordinal()


def billing_period(day: date, per: Per, billing_day: int) -> tuple[date, date]:
    """The first day of the period that holds this one, and that of the next. In a short month, day 31 is its last."""
    if per == "day":
        return day, day + timedelta(days=1)

    def start(months_on: int) -> date:
        year, month = divmod(day.year * 12 + day.month - 1 + months_on, 12)
        return date(year, month + 1, min(billing_day, monthrange(year, month + 1)[1]))

    return (start(0), start(1)) if day >= start(0) else (start(-1), start(0))


async def report(
    host: Host, tenant: str | None, since: date, until: date, per: Per, by: Collection[str]
) -> list[UsageRow]:
    if per not in ("day", "month") or not {"agent", "model"}.issuperset(by):
        raise InputError('usage is per "day" or "month", and by "agent", "model", both or neither.')
    await host.refresh()
    days = await host.db.read(ledger.days(tenant, day_number(since), day_number(until)))
    if tenant is not None and not days and not await host.db.read(ledger.days(tenant, 0, day_number(date.max))):
        await host.rosters.tenant(tenant)  # A misspelt name must not look like an empty invoice.
    billing_days = {name: await _billing_day(host, name) for name in {row[0] for row in days}}

    @cache
    def span(number: int, billing_day: int) -> tuple[date, date]:
        start, after = billing_period(_EPOCH + timedelta(days=number), per, billing_day)
        return max(start, since), min(after - timedelta(days=1), until)

    groups: defaultdict[tuple[str, date, date, str, str], list[Row]] = defaultdict(list)
    by_agent, by_model = "agent" in by, "model" in by
    for row in days:
        name, number, agent, model = row[:4]
        groups[name, *span(number, billing_days[name]), agent if by_agent else "", model if by_model else ""].append(
            row[4:]
        )
    return [_row(*key, [*map(sum, zip(*groups[key], strict=True))]) for key in sorted(groups)]


def _row(tenant: str, start: date, end: date, agent: str, model: str, figures: list[int]) -> UsageRow:
    calls, read, written, cached, stored, reasoning, nanos, unpriced, estimated = figures
    counts = calls, read, written, cached, stored, reasoning, unpriced, estimated
    return UsageRow(
        tenant, start, end, agent or None, model or None, *counts, None if unpriced == calls else to_dollars(nanos)
    )


async def _billing_day(host: Host, tenant: str) -> int:
    try:
        return (await host.rosters.tenant(tenant)).billing_day
    except NotFound:  # The ledger outlives its tenants.
        return 1
