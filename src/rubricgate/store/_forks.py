"""Keeps connections from crossing a fork.

SQLite tracks its file locks per process. A child that inherited an open connection would believe
that it holds its parent's locks, even on connections of its own, and could corrupt the file. So a
fork waits for SQLite's connections to come back, and closes them.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from sqlalchemy import Engine

_PATIENCE = 15.0

_engines: WeakSet[Engine] = WeakSet()
_entrance = threading.Lock()
_returned = threading.Condition()
_in_use = 0


def watch(engine: Engine) -> None:
    with _entrance:
        _engines.add(engine)


@contextmanager
def no_fork() -> Iterator[None]:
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


def _before() -> None:
    _entrance.acquire()
    with _returned:
        _returned.wait_for(lambda: _in_use <= 0, _PATIENCE)
    for engine in _engines:
        if engine.name == "sqlite":
            engine.dispose()


def _in_child() -> None:
    global _returned, _in_use
    _returned, _in_use = threading.Condition(), 0
    _entrance.release()
    for engine in _engines:
        engine.dispose(close=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_entrance.release, after_in_child=_in_child)
