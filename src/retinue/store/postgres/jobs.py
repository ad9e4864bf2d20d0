"""What DBOS does not notice: a worker that has died or frozen, with a run's lease or with its job."""

from retinue.store.leases import LEASE_SECONDS
from retinue.store.postgres.schema import QUEUE_SCHEMA
from retinue.store.sql import Transaction

STALE_SECONDS = 4
"""How long a worker may have a job without taking its run's lease."""
FROZEN_SECONDS = 3
AT_ONCE = 2000


def sweep(app: str, queue: str, now: float) -> Transaction[list[str] | None]:
    """Has those runs enqueued again, and returns the jobs that can be deleted. None if another worker is at it."""
    # After a restart, drivers get the time to renew the leases that ran out while they could not.
    ((mine, settled),) = yield (
        """SELECT pg_try_advisory_xact_lock(hashtextextended($1, 0)),
            pg_postmaster_start_time() < now() - make_interval(secs => $2)""",
        (f"sweep {queue}", LEASE_SECONDS / 2),
    )
    if not mine:
        return None
    if settled:
        yield (
            """UPDATE runs SET lease_until = NULL, epoch = epoch + 1 WHERE key IN (
                SELECT key FROM runs WHERE app = $1 AND due IS NOT NULL AND lease_until < $2 FOR UPDATE SKIP LOCKED)""",
            (app, now),
        )
    over = yield (
        f"""SELECT workflow_uuid, CASE WHEN due IS NOT NULL AND lease_until IS NULL THEN runs.id END
        FROM {QUEUE_SCHEMA}.workflow_status AS job
        LEFT JOIN runs ON runs.id = split_part(workflow_uuid, '.', 1) COLLATE "C"
        WHERE queue_name = $1 AND job.status NOT IN ('ENQUEUED', 'DELAYED') AND (job.status != 'PENDING' OR (
            lease_until IS NULL AND greatest(started_at_epoch_ms / 1000.0, runs.updated) < $2::float8))
        LIMIT {AT_ONCE}""",
        (queue, now - STALE_SECONDS),
    )
    left = {run_id for _, run_id in over if run_id}
    missed = (yield from _enqueue(queue, left)) if left else set()
    # A job is deleted only after this commits, so a crash loses neither it nor its run.
    return [job for job, run_id in over if run_id not in missed]


def _enqueue(queue: str, run_ids: set[str]) -> Transaction[set[str]]:
    """Gives a job to each that has none queued. Returns those that have to wait for the next sweep."""
    # Otherwise a run that is postponed again and again would gain a job at every sweep.
    jobless = yield (
        f"""SELECT unnest($2::text[]) EXCEPT SELECT split_part(workflow_uuid, '.', 1)
        FROM {QUEUE_SCHEMA}.workflow_status WHERE queue_name = $1 AND status IN ('ENQUEUED', 'DELAYED')""",
        (queue, list(run_ids)),
    )
    # Any change of `due` enqueues. To wait for a row would hold up the takeovers above, and might deadlock.
    done = yield (
        """UPDATE runs SET due = due + 0.001 WHERE key IN (SELECT key FROM runs
            WHERE id = ANY($1) AND due IS NOT NULL AND lease_until IS NULL FOR NO KEY UPDATE SKIP LOCKED)
        RETURNING id""",
        ([run_id for (run_id,) in jobless],),
    )
    return {run_id for (run_id,) in set(jobless) - set(done)}


def end_frozen() -> Transaction[None]:
    """Ends every transaction of a process that sits on a lock.

    The idle timeout would take them one by one, as each gets the lock, and misses one that froze in mid-statement.
    """
    yield (
        f"""WITH open AS MATERIALIZED (SELECT * FROM pg_stat_activity WHERE xact_start IS NOT NULL
            AND datname = current_database() AND usename = session_user AND application_name LIKE 'retinue %')
        SELECT pg_terminate_backend(pid) FROM open WHERE application_name IN (
            SELECT application_name FROM open WHERE wait_event = 'ClientRead'
            AND state_change < now() - interval '{FROZEN_SECONDS} s'
            AND (backend_xid IS NOT NULL OR EXISTS (
                SELECT FROM open AS other WHERE open.pid = ANY(pg_blocking_pids(other.pid)))))""",
        (),
    )
