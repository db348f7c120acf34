"""How the pages spell numbers, times and data, and prepare a call's text for reading."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from .._base.errors import counted
from .._gating.decision import Attempt, Decision, Ticket
from .._scoring.result import CriterionResult, RubricResult
from ..store import StoredDecision
from ..store._export import as_text

SUBJECTS = {
    "input": "user message",
    "tool_call": "tool call",
    "tool_result": "tool result",
    "output": "answer",
}
"""What a gate scores at each stage, in the order of a conversation."""

_UNSHOWABLE = re.compile("[\0\ud800-\udfff]")
_UNCOLLECTED = "the application has not collected the review"
_UNITS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
_LETTERS = re.compile(r"[^\W\d_]\S*")
_SAMPLE = 5000  # Characters that decide a text's direction.
_LINE = 240
_INPUT_KEYS = ("prompt", "question", "input", "query", "message")
_CONVERSATION_KEYS = (
    *("messages", "instructions", "user_messages", "tool_calls", "tool_results", "tool_history"),
    *("results", "pending_calls"),
)
_NOT_INPUT = ("sources", "finish_reason", "tool", *_CONVERSATION_KEYS)
_DOCUMENT_KEYS = ("content", "page_content", "text")
_LONG_TEXT = 200


def duration(span: timedelta) -> str:
    """In the largest unit that fits, rounded down."""
    if (seconds := int(span.total_seconds())) < 1:
        return "less than a second"
    return next(counted(seconds // size, unit) for unit, size in _UNITS.items() if seconds >= size)


def moment(at: datetime, *, seconds: bool = False) -> str:
    """A time in UTC, to the minute unless `seconds` are wanted."""
    return f"{at.day} {at:%b %Y, %H:%M}{f':{at:%S}' if seconds else ''} UTC"


def percent(part: float, whole: float) -> str:
    """Rounding never hides that something happened, or that something did not."""
    if not whole:
        return "–"
    share = part / whole
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}".replace(".0%", "%")


def at_most(share: float) -> str:
    """A bound as a percentage. It is rounded up, so that it never looks tighter than it is."""
    scale = 1000 if share >= 0.01 else 10_000
    return f"{math.ceil(round(share * scale, 9)) * 100 / scale:g}%"


def dollars(amount: float | None) -> str:
    """With three significant digits, since an answer often costs a fraction of a cent."""
    if amount is None:
        return "–"
    return f"${amount:,.{max(2, 2 - math.floor(math.log10(amount or 1)))}f}"


def showable(text: str) -> str:
    """Neither HTML nor UTF-8 can carry NUL or half of a surrogate pair."""
    return _UNSHOWABLE.sub("\ufffd", text)


def label_of(path: Sequence[str | int]) -> str:
    """A field's place in words, such as "lines 2 unit price". Items count from 1."""
    steps = (str(step + 1) if isinstance(step, int) else step.replace("_", " ") for step in path)
    return ("item " if path and isinstance(path[0], int) else "") + " ".join(steps)


def outline(value: Any) -> str:
    """Structured data as indented lines, which a person reads more easily than JSON."""
    return value if isinstance(value, str) else "\n".join(_outline_lines(value))


def _outline_lines(value: Any) -> list[str]:
    if _is_flat(value):
        return [_inline(value)]
    lines = []
    if isinstance(value, list):
        for first, *rest in map(_outline_lines, value):
            lines += [f"• {first}", *(f"  {line}" for line in rest)]
        return lines
    for key, part in value.items():
        if _is_flat(part):
            lines.append(f"{_inline(key)}: {_inline(part)}")
        else:
            lines += [f"{_inline(key)}:", *(f"  {line}" for line in _outline_lines(part))]
    return lines


def _is_flat(value: Any) -> bool:
    return not (isinstance(value, dict | list) and value)


def _inline(value: Any) -> str:
    """On one line, so that a text cannot pass for further fields."""
    if isinstance(value, str):
        return value.replace("\n", " ↵ ") or "(empty)"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if isinstance(value, list) and value:
        return "; ".join(map(_inline, value))
    if isinstance(value, dict) and value:
        return ", ".join(f"{key}: {_inline(part)}" for key, part in value.items())
    return "(none)" if value in (None, [], {}) else str(value)


def sentence(text: str) -> str:
    """A message with a capital and a full stop."""
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")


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


def one_line(value: Any, most: int | None = _LINE) -> str:
    """The start of a text or of structured data, for a row of a list."""
    text = value if isinstance(value, str) else _inline(value)
    return " ".join(text[: most and 4 * most].split())[:most]


