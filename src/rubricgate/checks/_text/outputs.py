"""Reads a check's output and sources: as text without reasoning or JSON escapes, or as fields."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Set
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

from ..._base.errors import Unscorable
from ..._base.values import fields_of
from ..._scoring.sharing import judge_context
from .figures import with_dates_spelled
from .words import Form, Span, lazy

# Types whose `str` shows all that they hold. Some are matched by name, to avoid importing them.
_PRINTED = (Number, date, time, timedelta, UUID, PurePath)
_PRINTED_NAMES = {"AnyUrl", "Url", "NameEmail", "_IPAddressBase"}


class Excerpt:
    """A stretch of an output, with its JSON escapes decoded.

    Args:
        written: The stretch as it stands in the output.
        offset: Where it starts there; `None` if the output is a structure.
        in_string: Whether it is the inside of a JSON string.
    """

    def __init__(self, written: str, offset: int | None, in_string: bool = False) -> None:
        self._written, self._offset, self._in_string = written, offset, in_string
        self.text = unescaped(written, in_string=in_string)

    def locate(self, spans: list[Span], form: Form | None = None) -> list[Span]:
        """Spans in `text`, or in `form.of(text)`, as spans in the output."""
        if self._offset is None or not spans:
            return []
        if not (self.text is self._written and (form is None or self.text.isascii())):
            _, origins = Unescaper(in_string=self._in_string).read(self._written)
            if form is not None:
                origins = [origins[index] for index in form.origins(self.text)]
            spans = trace(self._written, origins, spans)
        return [(self._offset + start, self._offset + end) for start, end in spans]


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
    text = text_of(output)
    return text[answer_start(text) :]


def answer_excerpt(output: object) -> Excerpt:
    """The same as `prose_of`, with the means to find its spans in the output."""
    text = text_of(output)
    start = answer_start(text)
    return Excerpt(text[start:], start)


def prose_of(output: object) -> str:
    """The text of an output, after any reasoning and with JSON escapes decoded."""
    return unescaped(answer_of(output))


def strings_in(output: object, *, labelled: bool = False) -> list[str]:
    """All that an output says, as text. `labelled` puts a field's name before its value."""
    if isinstance(output, str):
        return [output]
    return [f"{name}: {text}" if labelled and name else text for name, text in _walk(output)]


def values_in(output: object) -> list[tuple[str, str]]:
    """Each value of a structure as text, after the name of its field. Keys are left out."""
    return list(_walk(output, keys=False))


def excerpts_in(output: object) -> list[Excerpt]:
    """The answer in an output: each string of a structure or of JSON text, less any reasoning."""
    if isinstance(output, str):
        return _excerpts(output, is_whole=True)
    return [part for _, text in _walk(output) for part in _excerpts(text, is_whole=False)]


def trace(text: str, origins: list[int], spans: Iterable[Span]) -> list[Span]:
    """Spans in a converted text as spans in `text`, given each converted character's origin."""
    traced = []
    for start, end in spans:
        last = origins[end - 1]
        escape = _ESCAPE.match(text, last)
        is_decoded = escape and (end == len(origins) or not last < origins[end] < escape.end())
        traced.append((origins[start], escape.end() if escape and is_decoded else last + 1))
    return traced


def _excerpts(text: str, *, is_whole: bool) -> list[Excerpt]:
    start = answer_start(text)
    answer = text[start:]
    if '"' not in answer or parsed_json(answer) is None:
        return [Excerpt(answer, start if is_whole else None)]
    return [
        Excerpt(answer[first:end], start + first if is_whole else None, in_string=True)
        for first, end in (string.span(1) for string in _STRING.finditer(answer))
    ]


def _walk(output: object, *, keys: bool = True) -> Iterator[tuple[str, str]]:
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
            queue += _parts(name, part, keys)


def _printed(part: object) -> str | None:
    if isinstance(part, str):
        return part
    if isinstance(part, bytes | bytearray):
        return part.decode(errors="replace")
    is_printed = isinstance(part, _PRINTED) or any(
        kind.__name__ in _PRINTED_NAMES for kind in type(part).__mro__
    )
    return str(part) if is_printed else None


def _parts(name: str, whole: object, with_keys: bool) -> list[tuple[str, object]]:
    if (fields := fields_of(whole)) is not None:
        keys = [("", key) for key in whole] if with_keys and isinstance(whole, Mapping) else []
        return [*keys, *((str(key)[-40:], part) for key, part in fields.items())]
    if isinstance(whole, list | tuple | deque | Set):
        return [(name, item) for item in whole]
    raise Unscorable(
        f"this check cannot look inside {type(whole).__name__}; pick a part with field=, "
        "or give the gate an extract="
    )


