"""A2A's requests, and JSON-RPC's envelope and errors."""

import re
from datetime import datetime
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType
from starlette.responses import Response

from retinue.errors import RetinueError
from retinue.kernel.projection import Audience
from retinue.server.bodies import respond
from retinue.server.problems import Problem, explain

RequestId = str | int | float | None
Id = Annotated[str, Meta(min_length=1, max_length=200)]
Length = Annotated[int, Meta(ge=0)]
MAX_ID = 200
"""A request's id is repeated in every frame of a stream."""
_CODES = {
    "JSON_PARSE": -32700,
    "INVALID_REQUEST": -32600,
    "METHOD_NOT_FOUND": -32601,
    "INVALID_PARAMS": -32602,
    "INTERNAL": -32603,
    "TASK_NOT_FOUND": -32001,
    "TASK_NOT_CANCELABLE": -32002,
    "PUSH_NOTIFICATION_NOT_SUPPORTED": -32003,
    "UNSUPPORTED_OPERATION": -32004,
    "CONTENT_TYPE_NOT_SUPPORTED": -32005,
    "VERSION_NOT_SUPPORTED": -32009,
}
_REFUSED = -32000
"""JSON-RPC's code for a server's own errors: here, those that the API has and A2A lacks."""
_AS_A2A = {"bad_json": "JSON_PARSE", "invalid": "INVALID_PARAMS", "conflict": "INVALID_PARAMS"}


class RpcError(RetinueError):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Wire(Struct, kw_only=True, rename="camel"):
    """Unknown fields are ignored, as later versions may add some. An empty text is a field that is not set."""


class Part(Wire):
    text: str | None = None
    raw: str | None = None
    url: str | None = None
    data: Any | UnsetType = UNSET
    filename: str | None = None
    media_type: str | None = None


class Message(Wire):
    message_id: Id
    role: str | int
    parts: Annotated[list[Part], Meta(min_length=1)]
    context_id: str | None = None
    task_id: str | None = None


class Configuration(Wire):
    return_immediately: bool | None = None
    history_length: Length | None = None
    task_push_notification_config: Any = None


class Params(Wire):
    tenant: str | None = None


class Send(Params, kw_only=True):
    message: Message
    configuration: Configuration | None = None


class OfTask(Params, kw_only=True):
    id: Id
    history_length: Length | None = None


class Listing(Params, kw_only=True):
    context_id: str | None = None
    status: str | None = None
    page_size: Annotated[int, Meta(ge=1, le=100)] | None = None
    page_token: str | None = None
    history_length: Length | None = None
    status_timestamp_after: Annotated[datetime, Meta(tz=True)] | None = None
    include_artifacts: bool | None = None


def id_of(envelope: Any) -> RequestId:
    given = envelope.get("id") if isinstance(envelope, dict) else None
    return given if type(given) in (str, int, float) and len(str(given)) <= MAX_ID else None


def opened(envelope: Any, version: str | None) -> tuple[str, Any]:
    """A request's method and params."""
    if id_of(envelope) is None or envelope.get("jsonrpc") != "2.0" or not isinstance(envelope.get("method"), str):
        problem = f'expected one JSON-RPC 2.0 request, with a "method" and an "id" of up to {MAX_ID} characters.'
        raise RpcError("INVALID_REQUEST", problem)
    if not re.fullmatch(r"1\.\d+(\.\d+)?", version or ""):  # None at all means 0.3.
        raise RpcError("VERSION_NOT_SUPPORTED", "this agent speaks A2A 1.0. Send the header A2A-Version: 1.0.")
    return envelope["method"], envelope.get("params") or {}


def success(request_id: RequestId, result: object) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def failure(request_id: RequestId, problem: Problem) -> dict[str, Any]:
    reason = _AS_A2A.get(problem.code) or problem.code.upper()
    domain = "a2a-protocol.org" if reason in _CODES else "retinue"
    info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": domain}
    error = {"code": _CODES.get(reason, _REFUSED), "message": problem.message, "data": [info]}
    return {"jsonrpc": "2.0", "id": request_id, "error": error}


def refusal(request_id: RequestId, error: Exception, audience: Audience) -> Response:
    """An error that A2A defines is a 200, as its clients expect. Any other keeps its status, for retries to go by."""
    if isinstance(error, RpcError):
        return respond(failure(request_id, Problem(error.reason, str(error))))
    status, problem = explain(error, audience)
    headers = {"retry-after": str(problem.retry_after)} if problem.retry_after else {}
    headers |= {"www-authenticate": "Bearer"} if status == 401 else {}
    return respond(failure(request_id, problem), 200 if problem.code in _AS_A2A else status, headers)
