"""Prepares the texts of a call for reading: their direction, their marked parts and sources."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .._gating import Attempt, Decision, Ticket
from .._scoring import CriterionResult, RubricResult
from ..store._internal import as_text

_LETTERS = re.compile(r"[^\W\d_]\S*")
_SAMPLE = 5000  # Characters that decide a text's direction.
_LINE = 240
_INPUT_KEYS = ("prompt", "question", "input", "query", "message")
_NOT_INPUT = ("sources", "finish_reason", "tool", "tool_calls", "messages")
_DOCUMENT_KEYS = ("content", "page_content", "text")
_LONG_TEXT = 200


class Piece(NamedTuple):
    """A stretch of text, with the names of the criteria that found fault with it."""

    text: str
    criteria: tuple[str, ...] = ()


class Document(NamedTuple):
    """One source. `about` is its metadata."""

    text: str
    about: Mapping[str, Any]


def direction(value: Any) -> str:
    """The direction of most of the words. Browsers go by the first, which may be a brand name."""
    words = _LETTERS.findall(value[:_SAMPLE]) if isinstance(value, str) else []
    leftward = sum(unicodedata.bidirectional(word[0]) in ("R", "AL") for word in words)
    return "rtl" if 2 * leftward > len(words) else "ltr"


def one_line(value: Any) -> str:
    """The start of a text or of structured data, for a row of a list."""
    return " ".join(as_text(value)[: 4 * _LINE].split())[:_LINE]


def input_of(call: Decision | Ticket) -> Mapping[str, Any]:
    """The call's context, without the tool and the arguments, which are shown as its output."""
    if call.tool is None:
        return call.context
    arguments = call.attempt.output if call.stage == "tool_call" else None
    shown = {**(arguments if isinstance(arguments, dict) else {}), "tool": call.tool}
    return {key: value for key, value in call.context.items() if (key, value) not in shown.items()}


def input_line(context: Mapping[str, Any]) -> str:
    """What the call was asked, or the nearest thing to it in the context."""
    messages = context["messages"] if is_conversation(context.get("messages")) else []
    others = [value for key, value in context.items() if key not in _NOT_INPUT]
    candidates = [
        *(context.get(key) for key in _INPUT_KEYS),
        *(message["content"] for message in reversed(messages) if message["role"] == "user"),
        *(value for value in others if isinstance(value, str)),
        *others,
    ]
    return next((one_line(value) for value in candidates if value not in (None, "", [], {})), "")


def is_conversation(value: Any) -> bool:
    """Whether the value is a list of chat messages."""
    return isinstance(value, list) and all(
        isinstance(item, dict) and item.keys() >= {"role", "content"} for item in value
    )


def documents(value: Any, key: str) -> list[Document]:
    """The documents under a key of the context, or none if it holds something else."""
    if not isinstance(value, list):
        return []
    found = [_document(item) for item in value]
    is_prose = all(found) and any(each and len(each.text) > _LONG_TEXT for each in found)
    if key != "sources" and not is_prose:
        return []
    return [each or Document(as_text(item), {}) for each, item in zip(found, value, strict=True)]


def _document(item: Any) -> Document | None:
    if isinstance(item, str):
        return Document(item, {})
    for key in _DOCUMENT_KEYS if isinstance(item, dict) else ():
        if isinstance(item.get(key), str):
            about = {name: part for name, part in item.items() if name != key}
            if isinstance(about.get("metadata"), dict):
                about |= about.pop("metadata")
            return Document(item[key], about)
    return None


def is_scored(result: RubricResult) -> bool:
    """As on the dashboard: a criterion skipped since the outcome was settled is no outage."""
    statuses = {part.status for part in result.criteria.values()}
    return "error" not in statuses and statuses != {"skipped"}


def faults(result: RubricResult) -> list[str]:
    """Phrases that name the criteria which failed, and apart from them those with an error."""
    phrases = []
    for status, verb in (("failed", "did not pass"), ("error", "could not be scored on")):
        if names := [part.name for part in result.criteria.values() if part.status == status]:
            phrases.append(f"{verb} {', '.join(names)}")
    return phrases


def marked_output(attempt: Attempt, definition: Mapping[str, Any]) -> list[Piece]:
    """A text output, cut where the spans of the criteria that read all of it begin and end."""
    if not isinstance(attempt.output, str):
        return []
    fields = _fields(definition)
    parts = [part for part in attempt.result.criteria.values() if not fields[part.name]]
    return _pieces(attempt.output, parts)


def marked_field(part: CriterionResult, output: Any, definition: Mapping[str, Any]) -> list[Piece]:
    """The text of the field that a criterion read, if the criterion marked any of it."""
    if not (part.spans and (path := _fields(definition)[part.name])):
        return []
    for step in path.replace("?", "").split("."):
        steps = dict(enumerate(output)) if isinstance(output, list) else output
        if not isinstance(steps, dict):
            return []
        output = steps.get(step, steps.get(int(step)) if step.isdecimal() else None)
    return _pieces(output, [part]) if isinstance(output, str) else []


def _fields(definition: Mapping[str, Any]) -> dict[str, str | None]:
    return {criterion["name"]: criterion.get("field") for criterion in definition["criteria"]}


def _pieces(text: str, parts: Iterable[CriterionResult]) -> list[Piece]:
    """Spans may overlap, or reach past the end of the text."""
    edges = sorted(
        (min(max(place, 0), len(text)), change, part.name)
        for part in parts
        for start, end in part.spans
        if start < end
        for place, change in ((start, 1), (end, -1))
    )
    pieces, depths, done = [], dict.fromkeys((name for *_, name in edges), 0), 0
    for place, change, name in edges:
        if place > done:
            pieces.append(Piece(text[done:place], tuple(n for n in depths if depths[n] > 0)))
            done = place
        depths[name] += change
    return [*pieces, Piece(text[done:])] if edges else []
