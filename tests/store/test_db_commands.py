import asyncio
import os
import stat
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import apsw
import pytest

from retinue import Agent, Retinue, Schedule, tool
from retinue.errors import Conflict
from retinue.memory import Memory
from retinue.runtime.provider_keys import keys_of
from retinue.store.backup import back_up
from retinue.store.migrations import FORMAT
from retinue.store.postgres import transfer
from retinue.store.sqlite import DEFAULT_PATH
from retinue.testing import ScriptedModel, call
from tests.memory.embedders import WordEmbedder
from tests.support.commands import retinue


@tool(approval=True)
def refund() -> str:
    """Refunds the order."""
    return "refunded"


def app_on(db=None):
    return Retinue(
        [Agent(name="clerk", tools=[refund]), Agent(name="greeter")],
        model=ScriptedModel(clerk=[call("refund"), "Done."], greeter="Hello."),
        providers={"lab": {"base_url": "http://127.0.0.1:1/v1", "api": "chat"}},
        tenants={"acme": {}},
        db=db,
    )


def memory_of(app):
    async def tenant_name(name):
        return "acme"

    return Memory(app.host.db, WordEmbedder(), tenant_name, app.host.clock.now)


def statement(sql):
    return (yield sql, ())


def on_file(sql, path=DEFAULT_PATH):
    with closing(apsw.Connection(path)) as db:
        return db.execute(sql).fetchall()


async def one_run():
    async with app_on() as app:
        return await app.run("greeter", "Hi", tenant="acme")


@pytest.fixture
def url(postgres):
    return f"{postgres.url.replace('@', ':hunter2@')}?schema=t{uuid4().hex}"


@pytest.mark.postgres
async def test_copied_store_carries_on(url, monkeypatch):
    async with app_on() as old:
        await old.run("greeter", "Hi", tenant="acme", conversation="chat")
        waiting = await old.run("clerk", "Refund me.", tenant="acme")
        queued, orphan = [await old.submit("greeter", "Hi", tenant="acme") for _ in range(2)]
        await old.run("greeter", "Forget me.", tenant="acme", user="gone")
        await old.erase("acme", user="gone")
        await memory_of(old).create("The harbour freezes in January.")
        await old.provider_keys.set("acme", "lab", "sk-of-the-tenant")
        await old.schedules.add(Schedule(name="yearly", cron="0 0 1 1 *", target="greeter", input="?", tenant="acme"))
        key, usage = await old.keys.create(tenant="acme"), await old.usage("acme")
        history, schedules = await old.history("chat", tenant="acme"), await old.schedules.list()
    on_file(f"UPDATE runs SET lease_until = 1 WHERE id = '{orphan.id}'")

    done = await retinue("db", "copy", url)
    assert (done.status, done.err) == (0, "")
    assert "Runs: 4. Queued for workers: 2." in done.out
    assert "retinue.db.key in RETINUE_SECRET_KEY" in done.out
    assert "hunter2" not in done.out

    monkeypatch.setenv("RETINUE_SECRET_KEY", Path(f"{DEFAULT_PATH}.key").read_text())
    async with app_on(url) as new:
        assert await new.usage("acme") == usage
        assert await new.history("chat", tenant="acme") == history
        assert await new.schedules.list() == schedules
        assert await new.keys.verify(key.secret) == key.key
        assert [hit.content for hit in await memory_of(new).search("harbour")] == ["The harbour freezes in January."]
        assert await new.host.db.read(statement("SELECT size FROM memory_scopes")) == [(1,)]
        fresh = await new.run("greeter", "Again", tenant="acme", conversation="chat")
        assert await new.host.db.read(statement(f"SELECT key FROM runs WHERE id = '{fresh.id}'")) == [(6,)]
        assert await new.usage("acme") != usage
        assert keys_of(new.host, "acme") == {"lab": "sk-of-the-tenant"}
        run = await new.get(waiting.id)
        await run.approve(run.approvals[0].id)
        assert (await run.resume()).output == "Done."
        async with new.worker():
            for each in (queued, orphan):
                assert (await (await new.get(each.id)).wait()).output == "Hello."


@pytest.mark.postgres
async def test_copy_refuses_a_target_that_holds_data(url):
    await one_run()
    first, second = await retinue("db", "copy", url, "--json"), await retinue("db", "copy", url)
    assert (first.json["rows"]["runs"], first.json["key_file"]) == (1, None)
    assert second.status == 2
    assert "holds data already" in second.err
    assert "hunter2" not in first.out + second.err


