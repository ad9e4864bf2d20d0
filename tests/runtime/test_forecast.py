import sqlite3
from contextlib import closing

import pytest

from retinue import Retinue, Workflow, tool
from retinue.store.sqlite import DEFAULT_PATH
from retinue.testing import call
from tests.support.commands import retinue
from tests.support.teams import add, agent, ask, once


@tool(approval=True)
def pay(amount: int) -> str:
    return "paid"


@tool(name="pay", approval=True)
def pay_in_a_currency(amount: int, currency: str) -> str:
    return "paid"


@tool(name="pay", approval=True)
def pay_with_a_note(amount: int, note: str = "") -> str:
    return "paid"


def team(*tools, clerk=True):
    return agent("boss", delegates=[agent("clerk", tools=list(tools))] * clerk)


def effects(forecast):
    return [(impact.effect, impact.reason) for impact in forecast.affected]


def stored():
    with closing(sqlite3.connect(DEFAULT_PATH)) as db:
        tables = "runs", "events", "approvals", "rosters", "audit", "ledger", "inbox"
        return [db.execute(f"SELECT * FROM {table}").fetchall() for table in tables]


ACME = {"tenants": {"acme": {}}}


def on_a_plan(**limits):
    return {"plans": {"low": {"limits": limits}}, "tenants": {"acme": {"plan": "low"}}}


@pytest.mark.parametrize(
    "root, options, foreseen",
    [
        (team(pay, add), ACME, None),
        (team(pay_with_a_note, add), ACME, None),
        (team(add), ACME, ("breaks", "tool_changed")),
        (team(pay_in_a_currency, add), ACME, ("breaks", "tool_changed")),
        (agent("other", tools=[pay]), ACME, ("breaks", "agent_withdrawn")),
        (team(pay, add), {"tenants": {"zeta": {}}}, ("breaks", "tenant_unresolved")),
        (team(pay, add), on_a_plan(max_model_calls=2), ("breaks", "max_model_calls")),
        (team(pay, add), on_a_plan(max_model_calls=9), ("changes", "max_model_calls")),
        (team(add), ACME | {"tools": [pay]}, ("changes", "call_refused")),
        (team(clerk=False), ACME | {"tools": [pay]}, ("changes", "agent_withdrawn")),
        (team(pay), ACME, ("changes", "narrowed")),
    ],
)
async def test_forecast_is_what_a_resume_then_does(make, provider, root, options, foreseen):
    provider.script(boss=once(ask("clerk")), clerk=once(call("pay", amount=5)))
    old = await make(team(pay, add), **ACME)
    run = await old.run("boss", "go", tenant="acme")
    new = await make(root, **options)

    forecast = await new.check_waiting()

    assert (forecast.checked, effects(forecast), len(provider.requests)) == (1, [foreseen] if foreseen else [], 2)
    await run.approve(run.approvals[0].id)
    await (run := await new.get(run.id)).resume()
    assert (run.status, run.reason) == (("halted", foreseen[1]) if forecast.broken else ("completed", None))


async def test_runs_that_share_a_stage_are_judged_by_their_own_arguments(make, provider):
    @tool(name="pay", approval=True)
    def loose(amount: int, currency: str = "") -> str:
        return "paid"

    provider.script(clerk=[call("pay", amount=1), call("pay", amount=1, currency="EUR"), call("pay", amount=2), "hi"])
    old = await make(agent("clerk", tools=[loose]))
    runs = [await old.run("clerk", "go", secrets={"token": "from the caller"}) for _ in range(4)]

    forecast = await (await make(agent("clerk", tools=[pay_in_a_currency]))).check_waiting()

    assert (forecast.checked, [impact.run_id for impact in forecast.broken]) == (3, [runs[0].id, runs[2].id])
    assert (await (await make(agent("clerk"), name="another")).check_waiting()).checked == 0


async def test_workflow_breaks_if_a_step_to_come_has_lost_its_agent(make, provider):
    def flow(last):
        steps = {"pay": {"tool": "pay", "arguments": {"amount": 1}}, "end": {"needs": ["pay"], "agent": last}}
        return Workflow(name="flow", nodes=steps), agent(last)

    run = await (await make(*flow("writer"), tools=[pay])).run("flow")
    new = await make(*flow("poet"), tools=[pay])

    assert effects(await new.check_waiting()) == [("breaks", "step_withdrawn")]
    await run.approve(run.approvals[0].id)
    await (run := await new.get(run.id)).resume()
    assert run.status == "failed"


async def test_missing_provider_key_breaks_a_run_that_has_not_begun(make):
    await (await make(agent("solo"))).create("solo", "hi")

    forecast = await (await make(agent("solo"), endpoint={"api_key_env": "NOT_SET_ANYWHERE"})).check_waiting()

    assert effects(forecast) == [("breaks", "not_ready")] and "NOT_SET_ANYWHERE" in forecast.broken[0].message


async def test_local_model_is_not_started(make, monkeypatch):
    await (await make(agent("solo"))).create("solo", "hi")
    monkeypatch.setattr("retinue.models.local.start", pytest.fail)
    narrowed = {"plans": {"own": {"models": ["local"]}}, "tenants": {"default": {"plan": "own"}}}

    (impact,) = (await (await make(agent("solo"), model="local", **narrowed)).check_waiting()).affected

    assert (impact.effect, impact.message) == ("changes", '"solo" moves from lab:small to local.')


@pytest.mark.sqlite_only
async def test_command_names_the_runs_fails_and_leaves_the_store_alone(project, provider):
    code = "@tool(approval=True)\ndef pay(amount: int{}) -> str:\n    return 'paid'\n"
    agents = "agents:\n  clerk: {instructions: '[clerk]', tools: [pay]}\n"
    project(agents, code.format(""))
    assert (await retinue("check", "--waiting")).status == 2
    provider.script(clerk=["nothing to pay", call("pay", amount=5)])
    async with Retinue.load() as app:
        _, run = await app.run("clerk", "go"), await app.run("clerk", "go")
    safe, before = await retinue("check", "--waiting", "--json"), stored()

    project(f"retention: 0.001\n{agents}", code.format(", currency: str"))
    unsafe = await retinue("check", "--waiting")

    assert (safe.status, safe.json) == (0, {"checked": 1, "affected": []})
    assert unsafe.status == 1 and unsafe.out.startswith(f"{run.id}  breaks  tool_changed: ")
    assert unsafe.out.count("\n") == 1 and stored() == before
