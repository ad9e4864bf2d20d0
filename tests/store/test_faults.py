"""A store in trouble gives a clear error, and keeps what was committed."""

import resource
from pathlib import Path

import apsw
import pytest

from retinue import Retinue, StoreError, tool
from retinue.runtime import journal
from retinue.store import leases, sqlite
from retinue.store.sqlite import DEFAULT_PATH
from retinue.testing import call
from tests.support.commands import retinue
from tests.support.teams import agent, once

pytestmark = pytest.mark.sqlite_only


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(journal, "RETRY_SECONDS", (0,))
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.05)
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.2)


def execute(sql):
    db = apsw.Connection(DEFAULT_PATH)
    db.execute(sql).fetchall()
    db.close()


def pragma(text):
    yield f"PRAGMA {text}", ()


async def test_full_store_says_so_and_the_run_resumes_once_there_is_room(make, provider):
    app = await make(agent("a", tools=[tool(name="big", idempotent=True)(lambda: "x" * 200_000)]))
    provider.script(a=once(call("big")))
    await app.host.db.read(pragma("max_page_count = 120"))
    with pytest.raises(StoreError, match="the disk is full"):
        await app.run("a", "go")
    await app.host.db.read(pragma("max_page_count = 99999"))
    run = await (await app.get((await app.runs())[0].id)).resume()
    assert (run.output, len(provider.requests)) == ("done", 2)


async def test_file_that_the_system_will_not_grow_says_so(project, provider):
    project("agents: {a: {instructions: '[a]'}}")
    provider.script(a=["kept", "x" * 2_000_000])
    await retinue("run", "a", "one")
    done = await retinue(
        "run", "a", "two", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
    )
    assert (done.status, done.err.count("\n")) == (1, 1) and "Is the disk full?" in done.err
    assert [run["status"] for run in (await retinue("runs", "list", "--json")).json] == ["running", "completed"]


async def test_locked_store_says_so(make, provider):
    app = await make(agent("a"))
    provider.script(a="ok")
    kept = await app.run("a", "go")
    other = apsw.Connection(DEFAULT_PATH)
    other.execute("BEGIN IMMEDIATE")
    with pytest.raises(StoreError, match="stayed locked by another process"):
        await app.run("a", "go")
    assert (await kept.refresh()).output == "ok"
    other.close()
    assert (await app.run("a", "go")).output == "ok"


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda path: path.write_bytes(b"not a database " * 200), "is damaged, or is not a database"),
        (lambda path: path.write_bytes(path.read_bytes()[:2048].ljust(path.stat().st_size, b"\xff")), "is damaged"),
        (lambda path: execute("PRAGMA user_version = 2"), "from a newer Retinue"),
        (lambda path: execute("UPDATE events SET body = x'7b' WHERE seq = 3"), "is damaged at event 3"),
        (lambda path: execute("DELETE FROM events WHERE seq = 3"), "an event is missing"),
    ],
)
async def test_damaged_or_newer_store_says_so_and_is_left_as_it_is(project, provider, damage, problem):
    project("agents: {a: {instructions: '[a]'}}")
    provider.script(a="ok")
    async with Retinue.load() as app:
        await app.run("a", "go")
    damage(path := Path(DEFAULT_PATH))
    before = path.read_bytes()
    done = await retinue("runs", "show", "last")
    assert (done.status, done.err.count("\n"), path.read_bytes()) == (1, 1, before) and problem in done.err