@pytest.mark.postgres
async def test_copy_refuses_a_source_that_is_being_driven(url):
    entered, release = asyncio.Event(), asyncio.Event()

    async def slow(request):
        entered.set()
        await release.wait()
        return "Hello."

    async with Retinue([Agent(name="a")], model=ScriptedModel(a=slow)) as app:
        running = asyncio.create_task(app.run("a", "Hi"))
        await entered.wait()
        with pytest.raises(Conflict, match="a process is working on"):
            await transfer.copy(DEFAULT_PATH, url)
        release.set()
        await running


@pytest.mark.postgres
async def test_failed_copy_leaves_the_target_empty(url, monkeypatch):
    await one_run()
    on_file("INSERT INTO starts VALUES ('a' || char(0), 1)")
    assert 'cannot hold a row of "starts"' in (await retinue("db", "copy", url)).err
    on_file("DELETE FROM starts")
    real = transfer._copy_table

    async def with_a_writer(connection, source, table):
        on_file("INSERT INTO starts VALUES ('late', 1)")
        await real(connection, source, table)

    with monkeypatch.context() as patch, pytest.raises(Conflict, match="meanwhile"):
        patch.setattr(transfer, "_copy_table", with_a_writer)
        await transfer.copy(DEFAULT_PATH, url)
    assert (await transfer.copy(DEFAULT_PATH, url)).rows["runs"] == 1


async def test_backup_under_writes_opens_whole():
    async with app_on() as app:
        first = await app.run("greeter", "Hi", tenant="acme")
        taking = asyncio.create_task(retinue("db", "backup", "backup.db", "--json"))
        while not taking.done():
            await app.run("greeter", "Hi", tenant="acme")
    assert taking.result().json["bytes"] == Path("backup.db").stat().st_size
    assert sorted(path.name for path in Path().iterdir()) == [".retinue", "backup.db"]
    assert stat.S_IMODE(Path("backup.db").stat().st_mode) == 0o600
    assert on_file("PRAGMA integrity_check", "backup.db") == [("ok",)]
    assert on_file("SELECT sum(calls) = (SELECT count(*) FROM ledger) FROM ledger_days", "backup.db") == [(1,)]
    async with app_on("backup.db") as restored:
        assert (await restored.get(first.id)).output == "Hello."
        assert len(await restored.runs(limit=2)) == 2


async def test_backup_never_replaces_a_file_or_leaves_half_of_one(monkeypatch):
    await one_run()
    Path("old.db").write_text("precious")
    with pytest.raises(Conflict, match="exists already"):
        back_up(DEFAULT_PATH, "old.db")
    assert Path("old.db").read_text() == "precious"

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(Exception, match="cannot be written: No space left"):
        back_up(DEFAULT_PATH, "new.db")
    assert sorted(path.name for path in Path().iterdir()) == [".retinue", "old.db"]


@pytest.mark.parametrize(
    ("arguments", "store", "problem"),
    [
        (["backup", "b.db"], "", "there is no store at"),
        (["backup", "b.db"], "postgresql://u:hunter2@127.0.0.1:1/d", "reads a SQLite file"),
        (["migrate"], "postgresql://127.0.0.1:1/hunter2@127.0.0.1:1/d", "Percent-encode"),
        (["copy", "mysql://u:hunter2@127.0.0.1:1/d"], "", "is a postgresql:// URL"),
        (["copy", "postgresql://u:hunter2@127.0.0.1:1/d"], "", "there is no store at"),
    ],
)
async def test_bad_input_gives_one_line_and_leaves_nothing(arguments, store, problem):
    done = await retinue("db", *arguments, env={"RETINUE_DB": store})
    assert (done.status, done.err.count("\n"), list(Path().iterdir())) == (2, 1, [])
    assert problem in done.err
    assert "hunter2" not in done.err


async def test_migrate_finds_the_store_of_an_app(monkeypatch):
    monkeypatch.setenv("RETINUE_DB_MIGRATE", "off")
    Path("main.py").write_text("from retinue import Retinue\napp = Retinue([], db='own.db')")
    done = await retinue("db", "migrate", "--app", "main:app", "--json")
    assert done.json == {"store": str(Path("own.db").absolute()), "format": FORMAT, "memory": True}
    async with Retinue([], db="own.db") as app:
        assert await app.runs() == []
