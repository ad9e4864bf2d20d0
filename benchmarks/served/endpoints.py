"""How a client streams one `delegate` run from each endpoint. To compare another, add a row to STREAMING.

A stream is only collected while the clock runs, and is parsed afterwards, so that the client takes little of the CPU.
"""

import json
from collections.abc import Awaitable, Callable
from typing import NamedTuple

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


NATIVE = Endpoint(lambda served, tenant: served.send("POST", "/v1/runs?stream=true", tenant, json=START), _native)
AGENTOS = Endpoint(
    lambda served, tenant: served.send(
        "POST", f"/teams/{TEAM.name}/runs", tenant, data={"message": PROMPT, "stream": "true", "user_id": tenant}
    ),
    _agentos,
)
STREAMING = {"Native SSE": NATIVE}
"""Retinue's endpoints. The first is the one that the others are compared with."""
