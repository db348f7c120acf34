"""A gated function's arguments, by name."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

from .._scoring import Context

Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]

GATED_BY = "_rubricgate_gated_by"
"""The attribute that holds a wrapper's gate and the wrapper itself."""


class Parameters:
    """Names a function's arguments, and hands it feedback."""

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


def wrapping(wrapper: Any, fn: Any) -> Any:
    """Give `wrapper` the name, docstring and signature of `fn`."""
    # A callable object's attributes are its own state, and a copy of them would go stale.
    updated = ("__dict__",) if inspect.isroutine(fn) else ()
    return functools.update_wrapper(wrapper, fn, updated=updated)
