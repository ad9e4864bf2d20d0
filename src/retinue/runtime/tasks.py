"""What a protocol that treats runs as tasks needs of a principal's access, beyond what Access has."""

from collections.abc import Callable
from datetime import datetime
from hashlib import sha256
from math import isfinite
from typing import Literal

import msgspec

from retinue.errors import Conflict, InputError
from retinue.kernel.state import Status
from retinue.runtime import dispatch, views
from retinue.runtime.access import Access
from retinue.runtime.options import check_ids
from retinue.runtime.views import RunSummary
from retinue.store import activity, requests
from retinue.store.requests import Repeated, Request
from retinue.store.sql import Transaction

Standing = Status | Literal["asking", "held"]
"""A run that waits or has halted is `asking` if its own user can move it on, and otherwise `held`."""


async def latest(
    access: Access,
    target: str,
    limit: int,
    cursor: str | None,
    *,
    tenant: str | None,
    conversation: str | None,
    standing: Standing | None,
    since: datetime | None,
) -> tuple[list[RunSummary], str | None, int]:
    """Runs by their last change, newest first, with the next page's cursor and their number in all."""
    check_ids(cursor=cursor, conversation=conversation, target=target)
    status: str | None = standing
    keep: Callable[[str], bool] | None = None
    if standing in ("asking", "held"):
        asking = {each.run_id for each in await access.approvals(2**31, tenant=tenant) if each.by == "user"}
        status, keep = "stopped", lambda run_id: (run_id in asking) == (standing == "asking")
    whose = {"app": access.app.name, "tenant": access.tenant(tenant), "user_id": access.user()}
    start = since.timestamp() if since else 0
    query = activity.latest(
        limit, _position(cursor), start, status, keep, **whose, target=target, conversation=conversation
    )
    rows, last, total = await access.app.host.db.read(query)
    return [views.summary(row, access.audience) for row in rows], last and f"{last[0]!r}:{last[1]}", total


def _position(cursor: str | None) -> activity.Position | None:
    if cursor is None:
        return None
    when, _, run_id = cursor.partition(":")
    try:
        if run_id and isfinite(float(when)):
            return float(when), run_id
    except ValueError:
        pass
    raise InputError("that is not the token of a page.")


class Reply:
    """A client's message to a run. It is tied to the first approval that it answers, so a repeat decides no other."""

    def __init__(self, access: Access, run_id: str, key: str) -> None:
        self._access, self._run_id = access, run_id
        self._id = sha256(msgspec.json.encode(["reply", run_id, access.principal.user, key])).hexdigest()[:32]

    async def is_known(self) -> bool:
        return await self._access.app.host.db.read(_tied(Request(self._id, ""))) is not None

    async def tie(self, approval_id: str) -> bool:
        """False if it is tied to another."""
        host, request = self._access.app.host, Request(self._id, approval_id)
        row = await dispatch.find(host, (await self._access.summary(self._run_id)).id)

        def write() -> Transaction[bool]:
            if (same := (yield from _tied(request))) is None:
                yield from requests.remember(request, row.key)
            return same is not False

        return await host.db.write(write())


def _tied(request: Request) -> Transaction[bool | None]:
    """Whether its id was stored with this content or with another. None if it is new."""
    try:
        yield from requests.refuse_repeat(request)
    except (Repeated, Conflict) as found:
        return isinstance(found, Repeated)
    return None
