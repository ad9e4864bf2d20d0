"""Signing in to the console. A session stands for a key, which the browser therefore never keeps."""

import secrets

from retinue.runtime.app import Retinue
from retinue.runtime.keys import digest
from retinue.store import sessions
from retinue.store.keys import Key

SESSION_SECONDS = 12 * 3600
LINK_SECONDS = 3600


async def begin(app: Retinue, key_id: str) -> str:
    return await _add(app, "session", key_id, SESSION_SECONDS)


async def new_link(app: Retinue, key_id: str) -> str:
    """A token that can be exchanged for a session, once."""
    return await _add(app, "link", key_id, LINK_SECONDS)


async def key_of(app: Retinue, token: str) -> Key | None:
    key_id = await app.host.db.read(sessions.find(digest(f"session {token}"), _now(app)))
    return await app.keys.live(key_id) if key_id else None


async def redeem(app: Retinue, link: str) -> Key | None:
    key_id = await app.host.db.write(sessions.take(digest(f"link {link}"), _now(app)))
    return await app.keys.live(key_id) if key_id else None


async def end(app: Retinue, token: str) -> None:
    await app.host.db.write(sessions.take(digest(f"session {token}"), _now(app)))


async def _add(app: Retinue, kind: str, key_id: str, seconds: float) -> str:
    token = secrets.token_hex(24)
    await app.host.db.write(sessions.add(digest(f"{kind} {token}"), key_id, _now(app), seconds))
    return token


def _now(app: Retinue) -> float:
    return app.host.clock.now().timestamp()
