"""Keeps knowledge in step with a file or a folder."""

import asyncio
import hashlib
import os
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from retinue.errors import NotFound
from retinue.memory.documents import Unreadable, load, passages
from retinue.store import memories
from retinue.store.database import Database

if TYPE_CHECKING:
    from retinue.memory.vectors import Vectors


class Skipped(msgspec.Struct, frozen=True):
    source: str
    reason: str


class IndexReport(msgspec.Struct):
    """Counts of files, and of the chunks that were made."""

    indexed: int = 0
    unchanged: int = 0
    removed: int = 0
    chunks: int = 0
    skipped: list[Skipped] = []


async def index(
    db: Database, vectors: "Vectors", given: Path, tenant: str, agent: str | None, now: Callable[[], datetime]
) -> IndexReport:
    root, report = given.expanduser().resolve(), IndexReport()
    indexed = await db.read(memories.files(tenant, agent))
    left = {path: digest for path, digest in indexed.items() if Path(path).is_relative_to(root)}
    if not left and not root.exists():
        raise NotFound(f"{given} does not exist.")
    for path in await asyncio.to_thread(_walk, root):
        # A model sees the source, so it says nothing of what lies above the root.
        source = path.relative_to(root.parent).as_posix().encode(errors="replace").decode()
        try:
            data = await asyncio.to_thread(load, path)
            if (digest := hashlib.sha256(data).digest()) == left.get(str(path)):
                report.unchanged += 1
            else:
                drafts = await vectors.drafts(await asyncio.to_thread(passages, data, source))
                await db.write(memories.put_file(tenant, agent, str(path), digest, drafts, now().timestamp()))
                report.indexed += 1
                report.chunks += len(drafts)
            left.pop(str(path), None)
        except Unreadable as error:
            report.skipped.append(Skipped(source, str(error)))
    await db.write(memories.drop_files(tenant, agent, list(left)))
    report.removed = len(left)
    return report


def _walk(root: Path) -> list[Path]:
    """All that is not hidden. Links, and folders that cannot be listed, are among it so that they are reported."""
    if not root.is_dir():
        return [root] if root.exists() else []
    found: list[Path] = []
    for folder, folders, files in os.walk(root, onerror=lambda error: found.append(Path(error.filename))):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found.extend(Path(folder, name) for name in files if not name.startswith("."))
        found.extend(path for name in folders if (path := Path(folder, name)).is_symlink())
    return sorted(found)
