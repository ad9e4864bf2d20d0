"""The console's files, which hold no data, and signing in and out."""

from functools import cache
from hashlib import sha256
from pathlib import Path

from msgspec import Struct
from starlette.responses import Response

from retinue.definitions.tenant import DEFAULT_TENANT
from retinue.errors import NotFound
from retinue.runtime import sessions
from retinue.server.auth import check_own_page, cookie_name, identify, unauthorized
from retinue.server.bodies import Body, respond
from retinue.server.problems import HttpError
from retinue.server.routing import OPEN, Call, Routes

routes = Routes()
MOST_LISTED = 500
STATIC = Path(__file__).with_name("static")
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# With Trusted Types and no policy, the browser refuses to turn any string into markup.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
HEADERS = {
    "content-security-policy": POLICY,
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


class SignIn(Body, kw_only=True):
    key: str = ""
    link: str = ""


class Session(Struct, rename="camel"):
    """`withKeys` is false where the app has a sign-in of its own."""

    signed_in: bool
    with_keys: bool
    parts: list[str]


class Tenants(Struct):
    """`only` is the name of the one that an app without tenants has. With `more`, not all are among `names`."""

    names: list[str]
    only: str | None
    more: bool


@routes.get("/console/tenants", "operator", listed=False)
async def list_tenant_names(call: Call) -> Tenants:
    await call.app.host.refresh(now=True)
    names, resolves = sorted(call.app.host.catalog.config.tenants), call.app.host.rosters.resolver is not None
    return Tenants(
        names[:MOST_LISTED], None if names or resolves else DEFAULT_TENANT, resolves or len(names) > MOST_LISTED
    )


@routes.get("/", OPEN, listed=False)
async def get_console(call: Call) -> Response:
    return _file(call, "index.html")


@routes.get("/console/static/{file:path}", OPEN, listed=False)
async def get_console_file(call: Call, file: str) -> Response:
    return _file(call, file)


@routes.get("/console/session", OPEN, listed=False)
async def get_session(call: Call) -> Session:
    try:
        await identify(call.app, call.request, call.server.auth)
    except HttpError:
        return Session(False, not call.server.auth, [])
    return Session(True, not call.server.auth, list(call.server.parts))


@routes.post("/console/session", OPEN, listed=False, max_bytes=1000)
async def sign_in(call: Call, body: SignIn) -> Response:
    check_own_page(call.request)
    if call.server.auth:
        raise unauthorized("this app has a sign-in of its own.")
    if body.link and not (key := await sessions.redeem(call.app, body.link)):
        raise unauthorized("that link has been used, or is over an hour old. Sign in with a key.")
    if not body.link:
        key = await call.app.keys.verify(body.key.strip())
    if not key:
        raise unauthorized()
    return _with_cookie(call, await sessions.begin(call.app, key.id), sessions.SESSION_SECONDS)


@routes.delete("/console/session", OPEN, listed=False)
async def sign_out(call: Call) -> Response:
    check_own_page(call.request)
    await sessions.end(call.app, call.request.cookies.get(cookie_name(call.request), ""))
    return _with_cookie(call, "", 0)


def _with_cookie(call: Call, token: str, seconds: int) -> Response:
    request, response = call.request, respond(None)
    path, secure = request.scope.get("root_path") or "/", request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        cookie_name(request), token, seconds, path=path, secure=secure, httponly=True, samesite="strict"
    )
    return response


def _file(call: Call, name: str) -> Response:
    if name not in _files():
        raise NotFound("the console has no such file.")
    data, tag = _files()[name]
    if call.request.headers.get("if-none-match") == tag:
        return Response(None, 304, HEADERS)
    return Response(data, 200, HEADERS | {"etag": tag}, TYPES[Path(name).suffix])


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    found = {
        path.relative_to(STATIC).as_posix(): path.read_bytes() for path in STATIC.rglob("*") if path.suffix in TYPES
    }
    return {name: (data, f'"{sha256(data).hexdigest()[:16]}"') for name, data in found.items()}
