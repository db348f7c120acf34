"""The review form: what it offers for a ticket, and the `Review` that it comes back as."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from .._gating import Review, Ticket
from ..store._internal import as_text, scales_of
from ._rendering import showable

_SCORE = "score."
_MOST_CHOICES = 11
_OVERALL = {0: "Bad", 0.25: "Poor", 0.5: "Fair", 0.75: "Good", 1: "Great"}
_CHECKED = {0: "Fail", 1: "Pass"}


class Scale(NamedTuple):
    """One thing to score. `choices` are the marks on offer, each with its wording."""

    name: str
    description: str
    choices: Mapping[float, str]
    is_anchored: bool

    @property
    def field(self) -> str:
        """The name of its radio buttons."""
        return _SCORE + self.name


def scales(definition: Mapping[str, Any]) -> list[Scale]:
    """The overall mark, then judged criteria, then checks."""
    ranges = scales_of(definition)
    found = {"overall": Scale("overall", "", _OVERALL, is_anchored=False)}
    for criterion in sorted(definition["criteria"], key=lambda c: "anchors" not in c):
        name, choices = criterion["name"], _choices(criterion, *ranges[criterion["name"]])
        found[name] = Scale(name, criterion["description"], choices, "anchors" in criterion)
    return list(found.values())


def _choices(criterion: Mapping[str, Any], low: int, high: int) -> Mapping[Any, str]:
    if "anchors" not in criterion:
        return _CHECKED
    anchors = {int(level): text for level, text in criterion["anchors"].items()}
    stride = -((low - high) // (_MOST_CHOICES - 1))  # A scale of 0 to 100 goes in tens.
    levels = sorted({*range(low, high, stride), *anchors})
    return {level: anchors.get(level, "") for level in levels}


def draft_of(ticket: Ticket) -> str:
    """The output as a text area holds it."""
    return "" if ticket.output is None else _with_plain_line_ends(showable(as_text(ticket.output)))


def read_form(body: bytes) -> dict[str, str]:
    """The posted fields by name."""
    pairs = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    return {name: _with_plain_line_ends(value) for name, value in pairs}


def _with_plain_line_ends(text: str) -> str:
    """Browsers send each line end as CRLF, whatever it was."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def review_from(form: Mapping[str, str], ticket: Ticket, reviewer: str | None) -> Review:
    """Raises `ValueError`, in words for the reviewer."""
    action, draft = form.get("action"), draft_of(ticket)
    text = form.get("output", draft)
    if action == "approve" and text != draft:
        raise ValueError("you changed the answer: save your edit, or undo it and then approve")
    if action == "edit" and not text.strip():
        raise ValueError("the answer is empty; to give no answer, reject the ticket")
    if action == "edit" and text == draft:
        raise ValueError("the answer is unchanged: change it, or approve it as it is")
    return Review.from_dict(
        {
            "action": action,
            "output": _edit(text, ticket) if action == "edit" else None,
            "reviewer": reviewer or form.get("reviewer", "").strip() or None,
            "note": form.get("note", "").strip() or None,
            "scores": _marks(form),
        }
    )


def is_repeat(form: Mapping[str, str], ticket: Ticket, reviewer: str | None) -> bool:
    """Whether the ticket's review is this very form, as when Save is pressed twice."""
    try:
        return review_from(form, ticket, reviewer) == ticket.review
    except (ValueError, RecursionError):
        return False


def _edit(text: str, ticket: Ticket) -> Any:
    if isinstance(ticket.output, str | None):
        return text
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"this answer must stay valid JSON, and at line {error.lineno}, column {error.colno} "
            f"it is not ({error.msg}); check the quotes, commas and brackets there"
        ) from None


def _marks(form: Mapping[str, str]) -> dict[str, float]:
    given = {field: text for field, text in form.items() if field.startswith(_SCORE) and text}
    marks = {field.removeprefix(_SCORE): float(text) for field, text in given.items()}
    return {name: int(mark) if mark.is_integer() else mark for name, mark in marks.items()}
