"""The one way in which a journal grows."""

import time
from collections.abc import Mapping, Sequence
from functools import cache
from operator import attrgetter

from msgspec import Struct

from retinue.errors import Conflict, NotFound, Refused
from retinue.kernel import events as e
from retinue.kernel.state import Status, Tally
from retinue.store import blobs, due, ledger, mail, outbox, requests
from retinue.store.leases import Lease
from retinue.store.ledger import Hold
from retinue.store.requests import Request
from retinue.store.sql import UNFINISHED, Transaction, either, lock, to_nanos

ROWS_AT_ONCE = 16
MOST_IN_LINE = 10
_STANDING = either(
    """SELECT epoch, (SELECT max(seq) FROM events WHERE run = $1), (SELECT max(id) FROM inbox WHERE run = $1),
        (SELECT max(id) FROM switches) FROM runs WHERE key = $1""",
    "SELECT * FROM lock_for_append($1)",
)
_BY_SUM = attrgetter("agent", "model")


class Opening(Struct):
    """The row of a new run, which is stored together with its first events."""

    app: str
    conversation: str | None
    target: str
    roster: str
    roster_body: bytes
    created: float
    attended: bool = True
    if_busy: str = "queue"
    replaces: str | None = None
    runs_per_minute: int | None = None
    runs_at_once: int | None = None
    most_queued: int | None = None
    request: Request | None = None


class Summary(Struct):
    status: Status
    reason: str | None
    total: Tally


class Append(Struct):
    """Events, with what else changes because of them.

    Unless `seen` is None, it holds the last mail and the last switch that the driver knew of when it decided, and
    the append is declined if there is a later one, or if `hold` does not fit the tenant's quota.
    """

    events: Sequence[e.Event]
    bodies: Sequence[bytes]
    seen: tuple[int, int] | None = None
    mail_read: int = 0
    summary: Summary | None = None
    closed_approvals: Sequence[str] = ()
    hold: Hold | None = None
    release: bool = False
    blobs: Mapping[str, bytes] = {}
    conversation: str | None = None


class Declined(Exception):
    """The driver has to catch up and decide again."""


def open_run(lease: Lease, opening: Opening, batch: Append) -> Transaction[tuple[int, int | None]]:
    """Returns the run's key, and that of the run which it follows."""
    if opening.request:
        yield lock("request", opening.request.id)
    if opening.runs_per_minute is not None or opening.runs_at_once is not None:
        yield lock("starts", lease.tenant)
    if batch.hold and batch.hold.period:
        yield lock("quota", lease.tenant)
    if opening.conversation is not None:
        yield lock("conversation", lease.tenant, lease.user, opening.conversation)
    if existing := (yield "SELECT key, follows FROM runs WHERE id = $1", (lease.run_id,)):
        return existing[0]  # An earlier try was committed after all.
    if opening.request:
        yield from requests.refuse_repeat(opening.request)
    if batch.seen and (yield "SELECT 1 FROM switches WHERE id > $1", (batch.seen[1],)):
        raise Declined
    yield from ledger.admit(lease.tenant, opening.created, opening.runs_per_minute, opening.runs_at_once)
    if opening.most_queued:
        yield from due.refuse_backlog(opening.app, lease.tenant, opening.most_queued)
    follows = None if opening.conversation is None else (yield from _join_conversation(lease, opening))
    yield from pin(opening.roster, lease.tenant, opening.roster_body)
    ((key,),) = yield (
        """INSERT INTO runs (id, app, tenant, user_id, conversation, follows, target, roster, attended, status, created,
            updated, epoch, lease_until, due)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, 'pending', $10, $10, $11, $12, $13) RETURNING key""",
        (
            *(lease.run_id, opening.app, lease.tenant, lease.user, opening.conversation, follows, opening.target),
            *(opening.roster, int(opening.attended), opening.created, lease.epoch, lease.until),
            None if opening.attended else time.time(),
        ),
    )
    if opening.request:
        yield from requests.remember(opening.request, key)
    yield from _write(key, lease, batch)
    return key, follows


