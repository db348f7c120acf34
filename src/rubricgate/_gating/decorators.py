"""The decorators, in this order: `@gate`, `@gate.live` and `@gate.before`."""

import functools
import inspect
import re
import typing
import warnings
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeAlias

from .._base.concurrency import ASYNC, SYNC, Mode, discard, is_kind, run_sync
from .._base.values import adaptable, to_plain, to_type
from .._conversation.context import Context, chat_context
from .._replies.streams import areplay, hold, replay
from .._replies.turn import HeldStream
from . import runner
from .call import Call, Caller, current_context
from .decision import Decision, Rejected, is_rewritten
from .escalation import claim
from .live import END, LiveStream, shadow_stream, watched_criteria
from .runner import Unscored
from .settings import SettingsSource

Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]

GATED_BY = "_rubricgate_gated_by"
"""The attribute that holds a wrapper's gate and the wrapper itself."""

_GATED_TOOL = "_rubricgate_gated_tool"
_MAX_EDITS = 5

# The gated tool that is about to be called, and the gates around it that must see its edits.
_OUTER_GATES = ContextVar[tuple[object, Sequence[SettingsSource]]](
    "rubricgate.outer_gates", default=(None, ())
)


class Parameters:
    """Turns a function's arguments into a context, and passes it feedback."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise TypeError(
                f"a gate wraps a function, not {type(fn).__name__}. For a pydantic-ai agent use "
                "GateCapability(gate), for LangChain GatedRunnable(runnable, gate), "
                "and for an output gate.decide(output)"
            )
        try:
            parameters = list(inspect.signature(fn).parameters.values())
        except ValueError:
            parameters = []  # Some built-ins publish no signature.
        self._names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.takes_feedback = any(
            p.name == "feedback" and p.default is None and p.kind is not p.POSITIONAL_ONLY
            for p in parameters
        )
        if self.takes_feedback:
            del self._defaults["feedback"]

    def context(self, args: Args, kwargs: Kwargs) -> Context:
        context = Context(self._defaults)
        for name, value in zip(self._names, args):  # noqa: B905 (the lengths differ)
            context[name] = value
        if kwargs:
            context.update(kwargs)
        if self._rest is not None:
            context[self._rest] = args[len(self._names) :]
        return context

    def with_feedback(self, args: Args, kwargs: Kwargs, feedback: str) -> tuple[Args, Kwargs]:
        if "feedback" not in self._names[: len(args)]:
            return args, kwargs | {"feedback": feedback}
        index = self._names.index("feedback")
        return (*args[:index], feedback, *args[index + 1 :]), kwargs


def _with_metadata_of(wrapper: Any, fn: Any) -> Any:
    """Give `wrapper` the name, docstring and signature of `fn`."""
    # A callable object's attributes are its own state, and a copy of them would go stale.
    updated = ("__dict__",) if inspect.isroutine(fn) else ()
    return functools.update_wrapper(wrapper, fn, updated=updated)


class GatedFunction:
    """A function whose return values are the attempts of a call."""

    def __init__(self, source: SettingsSource, fn: Callable[..., Any]) -> None:
        self._source, self._fn = source, fn
        self._parameters = Parameters(fn)
        self._caller = Caller(function=fn, wraps_a_gate=hasattr(fn, GATED_BY))

    async def decide(self, args: Args, kwargs: Kwargs, mode: Mode) -> Decision:
        call = Call(self._source, self._parameters.context(args, kwargs), self._caller)
        decision = await runner.run(call, partial(self._attempt, call, args, kwargs, mode), mode)
        assert isinstance(decision, Decision)
        return decision

    async def answer(
        self, args: Args, kwargs: Kwargs, mode: Mode, is_generator: bool = False
    ) -> Any:
        """Return the output, as a stream if the function returned one."""
        call = Call(self._source, self._parameters.context(args, kwargs), self._caller)
        produce = partial(self._attempt, call, args, kwargs, mode, not call.settings.shadow)
        decision = await runner.run(call, produce, mode)
        if isinstance(decision, Unscored):
            return shadow_stream(decision.reply, call)
        output = decision.unwrap()
        if is_generator:
            return replay(output) if mode is SYNC else areplay(output)
        for attempt in decision.attempts:
            if type(attempt.output) is HeldStream and not attempt.from_fallback:
                return areplay(output) if attempt.output.is_async else replay(output)
        return output

    async def _attempt(
        self, call: Call, args: Args, kwargs: Kwargs, mode: Mode, holds_streams: bool = True
    ) -> Any:
        retry = call.retry
        if retry and retry.feedback is not None and self._parameters.takes_feedback:
            args, kwargs = self._parameters.with_feedback(args, kwargs, retry.feedback)
            retry.was_read = True
        returned = self._fn(*args, **kwargs)
        if type(returned) is not str:
            returned = await _read_to_end(call, returned, mode, holds_streams)
        if retry and retry.feedback is not None and not retry.was_read:
            warnings.warn(
                f"{getattr(self._fn, '__qualname__', 'a gated function')} was retried without its "
                "feedback. Give it a parameter `feedback=None`, read current_attempt(), "
                "or write Retry(feedback=False)",
                stacklevel=1,
            )
        return returned


async def _read_to_end(call: Call, returned: Any, mode: Mode, holds_streams: bool) -> Any:
    if inspect.isawaitable(returned):
        if mode is SYNC:
            discard(returned)
            raise TypeError(
                "a function called without `await` returned an awaitable; "
                "gate an `async def` that awaits it, or use `await gate.arun(...)`"
            )
        returned = await returned
    if not isinstance(returned, Iterator | AsyncIterator):
        return returned
    if not holds_streams:
        return Unscored(returned)
    return await hold(returned, call.settings.new_collector(), mode)


def decorate(gate: object, source: SettingsSource, fn: Any) -> Any:
    """`@gate`."""
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(decorate(gate, source, fn.__func__))
    wrapper = _wrapper_like(fn, GatedFunction(source, fn).answer)
    setattr(wrapper, GATED_BY, (gate, wrapper))
    return wrapper


def _wrapper_like(fn: Any, answer: Callable[[Args, Kwargs, Mode, bool], Any]) -> Any:
    """A function of the same kind as `fn` that gives `answer(args, kwargs, mode, is_generator)`."""

    def function(*args: Any, **kwargs: Any) -> Any:
        return run_sync(answer(args, kwargs, SYNC, False))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await answer(args, kwargs, ASYNC, False)

    def generator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        yield from run_sync(answer(args, kwargs, SYNC, True))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with aclosing(await answer(args, kwargs, ASYNC, True)) as chunks:
            async for chunk in chunks:
                yield chunk

    wrappers: dict[Callable[[Any], bool], Any] = {
        inspect.iscoroutinefunction: coroutine,
        inspect.isgeneratorfunction: generator,
        inspect.isasyncgenfunction: async_generator,
    }
    return _with_metadata_of(
        next((w for test, w in wrappers.items() if is_kind(test, fn)), function), fn
    )


def undecorated(gate: object, fn: Any) -> Any:
    """`fn` without this gate's own decorator, so that `gate.run` does not gate it twice."""
    inner: Any = fn.__func__ if inspect.ismethod(fn) else fn
    if getattr(inner, GATED_BY, None) != (gate, inner):
        return fn
    return inner.__wrapped__ if inner is fn else inner.__wrapped__.__get__(fn.__self__)


