"""What a caller gets in place of the agent's output: a fallback, or what a person decided."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from .._scoring.context import Context
from .._scoring.errors import is_control_flow
from .._scoring.modes import Mode
from .._scoring.values import to_type
from .actions import UNSET, Escalate, Fallback
from .decision import Decision
from .log import warn
from .routing import clears_vetoes
from .shapes import TOOL_TURN
from .streams import Collector, hold

if TYPE_CHECKING:
    from .gate import Gate

Conform: TypeAlias = Callable[[Any], Any] | None
"""An integration's sync or async test that a substitute fits its output type: value or raise."""


async def fall_back(
    decision: Decision,
    action: Fallback,
    gate: "Gate",
    context: Context,
    conform: Conform,
    mode: Mode,
) -> Decision:
    try:
        output = action.value if action.using is None else await mode.call(action.using, decision)
        if isinstance(output, Iterator | AsyncIterator):
            output = await hold(output, Collector(gate.extract, gate.rubric.max_chars), mode)
        output = await _conformed(output, conform, mode)
        is_cleared = action.using is None or await _clears(output, gate, context, mode)
    except Exception as error:
        return replace(_without_output(decision, "the fallback", error), action="reject")
    if not is_cleared:
        return replace(decision, action="reject", reason="the fallback failed a required criterion")
    return replace(decision, output=output, delivered=True)


async def after_review(
    decision: Decision, action: Escalate, gate: "Gate", conform: Conform, mode: Mode
) -> Decision:
    assert decision.ticket is not None
    review = decision.ticket.review
    try:
        if review is None:
            if action.meanwhile is UNSET:
                return decision
            output = await _conformed(action.meanwhile, conform, mode)
        elif review.action == "reject":
            return replace(decision, reason="a reviewer rejected it")
        elif review.action == "approve":
            if decision.attempt.error is not None:
                return replace(decision, reason="a reviewer approved it, but there was no output")
            output = decision.attempt.output
        else:
            edit = review.output if conform else _typed_edit(review.output, decision, gate)
            output = await _conformed(edit, conform, mode)
            ticket = replace(decision.ticket, review=replace(review, output=output))
            decision = replace(decision, ticket=ticket)
    except Exception as error:
        return _without_output(decision, "meanwhile" if review is None else "the edit", error)
    return replace(decision, output=output, delivered=True)


async def _clears(output: Any, gate: "Gate", context: Context, mode: Mode) -> bool:
    if gate._vetoes is None or (answer := gate._answer_in(output)) is TOOL_TURN:
        return True
    return clears_vetoes(await gate._vetoes.score(answer, context, mode))


def _typed_edit(edit: Any, decision: Decision, gate: "Gate") -> Any:
    scored = decision.result.response
    if scored is None or type(edit) is type(decision.attempt.output):
        return edit
    return to_type(
        edit, gate.rubric.output_type or (str if isinstance(scored, str) else type(scored))
    )


async def _conformed(output: Any, conform: Conform, mode: Mode) -> Any:
    output = output if conform is None else conform(output)
    return await mode.wait(output) if inspect.isawaitable(output) else output


def _without_output(decision: Decision, what: str, error: Exception) -> Decision:
    if is_control_flow(error):
        raise error
    warn("rubricgate.substitute_failed", id=decision.id, error=type(error).__name__)
    return replace(decision, reason=f"{what} could not be used: it raised {type(error).__name__}")
