"""Escalations: opening a ticket, waiting for its review, applying it, and checkpoints."""

import asyncio
import inspect
import math
import time
import typing
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import Any

from .._base.concurrency import ASYNC, SYNC, Mode, run_sync, start_task
from .._base.errors import is_control_flow
from .._base.values import adaptable, to_plain, to_type
from .._conversation.context import Context, StageContext, as_context
from .._replies.dispatch import read_reply
from .._scoring.result import (
    CriterionResult,
    RubricResult,
    Stamp,
    criterion_results,
    safe_reason,
    stamp_of,
    with_response,
)
from .._scoring.sharing import is_hidden_argument, with_credentials
from .call import Call, conformed, private_copy
from .decision import AlreadyResolved, Attempt, Decision, KeyTaken, Review, Ticket
from .feedback import clip, refusal_message
from .policy import UNSET, Escalate
from .publishing import log_final, warn, with_failed_substitute
from .settings import GateSettings, Recorder

# A database that has frozen must not hold a caller for ever.
STORE_TIMEOUT = 15.0
_LOOKUP_TIMEOUT = 5.0

# The fields that a decision, its ticket and its checkpoint all have.
_CALL = ("id", "gate", "tags", "audited", "stage", "tool", "key")


async def result_on_ticket(call: Call, answer: Any, mode: Mode) -> RubricResult | None:
    """The stored result, if this key has a ticket for the same answer. Sets `earlier_ticket`.

    If it were scored again, a new rubric or an inconsistent judge could overrule the reviewer.
    """
    settings = call.settings
    if settings.recorder is None or settings.shadow or not settings.can_escalate:
        return None
    visible = call.recordable(answer)
    unscored = call.new_attempt(answer, settings.scorer.unscored(visible, "skipped", ""))
    # Half of the time is left for scoring, so that a store's outage does not stop good answers.
    timeout = min(_LOOKUP_TIMEOUT, (call.time_left() or math.inf) / 2)
    try:
        recalled = settings.recorder.recall(call.decision("escalate", unscored, ""))
        ticket = await mode.result(recalled, timeout)
    except Exception as error:
        warn("rubricgate.poll_failed", id=call.id, error=type(error).__name__)
        if call.stage == "tool_call":  # A person may have said no, and a tool cannot be undone.
            return settings.scorer.broken(error, "the store")
        ticket = None
    call.may_be_repeat = ticket is not None
    if ticket is None or ticket.tool != call.tool or ticket.output != to_plain(visible):
        return None
    call.earlier_ticket = ticket
    return with_response(ticket.attempt.result, visible)


async def escalate(call: Call, decision: Decision, action: Escalate, mode: Mode) -> Decision:
    """Open a ticket, wait as long as the action says, and deliver what the review allows."""
    wait_until = time.monotonic() + min(action.timeout or 0, action.expires or math.inf)
    if call.caller.on_escalate is not None:
        call.caller.on_escalate()
    new = ticket_for(decision, action.expires)
    if call.earlier_ticket is not None:
        new = with_stored_review(new, call.earlier_ticket)
    call.final = decision = replace(decision, ticket=new, output_type=_edit_type(call, decision))
    if call.earlier_ticket is not None:
        log_final(call, decision)
    elif mode is ASYNC:
        # Once a ticket is being stored, its handler must run even if the caller is cancelled.
        call.ticket_task = start_task(_open_ticket(call, decision, action, mode))
        decision = await asyncio.shield(call.ticket_task)
    else:
        decision = await _open_ticket(call, decision, action, mode)
    ticket, recorder = decision.ticket, call.settings.recorder
    while ticket is not None:
        if recorder is not None and ticket.status == "open":
            ticket = await _wait_for_review(ticket, recorder, wait_until - time.monotonic(), mode)
        call.final = replace(decision, ticket=ticket)
        ended = await after_review(call, call.final, action, mode)
        was_reviewed, ticket = ticket.review is not None, ended.ticket
        if not (was_reviewed and ticket is not None and ticket.status == "open"):
            return ended
    return decision


def _edit_type(call: Call, decision: Decision) -> Any:
    """The function's return type, if its whole output was scored and the rubric names no type."""
    if call.settings.rubric.output_type is not None or call.caller.function is None:
        return None
    attempt = decision.attempt
    if attempt.output is None or attempt.output is not attempt.result.response:
        return None
    with suppress(Exception):  # It has no signature, or names a type that is only for checkers.
        kind = inspect.signature(call.caller.function).return_annotation
        if isinstance(kind, str):
            function = inspect.unwrap(call.caller.function)
            only_return = SimpleNamespace(__annotations__={"return": kind})
            namespace = getattr(function, "__globals__", {})
            kind = typing.get_type_hints(only_return, namespace, include_extras=True)["return"]
        if kind not in (inspect.Signature.empty, Any, object, None, type(None)):
            return adaptable(kind)
    return None


