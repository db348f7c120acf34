"""What a model is told: what to change for a retry, or why its tool call did not run."""

from .._conversation.message import DID_NOT_RUN, RAN_BUT
from .._scoring.criterion import Anchored, Criterion
from .._scoring.result import CriterionResult, RubricResult, criterion_results
from .._scoring.rubric import Rubric
from .decision import Attempt, Decision, Stage

_MAX_FAULTS = 6
_MAX_LINE = 300
_MAX_QUESTION = 1000  # A question that the model must ask the user is useless if it is clipped.

_CUT_OFF = "- It was cut off before its end. Give a whole answer, and a shorter one."
_NEXT_STEPS = {
    "fix": "Put this right before you call it again, or tell the user what stands in the way.",
    "do_first": "Do that first. Only then call the tool again.",
    "not_allowed": "Do not make this call again. Tell the user that it cannot be done.",
}


def feedback_for(attempt: Attempt, rubric: Rubric, stage: Stage, may_retry: bool) -> str:
    """What failed and why, required and heavy criteria first, and then what to do."""
    result = attempt.result
    failures = _failures(result)
    if stage == "tool_call":
        return _tool_call_feedback(failures, rubric, may_retry)
    if not (failures or attempt.truncated):
        return "The previous answer could not be checked. Answer again."
    cut_off = [_CUT_OFF] if attempt.truncated else []
    lines = ["Write a new answer that fixes this:", *cut_off, *_bullets(failures, rubric)]
    others = (part for part in criterion_results(result) if part not in failures)
    passed = [part.name for part in others if part.status == "passed"]
    if passed:
        lines.append(clip(f"Keep what already passes: {', '.join(passed)}."))
    return "\n".join(lines)


def refusal_message(decision: Decision, rubric: Rubric | None = None) -> str:
    """What a model reads in place of a tool's result, for a decision that delivers nothing.

    Args:
        decision: At the `tool_call` or `tool_result` stage. At the others the message is empty.
        rubric: The gate's rubric, whose descriptions explain a failure that has no reason.
    """
    ticket = decision.ticket
    is_waiting = ticket is not None and ticket.status == "open"
    review = None if ticket is None else ticket.review
    from_reviewer = [f"The reviewer says: {review.message}"] if review and review.message else []
    if decision.stage == "tool_result":  # Its reasons may quote the result that is withheld.
        end = "is withheld until a person has reviewed it" if is_waiting else "was withheld"
        return "\n".join([f"{RAN_BUT} {end}.", *from_reviewer])
    if decision.stage != "tool_call":
        return ""
    if decision.action == "retry":
        return decision.feedback or f"{DID_NOT_RUN}. Try again in another way."
    if is_waiting:
        return f"{DID_NOT_RUN}. The call is waiting for a person's approval."
    if ticket is not None and ticket.is_void:
        end = "expired" if ticket.status == "expired" else "was withdrawn"
        return f"{DID_NOT_RUN}. The request for a person's approval {end}."
    failures = _failures(decision.result)
    if review is None or review.action != "reject":
        return _tool_call_feedback(failures, rubric, False)
    reasons = ["It was held for this:", *_bullets(failures, rubric)] if failures else []
    lines = [f"{DID_NOT_RUN}. A reviewer rejected the call.", *reasons, *from_reviewer]
    return "\n".join([*lines, "Do not make this call again."])


def clip(line: str, limit: int = _MAX_LINE) -> str:
    """Text on one line of at most `limit` characters."""
    line = " ".join(line.split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def _failures(result: RubricResult) -> list[CriterionResult]:
    parts = criterion_results(result)
    failures = [part for part in parts if part.status == "failed"] or [
        part for part in parts if part.value is not None and part.value < 1
    ]
    return sorted(failures, key=lambda part: (not part.required, -part.weight))


def _tool_call_feedback(
    failures: list[CriterionResult], rubric: Rubric | None, may_retry: bool
) -> str:
    if not failures:
        step = "Call it again." if may_retry else "Do not make this call again."
        return f"{DID_NOT_RUN}, since the call could not be checked. {step}"
    # Asking the user to agree to a call that is not allowed would only mislead them.
    if forbidden := [part for part in failures if part.remedy == "not_allowed"]:
        failures, step = forbidden, _NEXT_STEPS["not_allowed"]
    elif all(part.remedy == "do_first" for part in failures):
        step = _NEXT_STEPS["do_first"]
    elif may_retry:
        step = _NEXT_STEPS["fix"]
    else:
        step = (
            "Do not repeat the call unless this has changed. Tell the user what stands in the way."
        )
    return "\n".join([f"{DID_NOT_RUN}, because of this:", *_bullets(failures, rubric), step])


def _bullets(failures: list[CriterionResult], rubric: Rubric | None) -> list[str]:
    criteria = {} if rubric is None else {each.name: each for each in rubric.criteria}
    return [_line(part, criteria.get(part.name)) for part in failures[:_MAX_FAULTS]]


def _line(result: CriterionResult, criterion: Criterion | None) -> str:
    subject, goal = result.name, ""
    if criterion is not None:
        scale = criterion.check
        goal = (
            scale.anchors[scale.highest] if isinstance(scale, Anchored) else criterion.description
        )
        if criterion.field not in (None, subject):
            subject += f" (field {criterion.field})"
    advice = (
        f"{result.reason} (wanted: {goal})" if result.reason and goal else result.reason or goal
    )
    limit = _MAX_QUESTION if result.remedy == "do_first" else _MAX_LINE
    return clip(f"- {subject}: {advice or 'not met'}", limit)
