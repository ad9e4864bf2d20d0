"""One attempt at a model: its request, its tokens, and the event that it ends in."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from retinue.definitions.shape import Shape
from retinue.errors import ModelError
from retinue.kernel import events as e
from retinue.kernel import replies, window
from retinue.kernel.messages import Reply, attachments_of
from retinue.kernel.state import Node, RunState
from retinue.models.failures import retry_delay
from retinue.models.protocol import OnToken, Request, ignore
from retinue.runtime.feed import Feed
from retinue.runtime.host import Host
from retinue.runtime.stage import Stage
from retinue.store import blobs

_FENCED = re.compile(r"```(?:json)?\s*(.*?)```", re.DOTALL)


class Answer(Struct):
    """A reply, and for an agent with an `output`, that value or what is wrong with it."""

    reply: Reply
    output: Any = None
    problem: str | None = None


class ModelCalls:
    def __init__(self, host: Host, stage: Stage, feeds: list[Feed]) -> None:
        self._host, self._stage, self._feeds = host, stage, feeds
        self._memos: dict[str, tuple[object, dict[object, Any]]] = {}
        self._files: dict[str, bytes] = {}

    def forget(self, node_id: str) -> None:
        self._memos.pop(node_id, None)

    async def ask(self, state: RunState, node: Node, event: e.ModelStarted) -> Answer | ModelError:
        host = self._host
        try:
            request = self._request(node, event)
            if state.has_files and (
                missing := {a.hash for a in attachments_of(request.messages) if not a.url} - self._files.keys()
            ):
                self._files.update(
                    await host.db.read(blobs.get((state.started.tenant, state.started.user or ""), missing))
                )
            keys = self._stage.keys
            model, gate = await host.models.get(event.model, keys), host.models.gate(event.model, keys)
            probe = await gate.enter((node.failure and node.failure.retry_after) or 0, self._now, host.clock.back_off)
            try:
                reply = await model.reply(request, ignore if node.sealed else self._relay(e.NodeToken, event))
            except BaseException as error:
                gate.leave(probe, error, self._now)
                raise
            gate.leave(probe, None, self._now)
            if not isinstance(reply, Reply):
                raise ModelError(f"{event.model} returned {type(reply).__name__}, not a Reply.")
            return self._typed(reply, request) if request.output and not reply.calls else Answer(reply)
        except ModelError as error:
            error.args = (self._stage.describe(error),)
            return error
        except BaseException as error:
            return ModelError(f"{event.model}: {self._stage.describe(error)}")

    def event_for(self, state: RunState, node: Node, outcome: Answer | ModelError) -> e.Event:
        world = self._stage.world
        if isinstance(outcome, Answer):
            return replies.judge(state, world, node, outcome.reply, outcome.output, outcome.problem)
        assert node.asking
        retries = self._host.models.provider(node.asking.model).retries
        return replies.failure(state, world, node, outcome, retry_delay(outcome, node.retries, retries))

    def _now(self) -> float:
        return self._host.clock.now().timestamp()

    def _request(self, node: Node, event: e.ModelStarted) -> Request:
        briefing, most = self._stage.world.briefing.of(node), event.usage.output_tokens
        if event.compaction:
            return Request(*window.summary_request(briefing.member, node, event.compaction), event.model, most)
        made_for, memo = self._memos.get(node.id, (None, {}))
        if made_for != (node.cut, node.hidden):
            self._memos[node.id] = (node.cut, node.hidden), (memo := {})
        thinking = ignore if node.sealed else self._relay(e.NodeReasoning, event)
        return Request(
            briefing, node.view(), event.model, most, event.withheld, self._files, node.hidden, thinking, memo
        )

    def _relay(self, kind: type[e.NodeToken | e.NodeReasoning], event: e.ModelStarted) -> OnToken:
        if event.withheld and kind is e.NodeToken:
            return ignore
        run_id, node_id, agent, attempt, feeds, offset = (
            event.run_id,
            event.node_id,
            event.agent,
            event.attempt,
            self._feeds,
            0,
        )
        streamed: list[str] = []
        if kind is e.NodeToken:
            self._stage.world.streamed[node_id] = streamed

        def relay(token: str) -> None:
            nonlocal offset
            streamed.append(token)
            for feed in feeds:
                feed.put(kind(node_id, agent, token, attempt, offset, run_id=run_id))
            offset += len(token)

        return relay

    def _typed(self, reply: Reply, request: Request) -> Answer:
        try:
            value = _json_in(reply.text)
            if value is None or replies.too_deep(value):
                raise ValueError("it is null, or nested too deeply")
            shape_of(self._host, request.agent, "output", request.output).validate(value)
        except Exception as error:
            return Answer(reply, None, self._stage.describe(error, quiet=True))
        return Answer(reply, value)


def shape_of(host: Host, agent: str, side: str, pinned: dict[str, Any] | None) -> Shape:
    """The agent's own type if it still has the schema that the run pinned, and otherwise that schema."""
    shape: Shape | None = getattr(host.catalog.agents.get(agent), side, None)
    return shape if shape and shape.schema == pinned else Shape(pinned)


def _json_in(text: str) -> Any:
    try:
        return msgspec.json.decode(text.strip())
    except msgspec.DecodeError:
        if len(fenced := _FENCED.findall(text)) != 1:
            raise
        return msgspec.json.decode(fenced[0].strip())
