"""Finishes queued work, such as unwritten records, before the process exits."""

import atexit
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .concurrency import ForkSafeLock, after_fork

_MAX_SERVER_DELAY = 30.0
_POLL_SECONDS = 0.05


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
                elif time.monotonic() - self._last_active > _MAX_SERVER_DELAY:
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
