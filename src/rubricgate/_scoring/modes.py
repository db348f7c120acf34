"""One implementation for sync and async callers.

Logic that may have to wait is written once, as a coroutine that does all its waiting through a
`Mode`. An async caller awaits it with `ASYNC`. A sync caller passes `SYNC`, which blocks instead
of suspending, so `finish` runs the coroutine to its end in one step with no event loop.
"""

import asyncio
import contextvars
import inspect
import os
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from functools import cache, partial
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Mode(Protocol):
    async def wait(self, awaitable: Awaitable[T]) -> T:
        """Wait for an awaitable that user code returned."""

    async def call(self, fn: Callable[..., Any], *args: Any, timeout: float | None = None) -> Any:
        """Call sync or async code that may be slow. Raises `TimeoutError` past the timeout."""

    async def sleep(self, seconds: float) -> None: ...


class _Async:
    async def wait(self, awaitable: Awaitable[T]) -> T:
        return await awaitable

    async def call(self, fn: Callable[..., Any], *args: Any, timeout: float | None = None) -> Any:
        async with asyncio.timeout(timeout):
            if is_kind(inspect.iscoroutinefunction, fn):
                return await fn(*args)
            returned = await asyncio.wrap_future(_in_thread(fn, *args))
            return await returned if inspect.isawaitable(returned) else returned

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class _Sync:
    async def wait(self, awaitable: Awaitable[T]) -> T:
        return _on_background_loop(awaitable, None)

    async def call(self, fn: Callable[..., Any], *args: Any, timeout: float | None = None) -> Any:
        inline = timeout is None or is_kind(inspect.iscoroutinefunction, fn)
        returned = fn(*args) if inline else _in_thread(fn, *args).result(timeout)
        return _on_background_loop(returned, timeout) if inspect.isawaitable(returned) else returned

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


ASYNC: Mode = _Async()
SYNC: Mode = _Sync()


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that was given `SYNC`."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        value: T = done.value
        return value
    coroutine.close()
    raise RuntimeError("a sync call tried to suspend")


def is_kind(test: Callable[[Any], bool], fn: object) -> bool:
    """Apply an `inspect.is...function` test to a function, a partial or a callable object."""
    while isinstance(fn, partial):
        fn = fn.func
    return test(fn) or test(type(fn).__call__)


def _in_thread(fn: Callable[..., T], *args: Any) -> Future[T]:
    # Not a pool: a call that hangs must neither starve later ones nor keep the process alive.
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(fn(*args))
        except StopIteration as error:  # An asyncio future refuses it and would never resolve.
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return future


_LOOP_THREAD = "rubricgate-loop"
_loop_lock = threading.Lock()


def background_loop() -> asyncio.AbstractEventLoop:
    """One lasting loop, since async clients tie their connections to the loop that made them."""
    with _loop_lock:
        return _background_loop()


@cache
def _background_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_LOOP_THREAD, daemon=True).start()
    return loop


def _forget_loop() -> None:
    global _loop_lock
    _loop_lock = threading.Lock()
    _background_loop.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_loop)


def _on_background_loop(awaitable: Awaitable[T], timeout: float | None) -> T:
    if threading.current_thread().name == _LOOP_THREAD:
        raise RuntimeError("inside async code, await ascore(), adecide() or arun()")
    outcome: Future[T] = Future()

    async def work() -> None:
        try:
            outcome.set_result(await awaitable)
        except BaseException as error:  # Left to the loop, a KeyboardInterrupt would stop it.
            outcome.set_exception(error)

    task = asyncio.run_coroutine_threadsafe(work(), background_loop())
    try:
        return outcome.result(timeout)
    finally:
        task.cancel()
