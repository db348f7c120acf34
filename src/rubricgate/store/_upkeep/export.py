"""Reviews as a calibration set."""

from collections.abc import Iterator
from typing import Any

from ..._gating import Ticket
from .._reading.history import PAGE
from .._store import Store

_RESERVED = ("id", "output", "human", "good", "review_kind")


def reviewed_tickets(store: Store, **filters: Any) -> Iterator[Ticket]:
    """Every resolved ticket, a page at a time."""
    cursor = None
    while page := store.tickets("resolved", after=cursor, limit=PAGE, **filters):
        yield from page
        cursor = page[-1].cursor


def calibration_row(ticket: Ticket) -> dict[str, Any]:
    """A resolved ticket as a row of data: the model's output, and what a person made of it."""
    assert ticket.review is not None
    context = {
        f"context.{name}" if name.strip().lower() in _RESERVED else name: value
        for name, value in ticket.context.items()
    }
    return {
        "id": ticket.id,
        "output": ticket.output,
        **context,
        "human": dict(ticket.review.scores),
        "good": ticket.review.action == "approve",
        "review_kind": "audit" if ticket.audited else "escalation",
    }


def calibration_set(store: Store, *, gate: str | None = None) -> Iterator[dict[str, Any]]:
    """A row for each reviewed ticket that still has its text, in order of resolution.

    Args:
        store: The store to read.
        gate: Only this gate's reviews.

    Returns:
        Rows with `id`, `output`, the context's keys, `human`, `good` and `review_kind`.
    """
    for ticket in reviewed_tickets(store, gate=gate):
        if ticket.output is not None:
            yield calibration_row(ticket)
