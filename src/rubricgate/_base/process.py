"""Locks and lazy imports that survive a fork.

A child process has only the thread that forked. A lock that another thread held stays locked
there for ever, and a module that another thread was importing stays half made.
"""

import functools
import logging  # noqa: F401  Its fork hook takes a lock that imports need, so ours must run first.
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar
from weakref import WeakSet

T = TypeVar("T")

_LONGEST_FORK_DELAY = 30.0


def after_fork(reset: Callable[[], object]) -> None:
    """Call `reset` in every child process. It is never unregistered, so use it once a module."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


class ForkSafeLock:
    """A lock for `with` statements that is free in a child process, whoever held it before."""

    def __init__(self) -> None:
        self.reset()
        _locks.add(self)

    def reset(self) -> None:
        """Replace the lock with one that nobody holds."""
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        if self._lock.locked():  # It is not if the holder itself forked.
            self._lock.release()


_locks: WeakSet[ForkSafeLock] = WeakSet()
_changed = threading.Condition()
_delaying_threads: list[int] = []


@contextmanager
def delaying_forks() -> Iterator[None]:
    """Make a fork in another thread wait for this block. Put lazy imports in it."""
    thread = threading.get_ident()
    with _changed:
        _delaying_threads.append(thread)
    try:
        yield
    finally:
        with _changed:
            if thread in _delaying_threads:
                _delaying_threads.remove(thread)
            _changed.notify_all()


def load_once(load: Callable[[], T]) -> Callable[[], T]:
    """Cache a function that imports or builds something. A fork waits while it runs.

    Threads that arrive together may each run it. A failure is not cached.
    """
    return functools.cache(delaying_forks()(load))


def _wait_for_imports() -> None:
    forking = {threading.get_ident()}
    _changed.acquire()
    _changed.wait_for(lambda: forking.issuperset(_delaying_threads), _LONGEST_FORK_DELAY)


def _resume_in_parent() -> None:
    _changed.release()


def _reset_in_child() -> None:
    global _changed
    _changed = threading.Condition()
    _delaying_threads.clear()
    for lock in _locks:
        lock.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_imports, after_in_parent=_resume_in_parent, after_in_child=_reset_in_child
    )