_BLOCK = lazy(
    r"(?is)[\s\ufeff]*+(?:<(think|thinking|thought|reasoning)>.*?(?:</\1>|\Z)"
    r"|\[think\].*?(?:\[/think\]|\Z))\s*+"
)
_CLOSING_TAG = lazy(r"</think>[ \t\r]*+\n\s*+")


def answer_start(text: str) -> int:
    """The offset after any leading `<think>` blocks. One that is never closed leaves no answer."""
    if "<" not in text and "[" not in text:
        return 0
    start = 0
    while block := _BLOCK.match(text, start):
        start = block.end()
    if start or "</think>" not in text:
        return start
    # Some chat templates put the opening tag in the prompt, so the reply has only the closing one.
    if closing := _CLOSING_TAG.search(text):
        before = text[: closing.start()]
        if "<think>" not in before and before.count("```") % 2 == 0:
            return closing.end()
    return 0


_ESCAPE = lazy(
    r'\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|["\\/bfnrt])'
)
_MAX_ESCAPE_LENGTH = 12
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

    def _escapes(self, text: str, is_last: bool) -> tuple[list[Span], int]:
        """The escapes to decode, and how far the text can be read."""
        escapes: list[Span] = []
        position = 0
        while found := _STATE_ENDS[self._state].search(text, position):
            char, position = found[0], found.end()
            if self._state != "string":
                self._state = "structure" if char in "{[" else "string" if char == '"' else "prose"
            elif char == '"':
                self._state = "structure"
            elif not is_last and len(text) - found.start() < _MAX_ESCAPE_LENGTH:
                return escapes, found.start()
            elif escape := _ESCAPE.match(text, found.start()):
                escapes.append(escape.span())
                position = escape.end()
        return escapes, len(text)


_BODIES = ("content", "page_content", "output", "args")
# Keys that only the wrapper of a message, a tool call, a tool result or a document has.
_WRAPPER_KEYS = frozenset({"role", "metadata", "tool_call_id", "tool_use_id", "call_id"})
_WRAPPER_DETAILS = _WRAPPER_KEYS | {"id", "name", "tool_name", "type", "status", "timestamp"}
_MEDIA = ("image", "image_url", "audio", "file", "video")
_MAX_DEPTH = 60


def source_data(values: list[Any]) -> list[Any]:
    """Context values as plain data, with JSON text parsed.

    Messages, tool results and documents lose their ids and metadata. What a tool returned is kept
    whole, since an order's `id` is a fact.
    """
    if not all(isinstance(value, str) for value in values):
        values = judge_context({"": values}, [""])[""]
    return [_content(value, 0, is_wrapped=False) for value in values]


def source_values(values: list[Any]) -> list[str | float]:
    """Every text and number in `source_data`, the keys of mappings included."""
    found: list[str | float] = []
    stack = source_data(values)[::-1]
    while stack:
        part = stack.pop()
        if isinstance(part, dict):
            stack += reversed([each for pair in part.items() for each in pair])
        elif isinstance(part, list):
            stack += reversed(part)
        elif part is not None and not isinstance(part, bool):
            found.append(part)
    return found


def source_texts(values: list[Any]) -> list[str]:
    """The same as `source_values`, all as text."""
    return [str(value) for value in source_values(values)]


