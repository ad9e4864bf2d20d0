"""An HTTP tool's call, and what the model is told of it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
from yarl import URL

from retinue.definitions.http import CredentialUse, HttpRequest
from retinue.definitions.shape import Shape
from retinue.definitions.tool import AnyTool, Tool, ToolEntry
from retinue.errors import DefinitionError, OutcomeUnknown, ToolError, suggest
from retinue.kernel.messages import as_text
from retinue.kernel.replies import too_deep
from retinue.tools.addresses import Guard, host_of
from retinue.tools.builtin.web import read_body
from retinue.tools.context import Context
from retinue.tools.http.request import Prepared, arguments_named, prepare

if TYPE_CHECKING:
    from aiohttp import ClientResponse

Redact = Callable[[Any], Any]
Unlock = Callable[[CredentialUse, str, str], Awaitable[tuple[str, Redact]]]
"""From a tool's credential, the tenant and the origin, to the secret and what redacts it. Raises ToolError."""
CONNECT_SECONDS = 10
EXCERPT = 1000


def http_tool(entry: ToolEntry, unlock: Unlock) -> AnyTool:
    http = entry.http
    schema: dict[str, Any] = {"type": "object", "properties": {}, **(entry.parameters or {})}
    assert http and entry.name is not None
    try:
        shape, declared = Shape(schema), schema["properties"]
        guard = Guard([host_of(URL(http.origin))])  # The operator wrote it, so it need not be public.
    except ValueError as error:
        raise DefinitionError(f'tool "{entry.name}": {error}.') from None
    if schema["type"] != "object" or (entry.parameters and "properties" not in entry.parameters):
        raise DefinitionError(f'the parameters of "{entry.name}" are a JSON Schema of an object, with "properties".')
    if unknown := sorted(arguments_named(http) - declared.keys()):
        problem = f'tool "{entry.name}" uses args.{unknown[0]}, which is not among its parameters.'
        raise DefinitionError(problem + suggest(unknown[0], declared))

    async def invoke(ctx: Context[Any], arguments: dict[str, Any]) -> Any:
        request = prepare(http, declared, ctx, arguments)
        if not (use := http.credential):
            return await _send(guard, http, request, lambda value: value)
        secret, redact = await unlock(use, ctx.tenant, http.origin)
        request.headers[use.header] = use.value(secret)
        return await _send(guard, http, request, redact)

    about = entry.name, entry.description or "", schema
    return Tool(*about, invoke, shape.validate, invoke, http.method == "GET", address=f"{http.method} {http.url}")


async def _send(guard: Guard, http: HttpRequest, request: Prepared, redact: Redact) -> Any:
    """aiohttp's own errors are never passed on, as they can hold the request's headers."""
    import aiohttp

    timeout = aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS)  # The driver times the whole call.
    try:
        async with guard.request(
            http.method, request.url, headers=request.headers, data=request.body, timeout=timeout
        ) as response:
            status, answer = response.status, redact(await _answer(response, http.max_size_kb))
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL):
        raise ToolError("Nothing was sent: the service could not be reached, or not securely.") from None
    except (aiohttp.ClientError, OSError):
        raise OutcomeUnknown("The connection was lost before the service answered.") from None
    if 200 <= status < 300:
        return f"Done, with HTTP status {status}." if answer in ("", None) else answer
    said = "A redirect is not followed." if 300 <= status < 400 else as_text(answer)[:EXCERPT]
    problem = f"The service answered with HTTP status {status}. {said}".strip()
    raise (OutcomeUnknown if hides_outcome(status) else ToolError)(problem)


def hides_outcome(status: int) -> bool:
    # A server may fail after it has acted, a gateway may give up on one that goes on, and a form redirects when done.
    return status in (302, 303) or (status >= 500 and status not in (501, 503))


async def _answer(response: "ClientResponse", max_kb: int) -> Any:
    """The status has already told the outcome, so a body that cannot be read is no failure."""
    import aiohttp

    try:
        body = await read_body(response, "its answer", max_kb)
        try:
            text = body.decode(response.charset or "utf-8")
        except (LookupError, ValueError):
            text = body.decode(errors="replace")
        if "\0" in text:
            raise ToolError("its answer is not text.")
    except (ToolError, aiohttp.ClientError, OSError) as error:
        problem = error if isinstance(error, ToolError) else "its answer was cut short."
        return f"The request ended with HTTP status {response.status}, but {problem}"
    with suppress(ValueError, RecursionError):
        if response.content_type.endswith("json") and not too_deep(data := msgspec.json.decode(text)):
            return data
    return text
