"""Memory's entries, their words and vectors, and the files that they came from."""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import msgspec

from retinue.errors import NotFound
from retinue.store.runs import matching
from retinue.store.sql import Row, Transaction, either, lock


class Scope(msgspec.Struct, frozen=True):
    """Whose an entry is: without an agent the workspace's, and without a user or a conversation everyone's."""

    agent: str | None = None
    user: str | None = None
    conversation: str | None = None


class Entry(msgspec.Struct, frozen=True):
    id: str
    content: str
    source: str | None
    kind: Literal["note", "knowledge"]
    agent: str | None
    user: str | None
    conversation: str | None
    created: datetime
    score: float | None = None
    """Only from a search. Higher is better."""


class Draft(NamedTuple):
    content: str
    source: str | None
    model: str
    vector: bytes


class ScopeRow(NamedTuple):
    key: int
    size: int
    newest: int


_JOINED = "memories m JOIN memory_scopes s ON s.key = m.scope"
_COLUMNS = "id, content, source, file, agent, user_id, conversation, created"
_EXACTLY = "s.tenant = $1 AND agent = $2 AND user_id = $3 AND conversation = $4"
_WITH_FORKS = """WITH RECURSIVE family (key, name) AS (
        SELECT key, conversation FROM runs WHERE tenant = $1 AND user_id = $2 AND conversation = $3
        UNION SELECT r.key, r.conversation FROM family f JOIN runs r ON r.follows = f.key OR r.forked_from = f.key
    ) SELECT name FROM family UNION SELECT $3"""


def find_note(tenant: str, scope: Scope, content: str) -> Transaction[Entry | None]:
    rows = yield (
        f"SELECT {_COLUMNS} FROM {_JOINED} WHERE {_EXACTLY} AND digest = $5",
        (*_owner(tenant, scope), _digest(content)),
    )
    return _entry(rows[0]) if rows else None


def add_note(
    tenant: str, scope: Scope, draft: Draft, author: str | None, origin: str | None, now: float
) -> Transaction[Entry]:
    yield lock("memory", tenant)
    while not (entry := (yield from find_note(tenant, scope, draft.content))):
        yield from _insert(tenant, scope, [draft], now, author=author, origin=origin)
    return entry


def newest(tenant: str, of: Scope, limit: int, before: str | None) -> Transaction[list[Entry]]:
    where, values = matching(**{"m.tenant": tenant}, agent=of.agent, user_id=of.user, conversation=of.conversation)
    if before is not None:
        if not (found := (yield "SELECT key FROM memories WHERE id = $1 AND tenant = $2", (before, tenant))):
            raise NotFound(f'there is no memory "{before}".')
        where, values = f"{where} AND m.key < ${len(values) + 1}", (*values, found[0][0])
    rows = yield (
        f"SELECT {_COLUMNS} FROM {_JOINED} WHERE {where} ORDER BY m.key DESC LIMIT ${len(values) + 1}",
        (*values, limit),
    )
    return [_entry(row) for row in rows]


def delete(tenant: str, entry_id: str) -> Transaction[bool]:
    yield lock("memory", tenant)
    rows = yield "DELETE FROM memories WHERE tenant = $1 AND id = $2 RETURNING file", (tenant, entry_id)
    yield "UPDATE memory_files SET digest = $2 WHERE key = $1", [(file, b"") for (file,) in rows]
    return bool(rows)


def forget(tenant: str, entry_id: str, scope: Scope, author: str | None, origin: str | None) -> Transaction[bool]:
    sql = f"""DELETE FROM memories WHERE scope = (SELECT key FROM memory_scopes s WHERE {_EXACTLY})
        AND id = $5 AND file IS NULL AND author IS NOT DISTINCT FROM $6
        AND (author IS NOT NULL OR origin IS NOT DISTINCT FROM $7) RETURNING key"""
    yield lock("memory", tenant)
    return bool((yield sql, (*_owner(tenant, scope), entry_id, author, origin)))


