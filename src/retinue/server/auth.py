"""From a request to its principal."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from urllib.parse import unquote

from starlette.requests import HTTPConnection

from retinue.errors import Forbidden
from retinue.runtime import sessions
from retinue.runtime.app import Retinue
from retinue.runtime.principal import Principal
from retinue.server.problems import HttpError
from retinue.store.keys import Key
from retinue.threads import call

Auth = Callable[[HTTPConnection], Principal | Awaitable[Principal | None] | None]
CONSOLE_HEADER = "retinue-console"
KEY_PROTOCOL = "key."
"""A browser can put no header on a WebSocket, so it offers the key as a subprotocol that starts with this."""


def unauthorized(message: str = "the key is not valid. It may have expired or been revoked.") -> HttpError:
    return HttpError(401, "unauthorized", message)


def principal_of(key: Key) -> Principal:
    return Principal(key.tenant, key.user, key.scopes, key.context, key.id)


async def identify(app: Retinue, connection: HTTPConnection, auth: Auth | None) -> Principal:
    if auth:
        found: Principal | None = await call(auth, connection)
        if found is None:
            raise unauthorized("sign in first.")
        return found
    scheme, _, secret = connection.headers.get("authorization", "").partition(" ")
    offered = [each for each in connection.scope.get("subprotocols", ()) if each.startswith(KEY_PROTOCOL)]
    if offered:
        secret = offered[0].removeprefix(KEY_PROTOCOL)
    elif not scheme and (token := connection.cookies.get(cookie_name(connection))):
        check_own_page(connection)
        if (signed_in := await sessions.key_of(app, token)) is None:
            raise unauthorized("the session has ended. Sign in again.")
        return principal_of(signed_in)
    elif scheme.lower() != "bearer":
        raise unauthorized("this needs a key: send the header Authorization: Bearer KEY.")
    if (key := await app.keys.verify(secret.strip())) is None:
        raise unauthorized()
    return principal_of(key)


def narrowed(principal: Principal, connection: HTTPConnection) -> Principal:
    """A backend acts for one tenant, or for one of its users, by naming them in headers. It can only lose by that."""
    tenant, user = (_header(connection, f"retinue-{name}") for name in ("tenant", "user"))
    if tenant is not None:
        if not principal.is_operator and tenant != principal.tenant:
            raise Forbidden("that is another tenant's name.")
        principal = replace(principal, tenant=tenant)
    if user is not None:
        principal.require("run")
        if principal.user not in (None, user):
            raise Forbidden("that is another user's name.")
        principal = replace(principal, user=user, scopes=("run",))
    return principal


def _header(connection: HTTPConnection, name: str) -> str | None:
    value = connection.headers.get(name)
    try:
        return value and unquote(value.encode("latin-1").decode(), errors="strict")
    except UnicodeDecodeError:
        raise HttpError(400, "bad_header", f"{name} is not UTF-8. Encode it as you would a part of a URL.") from None


def check_origin(connection: HTTPConnection, allowed: Collection[str]) -> None:
    """Another site's page may have its visitor's cookies sent along, but it cannot add a header."""
    headers = connection.headers
    if "origin" not in headers or headers.get("authorization", "").lower().startswith("bearer "):
        return
    if not _is_same_origin(connection) and headers["origin"] not in allowed:
        raise Forbidden(f"a page at {headers['origin']!r:.80} may not use this server. List it under cors.")


def cookie_name(connection: HTTPConnection) -> str:
    """Cookies are shared among a host's ports, and so would be among the servers on a developer's machine."""
    port = connection.headers.get("host", "").rpartition(":")[2]
    return f"retinue_{port}" if port.isascii() and port.isdigit() else "retinue"


def check_own_page(connection: HTTPConnection) -> None:
    """The console's cookie counts only from its own pages, and changes nothing without the header that they send."""
    reads = connection.scope.get("method") in ("GET", "HEAD")
    if not _is_same_origin(connection) or not (reads or CONSOLE_HEADER in connection.headers):
        raise Forbidden("only the console's own pages may use its session.")


def _is_same_origin(connection: HTTPConnection) -> bool:
    headers = connection.headers
    if site := headers.get("sec-fetch-site"):
        return site in ("same-origin", "none")
    return "origin" not in headers or headers["origin"].partition("://")[2] == headers.get("host")
