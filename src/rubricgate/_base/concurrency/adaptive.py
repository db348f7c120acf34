"""Runs a user's sync function inline while it is instant, and on a thread while it is slow."""

import asyncio
import inspect
import re
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from .modes import ASYNC, SYNC, Mode, is_kind, threads_can_wake_loop
from .threads import in_thread

# Time beyond the allowance adds up over calls, so one pause of the interpreter moves nothing.
_ALLOWED_SECONDS = 0.0005
_MOST_EXCESS_INLINE = 0.025
_MOST_EXCESS_REMEMBERED = 0.1

_LOOP_FUNCTIONS = frozenset({"create_task", "ensure_future", "get_event_loop", "get_running_loop"})
# What asyncio, sqlite3 and signal say when they are used from the wrong thread.
_WRONG_THREAD = re.compile(
    r"no (running|current) event loop|Non-thread-safe operation|in that same thread|in main thread"
)


class Started(Future[Any]):
    """A call that `Adaptive.start` gave to a thread, as distinct from a future that it returned."""


class Adaptive:
    """A check or hook that must not block an event loop, yet is mostly too quick for a thread.

    An async caller's first call goes to a thread, where it is timed. A function that turns out
    to need the caller's own thread is called there from then on.

    Args:
        fn: A sync or async function.
        trusted: It is known not to hang, so it starts inline and a timeout needs no thread.
        pool_of: The user's function, if `fn` only wraps it.
    """

    def __init__(
        self, fn: Callable[..., Any], *, trusted: bool = False, pool_of: object = None
    ) -> None:
        self.fn = fn
        self._pool_of = fn if pool_of is None else pool_of
        self._trusted = trusted
        self._always_inline = is_kind(inspect.iscoroutinefunction, fn)
        self._is_instant = trusted or _uses_event_loop(self._pool_of)
        self._excess = 0.0

    def runs_inline(self, mode: Mode, time_limit: float | None) -> bool:
        """Whether the next call belongs on the caller's thread."""
        if time_limit is not None and not self._trusted:
            return self._always_inline
        return (
            self._is_instant or mode is SYNC or self._always_inline or not threads_can_wake_loop()
        )

    def timed(self, *args: Any) -> Any:
        """Call the function on this thread, and note how long it took."""
        # A trusted function waits for nothing, so if it seems slow, the thread may only have been
        # kept from running. CPU time tells, but costs too much to read on every call.
        is_suspect = self._excess and self._trusted
        clock = time.thread_time if is_suspect else time.perf_counter
        started = clock()
        try:
            return self.fn(*args)
        finally:
            excess = self._excess + clock() - started - _ALLOWED_SECONDS
            if excess <= 0:
                self._excess, self._is_instant = 0.0, True
            elif self._trusted and not is_suspect:
                self._excess = min(excess, _MOST_EXCESS_INLINE / 2)
            else:
                self._excess = min(excess, _MOST_EXCESS_REMEMBERED)
                self._is_instant = self._is_instant and excess <= _MOST_EXCESS_INLINE

    async def in_thread(self, mode: Mode, *args: Any, timeout: float | None = None) -> Any:
        """Call the function on a bounded thread. An awaitable that it returns is not awaited."""
        try:
            return await mode.in_thread(self.timed, *args, timeout=timeout, pool_of=self._pool_of)
        except Exception as error:
            if not _WRONG_THREAD.search(str(error)):
                raise
        return self._on_callers_thread(*args)

    def start(self, *args: Any) -> Any:
        """Start a call from an event loop, such that no cancellation can stop it.

        Returns:
            What the function returned, if it ran inline, or else a `Started` future of that.
        """
        if self.runs_inline(ASYNC, None):
            return self.timed(*args)
        loop, started = asyncio.get_running_loop(), Started()
        started.set_running_or_notify_cancel()

        def on_loop() -> None:
            try:
                started.set_result(self._on_callers_thread(*args))
            except Exception as error:
                started.set_exception(error)

        def on_thread() -> None:
            try:
                started.set_result(self.timed(*args))
            except BaseException as error:
                if _WRONG_THREAD.search(str(error)) and loop.is_running():
                    loop.call_soon_threadsafe(on_loop)
                else:
                    started.set_exception(error)

        in_thread(on_thread, pool_of=self._pool_of)
        return started

    def _on_callers_thread(self, *args: Any) -> Any:
        returned = self.fn(*args)
        self._always_inline = True  # Only now is it known that the thread was to blame.
        return returned


def _uses_event_loop(fn: object) -> bool:
    """Spares a function that plainly needs the loop a failed first call on a thread."""
    while isinstance(fn, partial):
        fn = fn.func
    code = getattr(fn if inspect.isroutine(fn) else type(fn).__call__, "__code__", None)
    return code is not None and not _LOOP_FUNCTIONS.isdisjoint(code.co_names)
