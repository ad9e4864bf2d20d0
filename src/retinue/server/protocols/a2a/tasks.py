"""A run as a task."""

from typing import Any

from retinue.kernel.messages import as_text
from retinue.runtime.tasks import Standing
from retinue.runtime.views import ApprovalView, RunSummary, RunView

Json = dict[str, Any]
ANSWER = "answer"
STATES: dict[Standing, str] = {
    "pending": "TASK_STATE_SUBMITTED",
    "running": "TASK_STATE_WORKING",
    "asking": "TASK_STATE_INPUT_REQUIRED",
    "held": "TASK_STATE_AUTH_REQUIRED",  # A2A's state for a permission that has to come by another way.
    "completed": "TASK_STATE_COMPLETED",
    "failed": "TASK_STATE_FAILED",
    "cancelled": "TASK_STATE_CANCELED",
}


def context_of(run: RunSummary) -> str:
    return run.conversation or run.id


def own_approvals(run: RunSummary) -> list[ApprovalView]:
    return [each for each in run.approvals if each.by == "user"] if isinstance(run, RunView) else []


def task(run: RunSummary, history_length: int | None = None, *, artifacts: bool = True) -> Json:
    """A summary is enough for a run that has not stopped short, without its history and its artifacts."""
    shown: Json = {"id": run.id, "contextId": context_of(run), "status": status(run)}
    if isinstance(run, RunView):
        if artifacts:
            shown["artifacts"] = [artifact(run.output)] if run.status == "completed" else []
        if history_length != 0:
            shown["history"] = [message(run.id, context_of(run), "input", [{"text": run.input}], "ROLE_USER")]
    return shown


def artifact(output: Any) -> Json:
    part = {"text": output} if isinstance(output, str) else {"data": output, "mediaType": "application/json"}
    return {"artifactId": ANSWER, "parts": [part]}


def message(run_id: str, context: str, name: object, parts: list[Json], role: str = "ROLE_AGENT") -> Json:
    return {"messageId": f"{run_id}-{name}", "contextId": context, "taskId": run_id, "role": role, "parts": parts}


def status(run: RunSummary) -> Json:
    standing: Standing = run.status
    name: object = run.status
    parts: list[Json] = []
    if run.status in ("waiting", "halted") and (own := own_approvals(run)):
        standing, name = "asking", "-".join(each.id.rpartition(".")[2] for each in own)
        parts = [{"text": _asked(own[0])}, {"data": {"approvals": own}}]
    elif text := _why(run):
        standing = "held" if run.status in ("waiting", "halted") else standing
        name = f"{run.status}-{run.updated.timestamp():.3f}"
        parts = [{"text": text}, {"data": {"status": run.status, "reason": run.reason}}]
    shown: Json = {"state": STATES[standing], "timestamp": run.updated}
    return shown | ({"message": message(run.id, context_of(run), name, parts)} if parts else {})


def _asked(request: ApprovalView) -> str:
    arguments = request.arguments or {}
    if request.reason == "question":
        return as_text(arguments.get("question", ""))
    return f'{request.path[-1]} wants to call {request.tool} with {as_text(arguments)}. Answer "approve" or "deny".'


def _why(run: RunSummary) -> str:
    match run.status:
        case "waiting":
            return "It waits for somebody else's approval, and goes on when that is decided."
        case "halted":
            return f"It has halted ({run.reason}), and goes on if it is resumed."
        case "failed":
            return f"It {getattr(run, 'explanation', None) or f'failed ({run.reason}).'}"
        case "pending" if run.reason == "queued":
            return "It is queued behind an earlier task of its context, which has not ended."
    return ""
