"""How a check that forbids something can watch a stream."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from ._catalogue import BuiltIn
from ._unicode import Form

LOOK_BEHIND = 160
"""No window looks further than this before the start of a match."""


class Span(NamedTuple):
    start: int
    end: int
    kind: str


class Window(Protocol):
    """A search whose matches are settled by a bounded stretch of text, given in its `form`."""

    @property
    def form(self) -> Form: ...

    def spans(self, text: str) -> Iterable[Span]: ...

    def settled(self, text: str) -> int:
        """An index before which nothing that follows `text` can start or undo a match."""


def has_windows(check: object) -> bool:
    if not isinstance(check, BuiltIn):
        return False
    if check.name == "all_of":
        return all(map(has_windows, check.arguments["checks"]))
    return check.name in ("no_pii", "no_secrets", "excludes")


def windows_of(check: Any, context: Mapping[str, Any]) -> list[Window]:
    """The windows of a check that has some. Its function is a method of its window."""
    if check.name == "all_of":
        return [w for inner in check.arguments["checks"] for w in windows_of(inner, context)]
    return [check._resolved(context).__self__]
