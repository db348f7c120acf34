"""Two things that LangChain does not tell a callback handler, read from the calling frames."""

import inspect
import sys
from collections.abc import Callable, Coroutine
from functools import partial
from types import FrameType
from typing import Any

from ..._scoring.modes import ASYNC, SYNC, finish

_DISPATCHER = "langchain_core.callbacks.manager"
_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


def is_streamed() -> bool:
    """Whether the run whose start is being announced hands out its output as it goes.

    Such a run is started by a generator. So is every graph's, but `invoke` reads that to its end.
    """
    frame: FrameType | None = sys._getframe()
    while frame is not None and _module(frame) != _DISPATCHER:
        frame = frame.f_back
    while frame is not None and _module(frame) == _DISPATCHER:
        frame = frame.f_back
    if frame is None or not frame.f_code.co_flags & _GENERATOR:
        return False
    reader = frame.f_back
    return not (
        reader is not None
        and _module(reader).startswith("langgraph.pregel")
        and reader.f_code.co_name in ("invoke", "ainvoke")
    )


class in_either_mode:
    """Makes `method(self, mode, ...)` an async hook in async runs, and else a sync one.

    A hook that is always sync would block the event loop while a judge or a person answers.
    One that is always async has its exception dropped by sync runs, which lets the output through.
    """

    def __init__(self, method: Callable[..., Coroutine[Any, Any, None]]) -> None:
        self._method = method

    def __get__(self, handler: Any, owner: type | None = None) -> Any:
        caller = sys._getframe(1)
        is_async = _module(caller) == _DISPATCHER and caller.f_code.co_flags & inspect.CO_COROUTINE
        return partial(self._awaited if is_async else self._called, handler)

    async def _awaited(self, handler: Any, output: Any, **run: Any) -> None:
        await self._method(handler, ASYNC, output, run)

    def _called(self, handler: Any, output: Any, **run: Any) -> None:
        finish(self._method(handler, SYNC, output, run))


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