def drop_run(tenant: str, run_id: str) -> Transaction[None]:
    """The notes that only this run could see. A conversation may have been given the same name."""
    sql = """DELETE FROM memories
        WHERE scope IN (SELECT key FROM memory_scopes WHERE tenant = $1 AND user_id = '' AND conversation = $2)
        AND origin = $2 AND NOT EXISTS (SELECT 1 FROM runs WHERE tenant = $1 AND user_id = '' AND conversation = $2)"""
    yield sql, (tenant, run_id)


def visible(tenant: str, to: Scope) -> Transaction[list[ScopeRow]]:
    """The scopes that a search sees. A conversation belongs to its user, or to nobody, and never to all."""
    owners = {
        _owner(tenant, Scope(agent, user, conversation))
        for agent in (None, to.agent)
        for user, conversation in ((None, None), (to.user, None), (to.user, to.conversation))
    }
    rows = yield f"SELECT key, size, newest FROM memory_scopes s WHERE {_EXACTLY}", sorted(owners)
    return [ScopeRow(*row) for row in rows]


def holding(scopes: Sequence[ScopeRow], words: Sequence[str], most: int) -> Transaction[list[list[int]]]:
    """For each word, the keys of up to `most` entries that hold it."""
    within = " OR ".join(str(scope.key) for scope in scopes)
    quoted = (word.replace('"', '""') for word in words)
    rows = yield (
        "SELECT json_group_array(rowid) FROM (SELECT rowid FROM memory_words WHERE memory_words MATCH $1 LIMIT $2)",
        [(f'content: "{word}" AND scope: ({within})', most) for word in quoted],
    )
    return [msgspec.json.decode(keys) for (keys,) in rows]


def holding_on_postgres(scopes: Sequence[ScopeRow], words: Sequence[str], most: int) -> Transaction[list[list[int]]]:
    rows = yield (
        """SELECT ARRAY(SELECT key FROM memories WHERE scope = ANY($1)
            AND to_tsvector('words', plain_words(content)) @@ phraseto_tsquery('words', plain_words($2)) LIMIT $3)""",
        [([scope.key for scope in scopes], word, most) for word in words],
    )
    return [keys for (keys,) in rows]


def nearest(scopes: Sequence[ScopeRow], asked: Draft, also: Sequence[int], limit: int) -> Transaction[list[Row]]:
    """With pgvector: the keys and vectors of the nearest entries, the newer of equals, and of those others too."""
    rows = yield (
        """WITH own AS NOT MATERIALIZED (SELECT key, vector FROM memories WHERE scope = ANY($1) AND model = $2)
        (SELECT * FROM own ORDER BY vector <#> $3, key DESC LIMIT $5)
        UNION ALL SELECT * FROM own WHERE key = ANY($4)""",
        ([scope.key for scope in scopes], asked.model, asked.vector, also, limit),
    )
    return sorted(dict(rows).items())


def of_other_models(scopes: Sequence[ScopeRow], model: str, limit: int) -> Transaction[dict[int, str]]:
    sql = "SELECT key, content FROM memories WHERE scope = ANY($1) AND model != $2 LIMIT $3"
    return dict((yield sql, ([scope.key for scope in scopes], model, limit)))


def by_key(tenant: str, keys: Sequence[int]) -> Transaction[dict[int, Entry]]:
    sql = f"SELECT m.key, {_COLUMNS} FROM {_JOINED} WHERE m.key = $1 AND m.tenant = $2"
    return {row[0]: _entry(row[1:]) for row in (yield sql, [(key, tenant) for key in keys])}


def vectors(scope: int, model: str, after: int, limit: int) -> Transaction[list[Row]]:
    """Each entry's key with its vector, or with its text where another model made the vector."""
    sql = """SELECT key, CASE WHEN model = $2 THEN vector ELSE content END FROM memories
        WHERE scope = $1 AND key > $3 ORDER BY key LIMIT $4"""
    return (yield sql, (scope, model, after, limit))


def set_vectors(model: str, by_entry: dict[int, bytes]) -> Transaction[None]:
    yield "UPDATE memories SET model = $1, vector = $3 WHERE key = $2", [(model, *pair) for pair in by_entry.items()]


def files(tenant: str, agent: str | None) -> Transaction[dict[str, bytes]]:
    return dict((yield "SELECT path, digest FROM memory_files WHERE tenant = $1 AND agent = $2", (tenant, agent or "")))


