"""The context that an integration gathers, joined with the user's `context=` option."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from .._scoring.context import Context, as_context

ExtraContext: TypeAlias = Mapping[str, Any] | Callable[[dict[str, Any]], Mapping[str, Any]] | None


def build_context(base: dict[str, Any], extra: ExtraContext) -> Context:
    """`base` with the user's keys on top. A function is given a copy of `base`."""
    added = extra(Context(base)) if callable(extra) else extra
    return Context(base | as_context(added))
