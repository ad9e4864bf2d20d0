import pytest

from retinue import Workflow
from retinue.server.protocols.speech import Speech
from retinue.testing import call
from tests.support.provider import Says
from tests.support.teams import add, agent, ask, collect, transfer

TEAMS = {
    "delegates": ([agent("top", delegates=[agent("aide")])], [ask("aide"), "the answer"]),
    "passes through": ([agent("top", delegates=["aide"], pass_through=["aide"]), agent("aide")], [ask("aide")]),
    "is guarded": ([agent("top", guards={"output": lambda ctx, value: True})], ["the answer"]),
    "is guarded and passes through": (
        [agent("top", delegates=["aide"], pass_through=["aide"], guards={"output": lambda *_: True}), agent("aide")],
        [Says("Hm. ", [ask("aide")])],
    ),
    "is a workflow": ([Workflow(name="top", nodes={"one": {"agent": "aide"}}), agent("aide")], []),
    "talks, then hands over to one that is guarded": (
        [agent("top", transfers=["last"]), agent("last", guards={"output": lambda *_: True})],
        [Says("the ", [transfer("last")])],
    ),
    "talks first": ([agent("top", tools=[add])], [Says("the ", [call("add", a=1, b=1)]), "answer"]),
}


@pytest.mark.parametrize("audience", ["operator", "tenant", "user"])
@pytest.mark.parametrize("kind", TEAMS)
async def test_answer_is_said_once_live_and_on_a_replay(make, provider, kind, audience):
    provider.script(top=list(TEAMS[kind][1]), aide="the answer", last="answer")
    app = await make(*TEAMS[kind][0])
    live = await collect(app.stream("top", "hi", audience=audience))
    stored = await (await app.get(live[0].run_id)).events(audience=audience)

    for events in (live, stored):
        speech = Speech()
        pieces = [text for event in events if (text := speech.read(event)) and event.node_id in speech.voices]
        assert "".join(pieces) == "the answer"
