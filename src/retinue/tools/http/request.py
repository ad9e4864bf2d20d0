"""From a model's arguments to a request, in which they stay data."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import msgspec
from yarl import URL

from retinue.definitions import templates
from retinue.definitions.http import HOLE, HttpRequest
from retinue.errors import InputError, ToolError
from retinue.tools.context import Context

LONGEST_LINE = 8000


class Prepared(NamedTuple):
    url: URL
    headers: dict[str, str]
    body: bytes | None


def arguments_named(http: HttpRequest) -> set[str]:
    return {name.split(".")[1] for name in http.variables() if name.startswith("args.")}


def prepare(http: HttpRequest, declared: Mapping[str, Any], ctx: Context[Any], given: Mapping[str, Any]) -> Prepared:
    """Only declared arguments are sent. One that no template names goes into the query, or makes up the body."""
    defaults = {
        name: shape["default"] for name, shape in declared.items() if isinstance(shape, dict) and "default" in shape
    }
    args = defaults | {name: value for name, value in given.items() if name in declared}
    values = {"args": args, "tenant": {"name": ctx.tenant}, "user": ctx.user, "context": ctx.context}
    absent, named = {f"args.{name}" for name in declared.keys() - args.keys()}, arguments_named(http)
    rest = {name: value for name, value in args.items() if name not in named}
    try:
        path = _path(http.path, values)
        query, headers, body = (
            templates.fill(_without(absent, part), values, "the request")
            for part in (http.query, http.headers, http.body)
        )
    except InputError as error:
        raise ToolError(f"Nothing was sent: {error}") from None
    if http.method in ("GET", "DELETE"):
        query |= {name: value for name, value in rest.items() if name not in http.query}
    elif http.body is None:
        body = rest
    pairs = [(name, _text(item)) for name, value in query.items() for item in _each(value)]
    target = f"{path}?{urlencode(pairs, quote_via=quote)}" if pairs else path
    headers = {name: _text(value) for name, value in headers.items() if value is not None}
    for name, value in headers.items():
        if not re.fullmatch(f"[ -~]{{0,{LONGEST_LINE}}}", value):
            raise ToolError(
                f"Nothing was sent: the header {name} takes up to {LONGEST_LINE} printable ASCII characters."
            )
    if len(target) > LONGEST_LINE:
        raise ToolError(f"Nothing was sent: the address would be longer than {LONGEST_LINE} characters.")
    if body is not None and "content-type" not in map(str.lower, headers):
        headers["Content-Type"] = "application/json"
    headers["Idempotency-Key"] = ctx.idempotency_key
    return Prepared(
        URL(http.origin + target, encoded=True), headers, None if body is None else msgspec.json.encode(body)
    )


def _path(template: str, values: Mapping[str, Any]) -> str:
    pieces = HOLE.split(template)
    return "".join(
        _segment(piece, values) if n % 2 else quote(piece, "/%:@!$&'()*+,;=") for n, piece in enumerate(pieces)
    )


def _segment(hole: str, values: Mapping[str, Any]) -> str:
    value = templates.evaluate(hole, values)
    # Encoding a slash is not enough, as many servers decode a path before they route it.
    if not isinstance(value, str | int | float) or re.search(r"[/\\\x00-\x1f]|\A[.\s]*(;|\Z)", text := _text(value)):
        raise InputError(
            f"{templates.bare(hole).strip()} is one part of a path: text or a number, with no slash, and not only dots."
        )
    return quote(text, safe="")


def _without(absent: Collection[str], data: Any) -> Any:
    """Leaves out each key whose value is just an optional argument that was not given."""
    if isinstance(data, list):
        return [_without(absent, item) for item in data]
    if not isinstance(data, dict):
        return data
    return {
        key: _without(absent, item)
        for key, item in data.items()
        if not (isinstance(item, str) and "{{" in item and templates.bare(item).strip() in absent)
    }


def _each(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if item is not None]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
