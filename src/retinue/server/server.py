"""The ASGI application."""

from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self

from starlette import routing
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket

from retinue.errors import InputError, suggest
from retinue.runtime.access import Access
from retinue.runtime.app import Retinue
from retinue.runtime.audit import ACTOR
from retinue.runtime.worker import SLOTS, TENANT_SLOTS
from retinue.server.auth import Auth, check_origin, identify, narrowed
from retinue.server.bodies import convert, parse, read_bytes, refuse, respond
from retinue.server.metrics import Metrics
from retinue.server.parts import PARTS
from retinue.server.problems import HttpError, Problem, explain
from retinue.server.routing import OPEN, Call, Route
from retinue.server.visits import HEADER, Visit


class Server:
    """Serve it as it is, or mount it in your own app and enter it with `async with`, or through `lifespan`.

    Args:
        auth: A function of the request that returns its Principal, or None to refuse it. Without one, keys are used.
        parts: Which groups of routes it has. By default, all.
        worker: Whether this process also drives runs, at most `slots` at once and `tenant_slots` for one tenant.
        cors: The origins of the pages that may call it.
    """

    def __init__(
        self,
        app: Retinue,
        *,
        auth: Auth | None = None,
        parts: Collection[str] | None = None,
        worker: bool = True,
        slots: int = SLOTS,
        tenant_slots: int = TENANT_SLOTS,
        cors: Collection[str] = (),
    ) -> None:
        if unknown := [name for name in parts or () if name not in PARTS]:
            raise InputError(f'the server has no part "{unknown[0]}".{suggest(unknown[0], PARTS)}')
        self.app, self.auth, self.cors = app, auth, [cors] if isinstance(cors, str) else list(cors)
        self.parts = {name: routes for name, routes in PARTS.items() if parts is None or name in parts}
        self.routes = [route for routes in self.parts.values() for route in routes]
        self._worker = app.worker(slots=slots, tenant_slots=tenant_slots) if worker else None
        self._exits: AsyncExitStack | None = None
        self.metrics = Metrics()
        by_path: dict[tuple[str, bool], dict[str, Route]] = {}
        for route in self.routes:
            by_path.setdefault((route.path, route.method == "WS"), {})[route.method] = route
        table = [
            (routing.WebSocketRoute if is_socket else routing.Route)(path, _Endpoint(self, path, methods))
            for (path, is_socket), methods in by_path.items()
        ]
        self._asgi: ASGIApp = routing.Router(table, False, _Endpoint(self, "unmatched", {}), lifespan=self.lifespan)
        if self.cors:
            self._asgi = CORSMiddleware(
                self._asgi, self.cors, ["*"], ["*"], allow_credentials="*" not in self.cors, expose_headers=EXPOSED
            )

    async def __aenter__(self) -> Self:
        """Opens the app, unless it is open, and starts the worker."""
        async with AsyncExitStack() as exits:
            if not self.app.host.store:
                await exits.enter_async_context(self.app)
            (counters := self.app.host.bulletin.counters).append(self.metrics.count)
            exits.callback(counters.remove, self.metrics.count)
            if self._worker:
                await exits.enter_async_context(self._worker)
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._exits:
            await self._exits.aclose()
        self._exits = None

    @asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[None]:
        async with self:
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._asgi(scope, receive, send)

    async def answer(self, route: Route, call: Call) -> Response | None:
        """Who is asking is settled before a byte of the body is read."""
        connection = call.connection
        if self._exits is None:
            raise HttpError(503, "unavailable", "the server is not open. Where it is mounted, enter its lifespan.")
        if OPEN not in route.scopes:
            principal = await identify(self.app, connection, self.auth)
            call.access = await Access.open(self.app, narrowed(principal, connection))
            call.access.principal.require(*route.scopes)
            if route.method != "GET":
                check_origin(connection, self.cors)
            ACTOR.set((principal.key or "auth", call.access.principal.user))
        given: dict[str, Any] = {
            name: connection.path_params[name] for name in route.hints.keys() & connection.path_params
        }
        if shape := route.hints.get("query"):
            given["query"] = convert(dict(connection.query_params), shape, "query", strict=False)
        if shape := route.hints.get("body"):
            text = await read_bytes(call.request, route.max_bytes)
            given["body"] = text if shape is bytes else parse(text, shape)
        result = await route.handler(call, **given)
        return result if isinstance(result, Response) or route.method == "WS" else respond(result, route.status)


EXPOSED = "retry-after", "location", "retinue-run", HEADER


@dataclass(eq=False)
class _Endpoint:
    """The routes of one path, by method."""

    server: Server
    path: str
    methods: dict[str, Route]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = Call(
            self.server, Request(scope, receive) if scope["type"] == "http" else WebSocket(scope, receive, send)
        )
        route = self.methods.get(scope.get("method", "WS").replace("HEAD", "GET"))
        visit = Visit(call, self.path, route)
        try:
            visit.answer(response := await self._respond(route, call))
            if response and isinstance(call.connection, WebSocket):
                await call.connection.send_denial_response(response)
            elif response:
                await response(scope, receive, send)
        except ClientDisconnect:
            pass
        finally:
            visit.end()

    async def _respond(self, route: Route | None, call: Call) -> Response | None:
        try:
            if route and route.method == "WS":
                with self.server.metrics.sockets.track_inprogress():
                    return await self.server.answer(route, call)
            return await self.server.answer(route, call) if route else self._no_route()
        except ClientDisconnect:
            raise
        except Exception as error:
            return refuse(*explain(error, call.access.audience if hasattr(call, "access") else "user"))

    def _no_route(self) -> Response:
        if not self.methods:
            return refuse(404, Problem("not_found", "there is no such route."))
        response = refuse(405, Problem("method_not_allowed", f"this takes {' or '.join(self.methods)}."))
        response.headers["allow"] = ", ".join(self.methods)
        return response
