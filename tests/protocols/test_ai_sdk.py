"""The official clients against a real server. ai_sdk.mjs has the steps."""

import asyncio
import base64

import pytest

from retinue import Approval, Workflow, tool
from retinue.testing import call
from retinue.tools.files import File
from tests.support.provider import Raw, Says, Status, forever
from tests.support.teams import add, agent, ask, recorder

PNG = b"\x89PNG\r\n\x1a\n" + b"0" * 40
PNG_URL = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
YES, NO = {"approved": True}, {"approved": False, "reason": "too dear"}


@pytest.fixture(params=[6, 7])
def version(request):
    return request.param


@pytest.fixture
def play(node, version):
    async def steps_on(client, target, *steps, **more):
        seen = await node(
            "ai_sdk.mjs", version=version, url=client.url, key=client.key, target=target, steps=steps, **more
        )
        return seen["after"], seen["streams"]

    return steps_on


def endings(streams):
    """The last chunk of each, unless the strict reader refused it."""
    return [stream["error"] or stream["chunks"][-1]["finishReason"] for stream in streams]


def parts(message):
    return [part for part in message["parts"] if part["type"] != "step-start"]


def outline(message):
    return [part.get("text") or (part["type"], part.get("state")) for part in parts(message)]


def last(state):
    return state["messages"][-1]


def said(request):
    return [turn.text for turn in request.turns]


@pytest.mark.parametrize("audience", ["user", "tenant", "operator"])
async def test_delegated_run_streams_what_the_audience_may_see_and_reloads_alike(make, serve, provider, play, audience):
    provider.script(
        boss=[Says("Asking.", [ask("aide", "SUM IT")], thinking=["I wonder"]), "It is 42."],
        aide=[ask("clerk"), "got 42"],
        clerk=[call("add", a=40, b=2), "forty-two"],
    )
    team = agent("boss", delegates=[agent("aide", delegates=[agent("clerk", tools=[add])])])
    admin = await serve(await make(team))
    client = admin if audience == "operator" else await admin.key_for(user="ana" if audience == "user" else None)

    (live, stored), streams = await play(client, "boss", ["send", "Sum?"], ["reload"])

    inside = audience != "user"
    assert (endings(streams), live["status"]) == (["stop"], "ready")
    assert outline(last(live)) == [
        *["I wonder"] * inside,
        "Asking.",
        ("tool-ask_aide", "output-available"),
        "It is 42.",
    ]
    delegation = parts(last(live))[-2]
    nested, answer = parts(delegation["output"])
    added = parts(nested["output"])[0]
    assert (answer["text"], added["type"], "preliminary" in delegation) == ("got 42", "tool-add", False)
    assert (delegation["input"], added["input"], added["output"]) == (
        ({"task": "SUM IT"}, {"a": 40, "b": 2}, 42) if inside else ({}, {}, None)
    )
    assert ("usage" in last(live)["metadata"]) == inside
    assert last(stored) == last(live) and outline(stored["messages"][0]) == ["Sum?"]


async def test_failure_is_an_error_and_regenerate_recovers(make, serve, provider, play):
    provider.script(solo=[Status(400, {"message": "account 12345 is suspended"}), "better"])
    user = await (await serve(await make(agent("solo")))).key_for(user="ana")

    (failed, again), streams = await play(user, "solo", ["send", "hi"], ["regenerate"])

    assert (failed["status"], last(failed)["metadata"]["status"]) == ("error", "failed")
    assert failed["error"].startswith("The run failed") and "12345" not in str(streams)
    assert streams[0]["chunks"][-1]["type"] == "error" and endings(streams) == [failed["error"], "stop"]
    assert [outline(message) for message in again["messages"]] == [["hi"], ["better"]]
    assert said(provider.requests[-1]) == ["hi"]


async def test_progress_shows_while_a_delegate_works_and_cancel_ends_it(make, serve, provider, play):
    provider.script(boss=[ask("aide")], aide=[Says("half way there", then=forever)])
    user = await (await serve(await make(agent("boss", delegates=[agent("aide")])))).key_for(user="ana")

    steps = ["begin", "go"], ["see", "half way there"], ["cancel"], ["end"], ["reload"]
    (_, working, _, ended, stored), streams = await play(user, "boss", *steps)

    (delegation,) = parts(last(working))
    assert delegation["preliminary"] and outline(delegation["output"]) == ["half way there"]
    assert [chunk["type"] for chunk in streams[0]["chunks"][-2:]] == ["abort", "finish"] and endings(streams) == [
        "other"
    ]
    assert (last(ended)["metadata"]["status"], outline(last(ended))) == (
        "cancelled",
        [("tool-ask_aide", "output-error")],
    )
    assert last(stored) == last(ended)


