"""Runs as one JSON document, out of a store and into another."""

from collections.abc import Iterable
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct

from retinue.definitions.roster import Roster
from retinue.errors import InputError
from retinue.kernel import events as e
from retinue.kernel.fold import fold
from retinue.kernel.state import ENDED
from retinue.kernel.stopping import interrupt
from retinue.runtime.forks import extend
from retinue.runtime.host import Host
from retinue.runtime.stage import empty_stage
from retinue.store import blobs, copies, entries, memories, removal, runs
from retinue.store.copies import Copy
from retinue.store.migrations import FORMAT
from retinue.store.sql import Transaction

KIND = "retinue.runs"
ARRIVED = "it was imported. Make sure that the original has stopped, then resume it."


class _Run(Struct, rename="camel"):
    id: str
    follows: str | None
    forked_from: str | None
    events: list[e.StoredEvent]


class _Content(Struct):
    runs: list[_Run]
    rosters: dict[str, Roster]
    blobs: dict[str, bytes]


async def export_owned(host: Host, tenant: str, user: str | None, conversation: str | None) -> str:
    rows = await host.db.read(removal.owned(tenant, user, conversation))
    more: dict[str, object] = {"memories": await host.db.read(memories.export(tenant, user, conversation))}
    more["definitions"] = [] if user or conversation else await host.db.read(entries.versions(tenant=tenant))
    if conversation is None:
        more |= await host.db.read(removal.settings_of(tenant, user))
    return await export(host, [row.key for row in rows], **more)


async def export(host: Host, keys: Iterable[int], /, **more: object) -> str:
    """Those runs, with the earlier ones whose history they inherit. `more` is for people to read, not to import."""
    content = msgspec.json.decode(msgspec.json.encode(await host.db.read(_gather(list(keys)))))
    return msgspec.json.encode(
        {"kind": KIND, "format": FORMAT, "checksum": _checksum(content), **content, **more}
    ).decode()


def _gather(keys: list[int]) -> Transaction[_Content]:
    rows = {}
    for key in keys:
        if key not in rows:
            for row in (yield from runs.select("key = $1", (key,))):
                rows[key] = row
                keys += [row.follows] if row.follows else []
    content = _Content([], {}, {})
    for key, row in sorted(rows.items()):
        journal: list[Any] = yield from runs.journal(key, row.info.id)
        links = [rows[link].info.id if link in rows else None for link in (row.follows, row.forked_from)]
        content.runs.append(_Run(row.info.id, links[0], links[1], journal))
        content.blobs |= yield from blobs.get((row.info.tenant, row.info.user or ""), blobs.hashes_in(journal))
        if row.roster not in content.rosters:
            content.rosters[row.roster] = yield from runs.roster(row.roster)
    return content


def _checksum(content: object) -> str:
    return sha256(msgspec.json.encode(content, order="sorted")).hexdigest()


async def load(host: Host, document: str | bytes) -> list[str]:
    """Stores all the runs of an export or none, and returns their ids. Those that had not ended arrive halted."""
    content, now = _read(document), host.clock.now()
    found = []
    for run in content.runs:
        events: list[e.Event] = list(run.events)
        try:
            state = fold(events)
            files = {hash_: content.blobs[hash_] for hash_ in blobs.hashes_in(events)}
            roster_hash, roster_body = content.rosters[state.roster].encode()
            if (roster_hash, run.id, state.seq) != (state.roster, state.id, events[-1].seq):
                raise ValueError
        except (AssertionError, LookupError, StopIteration, ValueError):
            raise InputError(f"the export is damaged: the events of {run.id!r:.60} do not add up to a run.") from None
        if state.status not in ENDED:
            extend(state, events, interrupt(state, empty_stage(host).world, "import"), state.time)
            extend(
                state,
                events,
                [e.RunCopied("import", run.id, state.roster, state.model), e.RunHalted("imported", ARRIVED)],
                now,
            )
        found.append(Copy(state, events, roster_body, run.follows, run.forked_from, files))
    await host.db.write(copies.insert(host.catalog.config.name, found, now.timestamp()))
    return [run.id for run in content.runs]


def _read(document: str | bytes) -> _Content:
    try:
        text = document.decode("utf-8-sig") if isinstance(document, bytes) else document
        data = msgspec.json.decode(text)
        if not isinstance(data, dict) or data.get("kind") != KIND:
            raise InputError("this is not an export of Retinue runs.")
        if isinstance(version := data.get("format"), int) and version > FORMAT:
            raise InputError(f"the export is in format {version}, from a newer Retinue. Upgrade to import it.")
        if data.get("checksum") != _checksum({key: data.get(key) for key in _Content.__struct_fields__}):
            raise InputError("the export is damaged, or was edited: its checksum does not match.")
        return msgspec.json.decode(text, type=_Content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the export is damaged: {error}.") from None