def put_file(
    tenant: str, agent: str | None, path: str, digest: bytes, drafts: Sequence[Draft], now: float
) -> Transaction[None]:
    yield from drop_files(tenant, agent, [path])
    ((file,),) = yield (
        "INSERT INTO memory_files (tenant, agent, path, digest) VALUES ($1, $2, $3, $4) RETURNING key",
        (tenant, agent or "", path, digest),
    )
    if drafts:
        yield from _insert(tenant, Scope(agent), drafts, now, file=file)


def drop_files(tenant: str, agent: str | None, paths: Sequence[str]) -> Transaction[None]:
    yield lock("memory", tenant)
    keys = yield (
        "DELETE FROM memory_files WHERE tenant = $1 AND agent = $2 AND path = $3 RETURNING key",
        [(tenant, agent or "", path) for path in paths],
    )
    yield "DELETE FROM memories WHERE file = $1", keys


def export(tenant: str, user: str | None, conversation: str | None) -> Transaction[list[dict[str, Any]]]:
    """All that `erase` would remove, as plain data."""
    where, values = _owned(tenant, user, conversation)
    rows = yield f"SELECT author, origin, {_COLUMNS} FROM {_JOINED} WHERE {where} ORDER BY m.key", values
    entries = [msgspec.to_builtins(_entry(row[2:])) | {"author": row[0], "origin": row[1]} for row in rows]
    return [{name: value for name, value in entry.items() if name != "score"} for entry in entries]


def erase(tenant: str, user: str | None, conversation: str | None) -> Transaction[int]:
    where, values = _owned(tenant, user, conversation)
    yield lock("memory", tenant)
    rows = yield f"DELETE FROM memories WHERE key IN (SELECT m.key FROM {_JOINED} WHERE {where}) RETURNING key", values
    if user is None and conversation is None:
        yield "DELETE FROM memory_files WHERE tenant = $1", (tenant,)
    # The index only marks words as deleted, those of entries that were forgotten earlier too.
    yield either("INSERT INTO memory_words (memory_words) VALUES ('rebuild')", ""), ()
    return len(rows)


def _owned(tenant: str, user: str | None, conversation: str | None) -> tuple[str, Row]:
    if conversation is not None:
        where = f"""m.tenant = $1 AND (user_id = $2 AND conversation IN ({_WITH_FORKS})
            OR coalesce(author, user_id) = $2 AND origin IN ({_WITH_FORKS}))"""
        return where, (tenant, user or "", conversation)
    if user is not None:
        return "m.tenant = $1 AND (user_id = $2 OR author = $2)", (tenant, user)
    return "m.tenant = $1", (tenant,)


def _insert(
    tenant: str,
    scope: Scope,
    drafts: Sequence[Draft],
    now: float,
    author: str | None = None,
    origin: str | None = None,
    file: int | None = None,
) -> Transaction[None]:
    ((key,),) = yield (
        """INSERT INTO memory_scopes (tenant, agent, user_id, conversation) VALUES ($1, $2, $3, $4)
        ON CONFLICT (tenant, user_id, conversation, agent) DO UPDATE SET size = memory_scopes.size RETURNING key""",
        _owner(tenant, scope),
    )
    yield (
        """INSERT INTO memories
        (id, tenant, scope, author, origin, file, digest, created, content, source, model, vector)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)""",
        [
            (
                f"m{secrets.token_hex(7)}",
                tenant,
                key,
                author,
                origin,
                file,
                None if file else _digest(d.content),
                now,
                *d,
            )
            for d in drafts
        ],
    )


def _owner(tenant: str, scope: Scope) -> Row:
    return tenant, scope.agent or "", scope.user or "", scope.conversation or ""


def _digest(content: str) -> bytes:
    return hashlib.sha256(content.encode()).digest()[:16]


def _entry(row: Row) -> Entry:
    entry_id, content, source, file, agent, user, conversation, created = row
    kind: Literal["note", "knowledge"] = "knowledge" if file else "note"
    when = datetime.fromtimestamp(created, UTC)
    return Entry(entry_id, content, source, kind, agent or None, user or None, conversation or None, when)
