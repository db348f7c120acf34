"""What a caller gets in place of the agent's output: a fallback, or what a person decided."""

import copy
import inspect
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from typing import Any

from .._base import Mode, to_type
from .._scoring import is_control_flow
from .actions import UNSET, Escalate, Fallback
from .attempt import Attempt
from .call import Call, Conform
from .decision import Decision
from .log import warn
from .readers import read_reply
from .routing import clears_vetoes
from .scope import CURRENT
from .scoring import score
from .streams import Collector, hold


async def fall_back(call: Call, decision: Decision, action: Fallback, mode: Mode) -> Decision:
    """Deliver a fallback that has no `then`."""
    # At the other stages a fallback is an answer or a result, which the rubric is not about.
    is_scored = action.using is not None and call.stage in ("output", "tool_result")
    scorer, result = call.settings.required_scorer, None
    try:
        output = await _make(call, decision, action, mode)
        if is_scored and scorer is not None:
            result = await score(call, output, mode, scorer)
    except Exception as error:
        return replace(_without_output(decision, "the fallback", error), action="reject")
    is_made = action.using is not None
    decision = replace(decision, fallback_result=result, from_fallback_function=is_made)
    if result is not None and not clears_vetoes(result):
        return replace(decision, action="reject", reason="the fallback failed a required criterion")
    return replace(decision, output=output, delivered=True)


async def attempt_by_fallback(
    call: Call, decision: Decision, action: Fallback, mode: Mode
) -> Attempt:
    """The further attempt that a fallback with a `then` makes."""
    scorer = call.settings.scorer
    call.attempt_began = time.monotonic()
    try:
        output = await _make(call, decision, action, mode)
    except Exception as error:
        _report(decision, error)
        return call.new_attempt(None, scorer.broken(error, "the fallback"), error, True)
    result = await score(call, output, mode, scorer)
    if result is None:
        result = scorer.unscored(None, "error", "the fallback only called tools")
    return call.new_attempt(output, result, from_fallback=True)


async def _make(call: Call, decision: Decision, action: Fallback, mode: Mode) -> Any:
    settings = call.settings
    call.is_falling_back = True
    token = CURRENT.set(call)
    try:
        if action.using is None:
            output = own_copy(action.value)
        else:
            output = await mode.call(action.using, decision, timeout=call.time_left())
        if isinstance(output, Iterator | AsyncIterator):
            collector = Collector(settings.extract, settings.rubric.max_chars)
            output = await hold(output, collector, mode)
    finally:
        CURRENT.reset(token)
    if call.conform is not None and call.stage == "output":
        # Conforming leaves only the answer, so the rest of an SDK's reply is read first.
        reply = read_reply(output)
        call.finish_reason, call.usage = reply.finish_reason, reply.usage
    # With a `then`, a fallback stands for what was scored, as a reviewer's edit does.
    conform = call.conform if action.then is None else call.conform_edit or call.conform
    return await conformed(output, conform, mode)


async def after_review(call: Call, decision: Decision, action: Escalate, mode: Mode) -> Decision:
    """Deliver what follows from the review of the decision's ticket, or from the lack of one."""
    assert decision.ticket is not None
    review = decision.ticket.review
    try:
        if review is None:
            if action.meanwhile is UNSET:
                return decision
            output = await conformed(own_copy(action.meanwhile), call.conform, mode)
        elif review.action == "reject":
            return replace(decision, reason="a reviewer rejected it")
        elif review.action == "approve":
            if decision.attempt.error is not None:
                return replace(decision, reason="a reviewer approved it, but there was no output")
            output = decision.attempt.output
        else:
            conform = call.conform_edit or call.conform
            edit = review.output if conform else _typed_edit(call, review.output, decision)
            output = await conformed(edit, conform, mode)
            ticket = replace(decision.ticket, review=replace(review, output=output))
            decision = replace(decision, ticket=ticket)
    except Exception as error:
        return _without_output(decision, "meanwhile" if review is None else "the edit", error)
    return replace(decision, output=output, delivered=True)


def own_copy(value: Any) -> Any:
    """A value that no other caller holds, so that one caller's changes never reach the next."""
    kind: Any = type(value)
    if kind.__eq__ is object.__eq__ and not getattr(value, "__dict__", None):  # A sentinel.
        return value
    try:
        return copy.deepcopy(value)
    except Exception:  # It holds a lock, a socket or the like, and is meant to be shared.
        return value


def _typed_edit(call: Call, edit: Any, decision: Decision) -> Any:
    scored = decision.result.response
    if scored is None or type(edit) is type(decision.attempt.output):
        return edit
    kind = call.settings.rubric.output_type or (str if isinstance(scored, str) else type(scored))
    return to_type(edit, kind)


async def conformed(output: Any, conform: Conform | None, mode: Mode) -> Any:
    output = output if conform is None else conform(output)
    return await mode.wait(output) if inspect.isawaitable(output) else output


def _without_output(decision: Decision, what: str, error: Exception) -> Decision:
    _report(decision, error)
    return replace(decision, reason=f"{what} could not be used: it raised {type(error).__name__}")


def _report(decision: Decision, error: Exception) -> None:
    if is_control_flow(error):
        raise error
    warn("rubricgate.substitute_failed", id=decision.id, error=type(error).__name__)
