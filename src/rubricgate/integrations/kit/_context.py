"""The context of a run: the adapter's keys, the user's `context=`, and what tools add."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from ..._gating._internal import CurrentAttempt, RunningCall
from ..._scoring import Context, as_context

ExtraContext: TypeAlias = Mapping[str, Any] | Callable[[dict[str, Any]], Mapping[str, Any]] | None
"""A hook's `context=`: more keys for the checks, or a function of the standard keys."""

GatherContext: TypeAlias = Callable[[], Mapping[str, Any]]


def with_extra(standard: Mapping[str, Any], extra: ExtraContext) -> Context:
    """The user's keys on top of the standard ones. A function is given a copy of those."""
    added = extra(Context(standard)) if callable(extra) else extra
    return Context({**standard, **as_context(added)})


class AddedContext:
    """Catches `add_context` in a run's tools, and passes it on to the other gates around them."""

    is_shared_inward = False

    def __init__(self, values: dict[str, Any], outer: RunningCall | None) -> None:
        self._values, self._outer = values, outer

    def current_attempt(self) -> CurrentAttempt | None:
        return None if self._outer is None else self._outer.current_attempt()

    def add_context(self, values: Mapping[str, Any]) -> None:
        self._values.update(values)
        if self._outer is not None:
            self._outer.add_context(values)
