"""Reading the output that a check is given."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Set
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from uuid import UUID

from ..._base import fields_of
from ..._scoring import Unscorable
from .json_text import ESCAPE, Unescaper, parsed_json, string_places, unescaped
from .reasoning import answer_start
from .unicode import Form, Place

# Types whose `str` shows all that they hold. Some go by name, to spare their imports.
_PRINTED = (Number, date, time, timedelta, UUID, PurePath)
_PRINTED_NAMES = {"AnyUrl", "Url", "NameEmail", "_IPAddressBase"}


class Passage:
    """A stretch of an output, with its JSON escapes decoded.

    Args:
        written: The stretch as it stands in the output.
        offset: Where it starts there; `None` if the output is a structure.
        in_string: Whether it is the inside of a JSON string.
    """

    __slots__ = ("_in_string", "_offset", "_written", "text")

    def __init__(self, written: str, offset: int | None, in_string: bool = False) -> None:
        self._written, self._offset, self._in_string = written, offset, in_string
        self.text = unescaped(written, in_string=in_string) if "\\" in written else written

    def locate(self, places: list[Place], form: Form | None = None) -> list[Place]:
        """Places in `text`, or in `form.of(text)`, as places in the output."""
        if self._offset is None or not places:
            return []
        if not (self.text is self._written and (form is None or self.text.isascii())):
            _, origins = Unescaper(in_string=self._in_string).read(self._written)
            if form is not None:
                origins = [origins[index] for index in form.origins(self.text)]
            places = trace(self._written, origins, places)
        return [(self._offset + start, self._offset + end) for start, end in places]


def text_of(output: object) -> str:
    """The whole text of an output. Raises `Unscorable` if it is not text."""
    if isinstance(output, str):
        return output
    if isinstance(output, Enum):
        return text_of(output.value)
    raise Unscorable(
        f"this check reads text, not {type(output).__name__}; "
        "pick a text part of the output with field="
    )


def answer_of(output: object) -> str:
    """The text of an output, after any reasoning."""
    text = output if type(output) is str else text_of(output)
    return text[answer_start(text) :] if "<" in text or "[" in text else text


def prose_of(output: object) -> str:
    """The text of an output, after any reasoning and with JSON escapes decoded."""
    if type(output) is str and not ("<" in output or "[" in output or "\\" in output):
        return output
    return unescaped(answer_of(output))


def strings_in(output: object, *, labelled: bool = False) -> list[str]:
    """All that an output says, as text. `labelled` puts a field's name before its value."""
    if isinstance(output, str):
        return [output]
    return [f"{name}: {text}" if labelled and name else text for name, text in _walk(output)]


def passages_in(output: object) -> list[Passage]:
    """The answer in an output: each string of a structure or of JSON text, less any reasoning."""
    if isinstance(output, str):
        return _passages(output, is_whole=True)
    return [part for _, text in _walk(output) for part in _passages(text, is_whole=False)]


def trace(text: str, origins: list[int], places: Iterable[Place]) -> list[Place]:
    """Places in a converted text as places in `text`, given each converted character's origin."""
    traced = []
    for start, end in places:
        last = origins[end - 1]
        escape = ESCAPE.match(text, last)
        is_decoded = escape and (end == len(origins) or not last < origins[end] < escape.end())
        traced.append((origins[start], escape.end() if escape and is_decoded else last + 1))
    return traced


def _passages(text: str, *, is_whole: bool) -> list[Passage]:
    start = answer_start(text) if "<" in text or "[" in text else 0
    answer = text[start:]
    if '"' not in answer or parsed_json(answer) is None:
        return [Passage(answer, start if is_whole else None)]
    return [
        Passage(answer[first:end], start + first if is_whole else None, in_string=True)
        for first, end in string_places(answer)
    ]


def _walk(output: object) -> Iterator[tuple[str, str]]:
    queue: deque[tuple[str, object]] = deque([("", output)])
    visited: dict[int, object] = {}
    while queue:
        name, part = queue.popleft()
        if isinstance(part, Enum):
            queue.append((name, part.value))
        elif part is None or isinstance(part, bool):
            continue
        elif (text := _printed(part)) is not None:
            yield name, text
        elif id(part) not in visited:
            visited[id(part)] = part
            queue += _parts(name, part)


def _printed(part: object) -> str | None:
    if isinstance(part, str):
        return part
    if isinstance(part, bytes | bytearray):
        return part.decode(errors="replace")
    is_printed = isinstance(part, _PRINTED) or any(
        kind.__name__ in _PRINTED_NAMES for kind in type(part).__mro__
    )
    return str(part) if is_printed else None


def _parts(name: str, whole: object) -> list[tuple[str, object]]:
    if (fields := fields_of(whole)) is not None:
        keys = [("", key) for key in whole] if isinstance(whole, Mapping) else []
        return [*keys, *((str(key)[-40:], part) for key, part in fields.items())]
    if isinstance(whole, list | tuple | deque | Set):
        return [(name, item) for item in whole]
    raise Unscorable(
        f"this check cannot look inside {type(whole).__name__}; pick a part with field=, "
        "or give the gate an extract="
    )
