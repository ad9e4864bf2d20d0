"""Approvals and questions as interrupts, and their answers as decisions."""

from contextlib import suppress
from typing import Any

from msgspec import UNSET, Struct

from retinue.errors import Conflict, InputError
from retinue.kernel.events import ApprovalRequested
from retinue.runtime.access import Access
from retinue.runtime.views import ApprovalView
from retinue.server.bodies import convert
from retinue.server.protocols.ag_ui.asking import ResumeEntry

_VERDICT = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "note": {"type": "string"}},
    "required": ["approved"],
    "additionalProperties": False,
}


class Verdict(Struct, forbid_unknown_fields=True):
    """It has no arguments, as what is approved is the call in the store."""

    approved: bool
    note: str | None = None


def interrupt(request: ApprovalRequested) -> dict[str, Any]:
    about: dict[str, Any] = {
        "tool": request.tool,
        "path": request.path,
        "by": request.by,
        "arguments": request.arguments,
    }
    common = {"id": request.id, "metadata": {name: value for name, value in about.items() if value is not UNSET}}
    if request.by != "user":
        return common | {"reason": "pending_approval", "message": f"{request.tool} waits for somebody's approval."}
    if request.expires:
        common["expiresAt"] = request.expires.isoformat()
    if request.reason == "question":
        question, schema = request.arguments.get("question", ""), request.arguments.get("schema") or {"type": "string"}
        return common | {"reason": "input_required", "message": question, "responseSchema": schema}
    return common | {"reason": "tool_call", "message": f"Allow {request.tool}?", "responseSchema": _VERDICT}


async def answer(access: Access, entries: list[ResumeEntry], pending: list[ApprovalView]) -> None:
    """A client has to name every interrupt that it was given, even one that is settled or is not its own."""
    by_id = {approval.id: approval for approval in pending}
    decisions = {
        entry.interrupt_id: decision
        for entry in entries
        if entry.interrupt_id in by_id and (decision := _decision(entry, by_id[entry.interrupt_id]))
    }
    # Those that will be refused go first, so that such a request changes nothing.
    for approval_id in sorted(decisions, key=lambda each: by_id[each].by == "user"):
        with suppress(Conflict):  # It was settled meanwhile, and the stream shows how.
            await access.decide(approval_id, **decisions[approval_id], only_own=True)


def _decision(entry: ResumeEntry, approval: ApprovalView) -> dict[str, Any] | None:
    if approval.by != "user" and (entry.status == "cancelled" or entry.payload is None):
        return None
    if entry.status == "cancelled":
        return {"approved": False}
    if entry.payload is None:
        raise InputError(f"the interrupt {approval.id} needs a payload that fits its responseSchema.")
    if approval.reason == "question":
        return {"approved": True, "answer": entry.payload}
    verdict = Verdict(entry.payload) if isinstance(entry.payload, bool) else convert(entry.payload, Verdict, "payload")
    return {"approved": verdict.approved, "note": verdict.note}
