"""The short text that tells the next attempt what to change."""

from .._scoring import Anchored, Criterion, CriterionResult, Rubric, RubricResult, criterion_results
from .attempt import Stage

_MAX_FAULTS = 6
_MAX_LINE = 300
_FIX_ANSWER = "Write a new answer that fixes this:"
_FIX_CALL = "The tool did not run. Call it again with arguments that fix this:"
_UNCHECKED_ANSWER = "The previous answer could not be checked. Answer again."
_UNCHECKED_CALL = "The tool did not run, since its arguments could not be checked. Call it again."


def feedback_for(result: RubricResult, rubric: Rubric, stage: Stage) -> str:
    """What fell short and why, vetoes and the heaviest first, and then what to keep."""
    pairs = list(zip(criterion_results(result), rubric.criteria, strict=True))
    short = [(r, c) for r, c in pairs if r.status == "failed"] or [
        (r, c) for r, c in pairs if r.value is not None and r.value < 1
    ]
    short.sort(key=lambda pair: (not pair[0].required, -pair[0].weight))
    if not short:
        return _UNCHECKED_CALL if stage == "tool_call" else _UNCHECKED_ANSWER
    lines = [_FIX_CALL if stage == "tool_call" else _FIX_ANSWER]
    lines += [clip(f"- {_subject(c)}: {_advice(r, c)}") for r, c in short[:_MAX_FAULTS]]
    if kept := [r.name for r, c in pairs if r.status == "passed" and (r, c) not in short]:
        lines.append(clip(f"Keep what already passes: {', '.join(kept)}."))
    return "\n".join(lines)


def clip(line: str) -> str:
    line = " ".join(line.split())
    return line if len(line) <= _MAX_LINE else line[: _MAX_LINE - 1] + "…"


def _subject(criterion: Criterion) -> str:
    name, field = criterion.name, criterion.field
    return name if field in (None, name) else f"{name} (field {field})"


def _advice(result: CriterionResult, criterion: Criterion) -> str:
    goal = criterion.description
    if isinstance(criterion.check, Anchored):
        goal = criterion.check.anchors[criterion.check.highest]
    if result.reason and goal:
        return f"{result.reason} (wanted: {goal})"
    return result.reason or goal or "not met"
