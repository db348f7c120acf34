"""Turns whatever a check or a judge gave into a criterion's result."""

import numbers
from decimal import Decimal
from typing import Any

from .criterion import Anchored, Criterion, Outcome
from .errors import Unscorable, is_control_flow
from .result import DIGITS, CriterionResult, Status


def as_outcome(returned: Any) -> Outcome:
    """Read a check's return value. Raises `Unscorable` for anything that is not a mark."""
    outcome = returned if isinstance(returned, Outcome) else Outcome(returned)
    return Outcome(
        _mark(outcome.value), str(outcome.reason or ""), _safe_reason=outcome._safe_reason
    )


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
        if (pass_at := criterion.pass_at) is not None:
            scale = criterion.check
            mark = scale._fraction(pass_at) if isinstance(scale, Anchored) else pass_at
            self._pass_mark = round(mark, DIGITS)
        self.true = self.marked(True)
        self.false = self.marked(False)

    def marked(self, returned: Any) -> CriterionResult:
        outcome = as_outcome(returned)
        safe = outcome.reason if outcome._safe_reason is None else outcome._safe_reason
        return self._result(self._status(outcome.value), outcome.value, safe, outcome.reason)

    def judged(self, scale: Anchored, verdict: Any, spread: float | None) -> CriterionResult:
        if not isinstance(verdict, tuple | list) or len(verdict) != 2:
            return self.unknown("error", "the judge gave no (level, rationale) for this criterion")
        level, rationale = verdict
        if not scale._holds(level):
            return self.unknown(
                "error", f"the judge's level is not a number from {scale.lowest} to {scale.highest}"
            )
        value = round(scale._fraction(level), DIGITS)
        return self._result(self._status(value), value, "", str(rationale or ""), level, spread)

    def lacking_field(self, output: Any) -> CriterionResult:
        what = "is text, not parsed data, so it has" if isinstance(output, str) else "has"
        return self._result("failed", False, f"the output {what} no field {self.criterion.field!r}")

    def unknown(self, status: Status, reason: str) -> CriterionResult:
        return self._result(status, None, reason)

    def raised(self, error: Exception, who: str = "the check") -> CriterionResult:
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
    ) -> CriterionResult:
        c = self.criterion
        reason = reason or safe_reason
        return CriterionResult(
            c.name, status, value, c.weight, c.required, reason, level, spread, safe_reason
        )
