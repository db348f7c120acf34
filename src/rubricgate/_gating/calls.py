"""Drives an episode by calling a Python function: the decorator, `run` and `arun`."""

import functools
import inspect
import time
import warnings
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any

from .._scoring.context import Context
from .._scoring.modes import ASYNC, SYNC, Mode, finish, is_kind
from .decision import Decision
from .episode import Episode
from .scope import CURRENT, SCOPE, UNSCOPED, CurrentAttempt
from .shortcut import Shortcut, shortcut_for
from .streams import Collector, Held, areplay, hold, replay

if TYPE_CHECKING:
    from .gate import Gate

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Callee:
    """A function, with what is needed to name its arguments and hand it feedback."""

    def __init__(self, gate: "Gate", fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise TypeError(
                f"a gate wraps a function, not {type(fn).__name__}. For a pydantic-ai agent use "
                "GateCapability(gate), for LangChain GatedRunnable(runnable, gate), "
                "and for an output gate.decide(output)"
            )
        self.gate, self.fn = gate, fn
        try:
            parameters = list(inspect.signature(fn).parameters.values())
        except ValueError:
            parameters = []  # Some built-ins publish no signature.
        self._names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._takes_feedback = any(
            p.name == "feedback" and p.default is None and p.kind is not p.POSITIONAL_ONLY
            for p in parameters
        )
        if self._takes_feedback:
            del self._defaults["feedback"]

    def context(self, args: Args, kwargs: Kwargs) -> Context:
        context = Context(self._defaults)
        for index, name in enumerate(self._names[: len(args)]):
            context[name] = args[index]
        if kwargs:
            context.update(kwargs)
        if self._rest is not None:
            context[self._rest] = args[len(self._names) :]
        return context

    def run(self, args: Args, kwargs: Kwargs, mode: Mode) -> Coroutine[Any, Any, Decision]:
        episode = Episode(self.gate, self.context(args, kwargs))
        return episode._drive(functools.partial(self._attempt, args, kwargs, mode), mode)

    async def call(self, args: Args, kwargs: Kwargs, mode: Mode, shortcut: Shortcut | None) -> Any:
        """Like `run`, for a caller who wants only the output."""
        if shortcut is None or SCOPE.get() is not UNSCOPED:
            return _returned(await self.run(args, kwargs, mode))
        context, began, rubric = self.context(args, kwargs), time.monotonic(), self.gate.rubric
        token = CURRENT.set(CurrentAttempt(1))
        try:
            output = self.fn(*args, **kwargs)
            if type(output) is not str:
                output = await self._finished(output, mode)
        finally:
            CURRENT.reset(token)
        checked = None
        if type(output) is str and len(output) <= rubric.max_chars:
            checked = rubric._scorer.run_checks(output, context)
            if shortcut.accepts(checked[0]):
                if (room := shortcut.publish(began)) is not None:
                    await mode.wait(room)
                return output
        episode = Episode(self.gate, context, began=began)
        decision = await episode._submit(output, mode, checked=checked)
        produce = functools.partial(self._attempt, args, kwargs, mode)
        return _returned(await episode._drive(produce, mode, decision))

    async def _attempt(
        self, args: Args, kwargs: Kwargs, mode: Mode, current: CurrentAttempt
    ) -> Any:
        if current.feedback is not None and self._takes_feedback:
            args, kwargs = self._with_feedback(args, kwargs, current.feedback)
        returned = self.fn(*args, **kwargs)
        if type(returned) is not str:
            returned = await self._finished(returned, mode)
        if current.feedback is not None and not (self._takes_feedback or current._was_read):
            warnings.warn(
                f"{getattr(self.fn, '__qualname__', 'a gated function')} was retried without its "
                "feedback. Give it a parameter `feedback=None`, read current_attempt(), "
                "or choose Retry(feedback=False)",
                stacklevel=1,
            )
        return returned

    async def _finished(self, returned: Any, mode: Mode) -> Any:
        if inspect.isawaitable(returned):
            if mode is SYNC:
                getattr(returned, "close", bool)()  # Spares a "never awaited" warning.
                raise TypeError(
                    "a function called without `await` returned an awaitable; "
                    "gate an `async def` that awaits it, or use `await gate.arun(...)`"
                )
            returned = await returned
        if isinstance(returned, Iterator | AsyncIterator):
            return await hold(
                returned, Collector(self.gate.extract, self.gate.rubric.max_chars), mode
            )
        return returned

    def _with_feedback(self, args: Args, kwargs: Kwargs, feedback: str) -> tuple[Args, Kwargs]:
        if "feedback" not in self._names[: len(args)]:
            return args, kwargs | {"feedback": feedback}
        index = self._names.index("feedback")
        return (*args[:index], feedback, *args[index + 1 :]), kwargs


def decorate(gate: "Gate", fn: Any) -> Any:
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(decorate(gate, fn.__func__))
    callee, shortcut = Callee(gate, fn), shortcut_for(gate)

    def function(*args: Any, **kwargs: Any) -> Any:
        return finish(callee.call(args, kwargs, SYNC, shortcut))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await callee.call(args, kwargs, ASYNC, shortcut)

    def generator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        yield from replay(finish(callee.run(args, kwargs, SYNC)).unwrap())

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        for chunk in replay((await callee.run(args, kwargs, ASYNC)).unwrap()):
            yield chunk

    wrappers: dict[Callable[[Any], bool], Any] = {
        inspect.iscoroutinefunction: coroutine,
        inspect.isgeneratorfunction: generator,
        inspect.isasyncgenfunction: async_generator,
    }
    wrapper: Any = next((w for test, w in wrappers.items() if is_kind(test, fn)), function)
    functools.update_wrapper(wrapper, fn, updated=("__dict__",) if inspect.isroutine(fn) else ())
    wrapper._gated = (gate, wrapper)
    return wrapper


def undecorated(gate: "Gate", fn: Any) -> Any:
    """`fn` without this gate's own decorator, so that `gate.run` does not gate it twice."""
    inner: Any = fn.__func__ if inspect.ismethod(fn) else fn
    if getattr(inner, "_gated", None) != (gate, inner):
        return fn
    return inner.__wrapped__ if inner is fn else inner.__wrapped__.__get__(fn.__self__)


def _returned(decision: Decision) -> Any:
    """The output, as a stream again if the function returned one."""
    output = decision.unwrap()
    for attempt in decision.attempts:
        if type(attempt.output) is Held:
            return areplay(output) if attempt.output.is_async else replay(output)
    return output
