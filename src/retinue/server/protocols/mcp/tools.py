"""Targets as tools: what each takes, and what a run's stop means to its caller."""

from typing import Any

from mcp_types import CallToolResult, TextContent, Tool

from retinue.definitions.roster import Member
from retinue.errors import InputError
from retinue.kernel.messages import as_text
from retinue.runtime.access import Access
from retinue.runtime.options import RunOptions
from retinue.runtime.views import ApprovalView, RunView, TargetView

GET_RUN = Tool(
    name="getRun",  # No target can have this name, as theirs are in lower case.
    title="Get a run's result",
    description="Waits for a run that an earlier call left unfinished, and gives its result. It starts nothing.",
    input_schema={
        "type": "object",
        "properties": {"runId": {"type": "string", "description": "The id that the earlier call gave."}},
        "required": ["runId"],
        "additionalProperties": False,
    },
)
_MESSAGE = {"type": "string", "description": "What you want, with all that is needed to do it."}
_CONVERSATION = {"type": "string", "description": "A name of your choice. Calls that share it share their history."}


async def listed(access: Access) -> list[Tool]:
    members = (await access.app.roster(access.tenant())).agents
    tools = [
        Tool(
            name=target.name,
            title=target.title,
            description=target.description or f'Gives work to the {target.kind} "{target.title}".',
            input_schema=_input_schema(target),
            output_schema=_output_schema(members.get(target.name)),
        )
        for target in await access.targets()
    ]
    return [*tools, GET_RUN]


def _input_schema(target: TargetView) -> dict[str, Any]:
    return target.params or {
        "type": "object",
        "properties": {"message": _MESSAGE} | ({"conversation": _CONVERSATION} if target.kind == "agent" else {}),
        "required": [] if target.kind == "workflow" else ["message"],
        "additionalProperties": False,
    }


def _output_schema(member: Member | None) -> dict[str, Any] | None:
    """Clients reject a result that does not fit, so nothing is promised where another agent may give the answer."""
    if member and member.output and not (member.transfers or member.pass_through):
        return member.output if member.output.get("type") == "object" else None
    return None


def request(target: TargetView, arguments: dict[str, Any]) -> tuple[str, RunOptions]:
    """The input and the options of the run that a call asks for. The runtime checks params itself."""
    if target.params:
        return "", {"params": arguments}
    given = texts(target.name, _input_schema(target), arguments)
    return given.get("message", ""), {"conversation": given.get("conversation") or None}


def texts(tool: str, schema: dict[str, Any], arguments: dict[str, Any]) -> dict[str, str]:
    """Checks arguments that are all text. Models often write null for one that they leave out."""
    given = {name: value for name, value in arguments.items() if value is not None}
    for name, value in given.items():
        if name not in schema["properties"]:
            raise InputError(f'"{tool}" takes {" and ".join(schema["properties"])}, and not {name!r:.60}.')
        if not isinstance(value, str):
            raise InputError(f'"{name}" has to be a string.')
    if missing := [name for name in schema["required"] if name not in given]:
        raise InputError(f'"{tool}" needs "{missing[0]}".')
    return given


def answer(run_id: str, output: Any) -> CallToolResult:
    # Before 2026, structured content has to be an object.
    data = None if isinstance(output, str) else output if isinstance(output, dict) else {"result": output}
    about = {"retinue/run": {"id": run_id, "status": "completed"}}
    return CallToolResult(content=[TextContent(text=as_text(output))], structured_content=data, _meta=about)


def refusal(text: str, about: dict[str, Any] | None = None) -> CallToolResult:
    return CallToolResult(content=[TextContent(text=text)], is_error=True, _meta=about)


def result(run: RunView, remark: str = "") -> CallToolResult:
    """Anything but an answer is an error, so that no model takes it for one."""
    if run.status == "completed":
        return answer(run.id, run.output)
    about = {"id": run.id, "status": run.status, "reason": run.reason, "approvals": [a.id for a in run.approvals]}
    return refusal(f"{remark} The run {run.id} {_standing(run)}".lstrip(), {"retinue/run": about})


def later(run_id: str) -> str:
    return f'Do not start it again: call {GET_RUN.name} with the runId "{run_id}" later, for its result.'


def _standing(run: RunView) -> str:
    cause = f"{run.explanation.rstrip('.')}." if run.explanation else f"{run.status} ({run.reason})."
    match run.status:
        case "failed":
            return cause
        case "cancelled":
            return "was cancelled."
        case "halted":
            return f"{cause} It can be resumed with POST /v1/runs/{run.id}/resume. {later(run.id)}"
        case "waiting" if run.approvals:
            needs = "; and for ".join(map(_need, run.approvals))
            return f"is waiting for {needs}. A person decides that, and you cannot. {later(run.id)}"
        case "pending" if run.reason == "queued":
            return f"is queued behind an unfinished run of its conversation. {later(run.id)}"
    return f"has not finished. {later(run.id)}"


def _need(approval: ApprovalView) -> str:
    if approval.reason == "question":
        question = f": {approval.arguments.get('question')!r}" if approval.arguments else ""
        return f"the user to answer the question {approval.id}{question}"
    who = "the user" if approval.by == "user" else f'somebody with the scope "{approval.by}"'
    return f'{who} to decide the approval {approval.id}, of "{approval.tool}"'
