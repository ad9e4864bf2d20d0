import json
import logging
import sys

import pytest

from retinue.cli.logs import JsonLines, TextLines
from tests.support.served import serve_command
from tests.support.teams import agent

SOLO = "agents:\n  solo: {instructions: '[solo] SECRET-PROMPT'}\n"
START = {"target": "solo", "input": "SECRET-INPUT"}
HOSTILE = "a\n12:00:00 INFO    forged\r\x1b[2J\x9b\u2028\u202e\ud800"


async def log_of(process):
    process.terminate()
    return (await process.log).decode()


async def test_server_logs_each_request_and_stop_and_nothing_that_was_said(project, provider):
    project(SOLO)
    provider.script(solo="SECRET-ANSWER")
    async with serve_command("--log-level", "debug") as (process, operator):
        made = (await operator.post("/v1/keys", {"scopes": ["run"]})).json
        api = operator.using(made["secret"])
        answers = [await api.post(f"/v1/runs?{how}=true", START) for how in ("wait", "stream")]
        ids = [answers[0].json["id"], answers[1].headers["retinue-run"]]
        await api.get(f"/v1/runs/{ids[0]}", headers={"x-request-id": "from-the-proxy"})
        await api.get("/SECRET-PATH?token=SECRET-QUERY")
        await api.get("/v1/runs/SECRET-PATH", headers={"x-request-id": api.key})
        async with api.socket(params={"token": "SECRET-QUERY"}):
            await api.get("/healthz"), await api.get("/readyz")
        text = await log_of(process)

    lines = [json.loads(line) for line in text.splitlines()]
    requests = {line["request"]: line for line in lines if line["event"] == "request"}
    for answer, run_id in zip(answers, ids, strict=True):
        line = requests[answer.headers["x-request-id"]]
        wanted = {"route": "/v1/runs", "status": 200, "tenant": "default", "key": made["key"]["id"], "run": run_id}
        assert line.items() >= wanted.items() and line["seconds"] > 0
    assert requests["from-the-proxy"]["run"] == ids[0]
    assert sorted(line["status"] for line in requests.values()) == [101, 200, 200, 200, 201, 404, 404]
    stops = [(line["run"], line["status"], line["calls"]) for line in lines if line["event"] == "run.stopped"]
    assert stops == [(run_id, "completed", 1) for run_id in ids]
    assert "SECRET" not in text and "rtn_" not in text


async def test_level_quiets_the_log(project, provider):
    project(SOLO)
    provider.script(solo="done")
    async with serve_command(env={"RETINUE_LOG_LEVEL": "warning"}) as (process, api):
        await api.run("solo")
        assert await log_of(process) == ""


async def test_mounted_server_only_uses_the_standard_loggers(make, serve, provider, caplog):
    provider.script(solo="done")
    caplog.set_level(logging.INFO, "retinue")
    handlers = list(logging.root.handlers)
    api = await serve(await make(agent("solo")))

    answer = await api.post("/v1/runs?wait=true", START, headers={"x-request-id": "not an id"})

    records = {record.name: record.fields for record in caplog.records}
    assert records["retinue.runs"]["run"] == records["retinue.requests"]["run"] == answer.json["id"]
    assert records["retinue.requests"]["request"] == answer.headers["x-request-id"] != "not an id"
    assert logging.root.handlers == handlers


@pytest.mark.parametrize("fields", [{}, {"tenant": HOSTILE}])
def test_text_from_a_client_cannot_forge_a_line_or_control_the_terminal(fields):
    try:
        raise ValueError(HOSTILE)
    except ValueError:
        record = logging.makeLogRecord(
            {"levelname": "ERROR", "msg": HOSTILE, "fields": fields, "exc_info": sys.exc_info()}
        )

    first, *rest = TextLines().format(record).split("\n")
    assert first.isprintable() and rest and all(line.isprintable() and line.startswith("    | ") for line in rest)
    line = JsonLines().format(record)
    assert line.isprintable() and json.loads(line)["message"] == HOSTILE
