"""Reads JSON that arrives as text: its data, and its strings without their escapes."""

import json
from collections.abc import Iterator
from typing import Any

from .unicode import Place, lazy

ESCAPE = lazy(
    r'\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|["\\/bfnrt])'
)
_LONGEST_ESCAPE = 12
_STRING = lazy(r'"((?>(?:[^"\\]++|\\.)*))"')
# What ends each state of the `Unescaper`.
_STATE_ENDS = {
    "start": lazy(r"[^\s\ufeff]"),
    "prose": lazy(r"[{\[]"),
    "structure": lazy(r"[^\s,:{}\[\]0-9.+Eaeflnrstu-]"),
    "string": lazy(r'["\\]'),
}


def parsed_json(text: str) -> Any:
    """The object or array that the whole text spells out, or else `None`."""
    text = text.lstrip("\ufeff \t\r\n")
    if not text.startswith(("{", "[")):
        return None
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None


def string_places(json_text: str) -> Iterator[Place]:
    """Where the inside of each string is, in valid JSON."""
    return (found.span(1) for found in _STRING.finditer(json_text))


def unescaped(text: str, *, in_string: bool = False) -> str:
    """The text, with the escapes of any JSON strings in it decoded."""
    return Unescaper(in_string=in_string).read(text)[0] if "\\" in text else text


class Unescaper:
    """Decodes the escapes in JSON strings, in a text that may come in chunks.

    The JSON may be unfinished, fenced or set in prose. A backslash outside it is left alone.
    """

    def __init__(self, *, in_string: bool = False) -> None:
        self._state = "string" if in_string else "start"
        self._unread = ""
        self.offset = 0
        """How much has been read. What may be an unfinished escape waits for the next chunk."""

    def read(self, chunk: str, *, is_last: bool = True) -> tuple[str, list[int]]:
        """The decoded text, and the offset that each of its characters came from."""
        text = self._unread + chunk
        escapes, end = self._escapes(text, is_last)
        parts: list[str] = []
        origins: list[int] = []
        position = 0
        for start, stop in escapes:
            parts += [text[position:start], json.loads(f'"{text[start:stop]}"')]
            origins += range(self.offset + position, self.offset + start + 1)
            position = stop
        origins += range(self.offset + position, self.offset + end)
        self._unread, self.offset = text[end:], self.offset + end
        return "".join([*parts, text[position:end]]), origins

    def _escapes(self, text: str, is_last: bool) -> tuple[list[Place], int]:
        """The escapes to decode, and how far the text can be read."""
        escapes: list[Place] = []
        position = 0
        while found := _STATE_ENDS[self._state].search(text, position):
            char, position = found[0], found.end()
            if self._state != "string":
                self._state = "structure" if char in "{[" else "string" if char == '"' else "prose"
            elif char == '"':
                self._state = "structure"
            elif not is_last and len(text) - found.start() < _LONGEST_ESCAPE:
                return escapes, found.start()
            elif escape := ESCAPE.match(text, found.start()):
                escapes.append(escape.span())
                position = escape.end()
        return escapes, len(text)
