import os
import re
from pathlib import Path

import pytest

from retinue import File, InputError, tool
from retinue.testing import call
from tests.support.commands import retinue
from tests.support.provider import Status
from tests.support.teams import agent, ask

PNG, PDF = b"\x89PNG\r\n\x1a\n" + os.urandom(300_000), b"%PDF-1.7 /Type /Page "
URL = "https://example.invalid/cat.png"


def media(request):
    return [item for turn in request.turns for item in turn.media]


@pytest.mark.every_api
async def test_file_bytes_and_url_reach_the_model_and_later_turns(make, provider):
    Path("Überblick.PDF").write_bytes(PDF)
    provider.script(a="ok")
    await (await make(agent("a"))).run("a", "look", conversation="c", attachments=[PNG, Path("Überblick.PDF"), URL])
    await (await make(agent("a"))).run("a", "again", conversation="c")
    for request in provider.requests:
        assert [source for _, source in media(request)] == [PNG, PDF, URL] and "Überblick.PDF" in request.text


@pytest.mark.every_api
async def test_tool_returns_an_image_that_is_passed_on_by_its_id(make, provider):
    @tool
    def chart() -> list:
        return ["Sales by month", File(PNG, name="chart.png")]

    app = await make(agent("a", tools=[chart], delegates=[agent("b", sees="task")]))
    provider.script(
        a=[[call("chart")] * 2, lambda r: [ask("b", re.search(r"put (\w+) in", r.text)[1]), ask("b")], "done"], b="ok"
    )
    await app.run("a", "go")
    assert media(provider.of("a")[1]) == [("image/png", PNG)] * 2 and "Sales by month" in provider.of("a")[1].results[0]
    assert sorted(len(media(request)) for request in provider.of("b")) == [0, 1]


async def test_delegate_that_sees_the_request_sees_its_attachments_if_it_can(make, provider):
    providers = {"lab": {"base_url": provider.url}, "blind": {"base_url": provider.url, "attachments": False}}
    app = await make(agent("a", delegates=[agent("b"), agent("c", model="blind:m")]), providers=providers)
    provider.script(a=[[ask("b"), ask("c")], "done"], b="ok", c="ok")
    await app.run("a", "go", attachments=[PNG])
    assert (len(media(provider.of("b")[0])), media(provider.of("c")[0])) == (1, [])
    assert "you cannot see it" in provider.of("c")[0].last


@pytest.mark.sqlite_only
async def test_attachment_is_stored_once_and_lives_through_fork_export_and_prune(make, provider, clock):
    app, there = await make(agent("a")), await make(agent("a"), db="other.db")
    provider.script(a="ok")
    await app.host.db.scrub()
    empty = Path(".retinue/retinue.db").stat().st_size
    runs = [await app.run("a", "go", attachments=[PNG]) for _ in range(5)]
    await app.host.db.scrub()
    assert Path(".retinue/retinue.db").stat().st_size - empty < 1.2 * len(PNG)
    clock.advance(100)
    fork = await runs[0].fork(1)
    assert await app.prune(50) == 4
    await (await there.import_run(await fork.export())).resume()
    await fork.resume()
    assert [media(request) for request in provider.requests[-2:]] == [[("image/png", PNG)]] * 2


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ([b"plain text"], "not a PNG"),
        (["gone.png"], "cannot read"),
        ([PNG * 70], "larger than 20 MB"),
        ([URL] * 21, "may have 20"),
        ([7], "bytes, a path"),
    ],
    ids=range(5),
)
async def test_bad_attachment_is_refused(make, given, problem):
    with pytest.raises(InputError, match=problem):
        await (await make(agent("a"))).run("a", "go", attachments=given)


async def test_attach_option(project, provider):
    project("agents: {a: {instructions: '[a]'}}")
    provider.script(a="ok")
    Path("photo").write_bytes(PNG)
    assert (await retinue("run", "a", "look", "--attach", "photo")).out == "ok\n"
    assert media(provider.requests[0]) == [("image/png", PNG)]


async def test_link_that_has_expired_does_not_spoil_later_turns(make, provider):
    app = await make(agent("a"))
    provider.script(a=lambda r: Status(400, {"message": "cannot download"}) if media(r) and len(r.turns) > 1 else "ok")
    await app.run("a", "look", conversation="c", attachments=[URL])
    assert [(await app.run("a", "go", conversation="c")).counts["model_calls"] for _ in range(2)] == [2, 1]
    assert "you cannot see it" in provider.requests[-1].text
