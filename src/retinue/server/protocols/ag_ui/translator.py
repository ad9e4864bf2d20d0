"""A run's events as AG-UI's. Ids come from the journal, so they are the same each time that a run is read."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec import UNSET

from retinue.definitions.tool import ASK, TRANSFER
from retinue.kernel import events as e
from retinue.kernel.messages import as_text
from retinue.server.protocols.ag_ui.interrupts import interrupt
from retinue.server.protocols.ag_ui.transcript import Json, Owner, Passage, Transcript, content
from retinue.server.protocols.speech import Speech
from retinue.server.protocols.stops import account_of, status_of


@dataclass(slots=True)
class _Node:
    """One that has started and not ended. Each but the root is a sub-agent, and a workflow's child is also a step."""

    id: str
    name: str
    agent: str
    owner: Owner
    parent: "_Node | None"
    call_id: str | None
    attempt: int = 0
    text: Passage | None = None
    thought: Passage | None = None


class Translator:
    """`held` are the messages that the client has. They only ever go back to it, around this run's, in a snapshot."""

    def __init__(self, run_id: str, held: list[Json]) -> None:
        self.run_id, self.out = run_id, Transcript()
        self._speech = Speech()
        self._stop: e.RunStopped | None = None
        self._nodes: dict[str, _Node] = {}
        self._pending: dict[str, e.ApprovalRequested] = {}
        self._asked: dict[str, str] = {}
        """The last approval of each call."""
        self._held, self._stale = held, False
        self._retracted: list[Json] = []

    def read(self, events: Iterable[e.Event]) -> bytes:
        nodes, speech = self._nodes, self._speech
        for event in events:
            text = speech.read(event)
            if type(event) is e.NodeToken:
                if text and (node := nodes.get(event.node_id)):
                    self._say(node, text)
            elif node := nodes.get(getattr(event, "node_id", "")):
                self._of_node(node, event, text)
            if event.seq:
                self._of_run(event)
        if self._stale:
            self._snapshot()
        return self.out.take()

    def catch_up(self, events: Iterable[e.Event]) -> bytes:
        """For events that an earlier stream may have shown: their outcome, and what is still open after them."""
        self.read(events)
        self._snapshot()
        for node in self._nodes.values():
            self._open(node)
        return self.out.take()

    def finish(self, ids: Json) -> bytes:
        stop, out = self._stop or e.RunPaused("step"), self.out  # A run that nobody has driven yet has no stop.
        raised = defaultdict(list)
        for request in self._pending.values() if isinstance(stop, e.RunWaiting) else ():
            raised[request.node_id].append(request.id)
        for node in reversed(self._nodes.values()):
            self._close(node, "SUBAGENT_FINISHED", outcome={"type": "suspended", "interruptIds": raised[node.id]})
        if isinstance(stop, e.RunCompleted):
            more: Json = {} if stop.output is None else {"result": stop.output}
            out.emit("RUN_FINISHED", {}, **ids, outcome={"type": "success"}, **more, **_usage(stop))
        elif isinstance(stop, e.RunCancelled):
            out.emit("RUN_FINISHED", {}, **ids, outcome={"type": "cancelled"})
        elif isinstance(stop, e.RunWaiting) and self._pending:
            interrupts = [interrupt(request) | self._site(request) for request in self._pending.values()]
            out.emit("RUN_FINISHED", {}, **ids, outcome={"type": "interrupt", "interrupts": interrupts})
        else:
            about = {"runId": self.run_id, "reason": getattr(stop, "reason", "")}
            out.emit("RUN_ERROR", {}, message=account_of(stop), code=f"run_{status_of(stop)}", metadata=about)
        return out.take()

    def _of_run(self, event: e.Event) -> None:
        match event:
            # A guard, and all below it, stays out of sight.
            case e.NodeStarted(checks=None) if event.parent_id is None or event.parent_id in self._nodes:
                self._start(event)
            case e.ApprovalRequested():
                self._pending[event.id], self._asked[event.call_id] = event, event.id
            case e.ApprovalDecided():
                self._pending.pop(event.approval_id, None)
            case e.ToolFailed():  # The request of a call that was cancelled ends with no decision.
                self._pending.pop(self._asked.get(event.call_id, ""), None)
            case e.RunStopped():
                self._stop = event

    def _of_node(self, node: _Node, event: e.Event, text: str) -> None:
        match event:
            case e.NodeReasoning():
                self._think(node, event.token, event.offset)
            case e.ModelStarted():
                node.attempt, node.agent = event.attempt, event.agent
            case e.ModelCompleted():
                if event.reasoning and not event.sealed:
                    self._think(node, event.reasoning, 0)
                if text:
                    self._say(node, text)
                self._end_reply(node)
            case e.ModelFailed():
                self._retract(node)
            case e.ToolStarted():
                self._call(node, event.call_id, event.tool, event.arguments, final=True)
            case e.ApprovalRequested():
                self._call(node, event.call_id, event.tool, event.arguments)
            case e.ToolCompleted():
                result = content(self.run_id, "" if event.result is UNSET else as_text(event.result), event.attachments)
                self.out.result(self._call(node, event.call_id, event.tool), result, node.owner)
            case e.ToolFailed():
                call_id = self._call(node, event.call_id, event.tool)
                self.out.result(call_id, event.error or f"Failed: {event.reason}.", node.owner, event.reason)
            case e.NodeTransferred():
                call_id = self._call(node, event.call_id, TRANSFER + event.to, event.brief and {"brief": event.brief})
                self.out.result(call_id, f"Transferred to {event.to}.", node.owner)
            case e.StepSkipped():
                value = {"stepName": event.name, "reason": event.reason}
                self.out.emit("CUSTOM", node.owner, name="retinue.step_skipped", value=value)
            case e.NodeCompleted() | e.NodeFailed():
                if text and (node.call_id or not node.parent):  # A step's output may be data, and is its result.
                    self._say(node, text)
                self._end(node, event)

    def _start(self, event: e.NodeStarted) -> None:
        parent, call_id = self._nodes.get(event.parent_id or ""), None
        if parent and event.call_id:
            call_id = self._call(parent, event.call_id, ASK + event.name, event.task and {"task": event.task})
        owner = {"subagentRunId": self._id(event.node_id)} if parent else {}
        node = _Node(event.node_id, event.name, event.agent or event.name, owner, parent, call_id)
        self._nodes[node.id] = node
        self._open(node)

    def _open(self, node: _Node) -> None:
        if node.parent:
            links = {"parentSubagentRunId": node.parent.owner.get("subagentRunId"), "parentToolCallId": node.call_id}
            if not node.call_id:
                self.out.emit("STEP_STARTED", node.parent.owner, stepName=node.name)
            self.out.emit("SUBAGENT_STARTED", node.owner, name=node.name, **{k: v for k, v in links.items() if v})

    def _end(self, node: _Node, event: e.NodeCompleted | e.NodeFailed) -> None:
        del self._nodes[node.id]
        if isinstance(event, e.NodeFailed):
            told, error = event.error or f"Failed: {event.reason}.", event.reason
            self._close(node, "SUBAGENT_ERROR", message=told, code=error)
        else:
            result = {} if event.output is UNSET or event.output is None else {"result": event.output}
            told, error = as_text(result.get("result", "")), None
            self._close(node, "SUBAGENT_FINISHED", outcome={"type": "success"}, **result)
        if node.parent and node.call_id:
            self.out.result(node.call_id, told, node.parent.owner, error)

    def _close(self, node: _Node, kind: str, **fields: object) -> None:
        self._end_reply(node)
        if node.parent:
            self.out.emit(kind, node.owner, **fields)
            if not node.call_id:
                self.out.emit("STEP_FINISHED", node.parent.owner, stepName=node.name)

    def _say(self, node: _Node, text: str) -> None:
        if node.text is None:
            self.out.close(node.thought)
            owner = {} if node.id in self._speech.voices else node.owner
            node.text = self.out.begin(self._id(f"{node.id}.{node.attempt}"), "assistant", owner, name=node.agent)
        self.out.write(node.text, text)

    def _think(self, node: _Node, text: str, offset: int) -> None:
        known = node.thought.size if node.thought else 0
        if offset <= known < offset + len(text):  # After a gap, the rest comes with the finished reply.
            if node.thought is None:
                node.thought = self.out.begin(self._id(f"{node.id}.{node.attempt}.thought"), "reasoning", node.owner)
            self.out.write(node.thought, text[known - offset :])

    def _end_reply(self, node: _Node) -> None:
        self.out.close(node.thought)
        self.out.close(node.text)
        node.text = node.thought = None

    def _retract(self, node: _Node) -> None:
        for passage in filter(None, (node.thought, node.text)):
            self.out.drop(passage)
            self._retracted.append(passage.head | passage.owner)
            self._stale = True
        self._end_reply(node)

    def _snapshot(self) -> None:
        """The protocol's only way to take a message back."""
        others, void = [], []
        for message in self._held + self._retracted:
            if not str(message.get("id")).startswith(f"{self.run_id}."):
                others.append(message)
            elif message.get("role") == "reasoning" and not self.out.has(message["id"]):
                void.append(message | {"content": ""})  # A client keeps its reasoning if a snapshot has none.
        messages = others + self.out.messages()
        keeps_own = not any(message.get("role") == "reasoning" for message in messages)
        self.out.emit("MESSAGES_SNAPSHOT", {}, messages=messages + void if keeps_own else messages)
        self._stale = False

    def _call(self, node: _Node, call_id: str, tool: str, arguments: object = None, *, final: bool = False) -> str:
        """Shows a call, unless it has been. An approver may have changed its arguments before they became `final`."""
        call_id = self._id(call_id)
        if not self.out.has(call_id) or (final and isinstance(arguments, dict)):
            self.out.call(call_id, tool, arguments if isinstance(arguments, dict) else {}, node.owner)
        return call_id

    def _site(self, request: e.ApprovalRequested) -> Json:
        node = self._nodes.get(request.node_id)
        return {"toolCallId": self._id(request.call_id), **node.owner} if node else {}

    def _id(self, name: str) -> str:
        return f"{self.run_id}.{name}"


def _usage(stop: e.RunCompleted) -> Json:
    if not (usage := stop.usage):
        return {}
    counts = {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "totalTokens": usage.total_tokens,
        "reasoningTokens": usage.reasoning_tokens,
        "cachedInputTokens": usage.cache_read_tokens,
        "cacheWriteInputTokens": usage.cache_write_tokens,
    }
    return {"usage": [counts]}
