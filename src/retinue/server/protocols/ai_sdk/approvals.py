"""Approvals and questions from any depth, as parts of the run's own message."""

from msgspec import UNSET

from retinue.kernel import events as e
from retinue.kernel.briefing import ASK_USER
from retinue.server.protocols.ai_sdk.writer import Writer

_SHOWN = "tool", "path", "reason", "by", "expires", "arguments"


class Approvals:
    """The user's own are tool parts, which a client can answer. Those of others are data parts, which it cannot."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._pending: dict[str, e.ApprovalRequested] = {}
        self._of_call: dict[str, str] = {}
        self._parts: dict[str, str] = {}
        """The tool part of each that is pending and has been put to the user."""

    def requested(self, request: e.ApprovalRequested) -> None:
        self.withdraw(request.call_id)
        self._pending[request.id], self._of_call[request.call_id] = request, request.id
        if request.by != "user":
            self._show(request, "pending")

    def ask(self) -> None:
        """Once the run has stopped, as a client cannot answer while it reads."""
        writer, asked = self._writer, set(self._parts.values())
        new = [each for each in self._pending.values() if each.by == "user" and each.id not in self._parts]
        # A client posts its answers when all else in the last step has finished, which a delegation has not.
        unfinished = {call for call in writer.step if writer.running[call]}
        if new and not (unfinished and unfinished <= asked):
            writer.next_step()
        for request in sorted(new, key=lambda each: (len(each.call_id), each.call_id)):  # As the models made them.
            call, name = f"{request.run_id}.{request.call_id}", request.tool
            if request.reason == "question" and name != ASK_USER:  # A tool asks, in the middle of its call.
                call, name = request.id, ASK_USER
            self._parts[request.id] = call = request.id if call in writer.running else call
            writer.call(call, name, request.arguments or {})
            writer.send({"type": "tool-approval-request", "approvalId": request.id, "toolCallId": call})

    def decided(self, decision: e.ApprovalDecided) -> None:
        if (request := self._pending.pop(decision.approval_id, None)) is None:
            return
        if request.by != "user":
            self._show(request, "approved" if decision.approved else "denied")
        elif call := self._parts.pop(request.id, None):
            if not decision.approved:
                self._writer.settle(call, "denied")
            elif call == request.id:
                self._writer.settle(call, "available", output=None if decision.answer is UNSET else decision.answer)
            else:
                self._writer.go_ahead(call)

    def withdraw(self, call_id: str) -> None:
        """The call has ended, or needs another approval instead."""
        if request := self._pending.pop(self._of_call.pop(call_id, ""), None):
            if request.by != "user":
                self._show(request, "withdrawn")
            elif call := self._parts.pop(request.id, None):
                self._writer.settle(call, "error", errorText="withdrawn")

    def _show(self, request: e.ApprovalRequested, status: str) -> None:
        data = {name: value for name in _SHOWN if (value := getattr(request, name)) not in (UNSET, None)}
        self._writer.add({"type": "data-approval", "id": request.id, "data": {"status": status, **data}})
