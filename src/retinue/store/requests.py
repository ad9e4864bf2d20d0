"""Idempotency keys: a request that is sent again starts nothing, and gets the run of the first."""

from msgspec import Struct

from retinue.errors import Conflict
from retinue.store.sql import Transaction


class Request(Struct, frozen=True):
    """`id` is a digest of the caller's key and of whose it is, and `content` one of what was asked."""

    id: str
    content: str


class Repeated(Exception):
    def __init__(self, run_id: str) -> None:
        self.run_id = run_id


def refuse_repeat(request: Request) -> Transaction[None]:
    sql = "SELECT runs.id, content FROM requests JOIN runs ON key = run WHERE requests.id = $1"
    for run_id, content in (yield sql, (request.id,)):
        if content != request.content:
            raise Conflict("that idempotency key was already used, for another request.")
        raise Repeated(run_id)


def remember(request: Request, key: int) -> Transaction[None]:
    yield "INSERT INTO requests VALUES ($1, $2, $3)", (request.id, request.content, key)
