import pytest
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families

from retinue.server import metrics
from retinue.testing import call
from tests.support.provider import Says, Status, forever
from tests.support.served import next_event
from tests.support.teams import agent, once, recorder

START = {"target": "solo", "input": "hi"}


async def scrape(api):
    """Each sample's value, by its name and the values of its labels."""
    families = text_string_to_metric_families((await api.get("/metrics")).text)
    return {(s.name.removeprefix("retinue_"), *s.labels.values()): s.value for f in families for s in f.samples}


async def test_metrics_are_the_operators_and_each_server_has_its_own(make, serve):
    one, other = [await serve(await make(agent("solo"))) for _ in range(2)]
    await one.get("/v1/runs")

    assert (await (await one.key_for("default", "admin")).get("/metrics")).status == 403
    assert (await scrape(one))["requests_total", "GET", "/v1/runs", "200"] == 1
    assert ("requests_total", "GET", "/v1/runs", "200") not in await scrape(other)
    assert not [family for family in REGISTRY.collect() if family.name.startswith("retinue")]


async def test_requests_are_counted_by_template_so_a_client_cannot_add_labels(make, serve):
    api = await serve(await make(agent("solo")))
    for n in range(3):
        await api.get(f"/v1/runs/stray{n}")
        await api.get(f"/stray{n}")
    await api.send("PROPFIND", "/v1/runs")

    seen = await scrape(api)
    assert {key[1:]: value for key, value in seen.items() if key[0] == "requests_total"} == {
        ("GET", "/v1/runs/{run_id}", "404"): 3,
        ("GET", "unmatched", "404"): 3,
        ("other", "/v1/runs", "405"): 1,
    }
    assert seen["request_seconds_count", "GET", "/v1/runs/{run_id}"] == 3


async def test_stops_and_spending_are_counted_once_across_drives(make, serve, provider):
    provider.script(solo=once(call("pay")), broken=[Status(400, {"message": "no"})])
    team = agent("solo", tools=[recorder("pay", [], approval=True)]), agent("broken")
    api = await serve(await make(*team, endpoint={"prices": {"small": {"input": 2, "output": 10}}}))

    run = await api.run("solo")
    assert (await scrape(api))["approvals_pending",] == 1
    await api.post(f"/v1/approvals/{run['approvals'][0]['id']}", {"approved": True})
    await api.get(f"/v1/runs/{run['id']}/events?until=end")
    await api.run("broken")

    seen, (read, written) = await scrape(api), (sum(usage[n] for usage in provider.usage) for n in (2, 3))
    stops = {key[1]: value for key, value in seen.items() if key[0] == "runs_stopped_total" and value}
    assert stops == {"waiting": 1, "completed": 1, "failed": 1}
    assert (seen["approvals_pending",], seen["model_calls_total", "lab:small"]) == (0, 3)
    assert [seen["model_tokens_total", kind, "lab:small"] for kind in ("input", "output")] == [read, written]
    assert seen["model_cost_dollars_total", "lab:small"] == pytest.approx((2 * read + 10 * written) / 10**6)


async def test_gauges_follow_streams_drives_and_the_backlog(make, serve, provider):
    provider.script(solo=Says("thinking", then=forever))
    api = await serve(await make(agent("solo")), slots=1)

    async with api.open("POST", "/v1/runs?stream=true", START) as stream, api.socket():
        run_id = (await next_event(stream, "node.token"))["runId"]
        queued = [(await api.post("/v1/runs", START)).json["id"] for _ in range(2)]
        busy = await scrape(api)
        for each in (*queued, run_id):
            await api.post(f"/v1/runs/{each}/cancel")
        await stream.read()
        idle = await scrape(api)

    gauges = ("open_streams", "sse"), ("runs_driven",), ("backlog_runs",)
    assert [busy[name] for name in gauges] == [1, 1, 2] and busy["open_streams", "websocket"] == 1
    assert [idle[name] for name in gauges] == [0, 0, 0] and idle["runs_stopped_total", "cancelled"] == 3
    assert busy["backlog_oldest_seconds",] > idle["backlog_oldest_seconds",] == 0


async def test_models_past_the_first_so_many_share_a_label(make, serve, provider, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_MODELS", 1)
    provider.script(solo="done")
    api = await serve(await make(agent("solo")))
    for model in "abca":
        await api.run("solo", model=f"lab:{model}")

    calls = {key[1]: value for key, value in (await scrape(api)).items() if key[0] == "model_calls_total"}
    assert calls == {"lab:a": 2, "other": 2}