def decorate_live(source: SettingsSource, fn: Any) -> Any:
    """`@gate.live`."""
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(decorate_live(source, fn.__func__))
    parameters, caller = Parameters(fn), Caller(wraps_a_gate=hasattr(fn, GATED_BY))

    def begin(args: Args, kwargs: Kwargs, mode: Mode) -> LiveStream:
        call = Call(source, parameters.context(args, kwargs), caller)
        return LiveStream(call, fn(*args, **kwargs), watched_criteria(call.settings), mode)

    def generator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        stream = begin(args, kwargs, SYNC)
        try:
            while (chunk := run_sync(stream.next())) is not END:
                yield chunk
        finally:
            run_sync(stream.close())

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        stream = begin(args, kwargs, ASYNC)
        try:
            while (chunk := await stream.next()) is not END:
                yield chunk
        finally:
            await stream.close()

    wrapper = _with_metadata_of(async_generator if _is_async_generator(fn) else generator, fn)
    setattr(wrapper, GATED_BY, None)
    return wrapper


def _is_async_generator(fn: Any) -> bool:
    for candidate in (fn, inspect.unwrap(fn)):
        if is_kind(inspect.isasyncgenfunction, candidate):
            return True
        if is_kind(inspect.isgeneratorfunction, candidate):
            return False
    raise TypeError(
        "@gate.live wraps a generator of text chunks; write one that yields them, "
        "or use @gate for a function that returns its answer"
    )