def ticket_for(decision: Decision, expires: float | None = None) -> Ticket:
    if decision.ticket is not None:
        return decision.ticket
    now = datetime.now(UTC)
    return Ticket(
        **{name: getattr(decision, name) for name in (*_CALL, "reason", "attempt", "attempts")},
        output=decision.result.response,
        context=decision.context,
        created_at=now,
        expires_at=None if expires is None else now + timedelta(seconds=expires),
    )


async def _open_ticket(call: Call, decision: Decision, action: Escalate, mode: Mode) -> Decision:
    """Store the ticket and call the handler. If neither received it, reject the call."""
    ticket, recorder, is_new = decision.ticket, call.settings.recorder, True
    assert ticket is not None
    reason = "the ticket could not be handed to anyone"
    if recorder is not None:
        schema = _visible_schema(call.caller.schema, decision.attempt)
        try:
            opening = recorder.open_ticket(decision, wait=action.timeout or 0, schema=schema)
            stored, is_new = await mode.result(opening)
        except KeyTaken:
            ticket, is_new = None, False
            reason = "this id was decided before without a ticket; give the call a new id"
        except Exception as error:
            warn("rubricgate.ticket_failed", id=decision.id, error=type(error).__name__)
            ticket, is_new = None, False
        else:
            if is_new or (stored.tool, stored.output) == (ticket.tool, to_plain(ticket.output)):
                ticket = with_stored_review(ticket, stored)
            else:
                ticket, reason = None, "this id has a ticket already, about a different output"
    if is_new and ticket is not None:
        ticket = await _call_handler(call, ticket, action, mode)
    if ticket is None:
        decision = replace(decision, action="reject", reason=reason)
    call.final = decision = replace(decision, ticket=ticket)
    log_final(call, decision)
    return decision


def _visible_schema(schema: dict[str, Any] | None, attempt: Attempt) -> dict[str, Any] | None:
    """The schema without credential arguments, which the reviewer does not see or supply."""
    whole, visible = attempt.output, attempt.result.response
    if schema is None or not (isinstance(whole, Mapping) and isinstance(visible, Mapping)):
        return schema
    absent = whole.keys() - visible.keys()
    if not (hidden := {name for name in absent if is_hidden_argument(name, whole[name])}):
        return schema
    return schema | {
        "properties": {k: v for k, v in schema.get("properties", {}).items() if k not in hidden},
        "required": [name for name in schema.get("required", ()) if name not in hidden],
    }


async def _call_handler(call: Call, ticket: Ticket, action: Escalate, mode: Mode) -> Ticket | None:
    """The ticket, with the handler's review if any. `None` if it failed and there is no store."""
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
    """Add a review to the ticket. If the store has an earlier one, that wins."""
    if recorder is None:
        if ticket.is_void:
            return ticket
        return replace(ticket, review=review, resolved_at=datetime.now(UTC))
    try:
        stored = await mode.result(recorder.resolve(ticket.id, review), STORE_TIMEOUT)
    except AlreadyResolved as lost:
        return with_stored_review(ticket, lost.ticket)
    return replace(with_stored_review(ticket, stored), review=review)


async def after_review(call: Call, decision: Decision, action: Escalate, mode: Mode) -> Decision:
    """Apply the ticket's review to the decision, or `meanwhile` if there is none yet.

    A review that cannot be used opens the ticket again, if there is a store to keep it open.
    """
    ticket, recorder = decision.ticket, call.settings.recorder
    assert ticket is not None
    if ticket.is_void:
        ending = "expired" if ticket.status == "expired" else "was withdrawn"
        return _refused(call, decision, f"its ticket {ending}")
    if (review := ticket.review) is None:
        return await _meanwhile(call, decision, action, mode)
    if review.action == "reject":
        decision = _refused(call, decision, "a reviewer rejected it")
    elif review.action == "approve" and decision.attempt.error is not None:
        decision = _refused(call, decision, "a reviewer approved it, but there was no output")
    else:
        try:
            output = await _reviewed_output(call, decision, review, mode)
        except UnusableReview as fault:
            if (reopened := await _reopen(ticket, fault.detail, recorder, mode)) is None:
                return _refused(call, decision, str(fault))
            return await after_review(call, replace(decision, ticket=reopened), action, mode)
        if review.action == "edit":
            ticket = replace(ticket, review=replace(review, output=output))
        decision = replace(decision, ticket=ticket, output=output, delivered=True)
    if recorder is not None:
        recorder.collected(ticket.id)
    return decision


