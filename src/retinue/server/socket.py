"""The WebSocket: any number of runs on one connection, and commands for them."""

import asyncio
from contextlib import suppress
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from retinue.errors import Refused, RetinueError
from retinue.runtime.access import READS
from retinue.runtime.watch import Watch
from retinue.server.api.approvals import Decision
from retinue.server.api.runs import NewRun
from retinue.server.bodies import MAX_BYTES, Body, Seq, convert, encode, parse
from retinue.server.problems import HttpError, explain
from retinue.server.routing import Call, Routes
from retinue.server.streams import CHECK_SECONDS

routes = Routes()
PROTOCOL = "retinue"
MOST_WATCHED = 100
GOING_AWAY, POLICY_VIOLATION = 1001, 1008


class Start(NewRun, kw_only=True, tag="start"):
    idempotency_key: str | None = None


class Decide(Decision, kw_only=True, tag="decide"):
    approval_id: str


class AboutRun(Body, kw_only=True):
    run_id: str


class Follow(AboutRun, kw_only=True, tag="watch"):
    after: Seq = 0


class Unfollow(AboutRun, kw_only=True, tag="unwatch"):
    pass


class Cancel(AboutRun, kw_only=True, tag="cancel"):
    node_id: str | None = None


class Steer(AboutRun, kw_only=True, tag="steer"):
    input: str


Command = Start | Decide | Follow | Unfollow | Cancel | Steer


@routes.add("WS", "/v1/ws", *READS, listed=False)
async def socket(call: Call) -> None:
    connection = call.connection
    assert isinstance(connection, WebSocket)
    await connection.accept(PROTOCOL if PROTOCOL in connection.scope.get("subprotocols", ()) else None)
    with suppress(WebSocketDisconnect, OSError):
        await _Session(call, connection).serve()


class _Session:
    def __init__(self, call: Call, connection: WebSocket) -> None:
        self._call, self._access, self._socket = call, call.access, connection
        self._watched: dict[str, asyncio.Task[None]] = {}

    async def serve(self) -> None:
        reading = asyncio.create_task(self._read())
        try:
            while not (await asyncio.wait([reading], timeout=CHECK_SECONDS))[0]:
                await self._call.check_key()
                if self._call.app.host.closing and not self._watched:
                    return await self._socket.close(GOING_AWAY, "draining")
            return reading.result()
        except HttpError as error:
            ended = error
        finally:
            for task in (reading, *self._watched.values()):
                task.cancel()
        return await self._socket.close(POLICY_VIOLATION, ended.code)

    async def _read(self) -> None:
        """Commands are carried out in order, and each is answered before any event that comes of it."""
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            await self._call.check_key()
            text, echo, watch = message.get("bytes") or (message.get("text") or "").encode(), {}, None
            try:
                if len(text) > MAX_BYTES:
                    raise HttpError(413, "too_large", f"a command is larger than {MAX_BYTES // 10**6} MB.")
                data = parse(text, dict[str, Any])
                echo = {"id": data.pop("id")} if "id" in data else {}
                run_id, watch = await self._carry_out(convert(data, Command, "command"))
                await self._send({"type": "ok", **echo, "runId": run_id})
            except Exception as error:
                await self._send({"type": "error", **echo, "error": explain(error, self._access.audience)[1]})
            if watch:
                self._unwatch(watch.run_id)
                self._watched[watch.run_id] = asyncio.create_task(self._forward(watch))

    async def _carry_out(self, command: Command) -> tuple[str, Watch | None]:
        access = self._access
        if isinstance(command, Start | Follow) and len(self._watched) >= MOST_WATCHED:
            raise Refused(f"a socket may watch {MOST_WATCHED} runs at once.", reason="too_many_watched", retry_after=1)
        match command:
            case Start():
                key, options = command.idempotency_key, command.options()
                watch = await access.stream(command.target, command.input, key=key, until="end", **options)
                return watch.run_id, watch
            case Follow():
                return command.run_id, await access.watch(command.run_id, command.after, "end")
            case Decide():
                return await command.record(access, command.approval_id), None
            case Unfollow():
                self._unwatch(command.run_id)
            case Cancel():
                await access.cancel(command.run_id, command.node_id)
            case Steer():
                await access.steer(command.run_id, command.input)
        return command.run_id, None

    async def _forward(self, watch: Watch) -> None:
        with suppress(WebSocketDisconnect, OSError, RuntimeError):  # The socket has closed.
            try:
                async for events in watch:
                    for event in events:
                        await self._send(event)
                watch.raise_if_cut()
                await self._send({"type": "unwatched", "runId": watch.run_id})
            except RetinueError as error:
                problem = explain(error, self._access.audience)[1]
                await self._send({"type": "error", "runId": watch.run_id, "error": problem})
        del self._watched[watch.run_id]

    def _unwatch(self, run_id: str) -> None:
        if task := self._watched.pop(run_id, None):
            task.cancel()

    async def _send(self, value: object) -> None:
        await self._socket.send_text(encode(value).decode())
