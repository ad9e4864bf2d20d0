import asyncio
import os
import socket
from uuid import uuid4

import asyncpg
import pytest

from retinue import Agent, Retinue
from retinue.store.migrations import FORMAT
from retinue.testing import ScriptedModel
from tests.support.commands import retinue
from tests.support.postgres import PostgresServer

pytestmark = pytest.mark.postgres_only


def greeter(db=None):
    return Retinue([Agent(name="greeter")], model=ScriptedModel(greeter="Hello."), db=db)


async def execute(server, sql):
    connection = await asyncpg.connect(server.url)
    try:
        await connection.execute(sql)
    finally:
        await connection.close()


async def new_database(server):
    await execute(server, f"CREATE DATABASE {(name := f'd{uuid4().hex}')}")
    return f"{server.url.rpartition('/')[0]}/{name}"


async def refusal(url=None):
    done = await retinue("kill-switch", "status", env=url and {"RETINUE_DB": url})
    assert (done.status, done.out, done.err.count("\n")) == (1, "", 1), done.err
    assert "hunter2" not in done.err
    return done.err


async def works(url):
    async with greeter(url) as app, app.worker():
        return (await (await app.submit("greeter", "Hi")).wait()).output == "Hello."


def own_schema():
    return os.environ["RETINUE_DB"].rpartition("=")[2]


async def test_processes_start_at_once_on_an_empty_database(postgres):
    env = {"RETINUE_DB": await new_database(postgres)}
    commands = [("kill-switch", "status"), ("kill-switch", "status"), ("db", "migrate")]
    done = await asyncio.gather(*(retinue(*command, env=env) for command in commands))
    assert [(each.status, each.err) for each in done] == [(0, "")] * 3
    assert await works(env["RETINUE_DB"])


async def test_with_migrations_off_only_the_command_migrates(postgres, monkeypatch):
    monkeypatch.setenv("RETINUE_DB", url := await new_database(postgres))
    monkeypatch.setenv("RETINUE_DB_MIGRATE", "off")
    assert 'needs "retinue db migrate"' in await refusal()
    done = await retinue("db", "migrate", "--json")
    assert (done.json["format"], done.json["memory"]) == (FORMAT, True)
    assert await works(url)


async def test_newer_format_is_refused(postgres):
    async with greeter():
        await execute(postgres, f"UPDATE {own_schema()}.retinue_format SET version = version + 1")
    assert "from a newer Retinue" in await refusal()


async def test_schema_of_another_program_is_refused(postgres):
    await execute(postgres, f"CREATE SCHEMA {own_schema()} CREATE TABLE invoices (id int)")
    assert "another program's tables" in await refusal()


async def test_wrong_database_is_named(postgres):
    assert 'database "postgres_typo" does not exist' in await refusal(f"{postgres.url}_typo")


async def test_closed_port_is_reported():
    with socket.socket() as held:  # Bound, so that it is nobody else's, but not listening.
        held.bind(("127.0.0.1", 0))
        assert "cannot be reached" in await refusal(f"postgresql://u:hunter2@127.0.0.1:{held.getsockname()[1]}/d")


async def test_wrong_password_is_reported_and_not_shown():
    with PostgresServer(durable=False) as server:
        await execute(server, "ALTER ROLE retinue PASSWORD 'right'")
        server.stop()
        (server.folder / "data/pg_hba.conf").write_text("host all all 127.0.0.1/32 scram-sha-256\n")
        server.start()
        assert "password authentication failed" in await refusal(server.url.replace("@", ":hunter2@"))


async def test_app_goes_on_after_a_restart():
    with PostgresServer(durable=False) as server:
        async with greeter(server.url) as app, app.worker():
            before = await (await app.submit("greeter", "Hi")).wait()
            await asyncio.to_thread(server.stop)
            await asyncio.to_thread(server.start)
            assert (await app.get(before.id)).output == "Hello."
            assert (await (await app.submit("greeter", "Hi")).wait()).output == "Hello."
            async with greeter(server.url) as other:  # It has no worker, so its run goes through the queue.
                assert (await (await other.submit("greeter", "Hi")).wait()).output == "Hello."
