"""The context that checks read."""

from collections.abc import Mapping
from typing import Any, NoReturn

from .errors import MissingContext


class Context(dict[str, Any]):
    """A call's context. A missing key says so, which a bare `KeyError` does not."""

    __slots__ = ()

    def __missing__(self, key: str) -> NoReturn:
        raise MissingContext(key)


def as_context(context: Mapping[str, Any] | None) -> Context:
    """A copy of the user's mapping. Raises `TypeError` for anything else but `None`."""
    if context is None:
        return Context()
    if not isinstance(context, Mapping):
        raise TypeError(
            f"context must be a mapping of names to values, not {type(context).__name__}; "
            'write {"name": value}'
        )
    return Context(context)
