"""Tickets as a terminal shows them. No stored text is printed as it is."""

from datetime import datetime
from typing import Any

from .._base import printable
from .._gating import Attempt, Review, Ticket
from ..store import Store
from ..store._browsing import waiting_callers
from ..store._internal import as_text

_NOT_KEPT = "(not kept)"
_NOT_WAITING = (
    "The caller is not waiting. A review takes effect when the application collects it or "
    "resumes the run."
)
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


def summary(ticket: Ticket) -> str:
    """One line of a list. A resolved ticket's has the time of its review, and the ruling."""
    state = ticket.kind if ticket.review is None else ruling(ticket.review)
    text = _NOT_KEPT if ticket.output is None else " ".join(as_text(ticket.output)[:400].split())
    output = printable(f"{ticket.tool} {text}" if ticket.tool else text)
    return (
        f"{ticket.id}  {ticket.resolved_at or ticket.created_at:%Y-%m-%d %H:%M}  {state:<10}  "
        f"{ticket.attempt.result.score:.2f}  {printable(ticket.gate)}  "
        + (output if len(output) <= 40 else f"{output[:37]}...")
    )


def details(store: Store, id: str, *, blind: bool = False) -> str:
    """A whole ticket. `blind` leaves out the machine's scores, which would sway the reviewer."""
    ticket = store.ticket(id)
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
    for attempt in [ticket.attempt] if blind else ticket.attempts:
        lines += ["", *_attempt(attempt, ticket, blind)]
    if ticket.review is not None:
        lines += ["", *_review(ticket.review, ticket.resolved_at)]
    return "\n".join(lines)


def _caller(store: Store, ticket: Ticket) -> list[str]:
    if until := waiting_callers(store, [ticket.id]).get(ticket.id):
        return [f"The caller is waiting, until {until:%Y-%m-%d %H:%M:%S} UTC."]
    if (call := store.decision(ticket.id)).got_meanwhile:
        sent = f"  {_NOT_KEPT}" if call.meanwhile is None else quoted(call.meanwhile)
        return ["The caller did not wait, and was sent:", sent]
    return [_NOT_WAITING] if ticket.review is None else []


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
        is_chosen = attempt.number == ticket.attempt.number
        label = f"Attempt {attempt.number}" + (" (the one to review)" if is_chosen else "")
        title = label if ticket.stage == "output" else f"{label}. {title}"
    if attempt.error is not None:
        return [f"{title} raised {printable(attempt.error)}"]
    output = f"  {_NOT_KEPT}" if attempt.output is None else quoted(attempt.output)
    return [f"{title}:", output, *([] if blind else [str(attempt.result)])]


def _subject(ticket: Ticket) -> str:
    tool = printable(ticket.tool or "a tool")
    pending = "Pending call" if ticket.kind == "escalation" and ticket.review is None else "Call"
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
    return lines + (["Note:", quoted(review.note)] if review.note else [])
