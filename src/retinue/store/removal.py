"""Which runs belong together, and their deletion. The ledger is never touched."""

from collections.abc import Iterable, Sequence

from msgspec import Raw

from retinue.store import audit, blobs, connectors, entries, keys, memories, outbox, runs, schedules
from retinue.store.runs import RunRow
from retinue.store.sql import UNFINISHED, Row, Transaction, lock


def owned(tenant: str, user: str | None, conversation: str | None) -> Transaction[list[RunRow]]:
    """The runs of a tenant, of a user, or of a conversation and all that were forked from it, oldest first."""
    where, values = runs.matching(tenant=tenant, user_id=user if conversation is None else user or "")
    rows = yield from runs.select(f"{where} ORDER BY key", values)
    if conversation is None:
        return rows
    found: dict[int | None, RunRow] = {}
    for row in rows:
        if row.info.conversation == conversation or row.follows in found or row.forked_from in found:
            found[row.key] = row
    return list(found.values())


def erase(tenant: str, user: str | None, conversation: str | None) -> Transaction[int]:
    rows = yield from owned(tenant, user, conversation)
    yield from memories.erase(tenant, user, conversation)  # First, as it finds the forks by their runs.
    yield from _delete([row.key for row in rows])
    yield from drop_unused([tenant])
    if conversation is None:
        for owner in (keys, audit, connectors, schedules):
            yield from owner.erase(tenant, user)
    if user is None and conversation is None:
        yield from entries.erase(tenant)
    return len(rows)


def settings_of(tenant: str, user: str | None) -> Transaction[dict[str, object]]:
    """The keys, connectors and schedules that an erasure removes, without their secrets."""
    whose, every = {"tenant": tenant, "user_id": user}, 2**31
    timed = yield from schedules.select(every, "", **whose)
    return {
        "keys": (yield from keys.newest(every, None, **whose)),
        "connectors": [stored.connector for stored in (yield from connectors.newest(every, None, **whose))],
        "schedules": [Raw(row.body) for row in timed if row.body],
    }


def stale(cutoff: float, app: str | None, tenant: str | None) -> Transaction[list[Row]]:
    """The first run of each conversation, and each run without one, that ended before the cutoff.

    The newest come first, so that a fork goes before the run that it holds on to.
    """
    where, values = runs.matching(app=app, tenant=tenant)
    return (
        yield (
            f"""SELECT min(key), tenant, user_id, conversation FROM runs
            WHERE {where} AND NOT {UNFINISHED} AND updated < ${len(values) + 1}
            GROUP BY tenant, user_id, conversation, CASE WHEN conversation IS NULL THEN key END ORDER BY 1 DESC""",
            (*values, cutoff),
        )
    )


def prune(candidates: Sequence[Row], cutoff: float) -> Transaction[int]:
    """A conversation goes whole or not at all, and stays while any run of it is recent, unfinished or needed."""
    count = 0
    for key, tenant, user, conversation in candidates:
        if conversation is None:
            rows = yield from runs.select("key = $1", (key,))
        else:
            yield lock("conversation", tenant, user, conversation)
            rows = yield from runs.in_conversation(tenant, user, conversation)
        if any(not row.ended or row.info.updated.timestamp() >= cutoff for row in rows):
            continue
        own = {row.key for row in rows}
        if (yield from outbox.is_owed(list(own))):
            continue
        sql = "SELECT key FROM runs WHERE follows = $1 UNION ALL SELECT key FROM runs WHERE forked_from = $1"
        if all(other in own for (other,) in (yield sql, [(key,) for key in own])):
            yield from _delete(list(own))
            count += len(own)
            if rows and not user and conversation is None:
                yield from memories.drop_run(tenant, rows[0].info.id)
    return count


def drop_unused(tenants: Iterable[str]) -> Transaction[None]:
    for tenant in sorted(tenants):
        yield lock("pins", tenant)
        used = "SELECT DISTINCT roster FROM runs WHERE tenant = $1"
        yield f"DELETE FROM rosters WHERE tenant = $1 AND hash NOT IN ({used})", (tenant,)
        yield from blobs.drop_unused(tenant)


def _delete(run_keys: list[int]) -> Transaction[None]:
    rows: list[Row] = [(key,) for key in run_keys]
    yield "DELETE FROM runs WHERE key = $1", rows  # First, as that waits for an append which is under way.
    for table in ("events", "inbox", "approvals", "blob_uses", "requests", "deliveries"):
        yield f"DELETE FROM {table} WHERE run = $1", rows
