"""Parses YAML or JSON into nodes, each of which knows where it was written and how it was spelt.

Only the parser's events are used, never its constructors: no tag can build an object, and the
limits apply before a deep or alias-laden file has cost anything.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, NoReturn

from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from .._base.errors import RubricError, printable, suggest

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
    def in_errors(self) -> Iterator[None]:
        """Put this place before the message of any `RubricError` that is raised inside."""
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
    def is_empty(self) -> bool:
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
    """Describe a JSON Schema in plain words, for an error message."""
    if "anyOf" in schema:
        return " or ".join(_wanted(s) for s in schema["anyOf"] if s.get("type") != "null")
    if "propertyNames" in schema:
        return "{ref: a_context_key}"
    if "enum" in schema:
        return f"one of {', '.join(map(str, schema['enum']))}"
    if schema.get("type") == "array":
        return f"a list (each item {_wanted(schema['items'])})" if schema["items"] else "a list"
    return _KINDS.get(schema.get("type", ""), "a value")


_MERGE = "<<"
_CRAMPED = re.compile(r"[\w.]+:\S")  # YAML reads {max:14} as the key "max:14".


class Limits(NamedTuple):
    max_bytes: int
    max_depth: int


def parse(source: bytes, file: str, limits: Limits) -> Node:
    if len(source) > limits.max_bytes:
        raise RubricError(
            f"{file} is over {limits.max_bytes:,} bytes; shorten it or raise max_bytes"
        )
    if source.lstrip().startswith(b"```"):
        Place(file, 1).fail("the file is inside a Markdown fence; remove the lines of ```")
    return _Tree(_events(source, file), file, limits).document()


def _events(source: bytes, file: str) -> Iterator[Any]:
    yaml = YAML(typ="safe", pure=True)
    try:
        yield from yaml.parse(source)
    except ReaderError as error:
        Place(file, source.count(b"\n", 0, error.position) + 1).fail(
            f"this is not plain UTF-8 text ({error.reason}); save the file as UTF-8"
        )
    except MarkedYAMLError as error:
        opened = error.context_mark and f" {error.context} on line {error.context_mark.line + 1}"
        Place(file, error.problem_mark.line + 1).fail(
            f"{error.problem}{opened or ''}; line up the indentation, with plain spaces (not tabs "
            "or no-break spaces), put a space after each key's colon, "
            "close every bracket and quote, and put quotes around text that holds punctuation"
        )
    except (AssertionError, OverflowError, ValueError):
        raise RubricError(f"{file} has a %YAML line or a \\U escape that is not valid") from None


class _Anchor(NamedTuple):
    node: Node
    size: int
    height: int


class _Tree:
    def __init__(self, stream: Iterator[Any], file: str, limits: Limits) -> None:
        self._events = stream
        self._file = file
        self._limits = limits
        self._anchors: dict[str, _Anchor] = {}
        self._size = 0
        self._deepest = 0

    def document(self) -> Node:
        roots = []
        for event in self._events:
            if isinstance(event, events.NodeEvent):
                root = self._node(event, self._place(event, ()), 1)
                roots += [] if root.is_blank else [root]
            if len(roots) > 1:
                roots[1].place.fail("a second document starts here; keep one rubric in each file")
        if not roots:
            Place(self._file, 1).fail("the file is empty; a rubric needs `criteria`")
        return roots[0]

    def _place(self, event: Any, keys: tuple[str, ...]) -> Place:
        return Place(self._file, event.start_mark.line + 1, keys)

    def _node(self, event: Any, place: Place, depth: int) -> Node:
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                place.fail(f"*{event.anchor} names no finished &anchor; if it is text, quote it")
            anchor = self._anchors[event.anchor]
            self._count_against_limits(place, anchor.size, depth + anchor.height)
            return replace(anchor.node, place=place)
        size, deepest, self._deepest = self._size, self._deepest, 0
        node = self._written(event, place, depth)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(node, self._size - size, self._deepest - depth)
        self._deepest = max(self._deepest, deepest)
        return node

    def _written(self, event: Any, place: Place, depth: int) -> Node:
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            place.fail(f"the tag {event.tag!r} is not allowed; if it is text, quote it")
        if isinstance(event, events.ScalarEvent):
            self._count_against_limits(place, len(event.value) or 1, depth - 1)
            return Node(_joined(event.value, place), place, bool(event.style or event.tag))
        self._count_against_limits(place, 1, depth)
        if isinstance(event, events.MappingStartEvent):
            return Node(self._mapping(place.keys, depth + 1), place)
        items = (self._node(e, self._place(e, place.keys), depth + 1) for e in self._children())
        return Node(list(items), place)

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            yield event

    def _mapping(self, keys: tuple[str, ...], depth: int) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        merges = False
        for event in self._children():
            key = self._node(event, self._place(event, keys), depth)
            if not isinstance(key.content, str):
                key.place.fail("a key must be text; put quotes around text that holds braces")
            if first := entries.get(key.content):
                key.place.fail(
                    f"the key {key.content!r} is repeated (first on line {first.place.line}); "
                    "keep one"
                )
            place = self._place(event, (*keys, key.content))
            entries[key.content] = self._node(next(self._events), place, depth)
            if entries[key.content].is_blank and not key.quoted and _CRAMPED.match(key.content):
                spaced = key.content[:60].replace(":", ": ", 1)
                key.place.fail(f"a colon needs a space after it; write {spaced!r}")
            merges |= key.content == _MERGE and not key.quoted
        return _merged(entries) if merges else entries

    def _count_against_limits(self, place: Place, size: int, depth: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, depth)
        max_bytes, max_depth = self._limits
        if self._size > max_bytes:
            place.fail(f"aliases expand the file past {max_bytes:,} bytes; raise max_bytes")
        if depth > max_depth:
            place._replace(keys=()).fail(f"nested over {max_depth} levels deep; raise max_depth")


def _merged(entries: dict[str, Node]) -> dict[str, Node]:
    """Apply `<<: *defaults`. A mapping's own keys win, and then the earlier of those merged."""
    merge = entries.pop(_MERGE)
    for source in merge.content if isinstance(merge.content, list) else [merge]:
        for key, node in source.entries("a mapping to merge").items():
            entries.setdefault(key, node)
    return entries


def _joined(text: str, place: Place) -> str:
    """JSON escapes an emoji as two surrogates, which a YAML parser leaves apart."""
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        place.fail("a \\u escape stands for half a character; write the character itself")
