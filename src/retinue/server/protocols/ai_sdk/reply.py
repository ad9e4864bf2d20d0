"""From a run's events to the chunks of its message. Stored events alone give the same parts as live ones do."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec import UNSET

from retinue.definitions.tool import ASK
from retinue.kernel import events as e
from retinue.kernel.state import ROOT
from retinue.server.protocols.ai_sdk.approvals import Approvals
from retinue.server.protocols.ai_sdk.message import Chunk, Message
from retinue.server.protocols.ai_sdk.writer import Writer
from retinue.server.protocols.speech import Speech


@dataclass(eq=False)
class _Branch:
    """A node below the root. Its message is the output of a tool part in its parent's."""

    call: str
    message: Message
    parent: Writer
    shown_in: list["_Branch"] = field(default_factory=list)
    """Those of it and its ancestors that have a part in the run's own message."""


def _content(event: e.Event, name: str, otherwise: Any = None) -> Any:
    """Not even the operator's chat shows what has yet to pass a guard."""
    value = getattr(event, name)
    return otherwise if value is UNSET or event.sealed else value


class Reply:
    def __init__(self, run_id: str, send: Callable[[Chunk], None], *, can_reset: bool = True) -> None:
        self.metadata: dict[str, Any] = {"status": "pending", "reason": None, "seq": 0}
        self.stop: e.RunStopped | None = None
        self.stale: dict[_Branch, None] = {}
        """Sub-agents whose progress the reader has not been sent."""
        self.files: list[tuple[Chunk, str, int]] = []
        """Chunks that still need their `url`, each with the file's hash and its event's seq."""
        self._run_id, self._root = run_id, Writer(send, can_reset=can_reset)
        self._speech, self._approvals = Speech(), Approvals(self._root)
        self._writers = {ROOT: self._root}
        self._branches: dict[str, _Branch] = {}

    def read(self, event: e.Event) -> None:
        text = self._speech.read(event)
        node: str = getattr(event, "node_id", "")
        if branch := self._branches.get(node):
            for shown in branch.shown_in:
                self.stale[shown] = None
        if writer := self._writers.get(node):
            self._read_words(event, text, self._root if node in self._speech.voices else writer)
        if event.seq:
            self.metadata["seq"] = event.seq
            self._read_work(event, writer)
            self._read_run(event)

    def show_progress(self) -> None:
        for branch in self.stale:
            self._root.progress(branch.call, branch.message.value)
        self.stale.clear()

    def ending(self) -> list[Chunk]:
        """A client takes a stream that only ends for a success, so the last of these is `finish` or `error`."""
        stop, known = self.stop, {"messageMetadata": self.metadata}
        if isinstance(stop, e.RunFailed | e.RunHalted):
            what, detail = ("failed", stop.error) if isinstance(stop, e.RunFailed) else ("is halted", stop.message)
            text = f"The run {what} ({stop.reason})" + (f": {detail}" if detail else ".")
            return [{"type": "message-metadata", **known}, {"type": "error", "errorText": text}]
        why = (
            "stop" if isinstance(stop, e.RunCompleted) else "tool-calls" if isinstance(stop, e.RunWaiting) else "other"
        )
        aborted = [{"type": "abort", "reason": stop.reason}] if isinstance(stop, e.RunCancelled) else []
        return [*aborted, {"type": "finish", "finishReason": why, **known}]

    def _read_words(self, event: e.Event, text: str, writer: Writer) -> None:
        match event:
            case e.NodeToken():
                writer.say("text", text)
            case e.NodeReasoning() if not event.sealed and event.offset == writer.said.get("reasoning", 0):
                writer.say("reasoning", event.token)  # A reader who came late gets it when the reply is whole.
            case e.ModelStarted():
                writer.next_step()
            case e.ModelCompleted():
                writer.say_rest("reasoning", _content(event, "reasoning", ""))
                writer.say("text", text)
                writer.end_reply()
            case e.ModelFailed():
                writer.say_rest("text", _content(event, "text", ""))
                writer.failed = True
            case e.NodeFailed():  # Nothing will take the place of what it had said.
                writer.failed = False
                writer.end_reply()
            case e.NodeCompleted():
                writer.say("text", text)
                writer.end_reply()

    def _read_work(self, event: e.Event, writer: Writer | None) -> None:
        match event:
            case e.NodeStarted(parent_id=str(parent)) if not event.checks and parent in self._writers:
                self._open_branch(event, parent)
            case e.NodeCompleted() | e.NodeFailed() if event.node_id in self._branches:
                self._close_branch(event)
            case e.ToolStarted() if writer:
                writer.call(self._part(event.call_id), event.tool, _content(event, "arguments", {}))
            case e.ToolCompleted():
                for each in self._holders(call := self._part(event.call_id), writer):
                    each.call(call, event.tool, {})
                    each.settle(call, "available", output=_content(event, "result"))
                for item in _content(event, "attachments", ()) if writer is self._root else ():
                    self._root.add(chunk := {"type": "file", "mediaType": item.media_type, "url": item.url})
                    self.files += [] if item.url else [(chunk, item.hash, event.seq)]
            case e.ToolFailed():
                self._approvals.withdraw(event.call_id)
                for each in self._holders(call := self._part(event.call_id), writer):
                    each.call(call, event.tool, {})
                    if each.running[call] or event.reason == "blocked":
                        each.settle(call, "error", errorText=_content(event, "error") or event.reason)
            case e.NodeTransferred() if writer:
                if self._root.running.get(call := self._part(event.call_id)):  # The user had to approve it.
                    self._root.settle(call, "available", output=None)
                data = {"from": event.from_, "to": event.to}
                writer.add({"type": "data-transfer", "id": f"transfer-{event.seq}", "data": data})

    def _read_run(self, event: e.Event) -> None:
        match event:
            case e.ApprovalRequested():
                self._approvals.requested(event)
            case e.ApprovalDecided():
                self._approvals.decided(event)
            case e.RunSteered():
                self._root.add({"type": "data-steer", "id": f"steer-{event.seq}", "data": {"text": event.input}})
            case e.RunResumed() | e.NodeStarted(parent_id=None):
                self.stop = None
                self.metadata |= {"status": "running", "reason": None}
            case e.RunPaused(reason="shutdown" | "crash"):
                pass
            case e.RunStopped():
                self.stop = event
                status = "pending" if isinstance(event, e.RunPaused) else event.type.removeprefix("run.")
                self.metadata |= {"status": status, "reason": getattr(event, "reason", None)}
                if isinstance(event, e.RunCompleted) and event.usage is not UNSET:  # type: ignore[comparison-overlap]
                    self.metadata |= {"usage": event.usage, "cost": event.cost}
                self.show_progress()
                self._approvals.ask()
                self._root.end_step()

    def _open_branch(self, event: e.NodeStarted, parent: str) -> None:
        call, task = self._part(event.call_id or event.node_id), _content(event, "task")
        message = Message(self._part(event.node_id), name=event.name, status="running")
        branch = self._branches[event.node_id] = _Branch(call, message, self._writers[parent])
        self._writers[event.node_id] = Writer(message.apply)
        arguments = {"task": task} if task else {}
        if event.call_id:
            branch.parent.call(call, ASK + event.name, arguments)
        else:  # A step, whose name is no tool's.
            branch.parent.call(call, event.name, arguments, dynamic=True)
        if above := self._branches.get(parent):
            branch.parent.progress(call, message.value)
            branch.shown_in += above.shown_in
        branch.shown_in += [branch] if call in self._root.running else []
        self.stale |= dict.fromkeys(branch.shown_in)

    def _close_branch(self, event: e.NodeCompleted | e.NodeFailed) -> None:
        branch = self._branches.pop(event.node_id)
        del self._writers[event.node_id]
        self.stale.pop(branch, None)
        for each in self._holders(branch.call, branch.parent):
            if isinstance(event, e.NodeCompleted):
                branch.message.metadata["status"] = "completed"
                each.settle(branch.call, "available", output=branch.message.value)
            else:
                each.settle(branch.call, "error", errorText=_content(event, "error") or event.reason)

    def _holders(self, call: str, writer: Writer | None) -> list[Writer]:
        """A nested call that was put to the user has a part in the run's own message too."""
        also = [self._root] if writer is not self._root and call in self._root.running else []
        return [writer, *also] if writer else also

    def _part(self, own_id: str) -> str:
        """Calls and nodes are numbered within a run, and a client looks for a part in the whole chat."""
        return f"{self._run_id}.{own_id}"
