"""The one shape that an error takes, and the status of each."""

from math import ceil

from msgspec import Struct

from retinue.errors import (
    Conflict,
    DefinitionError,
    Forbidden,
    InputError,
    NotFound,
    NotReady,
    Refused,
    RetinueError,
    StoreError,
)
from retinue.kernel.projection import Audience
from retinue.runtime.stage import log


class Problem(Struct, omit_defaults=True, rename="camel"):
    """`retryAfter` is in seconds. `place` holds the keys that lead to a mistake in a definition."""

    code: str
    message: str
    retry_after: int | None = None
    place: tuple[str | int, ...] = ()


class Failure(Struct):
    error: Problem


class HttpError(RetinueError):
    """What is wrong with a request as such, before the runtime has seen it."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


_STATUSES: list[tuple[type[Exception], int, str]] = [
    (Forbidden, 403, "forbidden"),
    (NotFound, 404, "not_found"),
    (Conflict, 409, "conflict"),
    (InputError, 422, "invalid"),
]


def explain(error: Exception, audience: Audience = "user") -> tuple[int, Problem]:
    """A fault on our side is logged. Only the operator is told its cause, which may name hosts and files."""
    if isinstance(error, HttpError):
        return error.status, Problem(error.code, str(error))
    if isinstance(error, Refused):
        wait = None if error.retry_after is None else max(1, ceil(error.retry_after))
        hidden = error.reason == "kill_switch" and audience == "user"  # Its reason is meant for the tenant.
        problem = Problem(error.reason, "new runs are turned off for now." if hidden else str(error), wait)
        return {"kill_switch": 423, "draining": 503}.get(error.reason, 429), problem
    for kind, status, code in _STATUSES:
        if isinstance(error, kind) and not isinstance(error, NotReady):
            return status, Problem(code, str(error), place=error.place if isinstance(error, DefinitionError) else ())
    expected = isinstance(error, RetinueError)
    log.error("A request failed: %s", error, exc_info=None if expected else error)
    told = str(error) if expected and audience == "operator" else "the request failed. The server's log has the cause."
    if isinstance(error, StoreError):
        return 503, Problem("unavailable", told, 1)
    return (424, Problem("not_ready", told)) if expected else (500, Problem("internal", told))
