"""One implementation for sync and async callers.

Logic that may have to wait is written once, as a coroutine that does all its waiting through a
`Mode`. An async caller awaits it with `ASYNC`. A sync caller passes `SYNC`, which blocks instead
of suspending, so `run_sync` runs the coroutine to its end in one step with no event loop.
"""

import asyncio
import inspect
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from concurrent import futures
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from .loops import wait_for, wait_on_shared_loop
from .threads import CALLS_AT_ONCE, MOST_THREADS, in_thread

T = TypeVar("T")


class Mode(ABC):
    """How to wait. Every method raises `TimeoutError` past its `timeout`, which is in seconds.

    If the awaited code raises `asyncio.CancelledError` though the caller was not cancelled, the
    caller gets `concurrent.futures.CancelledError`, which is an ordinary exception.
    """

    _calls_at_once: int

    @abstractmethod
    async def wait(self, awaitable: Awaitable[T], timeout: float | None = None) -> T:
        """Wait for an awaitable that user code returned. A timeout cancels it."""

    @abstractmethod
    async def result(self, future: futures.Future[T], timeout: float | None = None) -> T:
        """Wait for a future, with no thread. The future is never cancelled."""

    @abstractmethod
    async def call(
        self,
        fn: Callable[..., Any],
        *args: Any,
        timeout: float | None = None,
        run_timeout: float | None = None,
    ) -> Any:
        """Call sync or async code that may be slow.

        `run_timeout` is like `timeout`, but leaves out time in which other code blocks the
        background loop.
        """

    async def in_thread(
        self,
        fn: Callable[..., Any],
        *args: Any,
        timeout: float | None = None,
        pool_of: object = None,
    ) -> Any:
        """Call a sync function on a bounded thread, and give whatever it returns."""
        call = in_thread(fn, *args, limit=self._calls_at_once, pool_of=pool_of)
        try:
            return await self.result(call, timeout)
        finally:
            call.abandon()

    @abstractmethod
    async def sleep(self, seconds: float) -> None:
        """Pause the caller."""


class _Async(Mode):
    _calls_at_once = CALLS_AT_ONCE

    async def wait(self, awaitable: Awaitable[T], timeout: float | None = None) -> T:
        try:
            return await (awaitable if timeout is None else _within(awaitable, timeout))
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) is None or task.cancelling():
                raise
            raise futures.CancelledError(*error.args) from error

    async def result(self, future: futures.Future[T], timeout: float | None = None) -> T:
        if not future.done():
            if not threads_can_wake_loop():
                return _result(future, timeout)
            loop, done = asyncio.get_running_loop(), asyncio.Event()

            def wake(_: object) -> None:
                with suppress(RuntimeError):  # The caller's loop has closed.
                    loop.call_soon_threadsafe(done.set)

            future.add_done_callback(wake)
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await done.wait()
        return _result(future, 0)

    async def call(
        self,
        fn: Callable[..., Any],
        *args: Any,
        timeout: float | None = None,
        run_timeout: float | None = None,
    ) -> Any:
        deadline = _deadline(timeout, run_timeout)
        if is_kind(inspect.iscoroutinefunction, fn):
            returned = fn(*args)
        else:
            returned = await self.in_thread(fn, *args, timeout=seconds_until(deadline))
        if inspect.isawaitable(returned):
            return await self.wait(returned, seconds_until(deadline))
        return returned

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class _Sync(Mode):
    _calls_at_once = MOST_THREADS  # Each caller has a thread already, which bounds their number.

    async def wait(self, awaitable: Awaitable[T], timeout: float | None = None) -> T:
        return wait_on_shared_loop(awaitable, timeout)

    async def result(self, future: futures.Future[T], timeout: float | None = None) -> T:
        return _result(future, timeout)

    async def call(
        self,
        fn: Callable[..., Any],
        *args: Any,
        timeout: float | None = None,
        run_timeout: float | None = None,
    ) -> Any:
        strict, either = _deadline(timeout), _deadline(timeout, run_timeout)
        if either is None or is_kind(inspect.iscoroutinefunction, fn):
            returned = fn(*args)
        else:
            returned = await self.in_thread(fn, *args, timeout=seconds_until(either))
        if inspect.isawaitable(returned):
            return wait_on_shared_loop(returned, seconds_until(strict), seconds_until(either))
        return returned

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


ASYNC: Mode = _Async()
SYNC: Mode = _Sync()


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a `coroutine` that was given `SYNC` to its end, with no event loop; give its result."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        value: T = done.value
        return value
    coroutine.close()
    raise RuntimeError("a sync call tried to suspend")


def threads_can_wake_loop() -> bool:
    """Whether the running loop can await a thread's work. A Temporal workflow's loop cannot."""
    unimplemented = asyncio.AbstractEventLoop.call_soon_threadsafe
    return type(asyncio.get_running_loop()).call_soon_threadsafe is not unimplemented


def is_kind(test: Callable[[Any], bool], fn: object) -> bool:
    """Apply an `inspect.is...function` test to a function, a partial or a callable object."""
    while isinstance(fn, partial):
        fn = fn.func
    return test(fn) or test(type(fn).__call__)


def seconds_until(deadline: float | None) -> float | None:
    """The timeout that ends at a moment on `time.monotonic()`; `None` for no deadline."""
    return None if deadline is None else max(0.0, deadline - time.monotonic())


def _deadline(*timeouts: float | None) -> float | None:
    now = time.monotonic()
    return min((now + timeout for timeout in timeouts if timeout is not None), default=None)


def _result(future: futures.Future[T], timeout: float | None) -> T:
    try:
        if timeout is None and "gevent" in sys.modules:
            return wait_for(future)
        return future.result(timeout)
    except asyncio.CancelledError as error:
        raise futures.CancelledError(*error.args) from error


_abandoned_tasks: set[asyncio.Future[Any]] = set()


async def _within(awaitable: Awaitable[T], timeout: float) -> T:
    """Unlike `asyncio.timeout`, this does not wait for code that ignores its cancellation."""
    task = asyncio.ensure_future(awaitable)
    try:
        await asyncio.wait([task], timeout=timeout)
    finally:
        if timed_out := task.cancel():
            _abandoned_tasks.add(task)  # A loop holds its tasks only weakly.
            task.add_done_callback(_forget_task)
    if timed_out:
        raise TimeoutError
    return task.result()


def _forget_task(task: asyncio.Future[Any]) -> None:
    _abandoned_tasks.discard(task)
    if not task.cancelled():
        task.exception()  # Marks it as seen, or asyncio would log it.
