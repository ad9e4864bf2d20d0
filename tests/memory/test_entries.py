import asyncio
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

from retinue.errors import InputError, NotFound
from retinue.memory import Scope
from retinue.store import memories
from tests.support.stores import holds


async def test_creating_the_same_note_again_returns_it(memory):
    first, second = await asyncio.gather(*(memory.create("Likes trains", user="u") for _ in range(2)))
    assert first == second == await memory.create(" Likes trains\n", user="u")
    assert (first.kind, first.user, first.agent) == ("note", "u", None)
    assert (await memory.create("Likes trains", user="v")).id != first.id


@pytest.mark.parametrize(
    ("content", "scope", "message"),
    [(" ", {}, "empty"), ("x" * 4001, {}, "4,000"), ("a\ud800", {}, "Unicode"), ("x", {"user": ""}, "user")],
    ids=["empty", "long", "surrogate", "empty-user"],
)
async def test_bad_note_is_refused_with_its_cause(memory, content, scope, message):
    with pytest.raises(InputError, match=message):
        await memory.create(content, **scope)


async def test_list_pages_through_one_tenant_newest_first(memory):
    made = [await memory.create(f"note {n}", user="uv"[n % 2]) for n in range(5)]
    other = await memory.create("theirs", tenant="other")
    assert await memory.list(limit=2) == [made[4], made[3]]
    assert await memory.list(before=made[3].id, user="u") == [made[2], made[0]]
    with pytest.raises(NotFound):
        await memory.list(before=other.id)


async def test_delete_keeps_to_its_tenant_and_scope(memory):
    Path("a.txt").write_text("knowledge")
    await memory.index("a.txt")
    (chunk,) = await memory.list()
    note = await memory.create("mine", agent="a", user="u")
    assert not await memory.delete(note.id, tenant="other")
    for wrong in (Scope("a"), Scope("a", "v"), Scope(None, "u"), Scope("a", "u", "c")):
        assert not await memory.delete(note.id, only=wrong)
    assert not await memory.delete(chunk.id, only=Scope())
    with pytest.raises(InputError, match="narrow `only`"):
        await memory.delete(note.id, author="u")
    assert await memory.delete(note.id, only=Scope("a", "u")) and await memory.delete(chunk.id)
    assert await memory.list() == []


@pytest.mark.parametrize(("user", "conversation", "count"), [(None, None, 61), ("u", None, 60), ("u", "c", 20)])
async def test_erased_text_is_nowhere_in_the_files(memory, user, conversation, count):
    scopes = [{"user": "u", "conversation": "c"}, {"user": "u"}, {"author": "u"}]
    for n, scope in product(range(20), scopes):
        marked = conversation is None or "conversation" in scope
        await memory.create(f"{n} {'zq7marker' if marked else 'other'}", tenant="t", **scope)
        await memory.create(f"kept {n}", tenant="other", **scope)
    await memory.delete((await memory.create("zq7marker forgotten", tenant="t", user="u")).id, tenant="t")
    Path("zq7marker.txt").write_text("zq7marker")
    if user is None:
        await memory.index("zq7marker.txt", tenant="t")
    assert len(await memory.db.read(memories.export("t", user, conversation))) == count
    assert await memory.db.write(memories.erase("t", user, conversation)) == count
    await memory.db.scrub()
    # The index keeps only what a word does not share with the one before, so its start is left out.
    assert not await holds("7mark", folder="store")
    assert len(await memory.search("kept", tenant="other", user="u", conversation="c", limit=99)) == 60


def test_without_the_extra_memory_imports_and_says_what_to_install():
    code = """import asyncio, sys
sys.modules.update(numpy=None, fastembed=None, pypdf=None, trafilatura=None)
from retinue.memory import Memory, embedder_for
asyncio.run(Memory(None, embedder_for("local", None, str), None, None).ready())"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.endswith("Install retinue[memory].\n")