class UnusableReview(Exception):
    """An approval or an edit that may not be delivered. The message quotes no text.

    Attributes:
        detail: The explanation for the reviewer, which may quote text.
        is_failure: A binding criterion ran and failed.
    """

    def __init__(self, message: str, detail: str, *, is_failure: bool = False) -> None:
        super().__init__(message)
        self.detail, self.is_failure = detail, is_failure


def _refused(call: Call, decision: Decision, reason: str) -> Decision:
    feedback = refusal_message(decision, call.settings.rubric) or decision.feedback
    review = decision.ticket and decision.ticket.review
    if review and review.message and not decision.stage.startswith("tool"):
        feedback = "\n".join(filter(None, [feedback, f"The reviewer says: {review.message}"]))
    return replace(decision, reason=reason, feedback=feedback)


async def _meanwhile(call: Call, decision: Decision, action: Escalate, mode: Mode) -> Decision:
    if action.meanwhile is UNSET:
        return decision
    try:
        output = await conformed(private_copy(action.meanwhile), call.caller.conform, mode)
    except Exception as error:
        return with_failed_substitute(decision, "meanwhile", error)
    return replace(decision, output=output, delivered=True)


async def _reviewed_output(call: Call, decision: Decision, review: Review, mode: Mode) -> Any:
    """What an approval or an edit delivers. Raises `UnusableReview` if it may not."""
    settings, attempt = call.settings, decision.attempt
    inner_answers = []  # Gates stacked inside this one never see its edits, so check them here.
    if review.action == "approve":
        output = attempt.output
        is_whole = decision.stage == "tool_call" and settings.extract is None
        answer = output if is_whole else attempt.result.response
    else:
        try:
            output = await _typed_edit(call, decision, review.output, mode)
            answer = settings.binding_scorer and _scored_part(settings, decision, output)
            for inner in call.binding_inner_calls():
                inner_answers.append((inner, _scored_part(inner.settings, decision, output)))
        except Exception as error:
            safe = with_failed_substitute(decision, "the edit", error).reason
            raise UnusableReview(safe, f"The edit does not fit: {_first_cause(error)}") from error
    if settings.binding_scorer is not None:
        context = call.context or as_context(decision.context)
        await _require_binding(settings, decision, answer, context, mode)
    for inner, scored in inner_answers:
        await _require_binding(inner.settings, decision, scored, inner.context, mode)
    return output


async def _typed_edit(call: Call, decision: Decision, edit: Any, mode: Mode) -> Any:
    attempt, rubric = decision.attempt, call.settings.rubric
    if decision.stage == "tool_call":
        edit = with_credentials(edit, attempt.output, rubric.share)
    if conform := call.caller.conform_edit or call.caller.conform:
        return await conformed(edit, conform, mode)
    if decision.output_type is not None:
        return to_type(edit, decision.output_type)
    scored = attempt.result.response
    if scored is None:
        return to_type(edit, rubric.output_type)
    is_all_scored = scored is attempt.output and rubric.output_type is not None
    if type(edit) is type(attempt.output) and not is_all_scored:
        return edit
    return to_type(edit, rubric.output_type or (str if isinstance(scored, str) else type(scored)))


def _scored_part(settings: GateSettings, case: Decision | Ticket, edit: Any) -> Any:
    extract = settings.extract
    if case.stage != "output":
        return edit if extract is None else extract(edit)
    is_answer = type(edit) is type(case.attempt.result.response)
    return read_reply(edit, None if is_answer else extract).answer


def _first_cause(error: Exception) -> str:
    """A short cause for the reviewer, since pydantic's own message is long and technical."""
    with suppress(AttributeError, LookupError, TypeError):
        first = error.errors()[0]  # type: ignore[attr-defined]
        return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
    return clip(str(error)) or type(error).__name__