def input_of(call: Decision | Ticket) -> Mapping[str, Any]:
    """The call's context, without the tool and the arguments, which are shown as its output."""
    if call.tool is None:
        return call.context
    arguments = call.attempt.output if call.stage == "tool_call" else None
    shown = {**(arguments if isinstance(arguments, dict) else {}), "tool": call.tool}
    return {key: value for key, value in call.context.items() if (key, value) not in shown.items()}


def other_input(call: Decision | Ticket) -> dict[str, Any]:
    """What the context holds besides the conversation."""
    context = input_of(call)
    question = question_in(context)
    shown = tuple(key for key in _INPUT_KEYS if context.get(key) == question)
    if context.get("messages") and is_conversation(context["messages"]):
        shown = (*_CONVERSATION_KEYS, "prompt")
        # In a conversation, the sources are the tools' results, unless the application gave more.
        results = {as_text(m["content"]) for m in context["messages"] if m["role"] == "tool"}
        sources = context.get("sources")
        if isinstance(sources, list) and all(_is_among(each, results) for each in sources):
            shown += ("sources",)
    return {
        key: value
        for key, value in context.items()
        if key not in shown and value not in (None, "", [], {})
        if (key, value) != ("finish_reason", "stop")
    }


def _is_among(source: Any, results: set[str]) -> bool:
    text = as_text(source)
    return text in results or any(text in result for result in results)


def question_in(context: Mapping[str, Any]) -> str | None:
    """The user's request, under one of the usual names."""
    given = (context.get(key) for key in _INPUT_KEYS)
    return next((text for text in given if text and isinstance(text, str)), None)


def input_line(context: Mapping[str, Any]) -> str:
    """What the call was asked, or the nearest thing to it in the context."""
    if (question := question_in(context)) is not None:
        return one_line(question)
    messages = context["messages"] if is_conversation(context.get("messages")) else []
    others = [value for key, value in context.items() if key not in _NOT_INPUT]
    candidates = [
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
    return [each or Document(outline(item), {}) for each, item in zip(found, value, strict=True)]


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
    """As on the dashboard: a criterion that `lazy_judge` skipped is not an error."""
    statuses = {part.status for part in result.criteria.values()}
    return "error" not in statuses and statuses - {"not_applicable"} != {"skipped"}


def faults(result: RubricResult) -> list[str]:
    """Phrases that name the criteria which failed, and apart from them those with an error."""
    phrases = []
    for status, verb in (("failed", "did not pass"), ("error", "could not be scored on")):
        if names := [part.name for part in result.criteria.values() if part.status == status]:
            phrases.append(f"{verb} {', '.join(names)}")
    return phrases


class ReviewProgress(NamedTuple):
    """What came of an escalation: a colour, a word for a list, and a sentence."""

    tone: str
    word: str
    text: str


def progress_of(call: StoredDecision) -> ReviewProgress:
    """Whether an escalation's review reached anyone, or can still do so."""
    is_tool = call.stage == "tool_call"
    nothing = "The tool did not run" if is_tool else "The caller got nothing from it"
    at = "" if call.outcome_at is None else moment(call.outcome_at)
    if call.outcome is None and call.waits_until is not None:
        until = moment(call.waits_until)
        return ReviewProgress(
            "escalate", "Caller waiting", f"The caller is waiting, until {until}."
        )
    if call.outcome is None and call.caller_left:
        effect = "the tool will not run" if is_tool else "it will not reach them"
        return ReviewProgress(
            "reject", "Caller gone", f"The caller has gone, so whatever you decide, {effect}."
        )
    edited = call.ticket and call.ticket.review and call.ticket.review.action == "edit"
    what = f"{'the edited' if edited else 'this'} {SUBJECTS[call.stage]}"
    pending = "The tool has not run" if is_tool else "The caller has not got it"
    known = {
        None: ("shadow", "", "Nobody is waiting. A review takes effect when it is collected."),
        "ran": ("accept", "Ran", f"The application went on to run {what} on {at}."),
        "delivered": ("accept", "Delivered", f"The caller got {what} on {at}."),
        "rejected": ("reject", "", f"{nothing}."),
        "not_collected": ("retry", "Not yet collected", f"{pending} yet: {_UNCOLLECTED}."),
        "too_late": ("reject", "Too late", f"The caller had gone by then. {nothing}."),
        "expired": ("unscored", "Expired", f"The ticket expired on {at}. {nothing}."),
        "withdrawn": ("unscored", "Withdrawn", f"The ticket was withdrawn on {at}. {nothing}."),
    }
    if is_tool:  # Only a claim shows that it ran.
        known["delivered"] = ("accept", "Delivered", f"The application got the review on {at}.")
    return ReviewProgress(*known[call.outcome])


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
