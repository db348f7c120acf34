"""Puts a column's meaning beside each of its cells, so that a search need not look far back."""

from collections.abc import Callable, Iterator

from .._text import lazy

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
