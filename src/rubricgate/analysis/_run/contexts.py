"""Notes the context that each attempt of a call was scored with, which a decision does not keep."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from typing import Any

from ..._base import is_kind
from ..._gating import current_context


class AttemptContexts:
    """An attempt's context is final once the next attempt begins, or the call ends."""

    def __init__(self) -> None:
        self._inside_call: Context | None = None
        self._finished: list[Mapping[str, Any]] = []

    def begin_attempt(self) -> None:
        if self._inside_call is None:
            self._inside_call = copy_context()
        else:
            self._finished.append(self._latest())

    def all(self) -> list[Mapping[str, Any]]:
        """One context for each attempt, in order."""
        return [*self._finished, self._latest()]

    def _latest(self) -> Mapping[str, Any]:
        return (self._inside_call and self._inside_call.run(current_context)) or {}


_CURRENT = ContextVar[AttemptContexts]("rubricgate.run")


@contextmanager
def attempt_contexts() -> Iterator[AttemptContexts]:
    """Collect the contexts of the call that is made inside the block."""
    token = _CURRENT.set(contexts := AttemptContexts())
    try:
        yield contexts
    finally:
        _CURRENT.reset(token)


def marking_attempts(function: Any) -> Callable[..., Any]:
    """Wrap an agent or a fallback, so that each call of it begins an attempt."""

    def sync(*args: Any, **kwargs: Any) -> Any:
        _CURRENT.get().begin_attempt()
        return function(*args, **kwargs)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await sync(*args, **kwargs)

    wrapper = awaited if is_kind(inspect.iscoroutinefunction, function) else sync
    return functools.update_wrapper(wrapper, function, updated=())
