"""Tickets as a terminal shows them. No stored text is printed as it is."""

from typing import Any

from .._gating.decision import Attempt
from .._gating.review import Review, Ticket
from .._scoring.values import printable
from ..store._ticket_data import as_text

_NOT_KEPT = "(not kept)"
_PAST_TENSE = {"approve": "approved", "edit": "edited", "reject": "rejected"}


def quoted(value: Any) -> str:
    """Every line behind a bar, so that none can pass for the program's own."""
    lines = as_text(value).expandtabs(4).split("\n")
    return "\n".join(f"  | {''.join(map(_visible, line))}" for line in lines)


def _visible(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]


def ruling(review: Review) -> str:
    by = f" by {printable(review.reviewer)}" if review.reviewer else ""
    return _PAST_TENSE[review.action] + by


def summary(ticket: Ticket) -> str:
    state = ticket.kind if ticket.review is None else _PAST_TENSE[ticket.review.action]
    output = _NOT_KEPT if ticket.output is None else printable(as_text(ticket.output)[:200])
    return (
        f"{ticket.id}  {ticket.created_at:%Y-%m-%d %H:%M}  {state:<10}  "
        f"{ticket.attempt.result.score:.2f}  {printable(ticket.gate)}  "
        + (output if len(output) <= 40 else f"{output[:37]}...")
    )


def details(ticket: Ticket, *, blind: bool = False) -> str:
    """`blind` leaves out what the machine thought, which would sway the reviewer's own scores."""
    lines = [
        f"Ticket {ticket.id} ({ticket.kind}, {ticket.status})",
        f"Gate {printable(ticket.gate)}, {ticket.created_at:%Y-%m-%d %H:%M:%S} UTC",
    ]
    if ticket.tags:
        lines.append("Tags: " + printable(", ".join(f"{k}={v}" for k, v in ticket.tags.items())))
    if not blind:
        lines.append(f"Why: {printable(ticket.reason)}")
    for name, value in ticket.context.items():
        lines += ["", f"Input {printable(name)}:", quoted(value)]
    for attempt in [ticket.attempt] if blind else ticket.attempts:
        lines += ["", *_attempt(attempt, ticket, blind)]
    if ticket.review is not None:
        lines += ["", *_review(ticket.review)]
    return "\n".join(lines)


def _attempt(attempt: Attempt, ticket: Ticket, blind: bool) -> list[str]:
    title = "Output"
    if len(ticket.attempts) > 1 and not blind:
        is_chosen = attempt.number == ticket.attempt.number
        title = f"Attempt {attempt.number}" + (" (the one to review)" if is_chosen else "")
    if attempt.error is not None:
        return [f"{title} raised {printable(attempt.error)}"]
    output = f"  {_NOT_KEPT}" if attempt.output is None else quoted(attempt.output)
    return [f"{title}:", output, *([] if blind else [str(attempt.result)])]


def _review(review: Review) -> list[str]:
    lines = [f"Review: {ruling(review)}"]
    if review.output is not None:
        lines.append(quoted(review.output))
    if review.scores:
        marks = ", ".join(f"{name}={mark:g}" for name, mark in review.scores.items())
        lines.append(f"Scores: {printable(marks)}")
    return lines + (["Note:", quoted(review.note)] if review.note else [])
