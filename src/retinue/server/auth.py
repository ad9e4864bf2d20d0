"""From a request to its principal."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from urllib.parse import unquote

from starlette.requests import HTTPConnection

from retinue.errors import Forbidden
from retinue.runtime.app import Retinue
from retinue.runtime.principal import Principal
from retinue.server.problems import HttpError
from retinue.store.keys import Key
from retinue.threads import call

Auth = Callable[[HTTPConnection], Principal | Awaitable[Principal | None] | None]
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
    same = headers.get("sec-fetch-site") == "same-origin" or headers["origin"].partition("://")[2] == headers.get(
        "host"
    )
    if not same and headers["origin"] not in allowed:
        raise Forbidden(f"a page at {headers['origin']!r:.80} may not use this server. List it under cors.")
