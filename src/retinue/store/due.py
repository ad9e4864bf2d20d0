"""Which runs a worker should drive.

A run that no caller attends is `due` from the transaction that makes it runnable until the one in which a drive stops.
So a run that is due and has no live lease is either new, woken, or left by a process that died.
"""

import msgspec
from msgspec import Struct

from retinue.definitions.limits import Caps
from retinue.errors import Refused
from retinue.kernel import events as e
from retinue.store import runs
from retinue.store.runs import RunRow
from retinue.store.sql import UNFINISHED, Transaction

SKEW_SECONDS = 0.1
_SAME_CONVERSATION = "(tenant, user_id, conversation) = (SELECT tenant, user_id, conversation FROM runs WHERE key = $1)"


class Orders(Struct, frozen=True, omit_defaults=True):
    """What whoever woke a run asked of its next drive."""

    limits: Caps = {}
    steps: int | None = None


def wake(key: int, now: float, orders: Orders) -> Transaction[bool]:
    """Hands a run to the workers, whoever attended it. False if it has ended."""
    sql = f"UPDATE runs SET attended = 0, due = coalesce(due, $2), orders = $3 WHERE key = $1 AND {UNFINISHED}"
    return bool((yield f"{sql} RETURNING key", (key, now, msgspec.json.encode(orders))))


def adopt(key: int, now: float) -> Transaction[None]:
    """The same for a run that waited, and may have been decided since, unless somebody is driving it by now."""
    sql = "UPDATE runs SET attended = 0, due = coalesce(due, $2) WHERE key = $1 AND status IN ('waiting', 'pending')"
    yield sql, (key, now)


def orders(key: int, now: float) -> Transaction[Orders | None]:
    """None if the run is not due, or not yet."""
    rows = yield "SELECT orders FROM runs WHERE key = $1 AND due <= $2", (key, now + SKEW_SECONDS)
    return msgspec.json.decode(rows[0][0] or b"{}", type=Orders) if rows else None


def postpone(key: int, until: float) -> Transaction[None]:
    yield "UPDATE runs SET due = $2 WHERE key = $1 AND due IS NOT NULL", (key, until)


def stays_due(stop: e.RunStopped) -> bool:
    return isinstance(stop, e.RunPaused) and stop.reason in ("shutdown", "crash")


def pass_the_turn(key: int, stop: e.RunStopped, now: float) -> Transaction[None]:
    """Wakes the message of a conversation that can go, now that one of its runs has stopped."""
    queued = "attended = 0 AND status = 'pending' AND reason = 'queued' AND due IS NULL"
    if isinstance(stop, e.RunPaused) and stop.reason == "queued":  # The run ahead may have ended meanwhile.
        chosen = f"SELECT min(key) FROM runs WHERE {_SAME_CONVERSATION} AND {UNFINISHED}"
    elif isinstance(stop, e.RunPaused | e.RunWaiting):
        return
    else:
        chosen = f"SELECT min(key) FROM runs WHERE {_SAME_CONVERSATION} AND key > $1 AND {queued}"
    yield f"UPDATE runs SET due = $2 WHERE key = ({chosen}) AND {queued}", (key, now)


def expired(app: str, clock: float) -> Transaction[list[int]]:
    """The runs that wait for an approval whose time is up."""
    rows = yield (
        """SELECT key FROM runs WHERE key IN (SELECT run FROM approvals WHERE expires <= $2)
        AND app = $1 AND attended = 0 AND status = 'waiting' AND due IS NULL""",
        (app, clock),
    )
    return [key for (key,) in rows]


def tenants(app: str, now: float) -> Transaction[list[str]]:
    return [name for (name,) in (yield "SELECT DISTINCT tenant FROM runs WHERE app = $1 AND due <= $2", (app, now))]


def oldest(app: str, tenant: str, now: float, limit: int) -> Transaction[list[RunRow]]:
    """A tenant's runs that are due and that nobody drives."""
    free = "(lease_until IS NULL OR lease_until < $3)"
    return runs.select(
        f"app = $1 AND tenant = $2 AND due <= $3 AND {free} ORDER BY due LIMIT {limit:d}", (app, tenant, now)
    )


def backlog(app: str, tenant: str | None) -> Transaction[int]:
    """How many runs are due, driven or not."""
    where, values = runs.matching(app=app, tenant=tenant)
    ((count,),) = yield f"SELECT count(*) FROM runs WHERE {where} AND due IS NOT NULL", values
    return int(count)


def refuse_backlog(app: str, tenant: str, most: int) -> Transaction[None]:
    if (yield from backlog(app, tenant)) >= most:
        problem = f'tenant "{tenant}" has {most} runs queued. Try again when some have ended.'
        raise Refused(problem, reason="backlog", retry_after=5)


def unclaimed(app: str, now: float) -> Transaction[tuple[int, float | None]]:
    """How many runs are due that nobody drives, and since when the first has been."""
    ((count, since),) = yield (
        "SELECT count(*), min(due) FROM runs WHERE app = $1 AND due <= $2 AND coalesce(lease_until, 0) < $2",
        (app, now),
    )
    return count, since


def undecided(app: str, clock: float) -> Transaction[int]:
    """How many approvals hold runs back."""
    ((count,),) = yield (
        """SELECT count(*) FROM approvals WHERE (expires IS NULL OR expires > $2)
        AND (SELECT app FROM runs WHERE key = run) = $1""",
        (app, clock),
    )
    return int(count)
