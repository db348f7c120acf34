"""One implementation for sync and async callers, and the threads and the loop behind it.

Logic that may have to wait is written once, as a coroutine that does all its waiting through a
`Mode`. An async caller awaits it with `ASYNC`. A sync caller passes `SYNC`, which blocks instead
of suspending, so `run_sync` runs the coroutine to its end in one step with no event loop.
"""

import asyncio
import contextvars
import inspect
import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from concurrent import futures
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from .process import ForkSafeLock, after_fork

T = TypeVar("T")

MOST_THREADS = 512
"""The most threads that one function ever has."""

_IDLE_SECONDS = 2.0


class Mode(ABC):
    """How to wait. Every method raises `TimeoutError` past its `timeout`, which is in seconds.

    If the awaited code raises `asyncio.CancelledError` though the caller was not cancelled, the
    caller gets `concurrent.futures.CancelledError`, which is an ordinary exception.
    """

    @abstractmethod
    async def wait(self, awaitable: Awaitable[T], timeout: float | None = None) -> T:
        """Wait for an awaitable that user code returned. A timeout cancels it."""

    @abstractmethod
    async def result(self, future: futures.Future[T], timeout: float | None = None) -> T:
        """Wait for a future, with no thread. The future is never cancelled."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None:
        """Pause the caller."""

    @abstractmethod
    def needs_thread(self, timeout: float | None) -> bool:
        """Whether sync code that may be slow has to leave the caller's thread."""

    async def call(self, fn: Callable[..., Any], *args: Any, timeout: float | None = None) -> Any:
        """Call sync or async code that may be slow."""
        deadline = None if timeout is None else time.monotonic() + timeout
        if is_kind(inspect.iscoroutinefunction, fn) or not self.needs_thread(timeout):
            returned = fn(*args)
        else:
            returned = await self.in_thread(fn, *args, timeout=timeout)
        if inspect.isawaitable(returned):
            return await self.wait(returned, seconds_until(deadline))
        return returned

    async def in_thread(
        self,
        fn: Callable[..., Any],
        *args: Any,
        timeout: float | None = None,
        pool_of: object = None,
    ) -> Any:
        """Call a sync function on a thread. If the wait ends first, a queued call never starts."""
        future = in_thread(fn, *args, pool_of=pool_of)
        try:
            return await self.result(future, timeout)
        finally:
            future.cancel()


class _Async(Mode):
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
            # Not `asyncio.wrap_future`, which would cancel a future that others may share.
            loop = asyncio.get_running_loop()
            done = loop.create_future()

            def wake() -> None:
                if not done.done():
                    done.set_result(None)

            def wake_from_thread(_: object) -> None:
                with suppress(RuntimeError):  # The caller's loop has closed.
                    loop.call_soon_threadsafe(wake)

            future.add_done_callback(wake_from_thread)
            timer = None if timeout is None else loop.call_later(timeout, wake)
            try:
                await done
            finally:
                if timer is not None:
                    timer.cancel()
        return _result(future, 0)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def needs_thread(self, timeout: float | None) -> bool:
        return timeout is not None or threads_can_wake_loop()


class _Sync(Mode):
    async def wait(self, awaitable: Awaitable[T], timeout: float | None = None) -> T:
        background = _shared_loop()
        if threading.current_thread() is background.thread:
            discard(awaitable)
            raise RuntimeError("inside async code, await ascore(), adecide() or arun()")
        future = background.spawn(ASYNC.wait(awaitable))
        try:
            return future.result(timeout)
        finally:
            future.cancel()

    async def result(self, future: futures.Future[T], timeout: float | None = None) -> T:
        return _result(future, timeout)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def needs_thread(self, timeout: float | None) -> bool:
        return timeout is not None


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


def discard(awaitable: object) -> None:
    """Close a coroutine that will never be awaited, which Python would otherwise warn of."""
    if isinstance(awaitable, Coroutine):
        awaitable.close()


def _result(future: futures.Future[T], timeout: float | None) -> T:
    try:
        return future.result(timeout)
    except asyncio.CancelledError as error:
        raise futures.CancelledError(*error.args) from error


_tasks: set[asyncio.Future[Any]] = set()  # An event loop holds its tasks only weakly.


def start_task(awaitable: Awaitable[T]) -> asyncio.Future[T]:
    """A task that runs to its end whether or not anything waits for it."""
    task = asyncio.ensure_future(awaitable)
    _tasks.add(task)
    task.add_done_callback(_forget_task)
    return task


