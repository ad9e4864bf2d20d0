"""The inbox, through which others reach a run whoever is driving it."""

import time
from typing import Any

import msgspec
from msgspec import Struct

from retinue.kernel.events import ApprovalRequested
from retinue.store.runs import decode, matching
from retinue.store.sql import UNFINISHED, Transaction, lock_run


class Cancel(Struct, tag="cancel"):
    reason: str
    node_id: str | None = None


class Decide(Struct, tag="decide"):
    approval_id: str
    approved: bool
    by: str
    note: str | None = None
    arguments: dict[str, Any] | None = None
    answer: Any = None


class Steer(Struct, tag="steer"):
    input: str


Letter = Cancel | Decide | Steer


def post(key: int, letter: Letter) -> Transaction[int | None]:
    """The letter's id, or None if it is too late: the run has ended, or the approval was decided."""
    yield lock_run(key)
    if isinstance(letter, Decide):
        sql = "DELETE FROM approvals WHERE id = $1 AND run = $2 RETURNING id"
        if not (yield sql, (letter.approval_id, key)):
            return None
    rows = yield (
        f"""INSERT INTO inbox (run, tenant, user_id, body)
        SELECT key, tenant, user_id, $2 FROM runs WHERE key = $1 AND {UNFINISHED} RETURNING id""",
        (key, msgspec.json.encode(letter)),
    )
    # Its sender may die before delivering it. A run that is halted or being stepped is left as it is.
    wakes = "TRUE" if isinstance(letter, Cancel) and letter.node_id is None else "status = 'waiting'"
    sql = f"UPDATE runs SET due = $2 WHERE key = $1 AND attended = 0 AND due IS NULL AND {UNFINISHED} AND {wakes}"
    yield sql, (key, time.time())
    return rows[0][0] if rows else None


def unread(key: int) -> Transaction[dict[int, Letter]]:
    rows = yield "SELECT id, body FROM inbox WHERE run = $1 ORDER BY id", (key,)
    return {letter_id: msgspec.json.decode(body, type=Letter) for letter_id, body in rows}


def pending_approvals(
    now: float, app: str | None, tenant: str | None, user: str | None, limit: int = 2**31, after: str | None = None
) -> Transaction[list[ApprovalRequested]]:
    """Oldest first. `after` is a run's id, and the runs that `limit` counts come with all their approvals."""
    where, values = matching(**{"app": app, "approvals.tenant": tenant, "approvals.user_id": user})
    n = len(values)
    where += f" AND (expires IS NULL OR expires > ${n + 1})"
    later = f"run > coalesce((SELECT key FROM runs WHERE id = ${n + 2}), 0)"
    chosen = f"SELECT DISTINCT run FROM approvals JOIN runs ON key = run WHERE {where} AND {later} ORDER BY run"
    rows = yield (
        f"""SELECT body, runs.id, seq FROM approvals JOIN events USING (run, seq) JOIN runs ON key = run
        WHERE {where} AND run IN ({chosen} LIMIT {limit:d}) ORDER BY run, seq""",
        (*values, now, after),
    )
    return [event for row in rows if isinstance(event := decode(*row), ApprovalRequested)]
