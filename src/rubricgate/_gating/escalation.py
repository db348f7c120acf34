"""Getting a ticket to a person, and their review back."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from .._base import ASYNC, Mode, to_plain
from .._scoring import (
    CriterionResult,
    RubricResult,
    Stamp,
    criterion_results,
    is_control_flow,
    safe_reason,
    stamp_of,
)
from .actions import Escalate
from .attempts import after_review
from .call import Call
from .decision import AlreadyResolved, Attempt, Decision, Review, Ticket
from .publishing import log_final, start_task, warn
from .settings import Recorder

# A database that has frozen must not hold a caller for ever.
STORE_TIMEOUT = 15.0


async def escalate(call: Call, decision: Decision, action: Escalate, mode: Mode) -> Decision:
    """Hand the case over, wait as long as the action says, and deliver what came of it."""
    wait_until = time.monotonic() + (action.timeout or 0)
    if call.on_escalate is not None:
        call.on_escalate()
    call.final = decision = replace(decision, ticket=ticket_for(decision, action.expires))
    if mode is ASYNC:
        # A ticket that is being committed must be announced, even if the caller has gone.
        call.handing_over = start_task(_hand_over(call, decision, action, mode))
        decision = await asyncio.shield(call.handing_over)
    else:
        decision = await _hand_over(call, decision, action, mode)
    if (ticket := decision.ticket) is None:
        return decision
    if (recorder := call.settings.recorder) is not None and ticket.review is None:
        ticket = await _wait_for_review(ticket, recorder, wait_until - time.monotonic(), mode)
    call.final = decision = replace(decision, ticket=ticket)
    return await after_review(call, decision, action, mode)


def ticket_for(decision: Decision, expires: float | None = None) -> Ticket:
    now = datetime.now(UTC)
    return Ticket(
        id=decision.id,
        gate=decision.gate,
        reason=decision.reason,
        output=decision.result.response,
        context=decision.context,
        attempt=decision.attempt,
        attempts=decision.attempts,
        created_at=now,
        expires_at=None if expires is None else now + timedelta(seconds=expires),
        tags=decision.tags,
        audited=decision.audited,
        stage=decision.stage,
        tool=decision.tool,
        key=decision.key,
    )


async def _hand_over(call: Call, decision: Decision, action: Escalate, mode: Mode) -> Decision:
    """Commit the ticket and tell the handler. If nobody got it, the call is rejected."""
    ticket, recorder, is_new = decision.ticket, call.settings.recorder, True
    assert ticket is not None
    reason = "the ticket could not be handed to anyone"
    if recorder is not None:
        try:
            opening = recorder.open_ticket(decision, wait=action.timeout or 0, schema=call.schema)
            stored, is_new = await mode.result(opening)
        except Exception as error:
            warn("rubricgate.ticket_failed", id=decision.id, error=type(error).__name__)
            ticket, is_new = None, False
        else:
            if is_new or stored.output == to_plain(ticket.output):
                ticket = with_review(ticket, stored)
            else:
                ticket, reason = None, "this id has a ticket already, about a different output"
    if is_new and ticket is not None:
        ticket = await _tell_handler(call, ticket, action, mode)
    if ticket is None:
        decision = replace(decision, action="reject", reason=reason)
    call.final = decision = replace(decision, ticket=ticket)
    log_final(call, decision)
    return decision


async def _tell_handler(call: Call, ticket: Ticket, action: Escalate, mode: Mode) -> Ticket | None:
    """`None` if the handler failed, and no store has the ticket either."""
    if action.to is None:
        return ticket
    recorder, started = call.settings.recorder, time.monotonic()
    try:
        answer = await mode.call(action.to, ticket, timeout=action.timeout or call.time_left())
        if isinstance(answer, Review):
            return await resolve(ticket, answer, recorder, mode)
    except Exception as error:
        if is_control_flow(error):
            raise
        if action.timeout and time.monotonic() - started >= action.timeout:
            return ticket  # The handler has the case and is still waiting for its person.
        warn("rubricgate.handler_failed", id=ticket.id, error=type(error).__name__)
        return None if recorder is None else ticket
    return ticket


async def resolve(ticket: Ticket, review: Review, recorder: Recorder | None, mode: Mode) -> Ticket:
    """The ticket with whichever review came first."""
    if recorder is None:
        return replace(ticket, review=review, resolved_at=datetime.now(UTC))
    try:
        stored = await mode.result(recorder.resolve(ticket.id, review), STORE_TIMEOUT)
    except AlreadyResolved as lost:
        return with_review(ticket, lost.ticket)
    return replace(with_review(ticket, stored), review=review)


async def claim(ticket_id: str, recorder: Recorder | None, mode: Mode) -> bool:
    """Take the one right to act on an approval. A store that cannot say gives it to nobody."""
    if recorder is None:
        return True  # With no store, only the process that asked can have the approval.
    try:
        return await mode.result(recorder.claim(ticket_id), STORE_TIMEOUT)
    except Exception as error:
        warn("rubricgate.claim_failed", id=ticket_id, error=type(error).__name__)
        return False


async def _wait_for_review(ticket: Ticket, recorder: Recorder, wait: float, mode: Mode) -> Ticket:
    if wait <= 0:
        return ticket
    review = recorder.watch(ticket.id)
    try:
        return with_review(ticket, await mode.result(review, timeout=wait))
    except TimeoutError:
        return ticket
    except Exception as error:
        warn("rubricgate.poll_failed", id=ticket.id, error=type(error).__name__)
        return ticket
    finally:
        review.cancel()


def with_review(ticket: Ticket, stored: Ticket) -> Ticket:
    # The stored copy has plain data where this one has the caller's own objects.
    return replace(
        ticket,
        review=stored.review,
        resolved_at=stored.resolved_at,
        cursor=stored.cursor,
        expires_at=stored.expires_at,
        closed=stored.closed,
        reopened=stored.reopened,
    )


async def withdraw(ticket_id: str, recorder: Recorder | None, mode: Mode) -> None:
    """Close a ticket whose call will never go on. A failure is only logged."""
    if recorder is not None:
        try:
            await mode.result(recorder.withdraw(ticket_id), STORE_TIMEOUT)
        except Exception as error:
            warn("rubricgate.withdraw_failed", id=ticket_id, error=type(error).__name__)


_DECISION = (
    "id",
    "gate",
    "action",
    "reason",
    "tags",
    "audited",
    "feedback",
    "stage",
    "tool",
    "key",
)
_CRITERION = ("name", "status", "value", "weight", "required", "reason", "level", "spread")


def to_checkpoint(decision: Decision) -> dict[str, Any]:
    """The scores of every attempt, and the text of the escalated one alone."""
    return {
        "format": 1,
        "decision": {name: to_plain(getattr(decision, name)) for name in _DECISION},
        "context": decision.context,
        "stamp": list(stamp_of(decision.result)),
        "number": decision.attempt.number,
        "from_fallback": decision.attempt.from_fallback,
        "scored": to_plain(decision.result.response),
        "attempts": [
            [each.seconds, each.error, list(map(_criterion_data, criterion_results(each.result)))]
            for each in decision.attempts
        ],
    }


def from_checkpoint(saved: Mapping[str, Any]) -> Decision:
    if not isinstance(saved, Mapping) or saved.get("format") != 1:
        raise ValueError("this is not a paused call that this release of rubricgate can resume")
    attempts = []
    for number, (seconds, error, parts) in enumerate(saved["attempts"], 1):
        is_chosen = number == saved["number"]
        scored = saved["scored"] if is_chosen else None
        result = RubricResult(scored, tuple(map(_criterion_result, parts)), Stamp(*saved["stamp"]))
        from_fallback = is_chosen and saved.get("from_fallback", False)
        attempts.append(Attempt(number, scored, result, seconds, error, None, from_fallback))
    return Decision(
        **{name: saved["decision"][name] for name in _DECISION if name in saved["decision"]},
        attempt=attempts[saved["number"] - 1],
        attempts=tuple(attempts),
        _share=dict(saved["context"]).copy,
    )


def from_ticket(ticket: Ticket) -> Decision:
    """The decision that opened a stored ticket."""
    return Decision(
        id=ticket.id,
        gate=ticket.gate,
        action="escalate",
        reason=ticket.reason,
        attempt=ticket.attempt,
        attempts=ticket.attempts,
        tags=ticket.tags,
        _share=dict(ticket.context).copy,
        ticket=ticket,
        audited=ticket.audited,
        stage=ticket.stage,
        tool=ticket.tool,
        key=ticket.key,
    )


def _criterion_data(part: CriterionResult) -> dict[str, Any]:
    data = {name: getattr(part, name) for name in _CRITERION}
    return data | {"_safe_reason": safe_reason(part), "spans": to_plain(part.spans)}


def _criterion_result(data: Mapping[str, Any]) -> CriterionResult:
    return CriterionResult(
        **{name: data[name] for name in _CRITERION},
        _safe_reason=data["_safe_reason"],
        spans=tuple((start, end) for start, end in data.get("spans", ())),
    )
