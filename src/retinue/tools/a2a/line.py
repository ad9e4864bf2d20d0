"""Requests to one remote agent, all of which stay at the origin that was declared for it."""

from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from yarl import URL

from retinue.definitions.http import origin_of
from retinue.definitions.remote import RemoteAgent
from retinue.errors import OutcomeUnknown, ToolError
from retinue.kernel.replies import too_deep
from retinue.tools.a2a.replies import Card
from retinue.tools.addresses import Guard, host_of
from retinue.tools.builtin.web import read_body
from retinue.tools.http.calling import CONNECT_SECONDS, EXCERPT, Redact, Unlock, hides_outcome

T = TypeVar("T")
READ_SECONDS = 30
_REFUSALS = (-32700, -32600, -32601, -32602, -32001, -32002, -32003, -32004, -32005, -32007, -32008, -32009)
"""The errors which say that a request was not acted on."""


class Unavailable(ToolError):
    """It did nothing, and may do better later."""


class TooLarge(ToolError):
    pass


class Line:
    def __init__(self, remote: RemoteAgent, unlock: Unlock, tenant: str) -> None:
        self._remote, self._unlock, self._tenant = remote, unlock, tenant
        self._guard = Guard([host_of(URL(remote.origin))])  # The operator wrote it, so it need not be public.
        self._interface: tuple[URL, dict[str, str]] | None = None
        self.redact: Redact = lambda value: value

    async def open(self) -> tuple[URL, dict[str, str]]:
        """Reads the card, for the endpoint and the params that go with it. Raises only ToolError."""
        self._interface = self._interface or self._choose(await self._card())
        return self._interface

    async def call(self, method: str, params: dict[str, Any], shape: type[T], seconds: float = READ_SECONDS) -> T:
        """Raises ToolError where the outcome is known, and otherwise OutcomeUnknown."""
        url, usual = await self.open()
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | usual}
        status, answer = await self._request(url, msgspec.json.encode(request), seconds)
        answer = answer if isinstance(answer, dict) else {}
        error = found if isinstance(found := answer.get("error"), dict) else {}
        said = str(error.get("message") or "")[:EXCERPT]
        if not 200 <= status < 300:
            kind = OutcomeUnknown if hides_outcome(status) else Unavailable if status in (429, 503) else ToolError
            raise kind(f"The agent answered with HTTP status {status}. {said}".strip())
        if error:
            raise (ToolError if error.get("code") in _REFUSALS else OutcomeUnknown)(f"The agent refused: {said}")
        try:
            return msgspec.convert(answer.get("result"), shape)
        except msgspec.ValidationError:
            raise OutcomeUnknown("The agent's answer is not A2A 1.0.") from None

    async def _card(self) -> Card:
        try:
            status, card = await self._request(URL(self._remote.card), None, READ_SECONDS)
            if status != 200:
                raise ToolError(f"Nothing was sent: the request for the agent's card had HTTP status {status}.")
            return msgspec.convert(card, Card)
        except (OutcomeUnknown, TooLarge, msgspec.ValidationError):
            raise ToolError("Nothing was sent: the agent's card could not be read.") from None

    def _choose(self, card: Card) -> tuple[URL, dict[str, str]]:
        problem = "offers no JSON-RPC interface of A2A 1.0"
        for each in card.supported_interfaces:
            if each.protocol_binding == "JSONRPC" and each.protocol_version.partition(".")[0] == "1":
                problem = "names another origin than the one that was declared"
                with suppress(ValueError):
                    if origin_of(each.url) == self._remote.origin:
                        return URL(each.url), {"tenant": each.tenant} if each.tenant else {}
        raise ToolError(f"Nothing was sent: the agent's card {problem}.")

    async def _request(self, url: URL, body: bytes | None, seconds: float) -> tuple[int, Any]:
        """The status, and the JSON if there is any. aiohttp's errors are not passed on, as they can hold headers."""
        import aiohttp

        headers = {"A2A-Version": "1.0", "Accept": "application/json", "Content-Type": "application/json"}
        if use := self._remote.credential:
            secret, self.redact = await self._unlock(use, self._tenant, self._remote.origin)
            headers[use.header] = use.value(secret)
        timeout = aiohttp.ClientTimeout(total=seconds, connect=CONNECT_SECONDS)
        try:
            async with self._guard.request(
                "POST" if body else "GET", url, headers=headers, data=body, timeout=timeout
            ) as response:
                try:
                    text = await read_body(response, "The agent's answer", self._remote.max_size_kb)
                except ToolError as error:
                    if response.status == 200:
                        raise TooLarge(str(error)) from None
                    text = b""
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL):
            raise Unavailable("Nothing was sent: the agent could not be reached, or not securely.") from None
        except (aiohttp.ClientError, OSError):
            raise OutcomeUnknown("The connection was lost before the agent answered.") from None
        with suppress(ValueError, RecursionError):
            if not too_deep(data := msgspec.json.decode(text)):
                return response.status, self.redact(data)
        return response.status, None
