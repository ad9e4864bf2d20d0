"""Stores whole journals that were made elsewhere: forks and imports. The ledger hears nothing of them."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from retinue.errors import Conflict, NotFound
from retinue.kernel.events import Event
from retinue.kernel.state import ENDED, RunState
from retinue.store import appends, blobs
from retinue.store.runs import last_seq
from retinue.store.sql import Transaction, lock, to_nanos


class Copy(Struct):
    """`follows` and `forked_from` are run ids."""

    state: RunState
    events: Sequence[Event]
    roster_body: bytes
    follows: str | None
    forked_from: str | None
    blobs: Mapping[str, bytes] = {}


def insert(app: str, copies: Sequence[Copy], now: float) -> Transaction[None]:
    """A run that is already here, and has ended alike, is passed over. The last one has to be new."""
    ids = {copy.state.id for copy in copies}
    for copy in copies:
        state, started = copy.state, copy.state.started
        owner = started.tenant, started.user or ""
        if started.conversation is not None:
            yield lock("conversation", *owner, started.conversation)
        if here := (yield "SELECT key, status FROM runs WHERE id = $1", (state.id,)):
            if (
                copy is copies[-1]
                or state.status not in ENDED
                or (state.seq, state.status) != ((yield from last_seq(here[0][0])), here[0][1])
            ):
                raise Conflict(f"{state.id} is already in this store. To run it again from some point, fork it.")
            continue
        sql = "SELECT id FROM runs WHERE tenant = $1 AND user_id = $2 AND conversation = $3 ORDER BY key DESC LIMIT 1"
        if (last := (yield sql, (*owner, started.conversation))) and last[0][0] not in ids:
            raise Conflict(f'this store already has another conversation "{started.conversation}" for that user.')
        links = []
        for run_id in (copy.follows, copy.forked_from):
            found = yield "SELECT key FROM runs WHERE id = $1 AND tenant = $2 AND user_id = $3", (run_id, *owner)
            links.append(found[0][0] if found else None)
        if copy.follows and not links[0]:
            raise NotFound(f"{state.id} inherits its history from {copy.follows}, which is missing.")
        yield from appends.pin(state.roster, started.tenant, copy.roster_body)
        total, created = state.total, started.time.timestamp() if started.time and not copy.forked_from else now
        ((key,),) = yield (
            """INSERT INTO runs (id, app, tenant, user_id, conversation, follows, forked_from, target, roster, status,
                reason, tokens, cost, created, updated, attended, epoch)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, 1, 0) RETURNING key""",
            (
                *(state.id, app, *owner, started.conversation, *links, started.target, state.roster, state.status),
                *(state.reason, total.usage.total_tokens, to_nanos(total.cost), created, now),
            ),
        )
        bodies = [msgspec.json.encode(replace(event, run_id="", seq=0)) for event in copy.events]
        yield from appends.add_events(key, owner, 1, bodies)
        yield from blobs.put(key, owner, copy.blobs)
        for request in state.approvals.values():
            yield from appends.add_approval(key, owner, request)
