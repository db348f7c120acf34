"""Runs one criterion's check on its field, and turns the mark or the verdict into a result."""

import inspect
import numbers
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple, cast, get_args

from .._base.concurrency import discard, is_kind
from .._base.errors import Unscorable, is_control_flow
from .._base.values import has_wildcard, select
from .criterion import (
    Anchored,
    Check,
    Criterion,
    Outcome,
    Remedy,
    is_built_in,
    level_as_mark,
    pass_at_of,
    verdict_fault,
)
from .judging import AskJudge
from .result import DIGITS, CriterionResult, Status, safe_reason

AWAITS_JUDGE = object()
"""The placeholder mark of a judged criterion, while the checks run."""

_CONVERSATION_RULES = ("called_tool", "tool_call_count", "comes_from", "confirmed")
_REMEDIES = get_args(Remedy)
_NOT_ASKED = "the judge was not asked, since no verdict could change the outcome"
_MODEL_NOT_RUN = "the model was not run, since no mark could change the outcome"


class MissingField(NamedTuple):
    """The mark of a criterion whose field the output lacks. It never passes."""

    reason: str


def as_outcome(returned: Any, check: object) -> Outcome:
    """Read what `check` returned. Raises `Unscorable` for anything that is not a mark.

    With no summary, a built-in check's reason is safe to log. A user's reason is not.
    """
    if not isinstance(returned, Outcome):
        return Outcome(_mark(returned))
    value, reason, spans = _mark(returned.value), str(returned.reason or ""), _spans(returned.spans)
    if returned.remedy not in _REMEDIES:
        raise Unscorable(f"an Outcome's remedy must be one of: {', '.join(_REMEDIES)}")
    if (summary := returned.summary) is None:
        summary = reason if is_built_in(check) else ""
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
    """One criterion of a rubric, prepared for scoring. It also builds the criterion's results.

    Attributes:
        check: The criterion's check, as a function.
        run: A function of `(output, context)`, which picks the criterion's field itself.
        submit: A model check's method that starts its work and returns a future, if it has one.
        is_own: It calls a user's code.
        may_block: It calls a user's sync code, which can take any time.
        reads_conversation: It is a rule about the conversation, or about its sources.
        source_keys: The context keys that it searches as sources.
        true, false, not_run, not_applicable: The commonest results, which are made once.
    """

    def __init__(self, index: int, criterion: Criterion) -> None:
        check, field = criterion.check, criterion.field
        self.index, self.criterion = index, criterion
        self.uses_model = any(getattr(check, n, 0) is True for n in ("uses_model", "uses_judge"))
        self.check = check if callable(check) else _constant(check)
        self.run = self.check if field is None else _OnField(self.check, field)
        self.submit: Callable[..., Any] | None = None if field else getattr(check, "submit", None)
        parts = list(_parts_of(check))
        self.is_own = not all(map(is_built_in, parts))
        self.may_block = any(
            not (is_built_in(part) or is_kind(inspect.iscoroutinefunction, part)) for part in parts
        )
        self.source_keys = {key for part in parts for key in _source_keys(part)}
        self.reads_conversation = bool(self.source_keys) or any(
            is_built_in(part) and part.name in _CONVERSATION_RULES for part in parts
        )
        self._pass_mark = 1.0
        if (pass_at := pass_at_of(criterion)) is not None:
            mark = level_as_mark(check, pass_at) if isinstance(check, Anchored) else pass_at
            self._pass_mark = round(mark, DIGITS)
        self._not_asked = self.unknown("skipped", _NOT_ASKED)
        self.not_run = self.unknown("skipped", _MODEL_NOT_RUN)
        self.not_applicable = self.unknown("not_applicable", "")
        self.true = self.marked(True)
        self.false = self.marked(False)

    def marked(self, returned: Any) -> CriterionResult:
        """The result for what a check returned. Raises `Unscorable` if it is not a mark."""
        if returned is AWAITS_JUDGE:
            return self._not_asked
        if type(returned) is MissingField:
            return self._result("failed", False, returned.reason)
        outcome = as_outcome(returned, self.criterion.check)
        value, details = outcome.value, {"spans": tuple(outcome.spans), "remedy": outcome.remedy}
        return self._result(
            self._status(value), value, safe_reason(outcome), outcome.reason, **details
        )

    def judged(self, verdict: Any, spread: float | None) -> CriterionResult:
        """The result for a judge's `(level, rationale)`."""
        if fault := verdict_fault(self.criterion, verdict):
            return self.unknown("error", fault)
        level, rationale = verdict
        value = round(level_as_mark(cast(Anchored, self.criterion.check), level), DIGITS)
        return self._result(
            self._status(value), value, "", str(rationale or ""), level=level, spread=spread
        )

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
        self, status: Status, value: float | None, summary: str, reason: str = "", **details: Any
    ) -> CriterionResult:
        c = self.criterion
        head = c.name, status, value, c.weight, bool(c.required), reason or summary
        return CriterionResult(*head, _safe_reason=summary, binding=c.binding, **details)


