"""Turns whatever a check or a judge gave into a criterion's result."""

import numbers
import operator
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple, get_args

from .criterion import (
    Anchored,
    Criterion,
    Outcome,
    Remedy,
    is_built_in,
    is_on_scale,
    level_as_mark,
    pass_at_of,
)
from .errors import Unscorable, is_control_flow
from .result import DIGITS, CriterionResult, Status

AWAITS_JUDGE = object()
"""Stands for the mark of a judged criterion while the checks run."""

_REMEDIES = get_args(Remedy)
_NOT_ASKED = "the judge was not asked, since no verdict could change the outcome"


class MissingField(NamedTuple):
    """Stands for the mark of a criterion whose field the output lacks. It never passes."""

    reason: str


def safe_reason(graded: CriterionResult | Outcome) -> str:
    """The reason in words that quote no output, and so may be logged."""
    if isinstance(graded, CriterionResult):
        return graded._safe_reason
    return graded.reason if graded.summary is None else graded.summary


def as_outcome(returned: Any, check: object = None) -> Outcome:
    """Read what `check` returned. Raises `Unscorable` for anything that is not a mark.

    A built-in check's reason is its summary unless it gives one. A user's reason never is.
    """
    if not isinstance(returned, Outcome):
        return Outcome(_mark(returned))
    value, reason, spans = _mark(returned.value), str(returned.reason or ""), _spans(returned.spans)
    if returned.remedy not in _REMEDIES:
        raise Unscorable(f"an Outcome's remedy must be one of: {', '.join(_REMEDIES)}")
    summary = returned.summary if returned._safe_reason is None else returned._safe_reason
    if summary is None:
        summary = reason if check is None or is_built_in(check) else ""
    return Outcome(value, reason, spans, summary=str(summary), remedy=returned.remedy)


def _spans(given: Any) -> tuple[tuple[int, int], ...]:
    if not given:
        return ()
    with suppress(TypeError, ValueError):
        spans = tuple((operator.index(start), operator.index(end)) for start, end in given)
        if all(0 <= start <= end for start, end in spans):
            return spans
    raise Unscorable("the check's spans must be a list of (start, end) with 0 <= start <= end")


def _mark(value: Any) -> bool | float:
    # By name, to take in the matches of `re` and `regex`, and numpy's bool.
    if value is None or type(value).__name__ in ("bool", "bool_", "Match"):
        return bool(value)
    if not isinstance(value, numbers.Real | Decimal):
        raise Unscorable(
            f"the check returned {type(value).__name__}; return a bool, a number from 0 to 1 "
            "or an Outcome"
        )
    mark = round(float(value), DIGITS)
    if not 0 <= mark <= 1:
        raise Unscorable("the check returned a number that is not from 0 to 1; scale it")
    return mark


class Grader:
    """Makes the results of one criterion. The two commonest are made once and reused."""

    def __init__(self, criterion: Criterion) -> None:
        self.criterion = criterion
        self._pass_mark = 1.0
        if (pass_at := pass_at_of(criterion)) is not None:
            scale = criterion.check
            mark = level_as_mark(scale, pass_at) if isinstance(scale, Anchored) else pass_at
            self._pass_mark = round(mark, DIGITS)
        self._not_asked = self.unknown("skipped", _NOT_ASKED)
        self.not_applicable = self.unknown("not_applicable", "")
        self.true = self.marked(True)
        self.false = self.marked(False)

    def marked(self, returned: Any) -> CriterionResult:
        """The result for what a check returned. Raises `Unscorable` if that is no mark."""
        if returned is AWAITS_JUDGE:
            return self._not_asked
        if type(returned) is MissingField:
            return self._result("failed", False, returned.reason)
        outcome = as_outcome(returned, self.criterion.check)
        status, spans = self._status(outcome.value), tuple(outcome.spans)
        return self._result(
            status,
            outcome.value,
            safe_reason(outcome),
            outcome.reason,
            spans=spans,
            remedy=outcome.remedy,
        )

    def judged(self, scale: Anchored, verdict: Any, spread: float | None) -> CriterionResult:
        """The result for a judge's `(level, rationale)`."""
        if not isinstance(verdict, tuple | list) or len(verdict) != 2:
            return self.unknown("error", "the judge gave no (level, rationale) for this criterion")
        level, rationale = verdict
        if not is_on_scale(scale, level):
            return self.unknown(
                "error", f"the judge's level is not a number from {scale.lowest} to {scale.highest}"
            )
        value = round(level_as_mark(scale, level), DIGITS)
        return self._result(self._status(value), value, "", str(rationale or ""), level, spread)

    def unknown(self, status: Status, reason: str) -> CriterionResult:
        """A result with no mark: an error, or skipped."""
        return self._result(status, None, reason)

    def raised(self, error: BaseException, who: str = "the check") -> CriterionResult:
        """The result for an exception. One that a framework uses for control flow is re-raised."""
        if is_control_flow(error):
            raise error
        if isinstance(error, Unscorable):
            return self.unknown("error", str(error))
        safe = f"{who} raised {type(error).__name__}"
        return self._result("error", None, safe, f"{safe}: {error}"[:500])

    def _status(self, value: float) -> Status:
        return "passed" if value >= self._pass_mark else "failed"

    def _result(
        self,
        status: Status,
        value: bool | float | None,
        safe_reason: str,
        reason: str = "",
        level: float | None = None,
        spread: float | None = None,
        spans: tuple[tuple[int, int], ...] = (),
        remedy: Remedy = "fix",
    ) -> CriterionResult:
        c = self.criterion
        reason = reason or safe_reason
        return CriterionResult(
            c.name,
            status,
            value,
            c.weight,
            bool(c.required),
            reason,
            level,
            spread,
            safe_reason,
            spans,
            remedy,
        )