@pytest.mark.parametrize("reload", [[], [["reload"]]], ids=["live", "reloaded"])
async def test_nested_approvals_and_a_question_are_answered_in_one_message(make, serve, provider, play, reload):
    log = []
    provider.script(
        boss=[ask("aide"), "Booked."],
        aide=[ask("clerk"), "ok"],
        clerk=[[call("book", value=1), call("book", value=2)], call("ask_user", question="Which seat?"), "done"],
    )
    clerk = agent("clerk", tools=[recorder("book", log, approval=Approval(by="user")), "ask_user"])
    admin = await serve(await make(agent("boss", delegates=[agent("aide", delegates=[clerk])])))

    steps = ["send", "go"], *reload, ["answer", YES, NO], ["answer", YES | {"reason": "Aisle"}], ["reload"]
    after, streams = await play(await admin.key_for(user="ana"), "boss", *steps)

    waiting, questioned, done, stored = after[-4:]
    assert endings(streams) == ["tool-calls", "tool-calls", "stop"] and last(waiting) == last(after[0])
    assert [(part["state"], part["input"]) for part in parts(last(waiting))[1:]] == [
        ("approval-requested", {"value": value}) for value in (1, 2)
    ]
    assert parts(last(questioned))[-1]["input"] == {"question": "Which seat?"}
    assert len(done["messages"]) == 2 and outline(last(done)) == outline(last(stored))
    assert outline(last(done)) == [
        ("tool-ask_aide", "output-available"),
        ("tool-book", "output-available"),
        ("tool-book", "output-denied"),
        ("tool-ask_user", "output-available"),
        "Booked.",
    ]
    assert log == [("book", 1)] and "too dear" in provider.of("clerk")[1].results[1]
    assert provider.of("clerk")[-1].last == "Aisle"


async def test_answer_is_posted_once_while_somebody_else_has_yet_to_decide(make, serve, provider, play):
    provider.script(solo=[[call("book"), call("refund", value=9)]])
    tools = [recorder("book", [], approval=Approval(by="user")), recorder("refund", [], approval=True)]
    user = await (await serve(await make(agent("solo", tools=tools)))).key_for(user="ana")

    (_, answered, stored), streams = await play(user, "solo", ["send", "go"], ["answer", YES], ["reload"])

    theirs, own = parts(last(answered))
    assert endings(streams) == ["tool-calls", "tool-calls"] and own["state"] == "output-available"
    assert (theirs["type"], theirs["data"]["status"], theirs["data"]["tool"]) == ("data-approval", "pending", "refund")
    assert "arguments" not in theirs["data"] and last(stored) == last(answered)


@pytest.mark.parametrize("reload", [[], [["reload"]]], ids=["same-page", "reloaded"])
async def test_reconnecting_in_mid_reply_repeats_and_loses_nothing(make, serve, provider, play, reload):
    release = asyncio.Event()
    provider.script(
        solo=[
            Says("First.", [call("add", a=1, b=1)]),
            Says("one two", [call("add", a=2, b=2)], then=release.wait),
            "End.",
        ],
        gate=lambda _: release.set() or "open",
    )
    user = await (await serve(await make(agent("solo", tools=[add]), agent("gate", public=True)))).key_for(user="ana")

    steps = ["begin", "go"], ["see", "one two"], ["stop"], *reload, ["resume"], ["see", "one two"], ["rejoined"]
    after, streams = await play(user, "solo", *steps, ["run", "gate"], ["end"], ["resume"], ["end"])

    added = ("tool-add", "output-available")
    assert len(streams) == 2 and endings(streams[1:]) == ["stop"]
    assert [outline(each) for each in after[-1]["messages"]] == [["go"], ["First.", added, "one two", added, "End."]]


