import asyncio

import pytest

from retinue import Context, Question, tool
from retinue.testing import call
from tests.protocols.test_ai_sdk_requests import OWN, answering, from_user, post, run_of
from tests.support.teams import agent, once, recorder


@pytest.fixture
def chat(make, serve, provider):
    """An end user's client, for an agent that calls that tool once in each run."""

    async def start(used):
        provider.script(solo=once(call(used.name)))
        return await (await serve(await make(agent("solo", tools=[used])))).key_for(user="ana")

    return start


def ag_ui(client, *messages, **more):
    held = [{"id": name, "role": "user", "content": text} for name, text in messages]
    return client.post("/v1/ag-ui/solo", {"threadId": "c", "runId": "r", "messages": held, **more})


async def test_retry_or_repeated_regeneration_repeats_no_effect(chat):
    log = []
    ana = await chat(recorder("pay", log))
    first = run_of(await post(ana, from_user("a")))

    assert run_of(await post(ana, from_user("a"), messageId=from_user("a")["id"])) == first and len(log) == 1
    again = [run_of(await post(ana, from_user("a"), trigger="regenerate-message", messageId=first)) for _ in "12"]
    assert again[0] == again[1] == run_of(await post(ana, from_user("a"))) != first and len(log) == 2

    (snapshot,) = [event for event in (await ag_ui(ana)).events if event["type"] == "MESSAGES_SNAPSHOT"]
    assert [message["id"] for message in snapshot["messages"] if message["role"] == "user"] == [again[0]]


async def test_edited_message_takes_the_place_of_the_original(chat, provider):
    ana = await chat(recorder("pay", []))

    await ag_ui(ana, ("m", "a secret"))
    await ag_ui(ana, ("m", "edited"))

    assert [turn.text for turn in provider.requests[-1].turns if turn.role == "user"] == ["edited"]


async def test_new_message_is_not_lost_by_a_client_that_trims_its_history(chat, provider):
    ana = await chat(recorder("book", [], approval=OWN))
    (interrupt,) = (await ag_ui(ana, ("m1", "book it"))).events[-1]["outcome"]["interrupts"]

    await ag_ui(ana, ("m2", "no, another"), resume=[{"interruptId": interrupt["id"], "status": "cancelled"}])

    assert provider.requests[-1].last == "no, another"


async def test_answers_that_race_are_all_told_what_happened(chat):
    log = []
    ana = await chat(recorder("book", log, approval=OWN))
    run_id = run_of(await post(ana, from_user("a")))

    answers = await asyncio.gather(*(post(ana, from_user("a"), answering(run_id, True)) for _ in range(3)))

    assert [answer.status for answer in answers] == [200] * 3 and len(log) == 1


@pytest.mark.parametrize("schema, value", [({"type": "integer"}, 1), ({"enum": ["1", "2"]}, "1")])
async def test_text_answers_a_typed_question(chat, provider, schema, value):
    @tool
    async def pick(ctx: Context) -> str:
        """Asks."""
        if ctx.answer is None:
            raise Question("Which?", schema=schema)
        return repr(ctx.answer.value)

    ana = await chat(pick)

    await post(ana, from_user("a"), answering(run_of(await post(ana, from_user("a"))), True, "1"))

    assert provider.requests[-1].last == repr(value)
