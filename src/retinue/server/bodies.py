"""Reading requests, within limits, and writing JSON."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from retinue.kernel.replies import too_deep
from retinue.server.problems import Failure, HttpError, Problem

T = TypeVar("T")
MAX_BYTES = 1_000_000
MAX_UPLOAD_BYTES = 30_000_000
"""Where a body may hold attachments."""
MAX_NESTING = 50
MAX_VALUES = 50_000
_STRING = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)
HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
Seq = Annotated[int, Meta(ge=0, le=2**31 - 1)]
encode = msgspec.json.Encoder().encode


class Body(Struct, kw_only=True, rename="camel", forbid_unknown_fields=True):
    pass


class Query(Struct, kw_only=True, rename="camel", forbid_unknown_fields=True):
    pass


class OfTenant(Query, kw_only=True):
    tenant: Annotated[str | None, Meta(description="For the operator. Any other key has its own.")] = None


class Paged(OfTenant, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50
    cursor: Annotated[str | None, Meta(description="The `next` of the page before.")] = None


class Page(Struct, Generic[T]):
    """`next` is the cursor of the page after this one, or null."""

    data: list[T]
    next: str | None = None


def page(items: Sequence[T], limit: int, cursor: Callable[[T], object]) -> Page[T]:
    """`items` were asked for with one more than the limit, to learn whether there are more."""
    return Page(list(items[:limit]), str(cursor(items[limit - 1])) if len(items) > limit else None)


async def read_bytes(request: Request, most: int) -> bytes:
    too_large = HttpError(413, "too_large", f"the body is larger than {most / 10**6:g} MB.")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    chunks, size = [], 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > most:
            raise too_large
        chunks.append(chunk)
    return b"".join(chunks)


def parse(text: bytes, shape: Any) -> Any:
    """JSON, whatever its content type says: curl calls it a form."""
    if _values(text) > MAX_VALUES and _values(_STRING.sub(b"", text, 2 * MAX_VALUES)) > MAX_VALUES:
        raise HttpError(413, "too_large", f"the body has more than {MAX_VALUES:,} values.")
    try:
        data = msgspec.json.decode(text.removeprefix(b"\xef\xbb\xbf").strip() or b"{}")
        if too_deep(data, MAX_NESTING):
            raise RecursionError
    except RecursionError:
        raise HttpError(413, "too_large", f"the body is nested more than {MAX_NESTING} deep.") from None
    except ValueError as error:
        raise HttpError(400, "bad_json", f"the body is not JSON: {error}.") from None
    return convert(data, shape, "body")


def _values(text: bytes) -> int:
    return sum(map(text.count, (b",", b"[", b"{")))


def convert(data: object, shape: Any, what: str, *, strict: bool = True) -> Any:
    try:
        return msgspec.convert(data, shape, strict=strict)
    except msgspec.ValidationError as error:
        raise HttpError(422, "invalid", f"the {what} does not fit: {error!s:.300}.") from None


def respond(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    if value is None:
        return Response(None, 204, HEADERS)
    return Response(encode(value), status, {**HEADERS, **(headers or {})}, "application/json")


def refuse(status: int, problem: Problem) -> Response:
    headers = {"retry-after": str(problem.retry_after)} if problem.retry_after else {}
    return respond(Failure(problem), status, headers | ({"www-authenticate": "Bearer"} if status == 401 else {}))
