"""Streams the values of JSON Lines or of a JSON array, each with the line it starts on."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

# NaN is how Python and pandas write a missing number.
DECODER = json.JSONDecoder(parse_constant=lambda _: None)
_GAP = re.compile(r"[\s,\ufeff]*")  # Joined files keep each one's byte-order mark.


class Malformed(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


def too_long(line: int, limit: int) -> Malformed:
    return Malformed(line, f"the row is over {limit:,} characters; raise the rubric's max_chars")


def json_records(head: str, file: TextIO, limit: int) -> Iterator[tuple[int, Any]]:
    """`head` is what has been read from `file` already."""
    cursor = _Cursor(head, file, limit)
    in_array = False
    while next_char := cursor.skip_gap():
        if next_char == ("]" if in_array else "["):
            in_array = not in_array
            cursor.move_to(cursor.position + 1)
        else:
            yield cursor.line, cursor.value()
    if in_array:
        raise Malformed(cursor.line, "the file ends before its closing ]; was it cut short?")


class _Cursor:
    def __init__(self, text: str, file: TextIO, limit: int) -> None:
        self._text, self._file, self._limit = text, file, limit
        self.position, self.line = 0, 1

    def move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self.position, position)
        self.position = position

    def skip_gap(self) -> str:
        """Move to the next character that matters, and return it; "" at the end of the file."""
        while True:
            gap = _GAP.match(self._text, self.position)
            assert gap is not None
            self.move_to(gap.end())
            if self.position < len(self._text) or not self._read_more():
                return self._text[self.position : self.position + 1]

    def value(self) -> Any:
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self.position)
            except json.JSONDecodeError as error:
                # No token spans lines, so only a fault on the last line can be a partial read.
                if self._text.find("\n", error.pos) >= 0 or not self._read_more():
                    raise self._invalid(error) from None
            except RecursionError:
                raise Malformed(self.line, "the row is nested too deeply") from None
            else:
                self.move_to(end)
                return value

    def _invalid(self, error: json.JSONDecodeError) -> Malformed:
        below = self._text.count("\n", self.position, error.pos)
        place = f", noticed on line {self.line + below}" if below else ""
        fault = error.msg.removesuffix(" at").removesuffix(" starting")
        return Malformed(
            self.line, f"the row is not valid JSON ({fault}{place}); mend or remove it"
        )

    def _read_more(self) -> bool:
        held = len(self._text) - self.position
        if held > self._limit:
            raise too_long(self.line, self._limit)
        # Doubling keeps the time linear in a long row.
        more = self._file.read(max(held, 65_536))
        if more:
            self._text, self.position = self._text[self.position :] + more, 0
        return bool(more)
