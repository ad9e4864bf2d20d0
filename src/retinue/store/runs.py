"""Finding runs, and reading their journals."""

import re
import time
from collections.abc import Collection, Container
from datetime import UTC, datetime
from decimal import Decimal

import msgspec
from msgspec import Struct

from retinue.definitions.roster import Roster
from retinue.errors import StoreError
from retinue.kernel.events import Event, StoredEvent
from retinue.kernel.state import ENDED, Status
from retinue.store.sql import UNFINISHED, Row, Transaction, to_dollars

_COLUMNS = "id, app, tenant, user_id, conversation, target, status, reason, tokens, cost, created, updated"
_decode = msgspec.json.Decoder(StoredEvent).decode
HEAD_BYTES = 2000
# A string that may be cut off. Quotes within strings are escaped, so the first match is the field itself.
_INPUT = re.compile(rb'"input":"((?:[^"\\]+|\\u[0-9a-fA-F]{4}|\\[^u])*)')


class RunInfo(Struct, frozen=True, rename="camel"):
    """A line in a list of runs. `tokens` and `cost` are as of the last change of status."""

    id: str
    app: str
    tenant: str
    user: str | None
    conversation: str | None
    target: str
    status: Status
    reason: str | None
    tokens: int
    cost: Decimal | None
    created: datetime
    updated: datetime
    driven: bool
    """A process holds its lease. One that is running and not driven has lost its process."""


class RunRow(Struct, frozen=True):
    key: int
    follows: int | None
    forked_from: int | None
    roster: str
    due: bool
    """A worker is driving it, or is to."""
    info: RunInfo

    @property
    def ended(self) -> bool:
        return self.info.status in ENDED


class Mark(Struct, frozen=True):
    """How a run stands, for a reader. It is `going` while somebody drives it, or is due to."""

    seq: int
    ended: bool
    going: bool


def _row(row: Row) -> RunRow:
    lease_until, run_id, app, tenant, user, conversation, target, status, reason, tokens, cost, *times = row[5:]
    created, updated = (datetime.fromtimestamp(when, UTC) for when in times)
    dollars = None if cost is None else to_dollars(cost)
    info = RunInfo(
        run_id,
        app,
        tenant,
        user or None,
        conversation,
        target,
        status,
        reason,
        tokens,
        dollars,
        created,
        updated,
        lease_until is not None and lease_until > time.time(),
    )
    return RunRow(row[0], row[1], row[2], row[3], row[4] is not None, info)


def select(where: str, values: Row) -> Transaction[list[RunRow]]:
    rows = yield (
        f"SELECT key, follows, forked_from, roster, due, lease_until, {_COLUMNS} FROM runs WHERE {where}",
        values,
    )
    return [_row(row) for row in rows]


def matching(**filters: object) -> tuple[str, Row]:
    """A condition on the columns whose value is not None."""
    given = {column: value for column, value in filters.items() if value is not None}
    return " AND ".join(f"{column} = ${n}" for n, column in enumerate(given, 1)) or "TRUE", tuple(given.values())


def find(run_id: str) -> Transaction[RunRow | None]:
    return next(iter((yield from select("id = $1", (run_id,)))), None)


def newest(limit: int, before: str | None, **filters: object) -> Transaction[list[RunRow]]:
    where, values = matching(**filters)
    if filters.get("user_id"):
        where += " AND user_id != ''"  # So that the index by user, which leaves those out, is seen to serve.
    order = "created DESC, key DESC" if filters.get("tenant") else "key DESC"
    if before is not None:
        columns = order.replace(" DESC", "")
        where += f" AND ({columns}) < (SELECT {columns} FROM runs WHERE id = ${len(values) + 1})"
        values += (before,)
    return select(f"{where} ORDER BY {order} LIMIT {int(limit)}", values)


def with_inputs(limit: int, before: str | None, **filters: object) -> Transaction[list[tuple[RunRow, str]]]:
    """The newest, each with as much of its input as is in the first HEAD_BYTES of its journal."""
    rows = yield from newest(limit, before, **filters)
    if not rows:
        return []
    keys = ", ".join(f"${n}" for n in range(1, len(rows) + 1))
    heads = yield (
        f"SELECT run, substr(body, 1, {HEAD_BYTES}) FROM events WHERE seq = 1 AND run IN ({keys})",
        tuple(row.key for row in rows),
    )
    inputs = {key: _input_in(head) for key, head in heads}
    return [(row, inputs.get(row.key, "")) for row in rows]


