"""Runs the detectors of `no_pii`, `no_secrets` and `excludes`, on whole texts and on streams."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from .._scoring.criterion import Outcome
from ._factory import BuiltIn
from ._text.outputs import Unescaper, strings_in, trace, unescaped
from ._text.words import UNSPACED, Form, lazy


class Detection(NamedTuple):
    """A match, and what kind of thing it is."""

    start: int
    end: int
    kind: str


class Detector(Protocol):
    """A search that needs only a bounded stretch of text to decide on a match."""

    @property
    def form(self) -> Form:
        """The form that the text must be in."""

    def detections(self, text: str) -> Iterable[Detection]:
        """The matches, which may overlap."""

    def settled_until(self, text: str) -> int:
        """An index before which nothing that follows `text` can start or undo a match."""

    def column_label(self, name: str) -> str | None:
        """The label to put before each cell of a table's column, if its name calls for one."""


class _Preprocessor:
    """Prepares a text for a detector, chunk by chunk: JSON escapes, form, then column labels."""

    def __init__(self, detector: Detector) -> None:
        self._form = detector.form
        self._escapes = Unescaper()
        self._cells = CellLabeller(detector.column_label)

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


def search(detector: Detector, text: str) -> list[Detection]:
    """A detector's matches in a whole text, as spans in that text. Overlapping ones are merged."""
    prepared = detector.form.of(unescaped(text))
    # Tracing each character to its origin is slow, so it waits until there is a need.
    if may_hold_table(prepared) and any(CellLabeller(detector.column_label).read(prepared)):
        prepared, origins = _Preprocessor(detector).read(text, is_last=True)
        detections = list(detector.detections(prepared))
    elif detections := list(detector.detections(prepared)):
        _, origins = _Preprocessor(detector).read(text, is_last=True)
    if not detections:
        return []
    detections = _merged(detections)
    spans = trace(text, origins, [found[:2] for found in detections])
    return [Detection(*span, found.kind) for span, found in zip(spans, detections, strict=True)]


def _merged(detections: Iterable[Detection]) -> list[Detection]:
    """Merges overlapping matches, keeping the kind of the first, or on a tie the longest."""
    merged: list[Detection] = []
    for found in sorted(detections, key=lambda found: (found.start, -found.end)):
        if merged and found.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(found.end, merged[-1].end))
        else:
            merged.append(found)
    return merged


MAX_SPACED_LENGTH = 100
"""The longest match that has spaces in it."""
_MAX_TOKEN_LENGTH = 500
_TOKEN_REVERSED = lazy(rf"[^\s{UNSPACED}]*")


class DetectorCheck:
    """A check that a detector finds nothing. Its reason gives only kinds and counts."""

    def __init__(self, detector: Detector, names: Mapping[str, str]) -> None:
        self.detector, self._names = detector, names

    def check(self, output: object, context: object) -> bool | Outcome:
        """Search every string of the output."""
        texts = strings_in(output, labelled=True)
        if not (detections := [found for text in texts for found in search(self.detector, text)]):
            return True
        names = Counter(self._names.get(found.kind, found.kind) for found in detections)
        listed = ", ".join(f"{name} ({count})" for name, count in names.items())
        spans = [found[:2] for found in detections] if isinstance(output, str) else []
        return Outcome(False, f"remove every {listed}", spans)


def last_token(text: str) -> int:
    """Where the word at the end of a text starts, which the next chunk may continue."""
    token = _TOKEN_REVERSED.match(text[: -_MAX_TOKEN_LENGTH - 1 : -1])
    return len(text) - (token.end() if token else 0)


_LOOK_BEHIND = 160
"""No detector looks further than this before the start of a match."""


class Watch:
    """Runs one detector on one stream, and buffers only the text that the detector still needs."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._reader = _Preprocessor(detector)
        self._text = ""  # As the reader prepared it.
        self._origins: list[int] = []  # Each character's offset in the stream.
        self._cleared = 0
        self.has_match = False

    def read(self, more: str, *, is_last: bool) -> int:
        """Take more of the stream, and return the offset before which no match can start."""
        detector = self._detector
        text, origins = self._reader.read(more, is_last=is_last)
        self._text += text
        self._origins += origins
        settled = len(self._text) if is_last else detector.settled_until(self._text)
        if settled > self._cleared:
            detections = detector.detections(self._text)
            starts = [found.start for found in detections if self._cleared <= found.start < settled]
            self.has_match = bool(starts)
            self._cleared = min(starts, default=settled)
            if (stale := self._cleared - _LOOK_BEHIND) > 0:
                self._text, self._cleared = self._text[stale:], _LOOK_BEHIND
                del self._origins[:stale]
        is_all_clear = self._cleared == len(self._text)
        return self._reader.offset if is_all_clear else self._origins[self._cleared]


def has_detectors(check: object) -> bool:
    """Whether a check can be enforced on a stream, before the text is whole."""
    if not isinstance(check, BuiltIn):
        return False
    if check.name == "all_of":
        return all(map(has_detectors, check.arguments["checks"]))
    return check.name in ("no_pii", "no_secrets", "excludes")


def detectors_of(check: Any, context: Mapping[str, Any]) -> list[Detector]:
    """The detectors of such a check. Its function is a method of the object that has them."""
    if check.name == "all_of":
        return [w for inner in check.arguments["checks"] for w in detectors_of(inner, context)]
    return [check.resolved(context).__self__.detector]


CELL_END = "\0"
"""Put after a labelled table cell, so that its label does not apply to the next one."""

_LINE = lazy(r"[^\n]*+\n|[^\n]++")
_TOKENS = {mark: lazy(rf'[{mark}"\n]|[^\s"*`{mark}]++') for mark in "|\t,;"}
_SEPARATOR = lazy(r"[|\t,;](?<![,;](?= ))")
_MAX_HEADER_LENGTH = 2000
_MAX_NAME_LENGTH = 40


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
            self._line = (self._line + line[0])[:_MAX_HEADER_LENGTH]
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
                    if 0 < len(name) <= _MAX_NAME_LENGTH and (label := self._label_for(name)):
                        self._labels[column] = label
                return
