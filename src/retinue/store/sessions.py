"""The console's sign-ins."""

from retinue.store.sql import Transaction


def add(digest: str, key_id: str, now: float, seconds: float) -> Transaction[None]:
    yield "DELETE FROM sessions WHERE expires <= $1", (now,)
    yield "INSERT INTO sessions VALUES ($1, $2, $3)", (digest, key_id, now + seconds)


def find(digest: str, now: float) -> Transaction[str | None]:
    """Its key's id."""
    rows = yield "SELECT key_id FROM sessions WHERE hash = $1 AND expires > $2", (digest, now)
    return rows[0][0] if rows else None


def take(digest: str, now: float) -> Transaction[str | None]:
    """The same, and it is gone."""
    rows = yield "DELETE FROM sessions WHERE hash = $1 AND expires > $2 RETURNING key_id", (digest, now)
    return rows[0][0] if rows else None
