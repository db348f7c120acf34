"""The values in a rubric file, each knowing where it was written and how it was spelt."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, NoReturn

from pydantic import TypeAdapter, ValidationError

from .._base import RubricError, printable, suggest

# YAML 1.2's core schema, less the spellings that no rubric needs (hexadecimal, octal, NaN).
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


class Place(NamedTuple):
    file: str
    line: int
    keys: tuple[str, ...] = ()

    def __str__(self) -> str:
        trail = f", in {printable('.'.join(self.keys))}" if self.keys else ""
        return f"{self.file}, line {self.line}{trail}"

    def fail(self, problem: str) -> NoReturn:
        raise RubricError(f"{self}: {problem}") from None

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this place to the errors of the constructors that are called inside."""
        try:
            yield
        except RubricError as error:
            raise type(error)(f"{self}: {error}") from None


@dataclass
class Node:
    """A scalar's text, a list or a mapping. The place of a mapping's value is that of its key."""

    content: "str | list[Node] | dict[str, Node]"
    place: Place
    quoted: bool = False

    @property
    def is_blank(self) -> bool:
        return self.content == "" and not self.quoted

    @property
    def says_nothing(self) -> bool:
        return self.content == {} or (isinstance(self.content, str) and self.data() is None)

    def data(self, *, as_text: bool = False) -> Any:
        """Plain Python data. `as_text` keeps numbers and booleans as they were written."""
        if isinstance(self.content, list):
            return [item.data(as_text=as_text) for item in self.content]
        if isinstance(self.content, dict):
            return {key: part.data(as_text=as_text) for key, part in self.content.items()}
        if self.quoted:
            return self.content
        value = scalar(self.content)
        return self.content if as_text and value is not None else value

    def read(self, kind: Any) -> Any:
        """The value as a `kind`. The kind decides whether an unquoted `010` is text or a number."""
        if self.is_blank:  # Read as null, a forgotten `max:` would mean no limit.
            self.place.fail("the value is missing; write one, or remove the key")
        typed, text = self.data(), self.data(as_text=True)
        if _fits(typed, kind):
            if typed != text and _fits(text, kind):
                self._refuse_odd_numbers()
            return typed
        if _fits(text, kind):
            return text
        if kind is not bool or self.quoted or str(text).lower() not in _SWITCHES:
            self._refuse(kind)
        return _SWITCHES[text.lower()]

    def _refuse(self, kind: Any) -> NoReturn:
        remedy = "; if it is text, quote it" if _fits("", kind) or _fits([""], kind) else ""
        if self.quoted and _fits(scalar(str(self.content)), kind):
            remedy = "; remove the quotes"
        elif isinstance(self.content, str) and _fits([self.content], kind):
            remedy = f"; write a list, as in [{printable(self.content[:60])}]"
        self.place.fail(
            f"expected {_wanted(adapter(kind).json_schema())}, not {self.shown()}{remedy}"
        )

    def refuse_bare_commas(self, kind: Any) -> None:
        """Where one term or a list would do, `a, b` is one phrase that reads like two terms."""
        is_in_doubt = isinstance(self.content, str) and "," in self.content and not self.quoted
        if is_in_doubt and _fits("", kind) and _fits([""], kind) and not _fits(True, kind):
            text = printable(str(self.content)[:60])
            self.place.fail(f'write [{text}] for several terms, or "{text}" in quotes for one')

    def _refuse_odd_numbers(self) -> None:
        """Where both a number and text would do, `010` and `1.10` could be meant as either."""
        for node in self.content if isinstance(self.content, list) else [self]:
            if type(value := node.data()) in (int, float) and str(value) != node.content:
                node.place.fail(
                    f'write {value} for the number, or "{node.content}" in quotes for text'
                )

    def entries(self, wanted: str) -> "dict[str, Node]":
        if not isinstance(self.content, dict):
            self.place.fail(f"expected {wanted}, not {self.shown()}")
        return self.content

    def shown(self) -> str:
        if isinstance(self.content, str):
            return "an empty value" if self.is_blank else repr(self.content[:60])
        if isinstance(self.content, list):
            return f"the list [{', '.join(item.shown() for item in self.content[:5])}]"
        return "a mapping"


def scalar(text: str) -> Any:
    """What unquoted text means."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _DECIMAL.fullmatch(text) else text


def needs_quotes(text: str) -> bool:
    is_other_value = scalar(text) != text or text.lower() in _SWITCHES
    return is_other_value or "," in text or not text.isprintable()


def require_known(entries: Mapping[str, Node], known: Collection[str], what: str = "key") -> None:
    for key, node in entries.items():
        if key not in known:
            comma = " (text that holds a comma needs quotes)" if node.is_blank else ""
            node.place.fail(f"unknown {what} {key!r}{comma}; {suggest(key.lower(), known)}")


@cache
def adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _fits(value: Any, kind: Any) -> bool:
    try:
        adapter(kind).validate_python(value, strict=True)
    except ValidationError:
        return False
    return True


_KINDS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "object": "a mapping",
    "null": "null",
}


def _wanted(schema: Mapping[str, Any]) -> str:
    """A JSON Schema in the words of someone who writes no code."""
    if "anyOf" in schema:
        return " or ".join(_wanted(s) for s in schema["anyOf"] if s.get("type") != "null")
    if "propertyNames" in schema:
        return "{ref: a_context_key}"
    if "enum" in schema:
        return f"one of {', '.join(map(str, schema['enum']))}"
    if schema.get("type") == "array":
        return f"a list (each item {_wanted(schema['items'])})" if schema["items"] else "a list"
    return _KINDS.get(schema.get("type", ""), "a value")
