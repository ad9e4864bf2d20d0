"""Which edition of the file's schedules is in force: of those that have a live worker, the last to have appeared."""

import time

from retinue.store.sql import Transaction

ALIVE_SECONDS = 30.0


def leading(app: str) -> Transaction[str | None]:
    sql = "SELECT edition FROM schedule_workers WHERE app = $1 AND expires > $2 ORDER BY since DESC, edition LIMIT 1"
    return next((edition for (edition,) in (yield sql, (app, time.time()))), None)


def attend(worker: str, app: str, edition: str, since: float) -> Transaction[None]:
    """A worker takes the age of its edition, so an old one that restarts in a deploy does not pass for the newest."""
    now = time.time()
    yield "DELETE FROM schedule_workers WHERE expires <= $1 AND id != $2", (now, worker)
    yield (
        """INSERT INTO schedule_workers SELECT $1, $2, $3, coalesce(min(since), $4), $5 FROM schedule_workers
        WHERE app = $2 AND edition = $3 ON CONFLICT (id) DO UPDATE SET expires = $5""",
        (worker, app, edition, since, now + ALIVE_SECONDS),
    )


def leave(worker: str) -> Transaction[None]:
    yield "DELETE FROM schedule_workers WHERE id = $1", (worker,)


def installed(app: str) -> Transaction[dict[str, int]]:
    """How many of the schedules that fire belong to each edition."""
    sql = "SELECT edition, count(*) FROM schedules WHERE app = $1 AND edition > '' GROUP BY edition"
    return dict((yield sql, (app,)))
