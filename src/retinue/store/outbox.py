"""The events that outbound connectors are owed, and what became of each."""

import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Literal

from msgspec import Struct

from retinue.kernel import events as e
from retinue.store.leases import Lease
from retinue.store.runs import matching
from retinue.store.sql import Transaction

DELIVERABLE = (
    *(e.ApprovalRequested, e.ApprovalDecided),
    *(e.RunWaiting, e.RunHalted, e.RunCompleted, e.RunFailed, e.RunCancelled),
)
TYPES = dict.fromkeys(kind.type for kind in DELIVERABLE)
EVENTS_AT_ONCE = 1000
"""A statement takes only so many values."""
Status = Literal["pending", "sending", "delivered", "failed"]


class Delivery(Struct, frozen=True, rename="camel"):
    """`id` is its webhook-id. `response` (an HTTP status) and `error` are of the last attempt; `due` is the next."""

    id: str
    type: str
    run_id: str
    seq: int
    status: Status
    attempts: int
    response: int | None
    error: str | None
    updated: datetime
    due: datetime | None


class Claim(Struct, frozen=True):
    """The right to make one attempt, until then."""

    connector: str
    id: str
    run: int
    seq: int
    attempts: int
    until: float


def post(key: int, lease: Lease, events: Sequence[e.Event]) -> Transaction[None]:
    """Owes each of these events to every connector that listens for it."""
    now = when.timestamp() if (when := events[0].time) else time.time()
    for start in range(0, len(events), EVENTS_AT_ONCE):
        some, lead = events[start : start + EVENTS_AT_ONCE], f"msg_{time.time_ns() // 1000:013x}"
        news = (
            value for event in some for value in (f"{lead}{event.seq:06x}{lease.run_id[-12:]}", event.seq, event.type)
        )
        yield _insert(len(some)), (key, lease.tenant, lease.user, now, *news)


@cache
def _insert(count: int) -> str:
    rows = ", ".join(f"(${n}, CAST(${n + 1} AS INTEGER), ${n + 2})" for n in range(5, 5 + 3 * count, 3))
    return f"""WITH news (id, seq, type) AS (VALUES {rows})
        INSERT INTO deliveries (connector, id, run, seq, tenant, user_id, type, due, updated)
        SELECT connectors.id, news.id, $1, news.seq, $2, $3, news.type, $4, $4 FROM connectors CROSS JOIN news
        WHERE tenant IN ('', $2) AND events IS NOT NULL AND disabled IS NULL
            AND app = (SELECT app FROM runs WHERE key = $1) AND events LIKE '% ' || news.type || ' %'"""


def owed(app: str, now: float) -> Transaction[list[str]]:
    """The connectors that have something due. It hops from one to the next, so a long backlog costs nothing."""
    rows = yield (
        """WITH RECURSIVE behind (id) AS (
            SELECT min(connector) FROM deliveries WHERE due IS NOT NULL
            UNION ALL SELECT (SELECT min(connector) FROM deliveries WHERE due IS NOT NULL AND connector > behind.id)
            FROM behind WHERE behind.id IS NOT NULL
        )
        SELECT behind.id FROM behind CROSS JOIN connectors WHERE connectors.id = behind.id AND app = $1
            AND disabled IS NULL AND EXISTS (SELECT 1 FROM deliveries WHERE connector = behind.id AND due <= $2)""",
        (app, now),
    )
    return [connector for (connector,) in rows]


def claim(room: Mapping[str, int], now: float, until: float) -> Transaction[list[Claim]]:
    """So many of each connector's. If the claimant dies, they simply fall due again."""
    # The outer test of `due` loses a race safely, and its + 0 keeps the planner from walking the whole backlog.
    rows = yield (
        """UPDATE deliveries SET status = 'sending', attempts = attempts + 1, due = $4
        WHERE connector = $1 AND due + 0 <= $3
            AND id IN (SELECT id FROM deliveries WHERE connector = $1 AND due <= $3 ORDER BY due, id LIMIT $2)
        RETURNING connector, id, run, seq, attempts, due""",
        [(connector, count, now, until) for connector, count in room.items()],
    )
    return [Claim(*row) for row in rows]


def settle(held: Claim, now: float, response: int | None, error: str | None, again: float | None) -> Transaction[None]:
    status = "delivered" if error is None else "failed" if again is None else "pending"
    yield from _end(
        held, "status = $4, updated = $5, response = $6, error = $7, due = $8", status, now, response, error, again
    )


def release(held: Claim, now: float) -> Transaction[None]:
    """For an attempt that we cut short, which does not count against the endpoint."""
    yield from _end(held, "status = 'pending', attempts = attempts - 1, due = $4", now)


def _end(held: Claim, columns: str, *values: object) -> Transaction[None]:
    sql = f"UPDATE deliveries SET {columns} WHERE connector = $1 AND id = $2 AND status = 'sending' AND due = $3"
    yield sql, (held.connector, held.id, held.until, *values)


def give_up(connector: str, why: str, now: float) -> Transaction[None]:
    yield (
        """UPDATE deliveries SET status = 'failed', due = NULL, error = $2, updated = $3
        WHERE connector = $1 AND due IS NOT NULL""",
        (connector, why, now),
    )


def again(connector: str, delivery_id: str, now: float) -> Transaction[bool]:
    """Starts its retries afresh, unless an attempt is being made."""
    rows = yield (
        """UPDATE deliveries SET status = 'pending', attempts = 0, due = $3, updated = $3
        WHERE connector = $1 AND id = $2 AND (status != 'sending' OR due <= $3) RETURNING id""",
        (connector, delivery_id, now),
    )
    return bool(rows)


def newest(limit: int, before: str | None, **filters: object) -> Transaction[list[Delivery]]:
    where, values = matching(**filters)
    if before is not None:
        where, values = f"{where} AND id < ${len(values) + 1}", (*values, before)
    rows = yield (
        f"""SELECT id, type, (SELECT id FROM runs WHERE key = run) AS run_id, seq, status, attempts, response, error,
            updated, due
        FROM deliveries WHERE {where} ORDER BY id DESC LIMIT ${len(values) + 1}""",
        (*values, limit),
    )
    return [Delivery(*row[:-2], *(when and datetime.fromtimestamp(when, UTC) for when in row[-2:])) for row in rows]


def is_owed(run_keys: Sequence[int]) -> Transaction[bool]:
    sql = "SELECT 1 FROM deliveries WHERE run = $1 AND due IS NOT NULL LIMIT 1"
    return bool((yield sql, [(key,) for key in run_keys]))


def prune(cutoff: float, most: int) -> Transaction[int]:
    rows = yield "SELECT connector, id, updated FROM deliveries WHERE updated < $1 LIMIT $2", (cutoff, most)
    yield "DELETE FROM deliveries WHERE connector = $1 AND id = $2 AND updated = $3", rows
    return len(rows)
