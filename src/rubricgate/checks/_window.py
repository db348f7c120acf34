"""How a check that forbids something can watch a stream."""

from collections.abc import Mapping
from typing import Any

from ._catalogue import BuiltIn
from ._detectors.search import Reader, Window

_LOOK_BEHIND = 160
"""No window looks further than this before the start of a match."""


class Watch:
    """Follows one stream with one window, keeping no more of the text than the window needs."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._reader = Reader(window)
        self._text = ""  # As the reader prepared it.
        self._origins: list[int] = []  # Each character's offset in the stream.
        self._cleared = 0
        self.has_match = False

    def read(self, more: str, *, is_last: bool) -> int:
        """Take more of the stream, and return the offset before which no match can start."""
        window = self._window
        text, origins = self._reader.read(more, is_last=is_last)
        self._text += text
        self._origins += origins
        settled = len(self._text) if is_last else window.settled(self._text)
        if settled > self._cleared:
            spans = window.spans(self._text)
            starts = [span.start for span in spans if self._cleared <= span.start < settled]
            self.has_match = bool(starts)
            self._cleared = min(starts, default=settled)
            if (stale := self._cleared - _LOOK_BEHIND) > 0:
                self._text, self._cleared = self._text[stale:], _LOOK_BEHIND
                del self._origins[:stale]
        is_all_clear = self._cleared == len(self._text)
        return self._reader.offset if is_all_clear else self._origins[self._cleared]


def has_windows(check: object) -> bool:
    """Whether a check can be enforced on a stream, before the text is whole."""
    if not isinstance(check, BuiltIn):
        return False
    if check.name == "all_of":
        return all(map(has_windows, check.arguments["checks"]))
    return check.name in ("no_pii", "no_secrets", "excludes")


def windows_of(check: Any, context: Mapping[str, Any]) -> list[Window]:
    """The windows of a check that has some. Its function is a method of what holds one."""
    if check.name == "all_of":
        return [w for inner in check.arguments["checks"] for w in windows_of(inner, context)]
    return [check.resolved(context).__self__.window]
