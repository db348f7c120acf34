"""Tickets as a terminal shows them. No stored text is printed as it is."""

from datetime import datetime
from typing import Any

from .._base import printable
from .._gating import Attempt, Review, Ticket
from ..store import Store
from ..store._internal import as_text, is_blind

_NOT_KEPT = "(not kept)"
_NOT_WAITING = (
    "The caller is not waiting. A review takes effect when the application collects it or "
    "resumes the run."
)
_CALLER_LEFT = "The caller waited, and has gone. A review no longer reaches it."
_OUTCOMES = {
    "delivered": "The application got the reviewed answer.",
    "ran": "The approval was used to run the tool.",
    "not_collected": "The application has not collected the review yet.",
    "too_late": "The review came too late: the caller had gone, and got nothing of it.",
    "expired": "The ticket expired. Nothing is delivered or run on it.",
    "withdrawn": "The ticket was withdrawn. Nothing is delivered or run on it.",
}
_PAST_TENSE = {"approve": "approved", "edit": "edited", "reject": "rejected"}


def quoted(value: Any) -> str:
    """Every line behind a bar, so that none can pass for the program's own."""
    lines = as_text(value).expandtabs(4).split("\n")
    return "\n".join(f"  | {''.join(map(_visible, line))}" for line in lines)


def _visible(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]


def ruling(review: Review) -> str:
    """Such as "approved by ana"."""
    by = f" by {printable(review.reviewer)}" if review.reviewer else ""
    return _PAST_TENSE[review.action] + by


def confirmation(store: Store, ticket: Ticket) -> str:
    """Says that a review is saved, and if nobody is there to get it."""
    assert ticket.review is not None
    saved = f"Ticket {ticket.id} {ruling(ticket.review)}."
    is_late = store.decision(ticket.id).outcome == "too_late"
    return f"{saved} {_OUTCOMES['too_late']}" if is_late else saved


def summary(ticket: Ticket) -> str:
    """One line of a list. A resolved ticket's has the time of its review, and the ruling."""
    state = ticket.kind if ticket.review is None else ruling(ticket.review)
    state = ticket.status if ticket.is_void else state
    score = "   -" if is_blind(ticket) else f"{ticket.attempt.result.score:.2f}"
    text = _NOT_KEPT if ticket.output is None else " ".join(as_text(ticket.output)[:400].split())
    output = printable(f"{ticket.tool} {text}" if ticket.tool else text)
    return (
        f"{ticket.id}  {ticket.resolved_at or ticket.created_at:%Y-%m-%d %H:%M}  {state:<10}  "
        f"{score}  {printable(ticket.gate)}  "
        + (output if len(output) <= 40 else f"{output[:37]}...")
    )


def details(store: Store, id: str) -> str:
    """A whole ticket, but for the scores of an open audit."""
    ticket = store.ticket(id)
    blind = is_blind(ticket)
    lines = [
        f"Ticket {ticket.id} ({ticket.kind}, {ticket.status})",
        f"Gate {printable(ticket.gate)}, {ticket.created_at:%Y-%m-%d %H:%M:%S} UTC",
    ]
    if ticket.tags:
        lines.append("Tags: " + printable(", ".join(f"{k}={v}" for k, v in ticket.tags.items())))
    if not blind:
        lines.append(f"Why: {printable(ticket.reason)}")
    if ticket.kind == "escalation":
        lines += _caller(store, ticket)
    for name, value in ticket.context.items():
        lines += _input(name, value)
    under_review = [ticket.attempt] if ticket.about == "draft" else []
    for attempt in under_review if blind else ticket.attempts:
        lines += ["", *_attempt(attempt, ticket, blind)]
    if ticket.about == "fallback":
        got = f"  {_NOT_KEPT}" if ticket.output is None else quoted(ticket.output)
        lines += ["", "The answer to review, which the caller got from a fallback:", got]
    if ticket.review is not None:
        lines += ["", *_review(ticket.review, ticket.resolved_at)]
    return "\n".join(lines)


def _caller(store: Store, ticket: Ticket) -> list[str]:
    call, lines = store.decision(ticket.id), []
    if ticket.status == "open" and ticket.reopened is not None:
        lines.append(f"The last review could not be used: {printable(ticket.reopened)}")
    if ticket.status == "open" and ticket.expires_at is not None:
        lines.append(f"It expires at {ticket.expires_at:%Y-%m-%d %H:%M:%S} UTC.")
    if call.waits_until is not None and ticket.status == "open":
        lines.append(f"The caller is waiting, until {call.waits_until:%Y-%m-%d %H:%M:%S} UTC.")
    elif call.got_meanwhile:
        sent = f"  {_NOT_KEPT}" if call.meanwhile is None else quoted(call.meanwhile)
        lines += ["The caller did not wait, and was sent:", sent]
    elif ticket.status == "open":
        lines.append(_CALLER_LEFT if call.caller_left else _NOT_WAITING)
    if call.outcome in _OUTCOMES:
        lines.append(_OUTCOMES[call.outcome])
    return lines


def _input(name: str, value: Any) -> list[str]:
    if value == []:
        return []
    if name != "sources" or not isinstance(value, list):
        return ["", f"Input {printable(name)}:", quoted(value)]
    numbered = enumerate(value, 1)
    return [line for number, part in numbered for line in ("", f"Source {number}:", quoted(part))]


def _attempt(attempt: Attempt, ticket: Ticket, blind: bool) -> list[str]:
    title = _subject(ticket)
    if len(ticket.attempts) > 1 and not blind:
        is_chosen = attempt.number == ticket.attempt.number and ticket.about == "draft"
        label = f"Attempt {attempt.number}" + (" (the one to review)" if is_chosen else "")
        title = label if ticket.stage == "output" else f"{label}. {title}"
    if attempt.error is not None:
        return [f"{title} raised {printable(attempt.error)}"]
    output = f"  {_NOT_KEPT}" if attempt.output is None else quoted(attempt.output)
    return [f"{title}:", output, *([] if blind else [str(attempt.result)])]


def _subject(ticket: Ticket) -> str:
    tool = printable(ticket.tool or "a tool")
    pending = "Pending call" if ticket.kind == "escalation" and ticket.status == "open" else "Call"
    return {
        "output": "Output",
        "input": "The user's input",
        "tool_call": f"{pending} of {tool}, with the arguments",
        "tool_result": f"Result of {tool}",
    }[ticket.stage]


def _review(review: Review, at: datetime | None) -> list[str]:
    lines = [f"Review: {ruling(review)}, {at:%Y-%m-%d %H:%M:%S} UTC"]
    if review.output is not None:
        lines.append(quoted(review.output))
    if review.scores:
        marks = ", ".join(f"{name}={mark:g}" for name, mark in review.scores.items())
        lines.append(f"Scores: {printable(marks)}")
    if review.message:
        lines += ["Message for the model:", quoted(review.message)]
    return lines + (["Note:", quoted(review.note)] if review.note else [])
