"""JSON-RPC messages, read within the same limits as any other body."""

from typing import Any, Literal

from mcp_types import INVALID_REQUEST, PARSE_ERROR, PROTOCOL_VERSION_META_KEY, ErrorData
from msgspec import Struct

from retinue.server.bodies import parse
from retinue.server.problems import HttpError


class Envelope(Struct):
    """A request, or without an `id` a notification, or without a `method` a response."""

    jsonrpc: Literal["2.0"]
    id: int | str | None = None
    method: str | None = None
    params: dict[str, Any] | None = None
    result: Any = None
    error: Any = None

    def __post_init__(self) -> None:
        if self.method is None and self.result is None and self.error is None:
            raise ValueError("expected a method, a result or an error")

    @property
    def names_a_version(self) -> bool:
        meta = (self.params or {}).get("_meta")
        return isinstance(meta, dict) and PROTOCOL_VERSION_META_KEY in meta


def read(text: bytes) -> Envelope:
    message: Envelope = parse(text, Envelope)
    return message


def failure(request_id: int | str | None, error: ErrorData) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": request_id, "error": error.model_dump(mode="json", exclude_none=True)}


def unreadable(error: HttpError) -> dict[str, Any]:
    code = PARSE_ERROR if error.code == "bad_json" else INVALID_REQUEST
    return failure(None, ErrorData(code=code, message=str(error)))
