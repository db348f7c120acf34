"""Checks made of other checks, sync or async. If an inner check breaks, so does the whole."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

from .._base.errors import RubricError, Unscorable, is_number
from .._scoring.criterion import Check, Outcome, require_check
from .._scoring.grading import as_outcome
from .._scoring.result import safe_reason
from ._catalogue import BuiltIn, Ref, factory, failure, look_up, require_some

_EASIEST_FIRST = ("do_first", "fix", "not_allowed")


@factory
def not_(check: Check) -> Check:
    """The opposite of `check`: a mark of 0.9 becomes 0.1."""
    name = check.name if isinstance(check, BuiltIn) else getattr(check, "__name__", "the check")
    for_logs = f"must not satisfy {name}"
    reason = f"must not satisfy {check!r}"[:300] if isinstance(check, BuiltIn) else for_logs

    def invert(outcomes: list[Outcome]) -> bool | Outcome:
        value = outcomes[0].value
        return value == 0 or failure(reason, for_logs, value is not True and round(1 - value, 12))

    return _composed([check], invert)


@factory
def all_of(*checks: Check) -> Check:
    """Every one of the `checks` passes; the lowest mark counts."""
    return _composed(checks, lambda outcomes: _joined(outcomes, min, "; "))


@factory
def any_of(*checks: Check) -> Check:
    """One of the `checks` passes, tried in order; the highest mark counts."""
    return _composed(checks, lambda outcomes: _joined(outcomes, max, "; or "), until_pass=True)


@factory
def from_context(path: str, scale: tuple[float, float] = (0, 1)) -> Check:
    """A score computed elsewhere, read from the context; `scale` is its worst and best value.

    Args:
        path: A context key, or a path such as `"review.stars"`.
        scale: The worst and the best value. A value outside them counts as an error.
    """
    key = Ref(path).key
    ends: Any = scale
    if not (isinstance(ends, list | tuple) and len(ends) == 2 and all(map(is_number, ends))):
        raise RubricError(f"scale must be two numbers, the worst and the best, not {scale!r}")
    worst, best = scale
    if worst == best:
        raise RubricError("the two ends of scale must differ")

    def check(output: object, context: Mapping[str, Any]) -> bool | Outcome:
        number = _as_float(look_up(context, key))
        if number is None or not 0 <= (mark := (number - worst) / (best - worst)) <= 1:
            raise Unscorable(
                f"{key!r} in the context is not a number from {worst} to {best}; "
                "correct it, or set scale="
            )
        return mark == 1 or Outcome(abs(mark), f"{key} is {number:g}; the best is {best}")

    return check


def _as_float(value: object) -> float | None:
    """Text is read too, since that is how a CSV file gives numbers."""
    try:
        return float(value) if isinstance(value, Real | Decimal | str) else None
    except ValueError:
        return None


def _composed(
    checks: Sequence[Check],
    combine: Callable[[list[Outcome]], bool | Outcome],
    *,
    until_pass: bool = False,
) -> Check:
    require_some("the list of checks", checks)
    for position, check in enumerate(checks, 1):
        require_check(check, f"argument {position}")
        if getattr(check, "uses_judge", False):
            raise RubricError(f"argument {position} asks the judge; give it a criterion of its own")

    def proceed(output: object, context: object, outcomes: list[Outcome]) -> object:
        """Stays sync until a check returns an awaitable, so sync callers need no event loop."""
        while len(outcomes) < len(checks) and not (until_pass and any(outcomes[-1:])):
            returned = checks[len(outcomes)](output, context)
            if returned is not True and inspect.isawaitable(returned):
                return resume(returned, output, context, outcomes)
            outcomes.append(_graded(checks[len(outcomes)], returned))
        return combine(outcomes)

    async def resume(
        pending: Awaitable[object], output: object, context: object, outcomes: list[Outcome]
    ) -> object:
        rest = proceed(output, context, [*outcomes, _graded(checks[len(outcomes)], await pending)])
        return await rest if inspect.isawaitable(rest) else rest

    return lambda output, context: proceed(output, context, [])


def _graded(check: Check, returned: object) -> Outcome:
    """A check with a pass mark of its own passes or fails by it: a model seldom gives a full 1."""
    outcome = as_outcome(returned, check)
    pass_at = getattr(check, "default_pass_at", None)
    return outcome if pass_at is None else replace(outcome, value=outcome.value >= pass_at)


def _joined(outcomes: list[Outcome], choose: Callable[..., Any], joint: str) -> bool | Outcome:
    if (value := choose(outcome.value for outcome in outcomes)) == 1:
        return True
    explained = [outcome for outcome in outcomes if not outcome and outcome.reason]
    # The hardest remedy counts if all must pass, and the easiest if one will do.
    remedies = sorted((each.remedy for each in outcomes if not each), key=_EASIEST_FIRST.index)
    return failure(
        joint.join(outcome.reason for outcome in explained),
        joint.join(filter(None, map(safe_reason, explained))),
        value,
        spans=sorted({span for outcome in outcomes if not outcome for span in outcome.spans}),
        remedy=remedies[-1 if choose is min else 0],
    )
