"""From an idempotency key back to the run that it started."""

from retinue.runtime.access import Access
from retinue.runtime.options import RunOptions
from retinue.runtime.submission import _request
from retinue.store.sql import Transaction


async def run_with_key(access: Access, key: str) -> str | None:
    """The run that this principal started with that key, in any process."""
    whose: RunOptions = {"tenant": await access.one_tenant(), "user": access.principal.user}
    host = access.app.host
    return await host.db.read(_run_of(_request(host, key, "", "", whose).id))


def _run_of(request_id: str) -> Transaction[str | None]:
    rows = yield "SELECT runs.id FROM requests JOIN runs ON key = run WHERE requests.id = $1", (request_id,)
    return rows[0][0] if rows else None
