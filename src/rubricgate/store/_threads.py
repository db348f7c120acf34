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


def in_gate_thread(fn: Callable[..., T], /, *args: Any) -> Future[T]:
    """Run a gated call's query. It must not queue behind readers who are waiting for a flush."""
    return in_thread(fn, *args, limit=4, pool_of=in_gate_thread)


async def in_application_thread(fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Run a store's method without blocking the event loop."""
    job = partial(fn, *args, **kwargs)
    return await asyncio.wrap_future(in_thread(job, limit=8, pool_of=in_application_thread))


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