# Parameters that a framework fills in. The model did not write them, and they may hold secrets.
_INJECTED = re.compile(
    r"(\w+\.)*(RunContext|RunContextWrapper|ToolContext|ToolRuntime|RunnableConfig)\b"
    r"|.*\bInjected[A-Z]\w+"
)


_STANDARD_KEYS = tuple(chat_context([]))


class Arguments:
    """A function's arguments as the dict that `@gate.before` scores and a reviewer edits."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._signature = inspect.signature(fn)
        parameters = self._signature.parameters.values()
        self._spread = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
        self._named = {p.name: p for p in parameters if p.name != self._spread}
        self._injected = {
            p.name
            for position, p in enumerate(parameters)
            if (position == 0 and p.name in ("self", "cls")) or _is_injected(p.annotation)
        }

    def by_name(self, args: Args, kwargs: Kwargs) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments to score, defaults included, and those that are only context."""
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        named = dict(bound.arguments)
        named |= named.pop(self._spread) if self._spread else {}
        injected = {name: named.pop(name) for name in self._injected}
        return named, injected

    def for_call(self, named: Mapping[str, Any]) -> tuple[Args, Kwargs]:
        bound = self._signature.bind_partial()
        bound.arguments.update({name: named[name] for name in self._named if name in named})
        bound.apply_defaults()
        others = {name: value for name, value in named.items() if name not in self._named}
        return bound.args, bound.kwargs | others

    def edited(self, original: Mapping[str, Any], edit: Any) -> dict[str, Any]:
        """A reviewer's edit with each value in its parameter's type. Raises if it does not fit."""
        if not isinstance(edit, Mapping):
            raise ValueError("an edit of arguments is a mapping of their names to values")
        for name in edit:
            if name in self._injected or not (name in self._named or self._spread):
                raise ValueError(f"the function has no argument {name!r}")
        if missing := [name for name in self._required if name not in edit]:
            raise ValueError(f"the argument {missing[0]!r} is missing")
        return {
            name: original[name]
            if name in original and (original[name] is value or to_plain(original[name]) == value)
            else to_type(value, self._types.get(name))
            for name, value in edit.items()
        }

    @cached_property
    def json_schema(self) -> dict[str, Any]:
        """What an edit must fit. A parameter whose type has no JSON form takes anything."""
        from pydantic import ConfigDict, Field, create_model

        fields: dict[str, Any] = {
            # Numbered, since a parameter's name may be one that pydantic keeps for itself.
            f"field_{index}": (
                self._types.get(name, Any),
                Field(... if name in self._required else None, alias=name),
            )
            for index, name in enumerate(self._named)
            if name not in self._injected
        }
        config = ConfigDict(extra="allow" if self._spread else "forbid")
        schema: dict[str, Any] = create_model(
            "Arguments", __config__=config, **fields
        ).model_json_schema()
        return schema

    @cached_property
    def _required(self) -> list[str]:
        return [
            name
            for name, p in self._named.items()
            if p.default is p.empty
            and p.kind is not p.VAR_POSITIONAL
            and name not in self._injected
        ]

    @cached_property
    def _types(self) -> dict[str, Any]:
        hints = {name: p.annotation for name, p in self._named.items()}
        with suppress(Exception):  # A name that exists only for type checkers.
            hints |= typing.get_type_hints(self._fn, include_extras=True)
        types = {}
        for name, p in self._named.items():
            if hints[name] is not p.empty and p.kind is not p.VAR_POSITIONAL:
                with suppress(TypeError):  # An annotation that cannot be hashed.
                    types[name] = adaptable(hints[name])
        return {name: kind for name, kind in types.items() if kind is not None}


def _is_injected(annotation: Any) -> bool:
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return _INJECTED.match(text) is not None


def decorate_before(source: SettingsSource, fn: Any) -> Any:
    """`@gate.before`. Stacked gates share a wrapper, so that each sees the final arguments."""
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(decorate_before(source, fn.__func__))
    inner, inner_wrapper = getattr(fn, _GATED_TOOL, (None, None))
    if inner is not None and inner_wrapper is fn:
        tool = GatedToolFunction([source, *inner.gates], inner.fn, inner.inner)
    else:
        tool = GatedToolFunction([source], fn, inner)
    wrapper = _wrapper_like(fn, tool.answer)
    setattr(wrapper, _GATED_TOOL, (tool, wrapper))
    return wrapper


