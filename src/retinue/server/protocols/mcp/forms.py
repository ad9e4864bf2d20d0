"""The user's own approvals and questions as elicitations, and their replies as decisions."""

import json
from contextlib import suppress
from typing import Any

import msgspec
from mcp_types import ElicitRequestFormParams, ElicitResult

from retinue.errors import Conflict, InputError
from retinue.runtime.access import Access
from retinue.runtime.views import ApprovalView, RunView

_KEYWORDS = "type", "title", "description", "default", "enum", "minimum", "maximum", "minLength", "maxLength"
# A field, because some clients accept an empty form without showing it.
_APPROVE = {"approve": {"type": "boolean", "title": "Approve", "default": False}}


def own(run: RunView) -> list[ApprovalView]:
    """Those that the user can be asked. A question that a guard withholds cannot be put."""
    return [each for each in run.approvals if each.by == "user" and (each.arguments or each.reason != "question")]


def form(approval: ApprovalView) -> ElicitRequestFormParams:
    who, arguments = " > ".join(approval.path), approval.arguments or {}
    if approval.reason == "question":
        message, schema = f"{who} asks: {arguments['question']}", _schema(approval)
        if fields := _fields(schema):
            return _form(message, fields, [name for name in schema.get("required", ()) if name in fields])
        as_json = {"type": "string", "description": f"JSON that fits this schema: {json.dumps(schema)}"}
        return _form(message, {"answer": {"title": "Answer"} | (_field(schema) or as_json)}, ["answer"])
    given = f" with {json.dumps(arguments, ensure_ascii=False)}" if arguments else ""
    if approval.arguments is msgspec.UNSET:
        given = ", whose arguments a guard withholds"
    if approval.reason == "outcome_unknown":
        message = f'{who} called "{approval.tool}"{given}, and it may have had its effect. Call it again?'
    else:
        message = f'{who} wants to call "{approval.tool}"{given}. Do you approve?'
    return _form(message, _APPROVE, ["approve"])


async def settle(access: Access, approval: ApprovalView, reply: ElicitResult) -> bool:
    """False if the form was dismissed, which decides nothing. Whether the principal may decide is up to Access."""
    if reply.action == "cancel":
        return False
    approved, answer, content = reply.action == "accept", None, reply.content or {}
    if approval.reason != "question":
        approved = approved and content.get("approve") is True
    elif approved:
        answer = _answer(_schema(approval), content)
    with suppress(Conflict):  # Somebody was quicker, and the run goes on by their word.
        await access.decide(approval.id, approved, answer=answer, only_own=True)
    return True


def _form(message: str, fields: dict[str, Any], required: list[str]) -> ElicitRequestFormParams:
    schema = {"type": "object", "properties": fields, "required": required}
    return ElicitRequestFormParams(message=message, requested_schema=schema)


def _schema(question: ApprovalView) -> dict[str, Any]:
    return (question.arguments or {}).get("schema") or {"type": "string"}


def _field(schema: object) -> dict[str, Any] | None:
    """What a form of any revision can show of it. The runtime checks the answer against the whole schema."""
    if isinstance(schema, dict) and schema.get("type") in ("string", "number", "integer", "boolean"):
        kept = {key: schema[key] for key in _KEYWORDS if schema.get(key) is not None}
        return {key: value for key, value in kept.items() if key != "enum" or schema["type"] == "string"}
    return None


def _fields(schema: dict[str, Any]) -> dict[str, Any] | None:
    """None unless it is a flat object."""
    fields = {name: _field(each) for name, each in schema.get("properties", {}).items()}
    return fields if fields and all(fields.values()) else None


def _answer(schema: dict[str, Any], content: dict[str, Any]) -> Any:
    if _fields(schema):
        return content
    if _field(schema):
        return content.get("answer")
    try:
        return msgspec.json.decode(str(content.get("answer", "")))
    except (ValueError, RecursionError):
        raise InputError("the answer has to be JSON. It is still pending.") from None
