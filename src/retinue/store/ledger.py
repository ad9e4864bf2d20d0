"""What each tenant has used, and the quotas that are held against it."""

import time
from decimal import Decimal

from msgspec import Struct

from retinue.errors import Refused
from retinue.kernel.budget import Allowance
from retinue.kernel.events import ModelCompleted, ModelFailed
from retinue.store.runs import matching
from retinue.store.sql import Row, Transaction, lock, to_dollars, to_nanos

DAY = 86400
_SUMS = """tenant, day, agent, model, calls, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens,
    reasoning_tokens, cost, unpriced_calls, estimated_calls"""
_IN_PROGRESS = "tenant = $1 AND (lease_until IS NOT NULL OR held_tokens > 0) AND key != $2"


class Period(Struct, frozen=True):
    """A quota of tokens and cost, from the first day up to but not including the last. Days count from 1970."""

    start: int
    end: int
    tokens: int | None
    cost: Decimal | None


class Hold(Struct, frozen=True):
    """A run's open reservations. With a `period` there are new ones among them, which must fit."""

    tokens: int
    cost: Decimal
    period: Period | None


def record(key: int, tenant: str, event: ModelCompleted | ModelFailed) -> Transaction[None]:
    usage = event.usage
    assert event.time
    yield (
        "INSERT INTO ledger VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
        (
            *(tenant, event.agent, event.model, usage.input_tokens, usage.output_tokens, usage.cache_read_tokens),
            *(usage.cache_write_tokens, usage.reasoning_tokens, to_nanos(event.cost), int(usage.estimated)),
            *(event.time.timestamp(), key),
        ),
    )


def days(tenant: str | None, first: int, last: int) -> Transaction[list[Row]]:
    where, values = matching(tenant=tenant)
    return (yield f"SELECT {_SUMS} FROM ledger_days WHERE {where} AND day BETWEEN {first:d} AND {last:d}", values)


def allowance(key: int, tenant: str, period: Period) -> Transaction[Allowance]:
    """What is left after all that the tenant has spent and that its other runs hold."""
    # A dead driver's reservations count in full for their own period, but nobody should wait for them.
    ((held_tokens, held_cost, live),) = yield (
        f"""SELECT coalesce(sum(held_tokens), 0), coalesce(sum(held_cost), 0),
            count(*) FILTER (WHERE held_tokens > 0 AND lease_until > $3)
        FROM runs WHERE {_IN_PROGRESS} AND (lease_until > $3 OR updated >= $4)""",
        (tenant, key, time.time(), period.start * DAY),
    )
    # Second, so that a call which is settled meanwhile counts twice rather than not at all.
    ((tokens, cost),) = yield (
        """SELECT coalesce(sum(input_tokens + output_tokens), 0), coalesce(sum(cost), 0)
        FROM ledger_days WHERE tenant = $1 AND day >= $2 AND day < $3""",
        (tenant, period.start, period.end),
    )
    return Allowance(
        None if period.tokens is None else period.tokens - tokens - held_tokens,
        None if period.cost is None else period.cost - to_dollars(cost + held_cost),
        live > 0,
    )


def hold(key: int, tenant: str, held: Hold) -> Transaction[bool]:
    if held.period:
        left = yield from allowance(key, tenant, held.period)
        if (left.tokens is not None and held.tokens > left.tokens) or (left.cost is not None and held.cost > left.cost):
            return False
    yield "UPDATE runs SET held_tokens = $2, held_cost = $3 WHERE key = $1", (key, held.tokens, to_nanos(held.cost))
    return True


def refuse_rate(tenant: str, now: float, per_minute: int | None) -> Transaction[None]:
    sql = "SELECT count(*), min(time) FROM starts WHERE tenant = $1 AND time > $2"
    ((count, oldest),) = yield sql, (tenant, now - 60)
    if per_minute is not None and count >= per_minute:
        wait = 60 - (now - (oldest or now))
        problem = f'tenant "{tenant}" may start {per_minute} runs a minute. Try again in {wait:.0f} s.'
        raise Refused(problem, reason="runs_per_minute", retry_after=wait)


def admit(tenant: str, now: float, per_minute: int | None, at_once: int | None, key: int = 0) -> Transaction[None]:
    """Raises Refused if the tenant may not start one more run now."""
    if per_minute is not None:
        yield lock("starts", tenant)
        yield from refuse_rate(tenant, now, per_minute)
        yield "DELETE FROM starts WHERE tenant = $1 AND time <= $2", (tenant, now - 60)
        yield "INSERT INTO starts VALUES ($1, $2)", (tenant, now)
    if at_once is not None:
        ((count,),) = yield (
            f"SELECT count(*) FROM runs WHERE {_IN_PROGRESS} AND lease_until > $3",
            (tenant, key, time.time()),
        )
        if not key:  # A new run also comes after those that wait for a worker.
            sql = "SELECT count(*) FROM runs WHERE tenant = $1 AND due IS NOT NULL AND coalesce(lease_until, 0) <= $2"
            count += (yield sql, (tenant, time.time()))[0][0]
        if count >= at_once:
            problem = f'tenant "{tenant}" may have {at_once} runs at once. Try again when one has stopped.'
            raise Refused(problem, reason="runs_at_once", retry_after=1)
