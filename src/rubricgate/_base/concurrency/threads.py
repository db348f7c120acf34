"""Bounded threads for sync code that may be slow or may hang.

`ThreadPoolExecutor` does not fit: hung calls fill it for good, and it joins them at exit.
"""

import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from ..process import after_fork

CALLS_AT_ONCE = 32
"""How many calls of one function run at once, not counting the long and the abandoned ones."""

MOST_THREADS = 512
"""The most threads that one function ever has."""

_LONG_CALL_SECONDS = 0.5
_IDLE_SECONDS = 2.0


class ThreadCall(Future[Any]):
    """The future result of a function that runs on a worker thread."""

    def __init__(self, pool: "_Pool", fn: Callable[..., Any], args: tuple[Any, ...]) -> None:
        super().__init__()
        self._pool = pool
        self._call = partial(contextvars.copy_context().run, fn, *args)

    def run(self) -> None:
        """Call the function on this thread, unless the call was cancelled."""
        if not self.set_running_or_notify_cancel():
            return
        try:
            self.set_result(self._call())
        except StopIteration as error:  # It cannot pass through a coroutine.
            self.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            self.set_exception(error)

    def abandon(self) -> None:
        """Drop the call if it is queued. If it is running, let another start in its place."""
        if not self.done() and not self.cancel():
            self._pool.stop_counting(self)


class _Pool:
    """The queue and threads of one function, so that no function holds up another."""

    def __init__(self, key: object) -> None:
        self._key = key
        self._changed = threading.Condition(_lock)
        self._queue: deque[tuple[ThreadCall, int]] = deque()
        self._start_times: dict[ThreadCall, float] = {}  # Of the calls that count, oldest first.
        self._threads = self._idle_threads = 0

    def add(self, call: ThreadCall, limit: int) -> None:
        self._queue.append((call, limit))
        self._wake_a_thread()

    def stop_counting(self, call: ThreadCall) -> None:
        with self._changed:
            self._start_times.pop(call, None)
            self._changed.notify()

    def _wake_a_thread(self) -> None:
        if self._idle_threads:
            self._changed.notify()
        elif self._threads < MOST_THREADS:
            try:
                threading.Thread(target=self._work, name="rubricgate-worker", daemon=True).start()
            except RuntimeError:  # The system allows no more threads.
                if not self._threads:
                    self._queue.clear()
                    raise
            else:
                self._threads += 1
                self._idle_threads += 1

    def _work(self) -> None:
        while (call := self._next_call()) is not None:
            call.run()
            with self._changed:
                self._start_times.pop(call, None)
                self._idle_threads += 1
            del call  # An idle thread must not keep the output alive.

    def _next_call(self) -> ThreadCall | None:
        with self._changed:
            while not self._queue or (delay := self._seconds_until_room()):
                if self._queue:
                    self._changed.wait(delay)
                elif not self._changed.wait(_IDLE_SECONDS) and not self._queue:
                    self._retire_thread()
                    return None
            call, _ = self._queue.popleft()
            self._start_times[call] = time.monotonic()
            self._idle_threads -= 1
            if self._queue:
                self._wake_a_thread()
            return call

    def _seconds_until_room(self) -> float:
        _, limit = self._queue[0]
        while len(self._start_times) >= limit:
            oldest, started = next(iter(self._start_times.items()))
            if (delay := started + _LONG_CALL_SECONDS - time.monotonic()) > 0:
                return delay
            del self._start_times[oldest]
        return 0.0

    def _retire_thread(self) -> None:
        self._threads -= 1
        self._idle_threads -= 1
        if not self._threads:
            _pools.pop(self._key, None)


_lock = threading.Lock()
_pools: dict[object, _Pool] = {}


def in_thread(
    fn: Callable[..., Any], *args: Any, limit: int = CALLS_AT_ONCE, pool_of: object = None
) -> ThreadCall:
    """Call `fn(*args)` on a daemon thread, with the caller's context variables.

    Args:
        fn: A sync function.
        args: Its arguments.
        limit: The call waits while this many calls of the function are under way.
        pool_of: The function that `fn` wraps, if the call is to count as one of that.
    """
    key = _code_of(fn if pool_of is None else pool_of)
    with _lock:
        if (pool := _pools.get(key)) is None:
            pool = _pools[key] = _Pool(key)
        call = ThreadCall(pool, fn, args)
        pool.add(call, limit)
    return call


def _code_of(fn: object) -> object:
    """What the closures and partials of one function share, though each call may make its own."""
    while isinstance(fn, partial):
        fn = fn.func
    return getattr(fn, "__code__", type(fn))


def _forget_threads() -> None:
    global _lock
    _lock = threading.Lock()
    _pools.clear()


after_fork(_forget_threads)
