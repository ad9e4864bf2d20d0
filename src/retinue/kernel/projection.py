"""What each audience may see of a journal. Every reader goes through `project`.

The operator sees everything. For the others the table lists what is shown, so a new event or field is hidden
until somebody decides otherwise.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Literal

from msgspec import UNSET
from msgspec.structs import replace

from retinue.kernel import events as e
from retinue.kernel.messages import Assistant, Call, Message, Result, User

Audience = Literal["operator", "tenant", "user"]

# By event: the fields that an end user sees (None: not the event at all), and those that a tenant sees as well.
_SHOWN: dict[type[e.Event], tuple[str | None, str]] = {
    e.RunStarted: ("target workflow_id input attachments conversation", "tenant user context params limits"),
    e.RunResumed: ("reason", "limits"),
    e.RunSteered: ("input", ""),
    e.RunCopied: (None, "reason source"),
    e.RunPaused: ("reason", "message"),
    e.RunWaiting: ("reason", ""),
    e.RunHalted: ("reason", ""),
    e.RunCompleted: ("output agent", "outputs usage cost"),
    e.RunFailed: ("reason", ""),
    e.RunCancelled: ("reason", ""),
    e.NodeStarted: ("node_id parent_id name agent call_id pass_through checks", "task"),
    e.StepSkipped: ("node_id name reason", ""),
    e.NodeToken: ("node_id agent token attempt offset", ""),
    e.NodeReasoning: (None, "node_id agent token attempt offset"),
    e.NodeTransferred: ("node_id call_id from_ to", "brief"),
    e.NodeCompleted: ("node_id output", "tokens"),
    e.NodeFailed: ("node_id reason", ""),
    e.ModelStarted: ("node_id agent attempt", "model"),
    e.ModelCompleted: ("node_id agent text", "model usage cost reasoning"),
    e.ModelFailed: ("node_id agent reason text retry", "model usage cost"),
    e.ToolStarted: ("node_id call_id tool", "arguments"),
    e.ToolCompleted: ("node_id call_id tool", "result attachments"),
    e.ToolFailed: ("node_id call_id tool reason", ""),
    e.ToolInterrupted: ("node_id call_id tool reason", "ran"),
    e.MemoryRecalled: (None, "node_id entries"),
    e.ApprovalRequested: ("approval_id node_id call_id path tool reason by expires", "arguments"),
    e.ApprovalDecided: ("approval_id approved", "by note arguments answer"),
}
_CONTENT = {"text", "output", "task", "arguments", "result", "attachments", "brief", "reasoning", "entries"}


def project(event: e.Event, audience: Audience) -> e.Event | None:
    """The event as that audience sees it, or None. A hidden field is `msgspec.UNSET`, and absent from JSON."""
    if audience == "operator":
        return event
    own = isinstance(event, e.ApprovalRequested) and event.by == "user"
    # The task of a step or a guard was written by the operator, and not by a model.
    scripted = isinstance(event, e.NodeStarted) and (event.step is not None or event.checks is not None)
    hidden = _hidden(type(event), audience == "tenant" or own, event.sealed, scripted)
    return None if hidden is None else replace(event, **hidden) if hidden else event


@cache
def _hidden(kind: type[e.Event], as_tenant: bool, sealed: bool, scripted: bool) -> dict[str, object] | None:
    for_user, for_tenant = _SHOWN.get(kind, (None, ""))
    if not (shown := f"{for_user or ''} {for_tenant if as_tenant else ''}".split()):
        return None
    withheld = _CONTENT if sealed else {"task"} if scripted else set()
    shown = [name for name in (*shown, *e.Event.__struct_fields__) if name not in withheld]
    return {name: UNSET for name in kind.__struct_fields__ if name not in shown}


def project_messages(messages: Iterable[Message], audience: Audience) -> Iterator[Message]:
    """The same for a thread. An end user sees only what was said."""
    for message in messages:
        if audience == "operator" or isinstance(message, User):
            yield message
        elif isinstance(message, Assistant):
            if audience == "tenant":
                calls = tuple(Call(call.id, call.name, call.arguments) for call in message.calls)
                yield replace(message, calls=calls, native=None)
            elif message.text:
                yield Assistant(message.text, message.agent, partial=message.partial)
        elif audience == "tenant":
            yield Result(message.call_id, "", True) if message.error else message