async def _require_binding(
    settings: GateSettings, case: Decision | Ticket, answer: Any, context: Context, mode: Mode
) -> None:
    assert settings.binding_scorer is not None
    if case.stage != "output":
        context = StageContext(context, case.stage, case.tool)
    deadline = settings.deadline and time.monotonic() + settings.deadline
    result = await settings.binding_scorer.score(answer, context, mode, deadline=deadline)
    unmet = [p for p in criterion_results(result) if p.status not in ("passed", "not_applicable")]
    if unmet:
        part = next((part for part in unmet if part.status == "failed"), unmet[0])
        is_failure = part.status == "failed"
        what = "fails" if is_failure else "could not be checked against"
        fault = f"{what} the binding criterion {part.name!r}"
        detail = ": ".join(filter(None, [f"It {fault}", clip(part.reason)]))
        raise UnusableReview(f"the reviewed output {fault}", detail, is_failure=is_failure)


def binding_fault(settings: GateSettings, ticket: Ticket) -> UnusableReview | None:
    """Why a stored review may not be used, for code that applies reviews outside a call."""
    try:
        answer = ticket.final_output
        if answer is not ticket.output:
            answer = _scored_part(settings, ticket, answer)
        answer = to_type(answer, settings.rubric.output_type)
        run_sync(_require_binding(settings, ticket, answer, as_context(ticket.context), SYNC))
    except UnusableReview as fault:
        return fault
    except Exception as error:
        detail = f"The edit does not fit: {_first_cause(error)}"
        return UnusableReview("the edit does not fit", detail)
    return None


async def _reopen(ticket: Ticket, why: str, recorder: Recorder | None, mode: Mode) -> Ticket | None:
    """Undo the ticket's review and return the ticket; `None` if it could not be undone."""
    if recorder is None:
        return None
    try:
        stored = await mode.result(recorder.reopen(ticket.id, ticket.cursor, why), STORE_TIMEOUT)
    except Exception as error:
        warn("rubricgate.reopen_failed", id=ticket.id, error=type(error).__name__)
        return None
    stands = stored.review is not None and stored.cursor == ticket.cursor
    return None if stands else with_stored_review(ticket, stored)


async def claim(ticket_id: str, recorder: Recorder | None, mode: Mode) -> bool:
    """Claim an approval, which only one caller can do. If the store fails, nobody gets it."""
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
        return with_stored_review(ticket, await mode.result(review, timeout=wait))
    except TimeoutError:
        return ticket
    except Exception as error:
        warn("rubricgate.poll_failed", id=ticket.id, error=type(error).__name__)
        return ticket
    finally:
        review.cancel()


def with_stored_review(ticket: Ticket, stored: Ticket) -> Ticket:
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
    """Close a ticket whose call will never resume. A failure is only logged."""
    if recorder is not None:
        try:
            await mode.result(recorder.withdraw(ticket_id), STORE_TIMEOUT)
        except Exception as error:
            warn("rubricgate.withdraw_failed", id=ticket_id, error=type(error).__name__)


_DECISION = (*_CALL, "action", "reason", "feedback")
_CRITERION = ("name", "status", "value", "weight", "required", "reason", "level", "spread")


def to_checkpoint(decision: Decision) -> dict[str, Any]:
    """A paused call as JSON-ready data: every attempt's scores, and the escalated one's text."""
    return {
        "format": 1,
        "decision": {name: to_plain(getattr(decision, name)) for name in _DECISION},
        "context": decision.context,
        "stamp": list(stamp_of(decision.result)),
        "expires_at": to_plain(decision.ticket and decision.ticket.expires_at),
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
    decision = Decision(
        **{name: saved["decision"][name] for name in _DECISION if name in saved["decision"]},
        attempt=attempts[saved["number"] - 1],
        attempts=tuple(attempts),
        _share=dict(saved["context"]).copy,
    )
    expires_at = saved.get("expires_at") and datetime.fromisoformat(saved["expires_at"])
    return replace(decision, ticket=replace(ticket_for(decision), expires_at=expires_at))


def from_ticket(ticket: Ticket) -> Decision:
    """The decision that opened a stored ticket."""
    return Decision(
        **{name: getattr(ticket, name) for name in (*_CALL, "reason", "attempt", "attempts")},
        action="escalate",
        ticket=ticket,
        _share=dict(ticket.context).copy,
    )


def _criterion_data(part: CriterionResult) -> dict[str, Any]:
    data = {name: getattr(part, name) for name in (*_CRITERION, "remedy", "binding")}
    return data | {"_safe_reason": safe_reason(part), "spans": to_plain(part.spans)}


def _criterion_result(data: Mapping[str, Any]) -> CriterionResult:
    return CriterionResult(
        **{name: data[name] for name in _CRITERION},
        _safe_reason=data["_safe_reason"],
        spans=tuple((start, end) for start, end in data.get("spans", ())),
        remedy=data.get("remedy", "fix"),
        binding=data.get("binding", False),
    )