@pytest.mark.parametrize("reload", [[], [["reload"]]], ids=["own-ids", "stored-ids"])
async def test_regenerated_and_edited_turns_leave_the_history(make, serve, provider, play, reload):
    provider.script(solo=[f"r{n}" for n in range(1, 9)])
    user = await (await serve(await make(agent("solo")))).key_for(user="ana")

    steps = ["send", "a"], ["send", "b"], ["send", "c"], *reload, ["regenerate", 3], ["regenerate"], ["edit", 2, "B"]
    after, streams = await play(user, "solo", *steps, ["send", "d"], ["reload"], ["edit", 0, "A"], ["reload"])

    assert endings(streams) == ["stop"] * 8
    assert [said(request) for request in provider.requests[3:]] == [
        *[["a", "r1", "b"]] * 2,
        ["a", "r1", "B"],
        ["a", "r1", "B", "r6", "d"],
        ["A"],
    ]
    texts = [[outline(message)[0] for message in state["messages"]] for state in after[-4:]]
    assert texts == [*[["a", "r1", "B", "r6", "d", "r7"]] * 2, *[["A", "r8"]] * 2]


async def test_files_go_both_ways_and_survive_a_reload(make, serve, provider, play):
    @tool
    def draw() -> File:
        """Draws."""
        return File(PNG)

    provider.script(solo=[call("draw"), "Drawn.", "Again."])
    backend = await (await serve(await make(agent("solo", tools=[draw])))).key_for()
    picture = {"type": "file", "mediaType": "image/png", "filename": "a.png", "url": PNG_URL}

    (live, stored, _), streams = await play(backend, "solo", ["send", None, [picture]], ["reload"], ["regenerate"])

    assert endings(streams) == ["stop", "stop"] and last(stored) == last(live)
    assert stored["messages"][0]["parts"] == [picture] and parts(last(live))[1]["url"] == PNG_URL
    assert all(PNG_URL.encode() in request.raw for request in provider.requests)


async def test_text_of_a_retried_call_is_marked_or_dropped(make, serve, provider, play, version):
    provider.script(solo=[Raw([{"choices": [{"index": 0, "delta": {"content": "false start"}}]}]), "the answer"])
    user = await (await serve(await make(agent("solo")))).key_for(user="ana")

    (live, stored), streams = await play(
        user, "solo", ["send", "hi"], ["reload"], headers={"Retinue-AI-SDK": f"{version}"}
    )

    marks = [(part["text"], part.get("providerMetadata")) for part in parts(last(live))]
    assert marks == [*[("false start", {"retinue": {"discarded": True}})] * (version == 6), ("the answer", None)]
    assert endings(streams) == ["stop"] and outline(last(stored)) == ["the answer"]


async def test_workflow_shows_its_steps_and_never_their_prompts(make, serve, provider, play):
    provider.script(writer=["a draft", "a report"])
    nodes = {
        "draft": {"agent": "writer", "prompt": "SECRET on {{ params.topic }}"},
        "polish": {"agent": "writer", "needs": ["draft"]},
    }
    report = Workflow(name="report", params={"topic": {"type": "string"}}, nodes=nodes)
    backend = await (await serve(await make(report, agent("writer")))).key_for()

    (live, stored), streams = await play(
        backend, "report", ["send", "go", [], {"params": {"topic": "owls"}}], ["reload"]
    )

    *steps, answer = parts(last(live))
    assert [(step["toolName"], *outline(step["output"])) for step in steps] == [
        ("draft", "a draft"),
        ("polish", "a report"),
    ]
    assert (answer["text"], endings(streams)) == ("a report", ["stop"]) and last(stored) == last(live)
    assert "owls" in provider.requests[0].last and "SECRET" not in str(streams)


async def test_example_route_forwards_a_user_to_their_tenant(make, serve, provider, play):
    provider.script(solo=[call("book"), "Booked.", Says("never ending", then=forever)])
    solo = agent("solo", tools=[recorder("book", [], approval=Approval(by="user"))])
    admin = await serve(await make(solo, tenants={"acme": {}, "rival": {}}))

    steps = (
        ["send", "go", [], {"context": {"role": "admin"}}],
        ["answer", YES],
        ["begin", "more"],
        ["see", "never ending"],
    )
    more = ["stop"], ["reload"], ["resume"], ["see", "never ending"], ["cancel"], ["end"]
    _, streams = await play(admin, "solo", *steps, *more, signedIn={"tenant": "acme", "user": "Zoë"})
    (refused,), _ = await play(admin, "solo", ["send", "go"], signedIn={"tenant": "acme"})

    runs = (await admin.get("/v1/runs")).data
    assert endings([*streams[:2], streams[3]]) == ["tool-calls", "stop", "other"] and "sign in" in refused["error"]
    assert [(run["tenant"], run["user"], run["status"]) for run in runs] == [
        ("acme", "Zoë", status) for status in ("cancelled", "completed")
    ]
    assert "context" not in (await admin.get(f"/v1/runs/{runs[1]['id']}/events")).events[0]
