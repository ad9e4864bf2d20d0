"""Real workers on one PostgreSQL, and the faults that befall them."""

import asyncio
import signal
import time
from pathlib import Path

from retinue.store.leases import LEASE_SECONDS
from tests.support.commands import spawn


class Fleet:
    """Each fault takes a worker's pid, and returns once the fleet is whole again."""

    def __init__(self, postgres):
        self.postgres, self.workers = postgres, {}
        self.faults, self.outages, self.problems = [], [], []

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        for worker in self.workers.values():
            if worker.returncode is None:
                worker.kill()
            else:
                self.problems.append(f"a worker exited by itself, with {worker.returncode}")
            await worker.wait()

    async def add(self):
        with Path("workers.log").open("ab") as log:
            worker = await spawn("worker", "--port", 0, "--json", "--log-level", "warning", stderr=log)
        self.workers[worker.pid] = worker
        assert await worker.stdout.readline(), "a worker did not start"

    async def kill(self, pid):
        self._signal(pid, signal.SIGKILL)
        await self._replace(pid)

    async def freeze(self, pid):
        self._signal(pid, signal.SIGSTOP)
        await asyncio.sleep(LEASE_SECONDS + 2)
        self.workers[pid].send_signal(signal.SIGCONT)

    async def drain(self, pid):
        self._signal(pid, signal.SIGTERM)
        if status := await self._replace(pid):
            self.problems.append(f"a worker that drained exited with {status}")

    async def crash_database(self, _):
        self.faults.append(began := time.time())
        # A thread cannot be cancelled, and the server must not be removed from under it.
        restart = asyncio.ensure_future(asyncio.to_thread(self._restart))
        try:
            await asyncio.shield(restart)
        finally:
            await restart
        self.outages.append((began, time.time()))

    def uptime(self, since, until):
        """The seconds between two moments in which the database was up."""
        return until - since - sum(max(0, min(until, end) - max(since, start)) for start, end in self.outages)

    def _restart(self):
        self.postgres.stop("immediate")
        time.sleep(2)
        self.postgres.start()

    def _signal(self, pid, number):
        self.faults.append(time.time())
        self.workers[pid].send_signal(number)

    async def _replace(self, pid):
        status = await self.workers[pid].wait()
        del self.workers[pid]
        await self.add()
        return status