def _input_in(head: bytes) -> str:
    found = _INPUT.search(head)
    try:
        return msgspec.json.decode(f'"{found[1].decode(errors="ignore")}"', type=str) if found else ""
    except msgspec.DecodeError:  # One damaged journal must not take the list with it.
        return ""


def in_conversation(tenant: str, user: str | None, name: str, *, unfinished: bool = False) -> Transaction[list[RunRow]]:
    only = f"AND {UNFINISHED}" if unfinished else ""
    return select(f"tenant = $1 AND user_id = $2 AND conversation = $3 {only} ORDER BY key", (tenant, user or "", name))


def turns(tenant: str, user: str | None, name: str) -> Transaction[list[RunRow]]:
    """A conversation's runs without those that were replaced, oldest first."""
    kept: list[RunRow] = []
    for row in reversed((yield from in_conversation(tenant, user, name))):
        if not kept or kept[-1].follows == row.key:
            kept.append(row)
    return kept[::-1]


def of_request(request_id: str) -> Transaction[RunRow | None]:
    return next(iter((yield from select("key = (SELECT run FROM requests WHERE id = $1)", (request_id,)))), None)


def conversations(
    app: str, tenant: str | None, user: str | None, limit: int, before: str | None
) -> Transaction[list[RunRow]]:
    """The last run of each, newest first."""
    where, values = matching(app=app, tenant=tenant, user_id=user)
    if before is not None:
        where, values = f"{where} AND key < (SELECT key FROM runs WHERE id = ${len(values) + 1})", (*values, before)
    later = """SELECT 1 FROM runs AS later WHERE later.key > runs.key AND later.conversation = runs.conversation
        AND later.tenant = runs.tenant AND later.user_id = runs.user_id"""
    last = f"conversation IS NOT NULL AND NOT EXISTS ({later})"
    return select(f"{where} AND {last} ORDER BY key DESC LIMIT {limit:d}", values)


def owners(run_ids: Collection[str]) -> Transaction[dict[str, tuple[str, str | None]]]:
    rows = yield "SELECT id, tenant, user_id FROM runs WHERE id = $1", [(run_id,) for run_id in run_ids]
    return {run_id: (tenant, user or None) for run_id, tenant, user in rows}


def marks(keys: Collection[int]) -> Transaction[dict[int, Mark]]:
    now = time.time()
    rows = yield (
        """SELECT key, (SELECT max(seq) FROM events WHERE run = key), status, due IS NOT NULL OR lease_until > $2
        FROM runs WHERE key = $1""",
        [(key, now) for key in keys],
    )
    return {key: Mark(seq, status in ENDED, bool(going)) for key, seq, status, going in rows}


def page(run_id: str, after: int, size: int) -> Transaction[tuple[int, Mark, list[Event]] | None]:
    """A run's key, how it stands, and its next events."""
    for (key,) in (yield "SELECT key FROM runs WHERE id = $1", (run_id,)):
        return key, (yield from marks([key]))[key], (yield from journal(key, run_id, after, size))
    return None


def journal(key: int, run_id: str, after: int = 0, size: int = 2**31) -> Transaction[list[Event]]:
    rows = yield "SELECT seq, body FROM events WHERE run = $1 AND seq > $2 ORDER BY seq LIMIT $3", (key, after, size)
    if rows and rows[-1][0] != after + len(rows):
        raise StoreError(f"the journal of {run_id} is damaged: an event is missing.")
    return [decode(body, run_id, seq) for seq, body in rows]


def last_seq(key: int) -> Transaction[int]:
    ((seq,),) = yield "SELECT coalesce(max(seq), 0) FROM events WHERE run = $1", (key,)
    return int(seq)


def decode(body: bytes, run_id: str, seq: int) -> Event:
    try:
        event: Event = _decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StoreError(f"the journal of {run_id} is damaged at event {seq}: {error}.") from None
    event.run_id, event.seq = run_id, seq
    return event


def lineage(key: int, known: Container[int] = ()) -> Transaction[tuple[int, list[list[Event]]]]:
    """The journals of a run and of those whose history it inherits, oldest first, back to a known one and its key."""
    journals = []
    while key and key not in known and (rows := (yield "SELECT id, follows FROM runs WHERE key = $1", (key,))):
        journals.append((yield from journal(key, rows[0][0])))
        key = rows[0][1] or 0
    return key, journals[::-1]


def roster(content_hash: str) -> Transaction[Roster]:
    rows = yield "SELECT body FROM rosters WHERE hash = $1", (content_hash,)
    try:
        return msgspec.json.decode(rows[0][0], type=Roster)
    except (IndexError, msgspec.DecodeError):
        raise StoreError(f"the store is damaged: the roster {content_hash} cannot be read.") from None
