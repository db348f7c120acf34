"""Searches for forbidden things, which find the same in a stream as in the whole text."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from .._text import Form, Unescaper, trace, unescaped
from .tables import CellLabeller, may_hold_table


class Span(NamedTuple):
    """A match, and what kind of thing it is."""

    start: int
    end: int
    kind: str


class Window(Protocol):
    """A search whose matches are settled by a bounded stretch of text, given in its `form`."""

    @property
    def form(self) -> Form:
        """The form that the text must be in."""

    def spans(self, text: str) -> Iterable[Span]:
        """The matches, which may overlap."""

    def settled(self, text: str) -> int:
        """An index before which nothing that follows `text` can start or undo a match."""

    def column_label(self, name: str) -> str | None:
        """The label to put before each cell of a table's column, if its name calls for one."""


class Reader:
    """Prepares a text for a window, chunk by chunk: JSON escapes, form, then column labels."""

    def __init__(self, window: Window) -> None:
        self._form = window.form
        self._escapes = Unescaper()
        self._cells = CellLabeller(window.column_label)

    @property
    def offset(self) -> int:
        """How much of the original text has been read."""
        return self._escapes.offset

    def read(self, chunk: str, *, is_last: bool) -> tuple[str, list[int]]:
        """The prepared text, and the offset that each of its characters came from."""
        text, origins = self._escapes.read(chunk, is_last=is_last)
        if not text.isascii():
            origins = [origins[index] for index in self._form.origins(text)]
        text = self._form.of(text)
        parts: list[str] = []
        shifted: list[int] = []
        position = 0
        for index, label in self._cells.read(text):
            parts += [text[position:index], label]
            shifted += origins[position:index] + [origins[index]] * len(label)
            position = index
        return "".join([*parts, text[position:]]), shifted + origins[position:]


def search(window: Window, text: str) -> list[Span]:
    """A window's matches in a whole text, as places in that text. Overlapping ones are merged."""
    prepared = window.form.of(unescaped(text))
    # Tracing each character to its origin is slow, so it waits until there is a need.
    if may_hold_table(prepared) and any(CellLabeller(window.column_label).read(prepared)):
        prepared, origins = Reader(window).read(text, is_last=True)
        spans = list(window.spans(prepared))
    elif spans := list(window.spans(prepared)):
        _, origins = Reader(window).read(text, is_last=True)
    if not spans:
        return []
    spans = _merged(spans)
    places = trace(text, origins, [span[:2] for span in spans])
    return [Span(*place, span.kind) for place, span in zip(places, spans, strict=True)]


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Spans that overlap become one, of the kind that starts first or else is longest."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if merged and span.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
        else:
            merged.append(span)
    return merged
