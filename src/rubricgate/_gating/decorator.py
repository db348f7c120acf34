"""Drives the loop by calling a Python function: `@gate`, `run` and `arun`."""

import inspect
import warnings
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from functools import partial
from typing import Any

from .._base import ASYNC, SYNC, Mode, is_kind, run_sync
from . import runner
from .call import Call
from .decision import Decision
from .parameters import GATED_BY, Args, Kwargs, Parameters, wrapping
from .runner import Unscored
from .settings import ChooseSettings
from .streams import Collector, Held, areplay, hold, replay
from .streams.passing import passing_through


class GatedFunction:
    def __init__(self, choose: ChooseSettings, fn: Callable[..., Any]) -> None:
        self._choose, self._fn = choose, fn
        self._parameters = Parameters(fn)
        self._wraps_a_gate = hasattr(fn, GATED_BY)

    async def decide(self, args: Args, kwargs: Kwargs, mode: Mode) -> Decision:
        call = self._begin(args, kwargs)
        decision = await runner.run(call, partial(self._attempt, call, args, kwargs, mode), mode)
        assert isinstance(decision, Decision)
        return decision

    async def answer(
        self, args: Args, kwargs: Kwargs, mode: Mode, is_generator: bool = False
    ) -> Any:
        """What the caller gets, as a stream again if the function returned one."""
        call = self._begin(args, kwargs)
        produce = partial(self._attempt, call, args, kwargs, mode, not call.settings.shadow)
        decision = await runner.run(call, produce, mode)
        if isinstance(decision, Unscored):
            return passing_through(decision.reply, call)
        output = decision.unwrap()
        if is_generator:
            return replay(output) if mode is SYNC else areplay(output)
        for attempt in decision.attempts:
            if type(attempt.output) is Held and not attempt.from_fallback:
                return areplay(output) if attempt.output.is_async else replay(output)
        return output

    def _begin(self, args: Args, kwargs: Kwargs) -> Call:
        context = self._parameters.context(args, kwargs)
        call = Call(self._choose(context), context)
        if self._wraps_a_gate:
            call.is_shared_inward = True
        return call

    async def _attempt(
        self, call: Call, args: Args, kwargs: Kwargs, mode: Mode, holds_streams: bool = True
    ) -> Any:
        feedback = None if call.retry is None else call.retry.feedback
        if feedback is not None and self._parameters.takes_feedback:
            args, kwargs = self._parameters.with_feedback(args, kwargs, feedback)
            call.feedback_was_read = True
        returned = self._fn(*args, **kwargs)
        if type(returned) is not str:
            returned = await _finished(call, returned, mode, holds_streams)
        if feedback is not None and not call.feedback_was_read:
            warnings.warn(
                f"{getattr(self._fn, '__qualname__', 'a gated function')} was retried without its "
                "feedback. Give it a parameter `feedback=None`, read current_attempt(), "
                "or choose Retry(feedback=False)",
                stacklevel=1,
            )
        return returned


async def _finished(call: Call, returned: Any, mode: Mode, holds_streams: bool) -> Any:
    if inspect.isawaitable(returned):
        if mode is SYNC:
            getattr(returned, "close", bool)()  # Spares a "never awaited" warning.
            raise TypeError(
                "a function called without `await` returned an awaitable; "
                "gate an `async def` that awaits it, or use `await gate.arun(...)`"
            )
        returned = await returned
    if not isinstance(returned, Iterator | AsyncIterator):
        return returned
    if not holds_streams:
        return Unscored(returned)
    settings = call.settings
    return await hold(returned, Collector(settings.extract, settings.rubric.max_chars), mode)


def decorate(gate: object, choose: ChooseSettings, fn: Any) -> Any:
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(decorate(gate, choose, fn.__func__))
    gated = GatedFunction(choose, fn)

    def function(*args: Any, **kwargs: Any) -> Any:
        return run_sync(gated.answer(args, kwargs, SYNC))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await gated.answer(args, kwargs, ASYNC)

    def generator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        yield from run_sync(gated.answer(args, kwargs, SYNC, is_generator=True))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with aclosing(await gated.answer(args, kwargs, ASYNC, is_generator=True)) as chunks:
            async for chunk in chunks:
                yield chunk

    wrappers: dict[Callable[[Any], bool], Any] = {
        inspect.iscoroutinefunction: coroutine,
        inspect.isgeneratorfunction: generator,
        inspect.isasyncgenfunction: async_generator,
    }
    wrapper = wrapping(next((w for test, w in wrappers.items() if is_kind(test, fn)), function), fn)
    setattr(wrapper, GATED_BY, (gate, wrapper))
    return wrapper


def undecorated(gate: object, fn: Any) -> Any:
    """`fn` without this gate's own decorator, so that `gate.run` does not gate it twice."""
    inner: Any = fn.__func__ if inspect.ismethod(fn) else fn
    if getattr(inner, GATED_BY, None) != (gate, inner):
        return fn
    return inner.__wrapped__ if inner is fn else inner.__wrapped__.__get__(fn.__self__)