def _content(value: Any, depth: int, *, is_wrapped: bool) -> Any:
    if depth > _MAX_DEPTH:
        return value
    if isinstance(value, str):
        if (data := parsed_json(value)) is None:
            return unescaped(value)
        return _content(data, depth + 1, is_wrapped=is_wrapped)
    if isinstance(value, list):
        return [_content(item, depth + 1, is_wrapped=is_wrapped) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "text" and "text" in value:
        return _content(value["text"], depth + 1, is_wrapped=True)
    if value.get("type") in _MEDIA and not value.keys().isdisjoint(
        ("base64", "source", "image_url")
    ):
        return None
    if _is_wrapper(value, is_wrapped):
        kept = [
            _content(part, depth + 1, is_wrapped=True)
            if key in _BODIES
            else {key: _content(part, depth + 1, is_wrapped=False)}
            for key, part in value.items()
            if key not in _WRAPPER_DETAILS and not key.endswith("_metadata")
        ]
        return kept[0] if len(kept) == 1 else kept
    return {key: _content(part, depth + 1, is_wrapped=is_wrapped) for key, part in value.items()}


def _is_wrapper(value: dict[str, Any], is_wrapped: bool) -> bool:
    keys = value.keys()
    if keys.isdisjoint(_BODIES):
        return False
    if is_wrapped:
        return "tool_use_id" in keys or "page_content" in keys
    return not keys.isdisjoint(_WRAPPER_KEYS) or (len(keys) == 3 and keys >= {"name", "id"})


_CLOCK = r"([01]?\d|2[0-4]):([0-5]?\d)(?::[0-5]\d)?"
_TIME_OR_RANGE = lazy(rf"{_CLOCK}(?: ?[-–] ?{_CLOCK})?")

_MAX_FIELD_DEPTH = 100
_NAME_BREAK = lazy(r"(?<=[a-z0-9])(?=[A-Z][a-z]{2})|(?<=[a-z]{3})(?=[A-Z])|[_\s]+")
_NAMING_FIELDS = ("name", "title", "product", "item", "label")
_TEXT_FIELDS = frozenset(
    {"", "answer", "text", "content", "reply", "response", "message", "output"}
)
_CONTAINERS = frozenset(
    {"attributes", "properties", "details", "data", "info", "result", "results"}
)
_WORDS_OF_PROSE = 7


class DataField(NamedTuple):
    """A single value in structured data.

    Attributes:
        record: The number of the mapping that contains it; 0 for none.
        owner: What the mappings around that one are about.
        subject: What that mapping is about.
        name: Its key, in plain words.
        value: Its value as text, or `None` for a null.
    """

    record: int
    owner: str
    subject: str
    name: str
    value: str | None

    @property
    def is_text(self) -> bool:
        """Whether its name says only that it holds text."""
        return self.name in _TEXT_FIELDS

    @property
    def is_prose(self) -> bool:
        return self.is_text or (self.value or "").count(" ") + 1 >= _WORDS_OF_PROSE

    @property
    def flag(self) -> bool | None:
        """Its value, if that is a yes or a no."""
        answers = {"true": True, "yes": True, "false": False, "no": False, "none": False}
        return answers.get((self.value or "").lower())

    @property
    def sentence(self) -> str:
        """The field as a sentence, which a language model reads better than JSON."""
        subject, name = self.subject or "item", self.name
        if self.flag is not None:
            if name.startswith(("is ", "in ")) or name.endswith(("ed", "able", "ible")):
                return f"The {subject} is {'' if self.flag else 'not '}{name.removeprefix('is ')}."
            return f"The {subject} has {'' if self.flag else 'no '}{name.removeprefix('has ')}."
        is_own_name = f" {self.subject}".endswith(f" {self.value}")
        whose = f" of the {self.subject}" if self.subject and not is_own_name else ""
        return f"The {name}{whose} is {_spelled_value(self.value or 'unknown')}."


def fields_in(value: object) -> Iterator[DataField]:
    """Every single value inside a value, in order."""
    return _FieldReader().fields(value, DataField(0, "", "", "", None), 0)


class _FieldReader:
    def __init__(self) -> None:
        self._records = 0

    def fields(self, value: Any, place: DataField, depth: int) -> Iterator[DataField]:
        if depth > _MAX_FIELD_DEPTH:
            raise Unscorable(
                f"the data holds itself, or is nested over {_MAX_FIELD_DEPTH} levels deep"
            )
        value = value.value if isinstance(value, Enum) else value
        if value is None or isinstance(value, str):
            yield place._replace(value=value)
        elif isinstance(value, bool):
            yield place._replace(value=str(value).lower())
        elif (parts := fields_of(value)) is not None:
            self._records += 1
            record, owner, subject = self._records, place.owner, place.subject
            if inner := _subject(parts, place.name):
                owner, subject = f"{owner} {subject}".strip()[-80:], inner
            for key, part in parts.items():
                inside = DataField(record, owner, subject, _spelled_key(key), None)
                yield from self.fields(part, inside, depth + 1)
        elif isinstance(value, list | tuple | deque | Set):
            for item in sorted(value, key=str) if isinstance(value, Set) else value:
                yield from self.fields(item, place, depth + 1)
        else:
            yield from (place._replace(value=text) for text in strings_in(value))


def _subject(parts: Mapping[Any, Any], name: str) -> str:
    """What a record is about: its own name, or else its id, or else the field that holds it."""
    for key in _NAMING_FIELDS:
        if isinstance(own := parts.get(key), str) and 0 < len(own) <= 80:
            return own
    for key, part in parts.items():
        if isinstance(part, str | int) and len(text := str(part)) <= 40:
            spelled = _spelled_key(key)
            if spelled == "id" or spelled.endswith((" id", " number")):
                return f"{spelled.rpartition(' ')[0] or name or 'item'} {text}"
    return "" if name in _TEXT_FIELDS or name in _CONTAINERS else name


def _spelled_key(key: object) -> str:
    return _NAME_BREAK.sub(" ", str(key)).strip().lower()


def _spelled_value(value: str) -> str:
    """A field's value as people write it: "9:00 AM to 4:00 PM" for "9:0-16:0"."""
    if not (times := _TIME_OR_RANGE.fullmatch(value)):
        return with_dates_spelled(value.replace("_", " ") if value.islower() else value)
    clocks = [times.groups()[:2], times.groups()[2:]]
    return " to ".join(
        f"{int(hour) % 12 or 12}:{int(minute):02} {'AM' if int(hour) % 24 < 12 else 'PM'}"
        for hour, minute in clocks
        if hour
    )
