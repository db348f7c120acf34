"""Event loops on background threads, where sync callers run async code."""

import asyncio
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent import futures
from contextlib import suppress
from typing import Any, TypeVar

from ..process import ForkSafeLock, after_fork

T = TypeVar("T")

_POLL_SECONDS = 0.2
_BLOCKED_SECONDS = 0.35
_LONGEST_EXCUSED_DELAY = 60.0
_MOST_LOOPS = 8


class BackgroundLoop:
    """An event loop on a daemon thread of its own. It lasts as long as the process."""

    def __init__(self) -> None:
        self._probe: tuple[object, float] | None = None  # A running task, and when it was seen.
        started: futures.Future[asyncio.AbstractEventLoop] = futures.Future()
        _start_native_thread(lambda: _run_for_ever(started))
        self.loop = wait_for(started)

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> futures.Future[T]:
        """Start a coroutine with the caller's context variables. Cancel the future to stop it."""
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop)

    def probe(self) -> object:
        """The task that has held the loop since an earlier probe, or `None`."""
        task, probe = asyncio.current_task(self.loop), self._probe
        if probe is not None and probe[0] is task:
            return task
        self._probe = task, time.monotonic()
        self.loop.call_soon_threadsafe(setattr, self, "_probe", None)
        return None

    @property
    def is_blocked(self) -> bool:
        """Whether probes show that one task has held the loop for long."""
        if (probe := self._probe) is None:
            return False
        return time.monotonic() - probe[1] > _BLOCKED_SECONDS and self.probe() is not None


def wait_for(future: futures.Future[T]) -> T:
    """Block until done, in steps: gevent takes an untimed wait on another thread for a deadlock."""
    while not future.done():
        with suppress(TimeoutError):
            future.exception(_POLL_SECONDS)
    return future.result()


def _run_for_ever(started: futures.Future[asyncio.AbstractEventLoop]) -> None:
    try:
        loop = asyncio.new_event_loop()
    except Exception as error:
        started.set_exception(error)
        return
    started.set_result(loop)
    while True:
        # asyncio lets these out of the loop, but has also given them to whoever awaits the task.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def _start_native_thread(target: Callable[[], None]) -> None:
    monkey = sys.modules.get("gevent.monkey")
    if monkey is not None and monkey.is_module_patched("threading"):
        # A patched thread is a greenlet, whose loop would seem to run in the application's thread.
        monkey.get_original("_thread", "start_new_thread")(target, ())
    else:
        threading.Thread(target=target, name="rubricgate-loop", daemon=True).start()


_lock = ForkSafeLock()
_shared_loops: list[BackgroundLoop] = []
after_fork(_shared_loops.clear)


def shared_loop() -> BackgroundLoop:
    """The loop for users' async code.

    It is always the same one, since async clients tie their connections to the loop that made
    them. Only while code blocks it does a spare one stand in.
    """
    with _lock:
        for background in _shared_loops:
            if not background.is_blocked:
                return background
        if len(_shared_loops) < _MOST_LOOPS:
            _shared_loops.append(BackgroundLoop())
        return _shared_loops[-1]


def spawn(coroutine: Coroutine[Any, Any, T]) -> futures.Future[T]:
    """Start a coroutine on the shared background loop. Cancel the future to stop it."""
    return shared_loop().spawn(coroutine)


def wait_on_shared_loop(
    awaitable: Awaitable[T], timeout: float | None, run_timeout: float | None = None
) -> T:
    """Block until the awaitable is done. The timeouts are those of `Mode.call`."""
    if _is_on_shared_loop():
        discard(awaitable)
        raise RuntimeError("inside async code, await ascore(), adecide() or arun()")
    job = _Job(awaitable)
    try:
        return job.wait(timeout, run_timeout)  # type: ignore[no-any-return]
    finally:
        job.stop()


class _Job:
    """An awaitable that a sync caller waits for. Until it starts, it can move to another loop."""

    def __init__(self, awaitable: Awaitable[Any]) -> None:
        self._awaitable = awaitable
        self._outcome: futures.Future[Any] = futures.Future()
        self._unclaimed = [True]  # Popping is atomic, so one loop alone starts the awaitable.
        self._task: object = None
        self._offers: dict[BackgroundLoop, futures.Future[None]] = {}
        self._offer_to(shared_loop())

    def _offer_to(self, background: BackgroundLoop) -> None:
        self._background = background
        if background not in self._offers:
            self._offers[background] = background.spawn(self._run(background))

    def _claim(self) -> bool:
        with suppress(IndexError):
            return self._unclaimed.pop()
        return False

    async def _run(self, background: BackgroundLoop) -> None:
        if not self._claim():
            return
        self._background, self._task = background, asyncio.current_task()
        try:
            self._outcome.set_result(await self._awaitable)
        except asyncio.CancelledError as error:  # The caller is sync, so it was not cancelled.
            self._outcome.set_exception(futures.CancelledError(*error.args))
        except BaseException as error:
            self._outcome.set_exception(error)

    def wait(self, timeout: float | None, run_timeout: float | None) -> Any:
        started, excused = time.monotonic(), 0.0
        while not self._outcome.done():
            limits = (timeout, None if run_timeout is None else run_timeout + excused)
            spent = time.monotonic() - started
            step = min([_POLL_SECONDS, *(limit - spent for limit in limits if limit is not None)])
            with suppress(TimeoutError):
                self._outcome.exception(max(step, 0))
                break
            blocker = self._background.probe()
            if step <= 0:
                raise TimeoutError
            if blocker is not None and blocker is not self._task:
                excused = min(excused + step, _LONGEST_EXCUSED_DELAY)
                if self._unclaimed:
                    self._offer_to(shared_loop())
        return self._outcome.result()

    def stop(self) -> None:
        if self._claim():
            discard(self._awaitable)
        elif not self._outcome.done():
            for offer in self._offers.values():
                offer.cancel()


def discard(awaitable: object) -> None:
    """Close a coroutine that will never be awaited, which Python would otherwise warn of."""
    if isinstance(awaitable, Coroutine):
        awaitable.close()


def _is_on_shared_loop() -> bool:
    try:
        running = asyncio.get_running_loop()
    except RuntimeError:
        return False
    return any(background.loop is running for background in _shared_loops)
