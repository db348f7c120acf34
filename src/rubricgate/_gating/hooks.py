"""Calling hooks, and other work that a cancellation must not undo."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from .._base import ASYNC, SYNC, Adaptive, Mode, Started, run_sync
from .decision import Decision
from .log import warn

T = TypeVar("T")

# An event loop keeps only weak references to its tasks.
_unfinished: set[asyncio.Task[Any]] = set()


def start_task(coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task that runs to its end whether or not anything waits for it."""
    task = asyncio.ensure_future(coroutine)
    _unfinished.add(task)
    task.add_done_callback(_unfinished.discard)
    return task


def is_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def uncancellable(coroutine: Coroutine[Any, Any, T], mode: Mode) -> Awaitable[T]:
    """Cancelling the caller stops only its wait for `coroutine`."""
    return asyncio.shield(start_task(coroutine)) if mode is ASYNC else coroutine


class Hook:
    """One of a gate's hooks. A fault in it is logged, and changes nothing."""

    def __init__(self, fn: Callable[[Decision], Any]) -> None:
        self._fn = fn
        self._adaptive = Adaptive(fn)

    def start(self, decision: Decision, mode: Mode) -> Awaitable[None] | None:
        """Begin at once. Gives something to await if an async caller's hook has not finished."""
        try:
            returned = self._fn(decision) if mode is SYNC else self._adaptive.start(decision)
        except Exception as error:
            self._warn(decision, error)
            return None
        if returned is None or not (isinstance(returned, Started) or inspect.isawaitable(returned)):
            return None
        finishing = self._finish(returned, decision, mode)
        return run_sync(finishing) if mode is SYNC else uncancellable(finishing, mode)

    async def _finish(self, returned: Any, decision: Decision, mode: Mode) -> None:
        try:
            if isinstance(returned, Started):
                returned = await mode.result(returned)
            if inspect.isawaitable(returned):
                await mode.wait(returned)
        except Exception as error:
            self._warn(decision, error)

    def _warn(self, decision: Decision, error: Exception) -> None:
        hook = getattr(self._fn, "__qualname__", type(self._fn).__qualname__)
        warn("rubricgate.hook_failed", id=decision.id, hook=hook, error=type(error).__name__)
