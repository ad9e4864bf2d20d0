"""Billing periods, and the ledger summed over them."""

from calendar import monthrange
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from functools import cache
from typing import Literal

from msgspec import Struct

from retinue.definitions.tenant import Tenant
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


class Standing(Struct, frozen=True, rename="camel"):
    """What a tenant has used in its current period, `end` included. `share` is of whichever quota is fuller."""

    tenant: str
    title: str
    plan: str | None
    start: date
    end: date
    tokens: int
    cost: Decimal
    token_quota: int | None
    cost_quota: Decimal | None
    share: float | None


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


async def standings(host: Host, tenant: str | None) -> list[Standing]:
    """Of one tenant, or of all that are defined or were lately active: the nearest to its quota first."""
    await host.refresh(now=True)
    today = host.clock.now().date()
    recent: defaultdict[str, list[Row]] = defaultdict(list)
    for row in await host.db.read(ledger.days(tenant, day_number(today) - 31, day_number(today))):
        recent[row[0]].append(row)
    tenants = [] if tenant is None else [await host.rosters.tenant(tenant)]
    for name in {*host.catalog.config.tenants, *recent} if tenant is None else ():
        with suppress(NotFound):  # The ledger outlives its tenants.
            tenants.append(await host.rosters.tenant(name))
    found = [_standing(host, each, today, recent[each.name]) for each in tenants]
    return sorted(found, key=lambda each: (each.share is None, -(each.share or 0), -each.tokens, each.tenant))


def _standing(host: Host, tenant: Tenant, today: date, days: list[Row]) -> Standing:
    quota = host.catalog.quota(tenant)
    start, after = billing_period(today, quota.per if quota else "month", tenant.billing_day)
    tokens = nanos = 0
    for _, day, _, _, _, read, written, _, _, _, spent, _, _ in days:
        if day >= day_number(start):
            tokens, nanos = tokens + read + written, nanos + spent
    cost, most_tokens = to_dollars(nanos), quota.tokens if quota else None
    most_cost = Decimal(str(quota.cost)) if quota and quota.cost is not None else None
    pairs = (tokens, most_tokens), (cost, most_cost)
    share = max((float(used) / float(most) if most else 1.0 for used, most in pairs if most is not None), default=None)
    end = after - timedelta(days=1)
    return Standing(tenant.name, tenant.title, tenant.plan, start, end, tokens, cost, most_tokens, most_cost, share)
