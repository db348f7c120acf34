"""One implementation for sync and async callers, on threads, loops and locks that survive a fork.

Logic that may have to wait is written once, as a coroutine that does all its waiting through a
`Mode`. An async caller awaits it with `ASYNC`. A sync caller passes `SYNC`, which blocks instead
of suspending, so `run_sync` runs the coroutine to its end in one step with no event loop.
"""

import asyncio
import contextvars
import inspect
import logging  # noqa: F401  Its fork hook takes a lock that imports need, so ours must run first.
import os
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

T = TypeVar("T")

_MAX_THREADS = 512  # For each function.
_IDLE_SECONDS = 2.0
_MAX_FORK_DELAY = 30.0


@dataclass(frozen=True, slots=True)
class Mode:
    """How to wait. Every method raises `TimeoutError` past its `timeout`, which is in seconds.

    If the awaited code raises `asyncio.CancelledError` though the caller was not cancelled, the
    caller gets `concurrent.futures.CancelledError`, which is an ordinary exception.
    """

    is_async: bool

    async def wait(self, awaitable: Awaitable[T], timeout: float | None = None) -> T:
        """Wait for an awaitable that user code returned. A timeout cancels it."""
        if not self.is_async:
            return _wait_in_background(awaitable, timeout)
        try:
            return await (awaitable if timeout is None else _within(awaitable, timeout))
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) is None or task.cancelling():
                raise
            raise futures.CancelledError(*error.args) from error

    async def result(self, future: futures.Future[T], timeout: float | None = None) -> T:
        """Wait for a future, with no thread. The future is never cancelled."""
        if self.is_async and not future.done() and threads_can_wake_loop():
            await _until_done(future, timeout)
            timeout = 0
        try:
            return future.result(timeout)
        except asyncio.CancelledError as error:
            raise futures.CancelledError(*error.args) from error

    async def sleep(self, seconds: float) -> None:
        if self.is_async:
            await asyncio.sleep(seconds)
        else:
            time.sleep(seconds)

    def needs_thread(self, timeout: float | None) -> bool:
        """Whether sync code that may be slow has to leave the caller's thread."""
        return timeout is not None or (self.is_async and threads_can_wake_loop())

    async def call(self, fn: Callable[..., Any], *args: Any, timeout: float | None = None) -> Any:
        """Call sync or async code that may be slow."""
        deadline = None if timeout is None else time.monotonic() + timeout
        if is_kind(inspect.iscoroutinefunction, fn) or not self.needs_thread(timeout):
            returned = fn(*args)
        else:
            returned = await self.own_result(in_thread(fn, *args), timeout)
        if inspect.isawaitable(returned):
            return await self.wait(returned, seconds_until(deadline))
        return returned

    async def own_result(self, future: futures.Future[T], timeout: float | None) -> T:
        """`result`, for work that nobody else needs. If the wait ends first, it is cancelled."""
        try:
            return await self.result(future, timeout)
        finally:
            future.cancel()


ASYNC = Mode(is_async=True)
SYNC = Mode(is_async=False)


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a `coroutine` that was given `SYNC`, with no event loop, and return its result."""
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


async def _until_done(future: futures.Future[Any], timeout: float | None) -> None:
    # Not `asyncio.wrap_future`, which would cancel a future that others may share.
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The caller's loop has closed.
            loop.call_soon_threadsafe(done.set)

    future.add_done_callback(wake)
    timer = None if timeout is None else loop.call_later(timeout, done.set)
    try:
        await done.wait()
    finally:
        if timer is not None:
            timer.cancel()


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


# A child process has only the thread that forked. A lock that another thread held stays locked
# there for ever, and a module that another thread was importing stays half imported.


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
    return cache(delaying_forks()(load))


def _wait_for_imports() -> None:
    forking = {threading.get_ident()}
    _changed.acquire()
    _changed.wait_for(lambda: forking.issuperset(_delaying_threads), _MAX_FORK_DELAY)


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


class BackgroundLoop:
    """An event loop on a daemon thread of its own. It lasts as long as the process."""

    def __init__(self, name: str = "rubricgate-loop") -> None:
        self._loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self._run, name=name, daemon=True)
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
_loops: dict[str, BackgroundLoop] = {}
after_fork(_loops.clear)


def shared_loop(name: str = "rubricgate-loop") -> BackgroundLoop:
    """One loop for each name, since async clients tie connections to the loop that made them."""
    with _lock:
        if name not in _loops:
            _loops[name] = BackgroundLoop(name)
        return _loops[name]


def _wait_in_background(awaitable: Awaitable[T], timeout: float | None) -> T:
    if threading.current_thread() is shared_loop().thread:
        discard(awaitable)
        raise RuntimeError("inside async code, await ascore(), adecide() or arun()")
    future = spawn(ASYNC.wait(awaitable))
    try:
        return future.result(timeout)
    finally:
        future.cancel()


def spawn(coroutine: Coroutine[Any, Any, T]) -> futures.Future[T]:
    """Start a coroutine on the shared background loop. Cancel the future to stop it."""
    return shared_loop().spawn(coroutine)


class _Pool:
    """The daemon threads of one function, so that no function holds up another.

    `ThreadPoolExecutor` would keep the process alive while a check, a judge or a database hangs.
    It also refuses work once the main thread has ended, when background calls are still scored.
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
    fn: Callable[..., T], *args: Any, limit: int = _MAX_THREADS, pool_of: object = None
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
    # Keyed by its code, so that all the closures of one function share a pool.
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


def succeed(future: futures.Future[T], result: T) -> None:
    """Does nothing to a future that is done or cancelled."""
    with suppress(futures.InvalidStateError):
        future.set_result(result)


def fail(future: futures.Future[Any], error: BaseException) -> None:
    """Does nothing to a future that is done or cancelled."""
    with suppress(futures.InvalidStateError):
        future.set_exception(error)
