import gc
import os
import signal
from contextlib import AsyncExitStack
from uuid import uuid4

import pytest
from hypothesis import settings

from retinue import Retinue
from retinue.server import Server
from retinue.testing import FakeClock, override
from tests.support.postgres import PostgresServer, find_postgres
from tests.support.provider import StrictProvider
from tests.support.served import on_a_port

ON_BOTH = {"store", "runtime", "memory", "server", "schedules", "connectors"}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("RETINUE_DB", "RETINUE_DB_MIGRATE", "RETINUE_SECRET_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def postgres():
    """A throwaway server."""
    if not find_postgres():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "needs PostgreSQL with pgvector: see tests/support/postgres.py"
        )
    with PostgresServer(durable=False) as server:
        yield server


@pytest.fixture(autouse=True)
def database(request, own_folder, monkeypatch):
    """Which one the test's apps and commands use. On PostgreSQL, each test has a schema of its own."""
    if (name := getattr(request, "param", "sqlite")) == "postgres":
        monkeypatch.setenv("RETINUE_DB", f"{request.getfixturevalue('postgres').url}?schema=t{uuid4().hex}")
        monkeypatch.setenv("RETINUE_SECRET_KEY", uuid4().hex)
    return name


@pytest.fixture
async def provider():
    async with StrictProvider() as server:
        yield server
    assert server.refused == []


def pytest_xdist_auto_num_workers(config):
    return None if "not real_model" in config.option.markexpr else 0  # The real model needs the cores to itself.


def pytest_generate_tests(metafunc):
    test, stores = metafunc.definition, {"make", "project", "connect"}.intersection(metafunc.fixturenames)
    on_postgres = pytest.param("postgres", marks=pytest.mark.postgres)
    if test.get_closest_marker("postgres_only"):
        metafunc.parametrize("database", [on_postgres], indirect=True)
    elif stores and test.path.parent.name in ON_BOTH and not test.get_closest_marker("sqlite_only"):
        metafunc.parametrize("database", ["sqlite", on_postgres], indirect=True)
    if metafunc.definition.get_closest_marker("every_api") and "api" in metafunc.fixturenames:
        metafunc.parametrize("api", ["chat", "responses", "anthropic", "gemini"])


@pytest.fixture
def api():
    """The wire format that `make` and `project` use. A test marked every_api runs on each."""
    return "chat"


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
async def make(provider, clock, api):
    """Opens an app on the strict provider. All the apps of a test share one store, as processes would."""
    async with AsyncExitStack() as stack:

        async def open_app(*agents, endpoint=None, **options):
            providers = {"lab": {"base_url": provider.url, "api": api, **(endpoint or {})}}
            app = Retinue(agents, **{"model": "lab:small", "providers": providers, **options})
            stack.enter_context(override(app, clock=clock))
            return await stack.enter_async_context(app)

        yield open_app


@pytest.fixture
def project(provider, tmp_path, api):
    """Writes a retinue.yaml on the strict provider, and with `tools` a module for it."""

    def write(text, tools=None):
        head = f"model: lab:small\nproviders:\n  lab: {{base_url: '{provider.url}', api: {api}, retries: 0}}\n"
        if tools:
            (tmp_path / "tools.py").write_text(f"from retinue import *\n{tools}")
            head += "tools:\n  - module: tools.py\n"
        (tmp_path / "retinue.yaml").write_text(head + text)

    return write


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, and the processes that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
async def serve(make):
    """Serves an open app on a loopback port, and gives a client with an operator's key."""
    async with AsyncExitStack() as stack:

        async def start(app, **options):
            server = await stack.enter_async_context(Server(app, **options))
            client = await stack.enter_async_context(on_a_port(server))
            return client.using((await app.keys.create(scopes=["admin"])).secret)

        yield start


def pytest_collection_finish():
    gc.freeze()  # Or a collection of all that was imported can stop a test for longer than a transaction may idle.
