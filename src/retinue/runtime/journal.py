"""A driver's end of one run's journal: the state, and the events that it has applied but not yet committed."""

import asyncio

import msgspec

from retinue.errors import StoreError
from retinue.kernel import events as e
from retinue.kernel.fold import apply, fold
from retinue.kernel.state import Past, RunState, Status
from retinue.store import appends, runs
from retinue.store.appends import Append, Opening, Summary
from retinue.store.database import Database
from retinue.store.leases import Lease, expiry
from retinue.store.ledger import Hold, Period

RETRY_SECONDS = (0.05, 0.5, 2.0)
_encode = msgspec.json.Encoder().encode


class Journal:
    def __init__(self, db: Database, lease: Lease, state: RunState, follows: int | None = None) -> None:
        self.db, self.lease, self.state, self.follows = db, lease, state, follows
        self.opening: Opening | None = None
        """Set until a new run's first commit."""
        self.batch: list[e.Event] = []
        self._bodies: list[bytes] = []
        self.blobs: dict[str, bytes] = {}
        """Attachments that are yet to be stored."""
        self._status: Status | None = state.status
        self._approvals = list(state.approvals)

    @classmethod
    def begin(cls, db: Database, run_id: str, started: e.RunStarted, opening: Opening) -> "Journal":
        body = _encode(started)
        started.run_id, started.seq = run_id, 1
        journal = cls(db, Lease(run_id, started.tenant, started.user or ""), fold([started]))
        journal.opening, journal.batch, journal._bodies = opening, [started], [body]
        return journal

    def record(self, event: e.Event) -> None:
        self._bodies.append(_encode(event))  # Before it has the run id and seq, which its row holds.
        event.run_id, event.seq = self.state.id, self.state.seq + 1
        self.batch.append(event)
        apply(self.state, event)

    async def commit(
        self, *, seen: tuple[int, int] | None = None, mail: int = 0, period: Period | None = None, release: bool = False
    ) -> list[e.Event]:
        """Stores the batch and returns it. Raises Declined if it was decided on stale news, or breaks the quota."""
        state, batch = self.state, self.batch
        append = Append(batch, self._bodies, seen, mail, release=release, blobs=dict(self.blobs))
        append.conversation = state.started.conversation
        if batch and (state.status != self._status or release):
            append.summary = Summary(state.status, state.reason, state.total)
        if self._approvals or state.approval_count:
            asked = (event.approval_id for event in batch if isinstance(event, e.ApprovalRequested))
            append.closed_approvals = [id_ for id_ in (*self._approvals, *asked) if id_ not in state.approvals]
        if period:
            reserves = any(isinstance(event, e.ModelStarted) for event in batch)
            append.hold = Hold(state.bound.held_tokens, state.bound.held_cost, period if reserves else None)
        for pause in (*RETRY_SECONDS, None):
            try:
                await self._write(append)
                break
            except StoreError:  # An append is idempotent, and what it holds may be a result that cannot be had again.
                if pause is None:
                    raise
                await asyncio.sleep(pause)
        self.batch, self._bodies = [], []
        for stored in append.blobs:
            del self.blobs[stored]
        self._status, self._approvals = state.status, list(state.approvals)
        return batch

    async def _write(self, append: Append) -> None:
        if self.opening is None:
            return await self.db.write(appends.append(self.lease, append))
        self.lease.until = expiry()
        self.lease.key, self.follows = await self.db.write(appends.open_run(self.lease, self.opening, append))
        self.opening = None
        return None

    async def rewind(self, keep: int, past: Past | None = None) -> None:
        """Forgets all but the first events of the batch, by folding again."""
        stored = [] if self.opening else await self.db.read(runs.journal(self.lease.key, self.state.id))
        del self.batch[keep:], self._bodies[keep:]
        self.state = fold([*stored, *self.batch], past or self.state.past)
