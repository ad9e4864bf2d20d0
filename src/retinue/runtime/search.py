"""Finding runs by their words. There is no index, which every new run would pay for, so a search goes only so far."""

from retinue.runtime.host import Host
from retinue.store import runs
from retinue.store.runs import RunRow

DEPTH = 10_000
"""How many runs one search looks at."""
BATCH = 500


async def search(host: Host, text: str, limit: int, before: str | None, **filters: object) -> list[tuple[RunRow, str]]:
    """The newest runs that pass the filters and have every word, with their inputs. A whole id is found at any age."""
    words = set(text.casefold().split())
    if not words:
        return await host.db.read(runs.with_inputs(limit, before, **filters))
    if text.isprintable() and (named := await host.db.read(runs.with_inputs(1, before, **filters, id=text.strip()))):
        return named
    found: list[tuple[RunRow, str]] = []
    for _ in range(DEPTH // BATCH):  # In short reads, between which others get their turn.
        batch = await host.db.read(runs.with_inputs(BATCH, before, **filters))
        found += [(row, input) for row, input in batch if _has(words, row, input)]
        if len(found) >= limit or len(batch) < BATCH:
            break
        before = batch[-1][0].info.id
    return found[:limit]


def _has(words: set[str], row: RunRow, input: str) -> bool:
    info = row.info
    text = f"{info.id} {info.target} {info.user or ''} {info.conversation or ''} {input}".casefold()
    return all(word in text for word in words)