class GatedToolFunction:
    """A function that runs only with arguments that all of its gates have cleared.

    Attributes:
        inner: The gated tool that `fn` wraps, if another decorator is between the gates.
    """

    def __init__(
        self, gates: list[SettingsSource], fn: Any, inner: "GatedToolFunction | None"
    ) -> None:
        self.gates, self.fn, self.inner = gates, fn, inner
        self._arguments, self._name = Arguments(fn), getattr(fn, "__name__", type(fn).__name__)

    async def answer(self, args: Args, kwargs: Kwargs, mode: Mode, is_generator: bool) -> Any:
        scored, injected = self._arguments.by_name(args, kwargs)
        edits, gates = 0, self.gates
        target, outer_gates = _OUTER_GATES.get()
        all_gates = [*outer_gates, *gates] if target is self else gates
        cleared: dict[SettingsSource, tuple[Call, Decision]] = {}
        while gate := next((each for each in gates if each not in cleared), None):
            call, decision, is_changed = await self._decide(gate, scored, injected, mode)
            output = decision.unwrap()
            if not _clears_arguments(decision):
                return (replay if mode is SYNC else areplay)(output) if is_generator else output
            if is_changed:
                cleared.clear()  # The other gates have not seen these arguments.
                scored, edits, gates = output, edits + 1, all_gates
                if edits > _MAX_EDITS:
                    raise _rejected(decision, "the gates keep changing the arguments")
            cleared[gate] = call, decision
        for call, decision in cleared.values():
            if decision.ticket and not await claim(call.id, call.settings.recorder, mode):
                reason = "the approval could not be claimed, so another caller may have used it"
                raise _rejected(decision, reason)
        if edits:
            args, kwargs = self._arguments.for_call({**injected, **scored})
        token = _OUTER_GATES.set((self.inner, all_gates))
        try:
            returned = self.fn(*args, **kwargs)
            return returned if mode is SYNC or is_generator else await returned
        finally:
            _OUTER_GATES.reset(token)

    async def _decide(
        self, source: SettingsSource, scored: Kwargs, injected: Kwargs, mode: Mode
    ) -> tuple[Call, Decision, bool]:
        """One gate's call and decision, and whether a reviewer or a fallback changed arguments."""
        context = Context({"tool": self._name, **injected, **scored})
        call = Call(source, context, stage="tool_call", tool=self._name)
        if call.settings.scorer.reads_conversation:
            call.context = Context({**_conversation_around(injected), **context})
        schema = as_submitted = None
        if call.settings.can_escalate and not call.settings.shadow:
            schema, as_submitted = self._arguments.json_schema, to_plain(scored)
        call.caller = Caller(conform_edit=partial(self._arguments.edited, scored), schema=schema)
        decision = await runner.submit(call, scored, mode, is_last=True)
        # A handler or a fallback may change `scored` in place, so compare with the earlier copy.
        is_edited = decision.ticket is not None and to_plain(decision.output) != as_submitted
        if is_edited and decision.output is scored:
            raise _rejected(decision, "the arguments changed while they were being reviewed")
        return call, decision, is_edited or is_rewritten(decision)


def _clears_arguments(decision: Decision) -> bool:
    """Whether a delivered decision's output is arguments for the tool, and not its result."""
    is_reviewed = decision.ticket is not None and decision.ticket.review is not None
    return is_reviewed or decision.shadow or decision.action == "accept" or is_rewritten(decision)


def _rejected(decision: Decision, reason: str) -> Rejected:
    return Rejected(replace(decision, reason=reason, output=None, delivered=False))


def _conversation_around(injected: Mapping[str, Any]) -> Mapping[str, Any]:
    """The standard keys for a tool, from its framework's run or from the enclosing gated call."""
    for given in injected.values():
        state = getattr(given, "state", given)  # LangGraph's state, or pydantic-ai's context.
        is_state = isinstance(state, Mapping)
        messages = state.get("messages") if is_state else getattr(given, "messages", None)
        if isinstance(messages, list) and messages:
            with suppress(ValueError):  # Not messages: the checks will report the missing keys.
                return chat_context(messages)
    outer = current_context() or Context()
    return {key: outer[key] for key in _STANDARD_KEYS if key in outer}
