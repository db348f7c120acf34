"""Getting a ticket to a person, and their review back."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Protocol, TypeAlias

from .._scoring.errors import is_control_flow
from .._scoring.modes import Mode
from .actions import Escalate
from .decision import Decision
from .log import warn
from .review import AlreadyResolved, Review, Ticket

if TYPE_CHECKING:
    from .gate import Gate

Recorder: TypeAlias = Callable[[str, float], Awaitable[None] | None]


class Ledger(Protocol):
    """What a gate needs of a store. Each call reaches it once, by `_record` or by `_enqueue`."""

    def _record(self, decision: Decision, gate: "Gate") -> Awaitable[None] | None:
        """Keep a final decision, and an audit ticket if it is `audited`, off the request path.

        A store that has fallen behind slows async callers by returning something to await.
        """

    def _recorder(self, gate: "Gate", reason: str) -> Recorder | None:
        """A quicker `_record` of a flawless first answer by its id and seconds, if that will do."""

    def _enqueue(self, decision: Decision, gate: "Gate") -> None:
        """Commit an escalated decision with its ticket before returning, or raise."""

    def ticket(self, id: str) -> Ticket: ...

    def resolve(self, id: str, review: Review) -> Ticket: ...


def ticket_for(decision: Decision) -> Ticket:
    return Ticket(
        id=decision.id,
        gate=decision.gate,
        reason=decision.reason,
        output=decision.result.response,
        context=decision.context,
        attempt=decision.attempt,
        attempts=decision.attempts,
        created_at=datetime.now(UTC),
        tags=decision.tags,
        audited=decision.audited,
    )


async def hand_over(
    decision: Decision, action: Escalate, gate: "Gate", mode: Mode
) -> Ticket | None:
    """Commit the decision's ticket and tell the handler. `None` if nobody got it."""
    ticket, store = decision.ticket, gate.store
    assert ticket is not None
    try:
        if store is not None:
            await mode.call(store._enqueue, decision, gate)
    except Exception as error:
        warn("rubricgate.ticket_failed", id=ticket.id, error=type(error).__name__)
        return None
    if action.to is None:
        return ticket
    started = time.monotonic()
    try:
        answer = await mode.call(action.to, ticket, timeout=action.timeout or None)
        return await resolve(ticket, answer, store, mode) if isinstance(answer, Review) else ticket
    except Exception as error:
        if is_control_flow(error):
            raise
        if action.timeout and time.monotonic() - started >= action.timeout:
            return ticket  # The handler has the case and is still waiting for its person.
        warn("rubricgate.handler_failed", id=ticket.id, error=type(error).__name__)
        return None if store is None else ticket


async def resolve(ticket: Ticket, review: Review, store: Ledger | None, mode: Mode) -> Ticket:
    """The ticket with whichever review came first."""
    if store is None:
        return replace(ticket, review=review, resolved_at=datetime.now(UTC))
    try:
        stored = await mode.call(store.resolve, ticket.id, review)
    except AlreadyResolved as lost:
        return _with_review(ticket, lost.ticket)
    return replace(_with_review(ticket, stored), review=review)


async def wait_for_review(ticket: Ticket, store: Ledger, deadline: float, mode: Mode) -> Ticket:
    """Poll until the ticket is resolved or the monotonic clock reaches `deadline`."""
    interval, has_warned = 0.02, False
    while ticket.review is None and (left := deadline - time.monotonic()) > 0:
        await mode.sleep(min(interval, left))
        interval = min(interval * 1.5, 0.5)
        try:
            stored = await mode.call(store.ticket, ticket.id, timeout=max(left, 1))
        except Exception as error:  # The database may be back before the deadline.
            if not has_warned:
                warn("rubricgate.poll_failed", id=ticket.id, error=type(error).__name__)
            has_warned = True
        else:
            ticket = _with_review(ticket, stored)
    return ticket


def _with_review(ticket: Ticket, stored: Ticket) -> Ticket:
    # The stored copy has plain data where this one has the caller's own objects.
    return replace(
        ticket, review=stored.review, resolved_at=stored.resolved_at, cursor=stored.cursor
    )
