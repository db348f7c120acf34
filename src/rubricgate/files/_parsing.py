"""YAML or JSON to nodes.

Only the parser's events are used, never its constructors: no tag can build an object, and the
limits apply before a deep or alias-laden file has cost anything.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from .._base import RubricError
from ._nodes import Node, Place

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
            self._spend(place, anchor.size, depth + anchor.height)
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
            self._spend(place, len(event.value) or 1, depth - 1)
            return Node(_joined(event.value, place), place, bool(event.style or event.tag))
        self._spend(place, 1, depth)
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

    def _spend(self, place: Place, size: int, depth: int) -> None:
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