def _join_conversation(lease: Lease, opening: Opening) -> Transaction[int | None]:
    """The key of the run to follow. Others are cancelled here, so that a message which is refused cancels nothing."""
    name = opening.conversation
    same, values = "tenant = $1 AND user_id = $2 AND conversation = $3", (lease.tenant, lease.user, name)
    if opening.replaces is None:
        found = yield f"SELECT max(key) FROM runs WHERE {same}", values
    else:
        sql = f"SELECT follows FROM runs WHERE {same} AND id = $4 AND app = $5"
        if not (found := (yield sql, (*values, opening.replaces, opening.app))):
            raise NotFound(f'the conversation "{name}" has no run {opening.replaces!r:.80}.')
    follows: int | None = found[0][0]
    busy = yield f"SELECT key, id FROM runs WHERE {same} AND {UNFINISHED} ORDER BY key", values
    if busy and opening.if_busy == "reject":
        raise Conflict(f'the conversation "{name}" is busy with {busy[0][1]}.')
    ahead = [] if opening.if_busy == "interrupt" else [key for key, _ in busy if key <= (follows or 0)]
    if len(ahead) >= MOST_IN_LINE and not opening.attended:  # Each may hold a worker's slot while it waits.
        problem = f'the conversation "{name}" has {len(ahead)} messages that are not answered yet.'
        raise Refused(problem, reason="backlog", retry_after=5)
    for key, _ in busy:
        if key not in ahead:
            yield from mail.post(key, mail.Cancel("A newer message interrupted it."))
    return follows


def append(lease: Lease, batch: Append) -> Transaction[None]:
    if batch.hold and batch.hold.period:
        yield lock("quota", lease.tenant)
    if batch.release and batch.conversation is not None:
        yield lock("conversation", lease.tenant, lease.user, batch.conversation)
    rows = yield _STANDING, (lease.key,)
    if not rows or rows[0][0] != lease.epoch:
        raise lease.lost()
    _, seq, mail, switch = rows[0]
    if batch.events and seq >= batch.events[0].seq:
        return  # An earlier try was committed after all.
    if batch.seen and ((mail or 0) > batch.seen[0] or (switch or 0) > batch.seen[1]):
        raise Declined
    yield from _write(lease.key, lease, batch)


def pin(roster: str, tenant: str, body: bytes) -> Transaction[None]:
    yield lock("pins", tenant, shared=True)
    yield "INSERT INTO rosters VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", (roster, tenant, body)


def add_events(key: int, owner: tuple[str, str], first: int, bodies: Sequence[bytes]) -> Transaction[None]:
    for start in range(0, len(bodies), ROWS_AT_ONCE):
        some = bodies[start : start + ROWS_AT_ONCE]
        yield _insert_events(len(some)), (key, first + start, *owner, *some)


@cache
def _insert_events(count: int) -> str:
    """One statement for several rows: SQLite's thread gives up the GIL at each, and has to win it back."""
    return "INSERT INTO events VALUES " + ", ".join(f"($1, $2 + {n}, $3, $4, ${n + 5})" for n in range(count))


def add_approval(key: int, owner: tuple[str, str], request: e.ApprovalRequested) -> Transaction[None]:
    expires = request.expires.timestamp() if request.expires else None
    yield "INSERT INTO approvals VALUES ($1, $2, $3, $4, $5, $6)", (request.id, key, request.seq, *owner, expires)


def _write(key: int, lease: Lease, batch: Append) -> Transaction[None]:
    owner = lease.tenant, lease.user
    if batch.events:
        yield from add_events(key, owner, batch.events[0].seq, batch.bodies)
    calls = [event for event in batch.events if isinstance(event, (e.ModelCompleted, e.ModelFailed))]
    for call in sorted(calls, key=_BY_SUM):  # In one order for all, as each locks the row of its sum.
        yield from ledger.record(key, lease.tenant, call)
    for event in batch.events:
        if isinstance(event, e.ApprovalRequested):
            yield from add_approval(key, owner, event)
    if news := [event for event in batch.events if event.type in outbox.TYPES]:
        yield from outbox.post(key, lease, news)
    if batch.blobs:
        yield from blobs.put(key, owner, batch.blobs)
    if batch.closed_approvals:
        yield "DELETE FROM approvals WHERE id = $1", [(approval_id,) for approval_id in batch.closed_approvals]
    if batch.mail_read:
        yield "DELETE FROM inbox WHERE run = $1 AND id <= $2", (key, batch.mail_read)
    if batch.hold and not (yield from ledger.hold(key, lease.tenant, batch.hold)):
        raise Declined
    changes: dict[str, object] = {"lease_until": None, "held_tokens": 0, "held_cost": 0} if batch.release else {}
    if (summary := batch.summary) and (when := batch.events[-1].time):
        changes |= {"status": summary.status, "reason": summary.reason, "updated": when.timestamp()}
        changes |= {"tokens": summary.total.usage.total_tokens, "cost": to_nanos(summary.total.cost)}
    stop = last if batch.events and isinstance(last := batch.events[-1], e.RunStopped) else None
    if stop and not due.stays_due(stop):
        changes |= {"due": None, "orders": None}
    if changes:
        columns = ", ".join(f"{column} = ${n}" for n, column in enumerate(changes, 2))
        yield f"UPDATE runs SET {columns} WHERE key = $1", (key, *changes.values())
    if stop and batch.conversation is not None:
        yield from due.pass_the_turn(key, stop, time.time())
