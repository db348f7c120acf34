"""A throwaway PostgreSQL cluster on loopback, from the binaries installed on this machine.

with Postgres.running() as server:
    Store(server.new_database())
"""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

PASSWORD = "throwaway-Pa55word"


def find_binaries():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda p: p.parts[-3])
    initdb = debian[-1] if debian else shutil.which("initdb")
    return initdb and Path(initdb).resolve().parent


class Postgres:
    def __init__(self, binaries, folder, fsync):
        self._fsync = fsync
        self._binaries, self._folder, self._data = binaries, folder, folder / "data"
        self._numbers = itertools.count(1)
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    @classmethod
    @contextmanager
    def running(cls, fsync=True):
        """Skips the test if PostgreSQL is not installed, but fails it in CI."""
        binaries = find_binaries()
        if not binaries or not find_spec("psycopg"):
            refuse = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            refuse("needs psycopg and PostgreSQL's initdb, on PATH or under /usr/lib/postgresql")
        with tempfile.TemporaryDirectory(prefix="rubricgate-postgres-") as folder:
            server = cls(binaries, Path(folder), fsync)
            server._create()
            server.start()
            try:
                yield server
            finally:
                server.stop()

    def url(self, database="postgres"):
        return f"postgresql://gate:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        """The URL of a new, empty database."""
        import psycopg

        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    @property
    def pid(self):
        return int((self._data / "postmaster.pid").read_text().split()[0])

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        options += f" -c fsync={'on' if self._fsync else 'off'}"
        self._run("pg_ctl", "start", "--wait", "-o", options, "-l", self._folder / "log")

    def stop(self, mode="immediate"):
        """`immediate` is a crash; `fast` is an orderly shutdown that cuts off its clients."""
        if (self._data / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", "-m", mode)

    def _create(self):
        password = self._folder / "password"
        password.write_text(PASSWORD)
        if self._user:
            for path in (self._folder, password):
                shutil.chown(path, self._user)
        access = ("-U", "gate", "-A", "scram-sha-256", "--pwfile", password)
        self._run("initdb", *access, "-E", "UTF8", "--no-locale", "--no-sync")

    def _run(self, program, *arguments):
        done = subprocess.run(
            [self._binaries / program, "-D", self._data, *arguments],
            user=self._user,
            cwd=self._folder,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{program} failed:\n{done.stdout}{done.stderr}"
