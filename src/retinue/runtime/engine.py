"""DBOS, of which a process has one. It runs on threads of its own, and hands each job to a worker's event loop."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import NamedTuple

from dbos import DBOS

from retinue.errors import InputError, StoreError
from retinue.store.postgres.schema import QUEUE_SCHEMA

POLL_SECONDS = 0.5
VERSION = "1"
"""Not the release's, or an upgrade would strand the jobs that are queued."""


class Consumer(NamedTuple):
    """`take` is called on any thread, with a run's id and the way to say that the job is done."""

    url: str
    migrates: bool
    queue: str
    slots: int
    tenant_slots: int
    take: Callable[[str, Callable[[], None]], None]


_changing = threading.Lock()
_deleting = threading.Lock()
"""Apart from the other, or a wake-up that came during a sweep would be dropped."""
_consumers: list[Consumer] = []
_open_jobs: set[Future[None]] = set()


@DBOS.workflow(name="drive")
async def _drive(queue: str, run_id: str) -> None:
    """It lasts as long as one drive, and so holds a slot. The lease, not the job, says who has the run."""
    if takers := [each for each in _consumers if each.queue == queue]:
        _open_jobs.add(job := Future[None]())
        takers[hash(run_id) % len(takers)].take(run_id, lambda: _end(job))
        await asyncio.wrap_future(job)


def _end(job: Future[None]) -> None:
    _open_jobs.discard(job)
    with suppress(InvalidStateError):
        job.set_result(None)


def join(consumer: Consumer) -> None:
    with _deleting, _changing:
        if any(each.url != consumer.url for each in _consumers):
            raise InputError("the workers of one process have to share one PostgreSQL database.")
        _become([*_consumers, consumer])


def leave(consumer: Consumer) -> None:
    with _deleting, _changing:
        if consumer in _consumers:
            _become([each for each in _consumers if each is not consumer])


def wake(queue: str) -> None:
    if _changing.acquire(blocking=False):  # A launch looks at its queues anyway.
        try:
            if any(each.queue == queue for each in _consumers):
                DBOS.wake_queue(queue)
        finally:
            _changing.release()


def delete(jobs: list[str]) -> None:
    with _deleting:
        if _consumers:
            DBOS.delete_workflows(jobs)


def _become(wanted: list[Consumer]) -> None:
    """DBOS learns its queues before it is launched, so another set of them means another launch."""
    queues = {each.queue: each for each in wanted}
    if queues.keys() == {each.queue for each in _consumers}:
        _consumers[:] = wanted
        return
    if _consumers:
        _consumers.clear()
        busy = bool(_open_jobs)
        for job in list(_open_jobs):
            _end(job)
        DBOS.destroy(workflow_completion_timeout_sec=2 if busy else 0)
    if not wanted:
        return
    _consumers[:] = wanted
    try:
        _launch(queues, wanted[0])
    except Exception as error:
        _consumers.clear()
        DBOS.destroy()
        raise StoreError(f"the queue could not be started: {str(error).splitlines()[0]}") from None


def _launch(queues: dict[str, Consumer], first: Consumer) -> None:
    if not (log := logging.getLogger("dbos")).handlers:
        log.addHandler(logging.NullHandler())  # Or it would print for itself, in a format of its own.
    DBOS(
        config={
            "name": "retinue",
            "system_database_url": first.url,
            "dbos_system_schema": QUEUE_SCHEMA,
            "application_version": VERSION,
            "executor_id": os.urandom(8).hex(),
            "run_migrations": first.migrates,
            "sys_db_pool_size": 4,
            "sys_db_idle_transaction_timeout_sec": 3,
            "log_level": "WARNING",
        }
    )
    DBOS.listen_queues(list(queues))
    DBOS.launch()
    for name, each in queues.items():
        DBOS.register_queue(
            name,
            worker_concurrency=each.slots,
            partition_worker_concurrency=min(each.slots, each.tenant_slots),
            polling_interval_sec=POLL_SECONDS,
            on_conflict="always_update",
        )
