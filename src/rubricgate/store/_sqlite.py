"""SQLite's settings and write lock, forks, and noticing that its file was deleted or replaced.

SQLite tracks its file locks per process. A child that inherited an open connection would believe
that it holds its parent's locks, even on connections of its own, and could corrupt the file. So a
fork waits for SQLite's connections to come back, and closes them.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol
from weakref import WeakSet

from sqlalchemy import URL, Connection, Engine, QueuePool, create_engine, event
from sqlalchemy.exc import OperationalError
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_random

from .._gating import warn
from ._errors import StoreError

MEMORY = ":memory:"

_LONGEST_WAIT = 15.0


class PerProcess(Protocol):
    def reset(self) -> None:
        """Start afresh, with new locks and none of the parent's work."""


_per_process: WeakSet[PerProcess] = WeakSet()
_sqlite_engines: WeakSet[Engine] = WeakSet()
_entrance = threading.Lock()
_returned = threading.Condition()
_in_use = 0


def reset_in_children(state: PerProcess) -> None:
    _per_process.add(state)


def close_before_forks(engine: Engine) -> None:
    with _entrance:
        _sqlite_engines.add(engine)


@contextmanager
def using_sqlite() -> Iterator[None]:
    """Hold while using a SQLite connection."""
    global _in_use
    with _entrance, _returned:
        _in_use += 1
    try:
        yield
    finally:
        with _returned:
            _in_use -= 1
            _returned.notify_all()


@contextmanager
def sqlite_closed() -> Iterator[None]:
    """Close the SQLite connections of every store in this process, and let none open meanwhile."""
    with _entrance:
        _close_sqlite()
        yield


def _close_sqlite() -> None:
    with _returned:
        _returned.wait_for(lambda: _in_use <= 0, _LONGEST_WAIT)
    for engine in _sqlite_engines:
        engine.dispose()


def _before() -> None:
    _entrance.acquire()
    _close_sqlite()


def _in_child() -> None:
    global _returned, _in_use
    _returned, _in_use = threading.Condition(), 0
    _entrance.release()
    for state in list(_per_process):
        state.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_entrance.release, after_in_child=_in_child)


LOCK_POLL = 0.02
"""Seconds for which one try at the write lock waits."""


def sqlite_engine(url: URL, timeout: float) -> Engine:
    in_memory = url.database == MEMORY
    engine = create_engine(
        url,
        connect_args={"timeout": timeout, "isolation_level": None, "check_same_thread": False},
        poolclass=QueuePool,
        pool_size=1 if in_memory else 5,  # Each connection to memory is a database of its own.
        max_overflow=0 if in_memory else 15,
        pool_timeout=timeout,
        hide_parameters=True,
    )
    event.listen(engine, "connect", _configure)
    return engine


def _configure(driver: sqlite3.Connection, _: object) -> None:
    """Builds differ in these. A ticket must outlast a power cut, and pruned text must be gone."""
    driver.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")


def driver_of(connection: Connection) -> sqlite3.Connection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    return driver


@contextmanager
def waiting_briefly(connection: Connection) -> Iterator[None]:
    """Within the block, a statement gives up on a lock after `LOCK_POLL`."""
    driver = driver_of(connection)
    [(usual,)] = driver.execute("PRAGMA busy_timeout")
    driver.execute(f"PRAGMA busy_timeout = {int(LOCK_POLL * 1000)}").close()
    try:
        yield
    finally:
        driver.execute(f"PRAGMA busy_timeout = {usual}").close()


def use_write_ahead_log(connection: Connection, timeout: float) -> None:
    """Readers and the writer then never wait for each other. The file remembers the mode."""
    # Switching is the one step for which SQLite reports a lock instead of waiting.
    Retrying(
        retry=retry_if_exception_type(OperationalError),
        stop=stop_after_delay(timeout),
        wait=wait_random(0.01, 0.05),
        reraise=True,
    )(connection.exec_driver_sql, "PRAGMA journal_mode = WAL").close()


def let_others_write() -> None:
    """SQLite's lock has no queue, so a long job leaves a gap for those who poll for it."""
    time.sleep(2 * LOCK_POLL)


class SqliteFile:
    """The database file and its two side files.

    A connection goes on writing to a file that was deleted, where no other process can see it.
    So the files that the connections opened are compared with those now at the path.
    """

    def __init__(self, path: Path, engine: Engine, *, create: bool) -> None:
        self._paths = [path, Path(f"{path}-wal"), Path(f"{path}-shm")]
        self._create = create
        self._connections: set[int] = set()
        self._opened: list[int | None] = [None] * 3
        self.require()
        event.listen(engine, "connect", self._on_connect)
        event.listen(engine, "close", self._on_close)
        close_before_forks(engine)

    def require(self) -> None:
        """Make the file if it is missing and that is allowed, or say what is wrong."""
        path = self._paths[0]
        if path.is_dir():
            raise StoreError(f"{path} is a folder; name a file, such as {path / 'gate.db'}")
        if not self._create and not path.exists():
            raise StoreError(
                f"there is no store at {path}; give the path that the gate's Store uses"
            )
        if not path.parent.is_dir():
            raise StoreError(f"cannot create the store {path}: make the folder {path.parent} first")
        earlier = self._inodes()
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)  # SQLite gives its side files the same mode.
            self._remove_side_files(earlier)

    def _remove_side_files(self, inodes: list[int | None]) -> None:
        """SQLite would apply a former file's log to the new file, and so corrupt it."""
        for path, inode in zip(self._paths[1:], inodes[1:], strict=True):
            if inode is not None and inode == _inode(path):
                path.unlink(missing_ok=True)

    @property
    def is_open(self) -> bool:
        return bool(self._connections)

    def has_changed(self) -> bool:
        """Whether a file that is open here is no longer the one at its path."""
        opened = self._opened
        pairs = zip(self._paths, opened, strict=True)
        differs = any(inode is not None and inode != _inode(path) for path, inode in pairs)
        return differs and opened is self._opened  # Unless the last connection closed just now.

    def note_open_files(self) -> None:
        """Call with a connection open, after using it: side files appear with a statement."""
        if None in (opened := self._opened):
            opened[:] = [was or now for was, now in zip(opened, self._inodes(), strict=True)]

    def reopen(self) -> None:
        """Let go of the old files, so that the next connection opens those at the path."""
        opened = self._opened
        with sqlite_closed():
            warn("rubricgate.store_replaced", path=str(self._paths[0]))
            if opened[0] not in (None, _inode(self._paths[0])):
                self._remove_side_files(opened)
            self._opened = [None] * 3

    def _inodes(self) -> list[int | None]:
        return [_inode(path) for path in self._paths]

    def _on_connect(self, driver: object, _: object) -> None:
        self._connections.add(id(driver))
        self.note_open_files()

    def _on_close(self, driver: object, _: object) -> None:
        self._connections.discard(id(driver))
        if not self._connections:
            self._opened = [None] * 3


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None
