"""Writes structured data out as sentences, which a model of language reads better than JSON."""

from collections import deque
from collections.abc import Iterator, Mapping, Set
from enum import Enum
from typing import Any, NamedTuple

from ..._base import fields_of
from ..._scoring import Unscorable
from .._reading import lazy, strings_in

_DEEPEST = 100
_NAME_BREAK = lazy(r"(?<=[a-z0-9])(?=[A-Z])|[_\s]+")
_NAMING_FIELDS = ("name", "title", "product", "item", "label")
_TEXT_FIELDS = frozenset(
    {"", "answer", "text", "content", "reply", "response", "message", "output"}
)
_WORDS_OF_PROSE = 7


class Field(NamedTuple):
    """A single value. `record` numbers the mapping that holds it, and `subject` names that."""

    record: int
    subject: str
    name: str
    value: str

    @property
    def is_text(self) -> bool:
        """Whether its name says only that it holds text."""
        return self.name in _TEXT_FIELDS

    @property
    def is_prose(self) -> bool:
        return self.is_text or self.value.count(" ") + 1 >= _WORDS_OF_PROSE

    @property
    def sentence(self) -> str:
        if self.value in ("true", "false"):
            negation = "" if self.value == "true" else "not "
            name = self.name.removeprefix("is ")
            return f"The {self.subject or 'item'} is {negation}{name}."
        is_own_name = f" {self.subject}".endswith(f" {self.value}")
        owner = f" of the {self.subject}" if self.subject and not is_own_name else ""
        return f"The {self.name}{owner} is {self.value}."


def fields_in(value: object) -> Iterator[Field]:
    """Every single value inside a value, in order."""
    return _Walk().fields(value, 0, "", "", 0)


class _Walk:
    def __init__(self) -> None:
        self._records = 0

    def fields(
        self, value: Any, record: int, subject: str, name: str, depth: int
    ) -> Iterator[Field]:
        if depth > _DEEPEST:
            raise Unscorable(f"the data holds itself, or is nested over {_DEEPEST} levels deep")
        value = value.value if isinstance(value, Enum) else value
        if value is None:
            return
        if isinstance(value, str | bool):
            text = value if isinstance(value, str) else str(value).lower()
            yield Field(record, subject, name, text)
        elif (parts := fields_of(value)) is not None:
            self._records = record = self._records + 1
            subject = _subject(parts, name, subject)
            for key, part in parts.items():
                yield from self.fields(part, record, subject, _spelled(key), depth + 1)
        elif isinstance(value, list | tuple | deque | Set):
            for item in sorted(value, key=str) if isinstance(value, Set) else value:
                yield from self.fields(item, record, subject, name, depth + 1)
        else:
            yield from (Field(record, subject, name, text) for text in strings_in(value))


def _subject(parts: Mapping[Any, Any], name: str, outer: str) -> str:
    """What a record is about: its own name, or else the field that holds it."""
    for key in _NAMING_FIELDS:
        if isinstance(own := parts.get(key), str) and 0 < len(own) <= 80:
            return own
    if name not in _TEXT_FIELDS:
        return f"{outer} {name}".strip()[-80:]
    for key, part in parts.items():
        if isinstance(part, str | int) and len(text := str(part)) <= 40:
            spelled = _spelled(key)
            if spelled == "id" or spelled.endswith((" id", " number")):
                return f"{spelled.rpartition(' ')[0] or 'item'} {text}"
    return outer


def _spelled(key: object) -> str:
    return _NAME_BREAK.sub(" ", str(key)).strip().lower()