def _constant(check: Anchored | bool) -> Check:
    returned = AWAITS_JUDGE if isinstance(check, Anchored) else check
    return lambda output, context: returned


def _parts_of(value: Any) -> Iterator[Any]:
    """A check, and the checks nested in it, as in `all_of`."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _parts_of(item)
    elif callable(value) and not isinstance(value, type):
        yield value
        if is_built_in(value):
            yield from _parts_of(list(getattr(value, "arguments", {}).values()))


def _source_keys(check: Any) -> list[str]:
    if not (is_built_in(check) and check.name.endswith("grounded")):
        return []
    keys = check.arguments.get("key") or check.arguments.get("keys") or "sources"
    return [key for key in (keys if isinstance(keys, list | tuple) else [keys]) if type(key) is str]


class _OnField:
    """Runs a check on each part that a path leads to, and gives the lowest mark."""

    def __init__(self, check: Check, path: str) -> None:
        self._check, self._path, self._has_wildcard = check, path, has_wildcard(path)

    def __call__(self, output: Any, context: Any) -> object:
        try:
            parts = select(output, self._path)
        except LookupError as error:
            what = "is text, not parsed data, so it has" if isinstance(output, str) else "has"
            return MissingField(f"the output {what} no field {error.args[0]!r}")
        if not parts:
            return True
        if not self._has_wildcard:
            return self._check(parts[0][1], context)
        marks: dict[str, Any] = {}
        try:
            for path, part in parts:
                marks[path] = self._check(part, context)
                if marks[path] is AWAITS_JUDGE:
                    return AWAITS_JUDGE
        except BaseException:
            _discard_all(marks)
            raise
        if any(map(inspect.isawaitable, marks.values())):
            return _lowest_once_awaited(marks, self._check)
        return _lowest(marks, self._check)


def _discard_all(marks: dict[str, Any]) -> None:
    for mark in marks.values():
        discard(mark)


async def _lowest_once_awaited(marks: dict[str, Any], check: Check) -> object:
    # One at a time, since the model decides how many elements there are.
    try:
        return _lowest(
            {p: await m if inspect.isawaitable(m) else m for p, m in marks.items()}, check
        )
    finally:
        _discard_all(marks)


def _lowest(marks: dict[str, Any], check: Check) -> object:
    for path, mark in marks.items():
        if isinstance(mark, AskJudge):
            return mark.then(lambda judged: _lowest(marks | {path: judged}, check))  # noqa: B023
    outcomes = {path: as_outcome(mark, check) for path, mark in marks.items()}
    path, worst = min(outcomes.items(), key=lambda item: item[1].value)
    if worst.value == 1:
        return Outcome(worst.value)
    reason, for_logs = (f"{path}: {text or 'fails'}" for text in (worst.reason, safe_reason(worst)))
    # No spans: nothing would say which element they are offsets into.
    return Outcome(worst.value, reason, summary=for_logs, remedy=worst.remedy)
