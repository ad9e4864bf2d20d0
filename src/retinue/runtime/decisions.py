"""A person's word on a call that waits: who may give it, and that only one counts."""

from collections.abc import Collection, Mapping
from typing import Any

from retinue.definitions.shape import Shape
from retinue.definitions.tool import ASK, AnyTool
from retinue.errors import Conflict, Forbidden, InputError, NotFound
from retinue.kernel.events import ApprovalDecided, ApprovalRequested
from retinue.kernel.state import RunState
from retinue.runtime import dispatch, secrets
from retinue.runtime.host import Host
from retinue.runtime.model_calls import shape_of
from retinue.runtime.options import as_data
from retinue.runtime.secrets import Secrets
from retinue.store import runs
from retinue.store.mail import Decide

_TEXT = {"type": "string", "pattern": r"\S"}
OPERATOR = "operator"


async def decide(
    host: Host,
    run_id: str,
    approval_id: str,
    approved: bool,
    *,
    note: str | None,
    arguments: Mapping[str, Any] | None = None,
    answer: Any = None,
    by: str | None,
    scopes: Collection[str] | None,
    given: Secrets | None,
) -> None:
    row = await dispatch.find(host, run_id)
    state = await dispatch.load(host, row)
    request = state.approvals.get(approval_id)
    if request is None:
        raise await _too_late(host, row.key, run_id, approval_id)
    if request.expires and request.expires <= host.clock.now():
        raise Conflict(f"the approval {approval_id} expired at {request.expires:%Y-%m-%d %H:%M:%S} UTC.")
    _check_decider(state, request, by, scopes)
    if (request.reason == "question" and approved) != (answer is not None):
        raise InputError(
            f"{approval_id} is a question, so it needs an answer."
            if answer is None
            else f"{approval_id} is not a question. Approve or deny it."
        )
    found = await secrets.gather(host.secrets, state.started.tenant, state.started.user, given)
    redact = host.redactor(found)
    letter = Decide(approval_id, approved, by or OPERATOR, redact(as_data("the note", note)))
    if arguments is not None:
        letter.arguments = redact(as_data("the arguments", arguments))
        _validate(
            await _shape_for(host, state, request),
            letter.arguments,
            f'the edited arguments do not fit "{request.tool}"',
        )
    if answer is not None:
        letter.answer = redact(as_data("the answer", answer))
        _validate(
            Shape(request.arguments.get("schema") or _TEXT), letter.answer, "the answer does not fit the question"
        )
    sent = await dispatch.send(host, row, letter)
    since = await host.db.read(runs.journal(row.key, run_id, state.seq)) if sent else []
    if not any(isinstance(event, ApprovalDecided) and event.approval_id == approval_id for event in since):
        raise await _too_late(host, row.key, run_id, approval_id)


def _check_decider(state: RunState, request: ApprovalRequested, by: str | None, scopes: Collection[str] | None) -> None:
    """Without `by`, it is the operator who decides."""
    if isinstance(scopes, str) or (by is None and scopes is not None):
        raise InputError("scopes is a list of names, and needs `by` to say whose they are.")
    if by is None:
        return
    if not isinstance(by, str) or not by.isprintable() or by in ("", "expiry"):
        raise InputError(f"{by!r:.60} cannot stand for a person.")
    user = state.started.user
    if request.by == "user":
        if user is not None and by != user:
            raise Forbidden(f"{request.id} is for the run's own user to decide.")
    elif by == user:
        raise Forbidden(f"{request.id} has to be decided by someone other than the run's own user.")
    elif scopes is not None and request.by not in scopes:
        raise Forbidden(f'deciding {request.id} needs the scope "{request.by}".')


async def _shape_for(host: Host, state: RunState, request: ApprovalRequested) -> Shape | AnyTool:
    """The running code's own check where it is at hand, and otherwise the schema that the run pinned."""
    if tool := host.catalog.tools.get(request.tool):
        return tool
    roster = await host.db.read(runs.roster(state.roster))
    if spec := roster.tools.get(request.tool):
        return Shape(spec.parameters)
    if state.nodes[request.node_id].open[request.call_id].gate:
        return Shape(
            {"type": "object", "properties": {"input": {}}, "required": ["input"], "additionalProperties": False}
        )
    if request.tool.startswith(ASK) and (member := roster.agents[request.tool.removeprefix(ASK)]).input:
        return shape_of(host, member.name, "input", member.input)
    key = "task" if request.tool.startswith(ASK) else "brief"
    return Shape({"type": "object", "properties": {key: _TEXT}, "required": [key], "additionalProperties": False})


def _validate(shape: Shape | AnyTool, value: Any, complaint: str) -> None:
    try:
        shape.validate(value)
    except Exception as error:
        raise InputError(f"{complaint}: {error}. It is still pending.") from None


async def _too_late(host: Host, key: int, run_id: str, approval_id: str) -> InputError:
    about = [
        event
        for event in await host.db.read(runs.journal(key, run_id))
        if getattr(event, "approval_id", 0) == approval_id
    ]
    if not about:
        return NotFound(f"the approval {approval_id!r:.80} does not exist.")
    if isinstance(last := about[-1], ApprovalDecided):
        return Conflict(
            f"the approval {approval_id} was already {'approved' if last.approved else 'denied'} by {last.by}."
        )
    return Conflict(
        f"the approval {approval_id} is no longer pending: somebody decided first, or its work was cancelled."
    )