def _forget_task(task: asyncio.Future[Any]) -> None:
    _tasks.discard(task)
    if not task.cancelled():
        task.exception()  # Marks it as seen, or asyncio would log it.


def uncancellable(coroutine: Coroutine[Any, Any, T], mode: Mode) -> Awaitable[T]:
    """Cancelling the caller stops only its wait for `coroutine`."""
    return asyncio.shield(start_task(coroutine)) if mode is ASYNC else coroutine


async def _within(awaitable: Awaitable[T], timeout: float) -> T:
    """Unlike `asyncio.timeout`, this does not wait for code that ignores its cancellation."""
    task = start_task(awaitable)
    try:
        await asyncio.wait([task], timeout=timeout)
    finally:
        timed_out = task.cancel()
    if timed_out:
        raise TimeoutError
    return task.result()


class BackgroundLoop:
    """An event loop on a daemon thread of its own. It lasts as long as the process."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self._run, name="rubricgate-loop", daemon=True)
        self.thread.start()

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> futures.Future[T]:
        """Start a coroutine with the caller's context variables. Cancel the future to stop it."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def _run(self) -> None:
        while True:
            # asyncio lets these out of the loop, but has also given them to the task's awaiter.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()


_lock = ForkSafeLock()
_loops: list[BackgroundLoop] = []
after_fork(_loops.clear)


def _shared_loop() -> BackgroundLoop:
    """Always the same one, since async clients tie their connections to the loop that made them."""
    with _lock:
        if not _loops:
            _loops.append(BackgroundLoop())
        return _loops[0]


def spawn(coroutine: Coroutine[Any, Any, T]) -> futures.Future[T]:
    """Start a coroutine on the shared background loop. Cancel the future to stop it."""
    return _shared_loop().spawn(coroutine)


class _Pool:
    """The daemon threads of one function, so that no function holds up another.

    `ThreadPoolExecutor` would keep the process from ending while a check, a judge or a database
    hangs, and takes no work once the main thread has ended, when queued calls are still scored.
    """

    def __init__(self, key: object) -> None:
        self._key = key
        self._jobs: queue.SimpleQueue[tuple[futures.Future[Any], Callable[[], Any]]]
        self._jobs = queue.SimpleQueue()
        self._threads = self._unfinished = 0

    def submit(self, future: futures.Future[Any], job: Callable[[], Any], limit: int) -> None:
        if self._threads <= self._unfinished and self._threads < limit:
            try:
                threading.Thread(target=self._work, name="rubricgate-worker", daemon=True).start()
                self._threads += 1
            except RuntimeError:  # The system allows no more threads.
                if not self._threads:
                    raise
        self._unfinished += 1
        self._jobs.put((future, job))

    def _work(self) -> None:
        while True:
            try:
                _run(*self._jobs.get(timeout=_IDLE_SECONDS))
                with _lock:
                    self._unfinished -= 1
            except queue.Empty:
                with _lock:
                    if self._threads > self._unfinished:
                        self._threads -= 1
                        if not self._threads:
                            _pools.pop(self._key, None)
                        return


_pools: dict[object, _Pool] = {}
after_fork(_pools.clear)


def in_thread(
    fn: Callable[..., T], *args: Any, limit: int = MOST_THREADS, pool_of: object = None
) -> futures.Future[T]:
    """Call `fn(*args)` on a daemon thread, with the caller's context variables.

    Args:
        fn: A sync function.
        args: Its arguments.
        limit: The call is queued while the function has this many threads at work.
        pool_of: The function whose threads to use, if `fn` only wraps it.
    """
    key = fn if pool_of is None else pool_of
    while isinstance(key, partial):
        key = key.func
    # By its code, which the closures of one function share, though each call may make its own.
    key = getattr(key, "__code__", type(key))
    job = partial(contextvars.copy_context().run, fn, *args)
    future = futures.Future[T]()
    try:
        with _lock:
            if key not in _pools:
                _pools[key] = _Pool(key)
            _pools[key].submit(future, job, limit)
    except RuntimeError:
        if threading.main_thread().is_alive():
            raise
        _run(future, job)  # Python starts no thread while it shuts down.
    return future


def _run(future: futures.Future[Any], job: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(job())
        except StopIteration as error:  # It cannot pass through a coroutine.
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)
