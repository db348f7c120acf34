"""Keeps connections, locks and queued work from crossing a fork.

SQLite tracks its file locks per process. A child that inherited an open connection would believe
that it holds its parent's locks, even on connections of its own, and could corrupt the file. So a
fork waits for SQLite's connections to come back, and closes them.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol
from weakref import WeakSet

from sqlalchemy import Engine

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
