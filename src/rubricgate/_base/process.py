"""Locks and lazy imports that survive a fork, and work that must finish before the process exits.

A child process has only the thread that forked. A lock that another thread held stays locked
there for ever, and a module that another thread was importing stays half imported.
"""

import atexit
import functools
import logging  # noqa: F401  Its fork hook takes a lock that imports need, so ours must run first.
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

T = TypeVar("T")

_LONGEST_FORK_DELAY = 30.0
_LONGEST_SERVER_DELAY = 30.0
_POLL_SECONDS = 0.05


def after_fork(reset: Callable[[], object]) -> None:
    """Call `reset` in every child process. It is never unregistered, so use it once a module."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


class Resettable(Protocol):
    def reset(self) -> object: ...


_to_reset: WeakSet[Resettable] = WeakSet()


def reset_in_children(holder: Resettable) -> None:
    """Call `holder.reset()` in every child process, for as long as the holder lives."""
    _to_reset.add(holder)


class ForkSafeLock:
    """A lock for `with` statements that is free in a child process, whoever held it before."""

    def __init__(self) -> None:
        self.reset()
        reset_in_children(self)

    def reset(self) -> None:
        """Replace the lock with one that nobody holds."""
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        if self._lock.locked():  # After a fork inside the block, this is a new lock.
            self._lock.release()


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
    for holder in list(_to_reset):
        holder.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_imports, after_in_parent=_resume_in_parent, after_in_child=_reset_in_child
    )


class _ExitGuard:
    """Finishes queued work before the process ends. It exists only while there is such work.

    Its thread is not a daemon, so Python and `multiprocessing` wait for it. Unlike an `atexit`
    hook, it can still start other threads.
    """

    def __init__(self) -> None:
        self.unfinished: dict[object, Callable[[], object]] = {}
        self._server: Any = None
        self._last_active = 0.0
        self.is_watching = False

    def start(self) -> None:
        try:
            threading.Thread(target=self._watch, name="rubricgate-exit", daemon=False).start()
        except RuntimeError:  # Python is in `atexit`, where `_finish_all` still runs.
            return
        self.is_watching = True
        # A Celery worker process ends with os._exit, and gives only this signal first.
        if celery := getattr(sys.modules.get("celery.signals"), "worker_process_shutdown", None):
            celery.connect(_finish_all, dispatch_uid="rubricgate")

    def hold_server(self) -> None:
        """Pose as one of uvicorn's tasks. It waits for those, then exits without running hooks."""
        if self._server is None and "uvicorn" in sys.modules:
            server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
            self._server = getattr(server, "server_state", None)
        self._last_active = time.monotonic()
        if self._server is not None and self.is_watching:
            self._server.tasks.add(self)

    def cancel(self, msg: object = None) -> None:
        """uvicorn calls this on its tasks when a graceful shutdown times out."""

    def _watch(self) -> None:
        served = None
        while True:
            time.sleep(_POLL_SECONDS)
            if _is_last_thread():
                _finish_all()
            with _exit_lock:
                server = self._server
                if not self.unfinished:
                    _guards.clear()
                    if server is not None:
                        server.tasks.discard(self)
                    return
                if server is None or server.total_requests != served or server.tasks - {self}:
                    served = server and server.total_requests
                    self.hold_server()
                elif time.monotonic() - self._last_active > _LONGEST_SERVER_DELAY:
                    server.tasks.discard(self)  # A database that is down must not stop a deploy.


_exit_lock = ForkSafeLock()
_guards: list[_ExitGuard] = []
after_fork(_guards.clear)


def finish_before_exit(finish: Callable[[], object]) -> Callable[[], None]:
    """Have `finish` called if the process is about to end in an orderly way.

    Returns:
        A function to call once the work is done, after which `finish` is not called.
    """
    token = object()
    with _exit_lock:
        if not _guards:
            _guards.append(_ExitGuard())
        guard = _guards[0]
        guard.unfinished[token] = finish
        if not guard.is_watching:
            guard.start()
        guard.hold_server()

    def release() -> None:
        guard.unfinished.pop(token, None)

    return release


@atexit.register
def _finish_all(**_signal_arguments: object) -> None:
    # Finishing one job may queue another: a call that was scored must then be stored.
    for guard in _guards.copy():
        while tokens := list(guard.unfinished):
            if (finish := guard.unfinished.pop(tokens[-1], None)) is not None:
                with suppress(Exception):
                    finish()


def _is_last_thread() -> bool:
    if threading.main_thread().is_alive():  # It is a daemon in a process that a daemon forked.
        return False
    me = threading.current_thread()
    return not any(t.is_alive() and not t.daemon and t is not me for t in threading.enumerate())
