"""Going on with a case that a person was given, perhaps in another process."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..._base import Mode, to_plain
from ..._gating import UNSET, Decision, Escalate, Review, Ticket, require_usable
from ..._gating._internal import (
    STORE_TIMEOUT,
    Call,
    after_review,
    conformed,
    from_checkpoint,
    from_ticket,
    resolve,
    ticket_for,
    with_review,
)
from ._verdict import Verdict, verdict_for


async def verdict_on_checkpoint(
    call: Call,
    saved: Mapping[str, Any],
    review: Review | Mapping[str, Any] | None,
    pending: Any,
    mode: Mode,
) -> Verdict:
    decision, recorder = from_checkpoint(saved), call.settings.recorder
    ticket = ticket_for(decision)
    if review is not None:
        review = review if isinstance(review, Review) else Review.from_dict(review)
        require_usable(review, ticket.attempt)
        if review.action == "edit":
            try:
                await conformed(review.output, call.conform_edit or call.conform, mode)
            except Exception as error:
                raise ValueError(f"the edit does not fit: {error}") from error
        ticket = await resolve(ticket, review, recorder, mode)
    elif recorder is not None:
        ticket = with_review(ticket, await mode.result(recorder.ticket(ticket.id), STORE_TIMEOUT))
    return await _verdict(call, replace(decision, ticket=ticket), pending, mode)


async def verdict_on_ticket(call: Call, ticket: Ticket, pending: Any, mode: Mode) -> Verdict:
    decision = from_ticket(ticket)
    if ticket.tool != call.tool:
        return refusal(decision, "this key's ticket is about another tool")
    return await _verdict(call, decision, pending, mode)


def refusal(decision: Decision, reason: str) -> Verdict:
    refused = replace(
        decision, action="reject", reason=reason, output=None, delivered=False, ticket=None
    )
    return verdict_for(refused)


async def _verdict(call: Call, decision: Decision, pending: Any, mode: Mode) -> Verdict:
    """An approval covers what the reviewer saw, whatever the framework now says is pending."""
    decision = await after_review(call, decision, Escalate(), mode)
    ticket, extract = decision.ticket, call.settings.extract
    assert ticket is not None
    if not decision.delivered or ticket.review is None or ticket.review.action != "approve":
        return verdict_for(decision)
    if decision.stage == "output" and not decision.attempt.from_fallback:
        return verdict_for(decision)  # The adapter kept the reply itself.
    if pending is not UNSET and to_plain(extract(pending) if extract else pending) == ticket.output:
        return verdict_for(replace(decision, output=pending))
    if ticket.output is None or (extract is not None and decision.stage == "tool_call"):
        return refusal(decision, "the ticket does not hold the whole of what was approved")
    try:
        approved = await conformed(ticket.output, call.conform_edit or call.conform, mode)
    except Exception as error:
        return refusal(decision, f"what was approved no longer fits: {type(error).__name__}")
    return replace(verdict_for(replace(decision, output=approved)), is_edited=True)
