"""How a check that forbids something can watch a stream."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from ._catalogue import BuiltIn
from ._reading import Form

_LOOK_BEHIND = 160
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


class Watch:
    """Follows one stream with one window, keeping no more of the text than the window needs."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._text = ""  # In the window's form.
        self._origins: list[int] = []  # Each character's offset in the stream.
        self._cleared = self._length = 0
        self.has_match = False

    def read(self, more: str, *, is_last: bool) -> int:
        """Take more of the stream, and return the offset before which no match can start."""
        window = self._window
        self._text += window.form.of(more)
        self._origins += window.form.origins(more, self._length)
        self._length += len(more)
        settled = len(self._text) if is_last else window.settled(self._text)
        if settled > self._cleared:
            spans = window.spans(self._text)
            starts = [span.start for span in spans if self._cleared <= span.start < settled]
            self.has_match = bool(starts)
            self._cleared = min(starts, default=settled)
            if (stale := self._cleared - _LOOK_BEHIND) > 0:
                self._text, self._cleared = self._text[stale:], _LOOK_BEHIND
                del self._origins[:stale]
        return self._origins[self._cleared] if self._cleared < len(self._text) else self._length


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
