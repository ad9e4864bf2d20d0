import asyncio
import stat
from pathlib import Path

import pytest

from retinue import Retinue, StoreError
from retinue.store.sqlite import DEFAULT_PATH, SQLite
from retinue.testing import call
from tests.support.commands import retinue
from tests.support.stores import query
from tests.support.teams import add, agent


@pytest.mark.sqlite_only
async def test_default_store_is_private_and_ignored_by_git(make):
    await make(agent("a"))
    assert stat.S_IMODE(Path(".retinue").stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path(".retinue").glob("retinue.db*")} == {0o600}
    assert Path(".retinue/.gitignore").read_text() == "*\n"


async def test_variable_moves_the_store_and_db_wins_over_it(monkeypatch):
    monkeypatch.setenv("RETINUE_DB", "elsewhere/a.db")
    async with Retinue([]), Retinue([], db="b.db"):
        assert sorted(str(path) for path in Path().rglob("*.db")) == ["b.db", "elsewhere/a.db"]


async def test_rows_carry_their_owner_and_the_ledger_has_one_for_each_call(make, provider):
    provider.script(a=[call("add", a=1, b=1), "two"])
    await (await make(agent("a", tools=[add]), tenants={"t": {}})).run("a", "go", tenant="t", user="u")
    assert await query("SELECT DISTINCT tenant, user_id FROM events UNION SELECT tenant, user_id FROM runs") == [
        ("t", "u")
    ]
    assert await query(
        "SELECT tenant, agent, model, input_tokens, output_tokens FROM ledger ORDER BY input_tokens"
    ) == [("t", "a", "lab:small", *row[2:]) for row in provider.usage]


async def test_failed_transaction_does_not_spoil_its_commit():
    def insert(number):
        yield "INSERT INTO rosters VALUES ($2, 't', $1)", (b"", str(number))
        if number % 10 == 0:
            yield "INSERT INTO nowhere VALUES (1)", ()

    db = SQLite(DEFAULT_PATH)
    await db.open()
    outcomes = await asyncio.gather(*(db.write(insert(n)) for n in range(100)), return_exceptions=True)
    await db.close()
    assert [n for n, outcome in enumerate(outcomes) if isinstance(outcome, StoreError)] == list(range(0, 100, 10))
    assert sorted(int(row[0]) for row in await query("SELECT hash FROM rosters")) == [n for n in range(100) if n % 10]


async def test_processes_may_create_the_store_at_once(project, provider):
    project("agents: {a: {instructions: '[a]'}}")
    provider.script(a="ok")
    assert [done.out for done in await asyncio.gather(*(retinue("run", "a", "go") for _ in range(4)))] == ["ok\n"] * 4


async def test_another_programs_database_is_left_alone():
    Path(".retinue").mkdir()
    await query("CREATE TABLE orders (id)")
    with pytest.raises(StoreError, match="another program's database"):
        await Retinue([]).__aenter__()
    assert await query("SELECT name FROM sqlite_schema") == [("orders",)]
