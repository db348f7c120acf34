"""The store's own threads, so that a database outage takes none from the application."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from .._base.concurrency import in_thread

T = TypeVar("T")


class Pool:
    """Bounded daemon threads. Each subclass has its own, shared by the stores of a process."""

    size: int

    def submit(self, fn: Callable[..., T], /, *args: Any) -> Future[T]:
        return in_thread(fn, *args, limit=self.size, pool_of=self)

    async def call(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        return await asyncio.wrap_future(self.submit(partial(fn, *args, **kwargs)))


class _ApplicationThreads(Pool):
    size = 8


class _GateThreads(Pool):
    size = 4


APPLICATION_THREADS = _ApplicationThreads()
"""For the async forms of a store's methods."""

GATE_THREADS = _GateThreads()
"""For gated calls, which must not queue behind readers who are waiting for a flush."""


class Repeater:
    """Calls `step` on a daemon thread that lives only while there is work.

    `step` returns the seconds to pause before it is called again, or `None` if nothing is left.
    """

    def __init__(self, name: str, step: Callable[[], float | None]) -> None:
        self._name, self._step = name, step
        self._lock = threading.Lock()
        self._hurry = threading.Event()
        self._is_running = self._has_new_work = False

    def start(self) -> bool:
        """Make sure of one more step. `False` if no thread can be started."""
        with self._lock:
            self._has_new_work = True
            if not self._is_running:
                with suppress(RuntimeError):
                    threading.Thread(target=self._run, name=self._name, daemon=True).start()
                    self._is_running = True
            return self._is_running

    def hurry(self) -> None:
        """Cut the pause short."""
        self._hurry.set()

    def _run(self) -> None:
        while True:
            self._has_new_work = False
            self._hurry.clear()
            if (pause := self._step()) is not None:
                self._hurry.wait(pause)
                continue
            with self._lock:
                if not self._has_new_work:
                    self._is_running = False
                    return


def succeed(future: Future[T], result: T) -> None:
    """Does nothing to a future that is done or cancelled."""
    with suppress(InvalidStateError):
        future.set_result(result)


def fail(future: Future[Any], error: BaseException) -> None:
    """Does nothing to a future that is done or cancelled."""
    with suppress(InvalidStateError):
        future.set_exception(error)
