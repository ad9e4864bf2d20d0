"""How a client streams one `delegate` run from each endpoint. To compare another, add a row to STREAMING.

A stream is only collected while the clock runs, and is parsed afterwards, so that the client takes little of the CPU.
"""

import json
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from uuid import uuid4

from benchmarks.harness import expect
from benchmarks.served.servers import Served
from benchmarks.workloads import PROMPT, delegation

TEAM = delegation()
START = {"target": TEAM.name, "input": PROMPT}
MODEL_CALLS = 6


class Endpoint(NamedTuple):
    stream: Callable[[Served, str], Awaitable[bytes]]
    """One run, for that tenant."""
    read: Callable[[list[dict]], tuple[str, list[str]]]
    """From the events: the answer, and the tokens."""
    tokens: int = sum(role.tokens for role in TEAM.walk())
    """Fewer, for a protocol that streams only the root's."""

    def check(self, body: bytes) -> None:
        answer, tokens = self.read(events_in(body))
        expect("answer", answer, TEAM.answer)
        expect("tokens delivered", len([token for token in tokens if token]), self.tokens)


def events_in(body: bytes) -> list[dict]:
    return [json.loads(line[6:]) for line in body.split(b"\n") if line.startswith(b"data: {")]


def _native(events: list[dict]) -> tuple[str, list[str]]:
    expect("last event", events[-1].get("type", events[-1]), "run.completed")
    return events[-1]["output"], [event["token"] for event in events if event["type"] == "node.token"]


def _agentos(events: list[dict]) -> tuple[str, list[str]]:
    expect("last event", events[-1]["event"], "TeamRunCompleted")
    said = [event.get("content") for event in events if event["event"] in ("RunContent", "TeamRunContent")]
    return events[-1]["content"], said


def _ai_sdk(events: list[dict]) -> tuple[str, list[str]]:
    expect("last event", events[-1].get("finishReason", events[-1]), "stop")
    tokens = [event["delta"] for event in events if event["type"] == "text-delta"]
    return "".join(tokens), tokens


def _openai(events: list[dict]) -> tuple[str, list[str]]:
    expect("last chunk", events[-1]["choices"][0]["finish_reason"], "stop")
    tokens = [event["choices"][0]["delta"].get("content", "") for event in events]
    return "".join(tokens), tokens


def _mcp(events: list[dict]) -> tuple[str, list[str]]:
    expect("last event", events[-1].get("result", {}).get("isError"), False)
    return events[-1]["result"]["content"][0]["text"], []


def _ag_ui(events: list[dict]) -> tuple[str, list[str]]:
    expect("last event", events[-1]["type"], "RUN_FINISHED")
    return events[-1]["result"], [event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT"]


def _a2a(events: list[dict]) -> tuple[str, list[str]]:
    results = [event["result"] for event in events]
    expect("last state", results[-1]["statusUpdate"]["status"]["state"], "TASK_STATE_COMPLETED")
    tokens = [each["artifactUpdate"]["artifact"]["parts"][0]["text"] for each in results if "artifactUpdate" in each]
    return "".join(tokens), tokens


def _posting(path: str, body: Callable[[str], dict]) -> Callable[[Served, str], Awaitable[bytes]]:
    """`body` is given an id that is new each time."""
    return lambda served, tenant: served.send("POST", path, tenant, json=body(uuid4().hex))


def _rpc(method: str, **params: object) -> dict:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


SAID = [{"id": "m", "role": "user", "content": PROMPT}]
PARTS = [{"id": "m", "role": "user", "parts": [{"type": "text", "text": PROMPT}]}]
NATIVE = Endpoint(lambda served, tenant: served.send("POST", "/v1/runs?stream=true", tenant, json=START), _native)
AGENTOS = Endpoint(
    lambda served, tenant: served.send(
        "POST", f"/teams/{TEAM.name}/runs", tenant, data={"message": PROMPT, "stream": "true", "user_id": tenant}
    ),
    _agentos,
)
STREAMING = {
    "Native SSE": NATIVE,
    "AI SDK": Endpoint(
        _posting(f"/v1/ai-sdk/{TEAM.name}", lambda new: {"id": new, "messages": PARTS}), _ai_sdk, TEAM.tokens
    ),
    "OpenAI": Endpoint(
        _posting("/v1/chat/completions", lambda _: {"model": TEAM.name, "messages": SAID, "stream": True}),
        _openai,
        TEAM.tokens,
    ),
    "MCP": Endpoint(
        _posting(
            "/v1/mcp",
            lambda _: _rpc("tools/call", name=TEAM.name, arguments={"message": PROMPT}, _meta={"progressToken": 1}),
        ),
        _mcp,
        0,
    ),
    "AG-UI": Endpoint(
        _posting(f"/v1/ag-ui/{TEAM.name}", lambda new: {"threadId": new, "runId": "r", "messages": SAID}), _ag_ui
    ),
    "A2A": Endpoint(
        _posting(
            f"/v1/a2a/{TEAM.name}?A2A-Version=1.0",
            lambda new: _rpc(
                "SendStreamingMessage", message={"messageId": new, "role": "ROLE_USER", "parts": [{"text": PROMPT}]}
            ),
        ),
        _a2a,
        TEAM.tokens,
    ),
}
"""Retinue's endpoints. The first is the one that the others are compared with."""
