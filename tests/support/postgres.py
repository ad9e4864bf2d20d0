"""A throwaway PostgreSQL on loopback. Its programs are in $POSTGRES_BIN, or else on the PATH. It needs pgvector 0.7."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

AS_USER = {"user": "nobody"} if os.geteuid() == 0 else {}
"""It refuses to run as root."""


def find_postgres():
    found = shutil.which("pg_ctl", path=os.environ.get("POSTGRES_BIN"))
    return found and Path(found).parent


class PostgresServer:
    def __init__(self, *, durable=True):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"postgresql://retinue@127.0.0.1:{self.port}/postgres"
        self._settings = f"-p {self.port} -k '' -h 127.0.0.1 -N 200" + ("" if durable else " -F")

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="retinue-postgres-"))
        if AS_USER:
            shutil.chown(self.folder, **AS_USER)
        self._run("initdb", "--username=retinue", "--auth=trust", "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        if (self.folder / "data/postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)

    @property
    def pid(self):
        return int((self.folder / "data/postmaster.pid").read_text().split()[0])

    def start(self):
        self._run("pg_ctl", "start", "--log=log", "--options", self._settings)

    def stop(self, mode="fast"):
        """With "immediate", it is a crash."""
        self._run("pg_ctl", "stop", f"--mode={mode}")

    def _run(self, program, *arguments):
        command = [find_postgres() / program, "--pgdata=data", *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **AS_USER)
        assert done.returncode == 0, done.stderr
