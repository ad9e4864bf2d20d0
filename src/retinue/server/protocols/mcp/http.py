"""Streamable HTTP. The SDK answers each request; its own transport would keep sessions in one process's memory."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Any

import anyio
import mcp_types as t
from mcp.server.connection import Connection
from mcp.server.runner import modern_error_data, serve_one
from mcp.shared import inbound
from mcp.shared.exceptions import MCPError, NoBackChannelError
from mcp.shared.jsonrpc_dispatcher import progress_token_from_params
from mcp.shared.transport_context import TransportContext
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from retinue.server.bodies import HEADERS, respond
from retinue.server.problems import HttpError, Problem
from retinue.server.protocols.mcp import envelopes, sessions
from retinue.server.protocols.mcp.calls import Peer, can_fill_forms, cut_short, sdk_server
from retinue.server.protocols.mcp.envelopes import Envelope
from retinue.server.protocols.mcp.sessions import Session
from retinue.server.routing import Call
from retinue.server.streams import Stream, frame

UNNAMED_VERSION = "2025-03-26"
"""The last revision whose requests had no header for it."""
MOST_UNSENT = 64
"""Progress is dropped for a client that is so many messages behind."""
_working: set[asyncio.Task[None]] = set()
"""A call outlives its response while it cancels its run, and the loop keeps no hold on a task."""


async def answer(call: Call, body: bytes) -> Response:
    try:
        message = envelopes.read(body)
    except HttpError as error:
        return respond(envelopes.unreadable(error), 413 if error.status == 413 else 400)
    try:
        return await _answer(call, message)
    except MCPError as error:
        return respond(envelopes.failure(message.id, error.error), inbound.ERROR_CODE_HTTP_STATUS[error.error.code])


async def _answer(call: Call, message: Envelope) -> Response:
    headers = call.request.headers
    version = headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER, UNNAMED_VERSION)
    session = Session.named(headers.get(sessions.HEADER, ""), call.access)
    if message.method is None or message.id is None:
        if session and message.method == "notifications/cancelled":
            await session.cancel((message.params or {}).get("requestId"))
        elif session and message.method is None:
            await session.take_reply(str(message.id), message.result)
        return Response(None, 202, HEADERS)
    if message.method == "initialize":
        exchange = _Exchange(call, message, Connection.from_envelope(UNNAMED_VERSION, None, None))
        reply, has_forms = await exchange.reply(), can_fill_forms(exchange.connection.client_capabilities)
        return respond(reply, 200, {sessions.HEADER: Session.new_id(has_forms)} if "result" in reply else None)
    stateless = version not in HANDSHAKE_PROTOCOL_VERSIONS or message.names_a_version
    connection = (
        _stateless(call, message)
        if stateless
        else Connection.from_envelope(version, None, session.capabilities if session else {})
    )
    exchange = _Exchange(call, message, connection)
    if message.method == "tools/call":
        if session and not stateless:
            exchange.peer.key, exchange.peer.ask = session.key(message.id), partial(session.ask, exchange.send)
        return _CallStream(call, exchange, closing_cancels=stateless)
    reply = await exchange.reply()
    # To a client that has a session, a 404 would say that the session is gone.
    return respond(reply, 404 if stateless and reply.get("error", {}).get("code") == t.METHOD_NOT_FOUND else 200)


def _stateless(call: Call, message: Envelope) -> Connection:
    headers = call.request.headers
    if twice := inbound.find_duplicated_routing_header(headers.items()):
        raise MCPError(t.HEADER_MISMATCH, f"the header {twice} is given more than once.")
    found = inbound.classify_inbound_request({"method": message.method, "params": message.params}, headers=headers)
    if isinstance(found, inbound.InboundLadderRejection):
        raise MCPError(found.code, found.message, found.data)
    return Connection.from_envelope(found.protocol_version, found.client_info, found.client_capabilities)


class _Exchange:
    """One request, and what is sent before its reply. To the SDK it is a DispatchContext."""

    can_send_request, message_metadata = False, None
    transport = TransportContext(kind="streamable-http", can_send_request=False)

    def __init__(self, call: Call, message: Envelope, connection: Connection) -> None:
        self.connection, self.request_id, self.cancel_requested = connection, message.id, anyio.Event()
        self.peer = Peer(call.access, cancels=False, follows=partial(setattr, self, "run_id"))
        self.run_id: str | None = None
        self.progress_token = progress_token_from_params(message.params)
        self.unsent: list[bytes] = []
        self.has_news = asyncio.Event()
        self._server, self._message = sdk_server(call.app.name), message

    async def reply(self) -> dict[str, Any]:
        method, params = self._message.method or "", self._message.params
        try:
            result = await serve_one(
                self._server, self, method, params, connection=self.connection, lifespan_state=self.peer
            )
        except Exception as error:
            return envelopes.failure(self.request_id, modern_error_data(error))
        return {"jsonrpc": "2.0", "id": self.request_id, "result": result}

    def send(self, message: dict[str, Any]) -> None:
        self.unsent.append(frame({"jsonrpc": "2.0", **message}))
        self.has_news.set()

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: object = None) -> None:
        self.send({"method": method, "params": params or {}})

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        if self.progress_token is not None and len(self.unsent) < MOST_UNSENT:
            params = {"progressToken": self.progress_token, "progress": progress, "message": message}
            await self.notify("notifications/progress", params)

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: object = None
    ) -> dict[str, Any]:
        raise NoBackChannelError(method)


class _CallStream(Stream):
    """From 2026 a client cancels by closing it. Before, that meant nothing, and it sent a notification."""

    def __init__(self, call: Call, exchange: _Exchange, *, closing_cancels: bool) -> None:
        super().__init__(call, self._messages(), self._cut)
        self._exchange, self._closing_cancels, self._replied = exchange, closing_cancels, False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        _working.add(work := asyncio.create_task(self._work()))
        work.add_done_callback(_working.discard)
        try:
            await super().__call__(scope, receive, send)
            self._exchange.peer.cancels = self._closing_cancels
        finally:
            work.cancel()

    async def _work(self) -> None:
        self._exchange.send(await self._exchange.reply())
        self._replied = True

    async def _messages(self) -> AsyncIterator[bytes]:
        exchange = self._exchange
        while exchange.unsent or not self._replied:
            await exchange.has_news.wait()
            exchange.has_news.clear()
            frames, exchange.unsent = exchange.unsent, []
            yield b"".join(frames)

    def _cut(self, problem: Problem) -> bytes:
        self._closing_cancels = False
        return frame(envelopes.failure(self._exchange.request_id, cut_short(problem, self._exchange.run_id).error))
