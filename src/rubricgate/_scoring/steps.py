"""How each criterion is run: on which part of the output, and on which thread."""

import inspect
from collections.abc import Callable
from typing import Any

from .._base import Adaptive, discard
from .criterion import Anchored, Check, Criterion, Outcome, is_built_in
from .grading import AWAITS_JUDGE, Grader, MissingField, as_outcome, safe_reason
from .judging import AskJudge
from .paths import has_wildcard, select


class Step:
    """One criterion of a rubric, ready to be run.

    Attributes:
        run: A function of `(output, context)`, which picks the criterion's field itself.
        submit: A model check's way to start work and give a future, if it has one.
        reads_raw: Whether it is given an SDK's reply object, where there is one, not its text.
    """

    def __init__(self, index: int, criterion: Criterion) -> None:
        check, field = criterion.check, criterion.field
        self.index = index
        self.grader = Grader(criterion)
        self.uses_model = True in (getattr(check, "uses_model", 0), getattr(check, "uses_judge", 0))
        self.reads_raw = field is not None or (callable(check) and not is_built_in(check))
        run = check if callable(check) else _constant(check)
        self.run = run if field is None else _OnField(run, field)
        self.submit: Callable[..., Any] | None = None if field else getattr(check, "submit", None)
        cannot_block = not _has_user_code(check) or inspect.iscoroutinefunction(check)
        self.adaptive = Adaptive(self.run, trusted=cannot_block, pool_of=run)


def _constant(check: Anchored | bool) -> Check:
    returned = AWAITS_JUDGE if isinstance(check, Anchored) else check
    return lambda output, context: returned


def _has_user_code(value: object) -> bool:
    """Whether it is a user's check, or a built-in one made of such, as `all_of` can be."""
    if isinstance(value, list | tuple):
        return any(map(_has_user_code, value))
    if is_built_in(value):
        return _has_user_code(list(getattr(value, "arguments", {}).values()))
    return callable(value) and not isinstance(value, type)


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
