"""Searches for forbidden things, which find the same in a stream as in the whole text."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from .._scoring import Outcome
from ._catalogue import BuiltIn
from ._text import UNSPACED, Form, Unescaper, lazy, strings_in, trace, unescaped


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


LONGEST_SPACED = 100
"""The longest match that has spaces in it."""
_LONGEST_TOKEN = 500
_TOKEN_REVERSED = lazy(rf"[^\s{UNSPACED}]*")


class Absence:
    """A check that a window finds nothing. Its reason gives only kinds and counts."""

    def __init__(self, window: Window, names: Mapping[str, str]) -> None:
        self.window, self._names = window, names

    def check(self, output: object, context: object) -> bool | Outcome:
        """Search every string of the output."""
        texts = strings_in(output, labelled=True)
        if not (spans := [span for text in texts for span in search(self.window, text)]):
            return True
        names = Counter(self._names.get(span.kind, span.kind) for span in spans)
        listed = ", ".join(f"{name} ({count})" for name, count in names.items())
        places = [span[:2] for span in spans] if isinstance(output, str) else []
        return Outcome(False, f"remove every {listed}", places)


def last_token(text: str) -> int:
    """Where the word at the end of a text starts, which the next chunk may continue."""
    token = _TOKEN_REVERSED.match(text[: -_LONGEST_TOKEN - 1 : -1])
    return len(text) - (token.end() if token else 0)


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


CELL_END = "\0"
"""Put after a labelled cell. A label says nothing of what follows this."""

_LINE = lazy(r"[^\n]*+\n|[^\n]++")
_TOKENS = {mark: lazy(rf'[{mark}"\n]|[^\s"*`{mark}]++') for mark in "|\t,;"}
_SEPARATOR = lazy(r"[|\t,;](?<![,;](?= ))")
_LONGEST_HEADER = 2000
_LONGEST_NAME = 40


def may_hold_table(text: str) -> bool:
    """A quick test that is false only if a `CellLabeller` would insert nothing."""
    return "\n" in text and _SEPARATOR.search(text) is not None


class CellLabeller:
    """Follows the Markdown, tab-separated and CSV tables in a text that may come in chunks.

    Args:
        label_for: Gives the label for a column's name, or `None` if it needs none.
    """

    def __init__(self, label_for: Callable[[str], str | None]) -> None:
        self._label_for = label_for
        self._labels: dict[int, str] = {}
        self._separator = self._line = ""
        self._column = 0
        self._is_labelled = self._is_quoted = False

    def read(self, chunk: str) -> Iterator[tuple[int, str]]:
        """The texts to insert, each with its offset in the chunk."""
        for line in _LINE.finditer(chunk):
            if self._labels:
                yield from self._label_cells(chunk, *line.span())
            self._line = (self._line + line[0])[:_LONGEST_HEADER]
            if line[0].endswith("\n"):
                if not (self._labels and self._column):
                    self._read_header(self._line)
                self._line, self._column, self._is_quoted = "", 0, False

    def _label_cells(self, chunk: str, start: int, end: int) -> Iterator[tuple[int, str]]:
        for token in _TOKENS[self._separator].finditer(chunk, start, end):
            if token[0] == '"':
                self._is_quoted = self._separator in ",;" and not self._is_quoted
            elif token[0] == "\n" or (token[0] == self._separator and not self._is_quoted):
                if self._is_labelled:
                    yield token.start(), CELL_END
                self._column += token[0] != "\n"
                self._is_labelled = False
            elif not self._is_labelled and self._column in self._labels:
                self._is_labelled = True
                yield token.start(), f"{self._labels[self._column]}: "

    def _read_header(self, line: str) -> None:
        self._labels = {}
        for separator in _TOKENS:
            # In prose, a space follows a comma.
            if separator in line and not (separator in ",;" and f"{separator} " in line):
                self._separator = separator
                for column, cell in enumerate(line.split(separator)):
                    name = cell.strip(' \r\n"*`')
                    if 0 < len(name) <= _LONGEST_NAME and (label := self._label_for(name)):
                        self._labels[column] = label
                return
