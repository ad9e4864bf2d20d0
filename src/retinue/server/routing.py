"""The route table. A route says which scopes may use it, and its handler's signature says what it takes and gives."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, get_type_hints

from starlette.requests import HTTPConnection, Request

from retinue.runtime.access import Access
from retinue.runtime.app import Retinue
from retinue.server.auth import unauthorized
from retinue.server.bodies import MAX_BYTES

if TYPE_CHECKING:
    from retinue.server.server import Server

Handler = Callable[..., Awaitable[Any]]
H = TypeVar("H", bound=Handler)
OPEN = "open"
"""In place of a scope: it needs no principal, or checks a credential of its own."""


@dataclass(frozen=True)
class Route:
    """The handler gets a Call, the path's parameters by name, and `query` and `body` if it has those."""

    method: str
    path: str
    scopes: tuple[str, ...]
    """Any one of them will do."""
    handler: Handler
    status: int = 200
    max_bytes: int = MAX_BYTES
    streams: bool = False
    """It may answer in server-sent events."""
    headers: tuple[str, ...] = ()
    """Those that it reads, for the OpenAPI document."""
    listed: bool = True
    """It is in the OpenAPI document."""

    @cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.handler, include_extras=True)


class Routes(list[Route]):
    def add(self, method: str, path: str, scope: str, *others: str, **options: Any) -> Callable[[H], H]:
        def register(handler: H) -> H:
            self.append(Route(method, path, (scope, *others), handler, **options))
            return handler

        return register

    def get(self, path: str, *scopes: str, **options: Any) -> Callable[[H], H]:
        return self.add("GET", path, *scopes, **options)

    def post(self, path: str, *scopes: str, **options: Any) -> Callable[[H], H]:
        return self.add("POST", path, *scopes, **options)

    def put(self, path: str, *scopes: str, **options: Any) -> Callable[[H], H]:
        return self.add("PUT", path, *scopes, **options)

    def delete(self, path: str, *scopes: str, **options: Any) -> Callable[[H], H]:
        return self.add("DELETE", path, *scopes, **options)


class Call:
    """One request, and who made it. An open route's has no `access`."""

    access: Access

    def __init__(self, server: "Server", connection: HTTPConnection) -> None:
        self.server, self.connection = server, connection
        self.app: Retinue = server.app

    @property
    def request(self) -> Request:
        assert isinstance(self.connection, Request)
        return self.connection

    async def check_key(self) -> None:
        """For a request that lasts: raises once its key has expired or been revoked."""
        if (key := self.access.principal.key) and not await self.app.keys.live(key):
            raise unauthorized()
