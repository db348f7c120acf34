"""The rules that turn scored attempts into an action. Nothing here does I/O or keeps state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from .._scoring.criterion import Anchored
from .._scoring.errors import RubricError, require_fraction, suggest
from .._scoring.result import DIGITS, RubricResult
from .._scoring.rubric import Rubric
from .actions import Accept, Action, Escalate, Fallback, Reject, Retry, last_resort, require_action
from .decision import Attempt


@dataclass(frozen=True, slots=True)
class Band:
    floor: float
    action: Action
    reason: str


Ruling: TypeAlias = tuple[Action, Attempt, str]
"""An action, the attempt that it is about, and the reason."""


class Router:
    def __init__(
        self,
        rubric: Rubric,
        policy: Mapping[float, Action],
        on_fail: Mapping[str, Action],
        on_error: Action,
    ) -> None:
        self.bands = _bands(policy)
        self._on_fail = _watched(rubric, on_fail)
        self._on_error = require_action("on_error", on_error)
        self.actions = [*(band.action for band in self.bands), *on_fail.values(), on_error]
        self.retries = [action for action in self.actions if isinstance(action, Retry)]
        no_retry = Retry(0, then=last_resort(self.bands[-1].action))
        self.most_patient = max(self.retries, key=lambda retry: retry.retries, default=no_retry)

    def route(self, attempts: Sequence[Attempt], *, last: bool = False) -> Ruling:
        """Rule on a call's attempts so far. `last` means that no more can be made.

        At least one attempt must have given an output.
        """
        answered = attempts if len(attempts) == 1 else [a for a in attempts if a.error is None]
        action, attempt, reason = self._caught(answered[-1]) or self._by_score(answered)
        result = attempt.result
        if isinstance(action, Retry) and (last or len(attempts) > action.retries):
            action, reason = action.then, f"{reason}, and no retry is left"
            if isinstance(action, Accept) and self._in_doubt(result):
                action = last_resort(self._band(result, result.ceiling).action)
        if isinstance(action, Accept) and not clears_vetoes(result):
            return Reject(), attempt, "a required criterion did not pass"
        return action, attempt, reason

    def retry_on(self, error: Exception) -> Retry | None:
        return next((retry for retry in self.retries if isinstance(error, retry.on)), None)

    def route_failure(
        self, retry: Retry, is_malformed: bool, attempts: Sequence[Attempt], *, last: bool
    ) -> Ruling:
        """Rule after a malformed reply, or an exception that `retry` covers."""
        if any(attempt.error is None for attempt in attempts):
            return self.route(attempts, last=last)
        action: Action = retry
        if last or len(attempts) > retry.retries:
            # A person can answer in place of a model, but an outage is the application's to handle.
            endings = (Fallback, Escalate) if is_malformed else Fallback
            action = retry.then if isinstance(retry.then, endings) else Reject()
        reason = "no reply fitted the output type" if is_malformed else "no attempt gave an output"
        return action, attempts[-1], reason

    def is_settled(self, result: RubricResult) -> bool:
        """Whether no verdict on the skipped criteria could change what the caller gets."""
        for index, _ in self._on_fail:
            if result._results[index].status != "passed":
                return result._results[index].status == "failed"
        if self._is_open(result):
            return False
        action = self._band(result, result.score).action
        if not isinstance(action, Retry):
            return True
        # Retries end on the best attempt, and only exact scores tell which that is.
        then = action.then
        return isinstance(then, Reject) or (isinstance(then, Fallback) and then.using is None)

    def _caught(self, attempt: Attempt) -> Ruling | None:
        """Rules 1 and 2: a failure named in `on_fail`, or an error that leaves doubt."""
        result = attempt.result
        for index, action in self._on_fail:
            if result._results[index].status == "failed":
                return action, attempt, f"criterion {result._results[index].name!r} failed"
        if result.complete or not self._in_doubt(result):
            return None
        action = self._on_error
        if isinstance(action, Accept):
            action = self._band(result, result.ceiling).action
        return action, attempt, "the output could not be fully scored"

    def _by_score(self, answered: Sequence[Attempt]) -> Ruling:
        """Rule 3: the best attempt so far takes its band's action."""
        best = answered[0]
        if len(answered) > 1:
            # Of equals, max() keeps the earliest.
            best = max(
                (attempt for attempt in answered if self._caught(attempt) is None),
                key=lambda attempt: (not attempt.result.vetoed, attempt.result.score),
            )
        result = best.result
        band = self._band(result, result.score)
        reason = "a required criterion failed" if result.vetoed else band.reason
        return band.action, best, reason

    def _band(self, result: RubricResult, score: float) -> Band:
        if result.vetoed:
            return self.bands[-1]
        for band in self.bands:
            if score >= band.floor:
                break
        return band

    def _in_doubt(self, result: RubricResult) -> bool:
        return any(part.status == "error" for part in result._results) and self._is_open(result)

    def _is_open(self, result: RubricResult) -> bool:
        """Whether knowing the unknown criteria could change the action."""
        watched = {index for index, _ in self._on_fail}
        for index, part in enumerate(result._results):
            if part.value is None and (part.required or index in watched):
                return True
        low, high = self._band(result, result.score), self._band(result, result.ceiling)
        touched = (band for band in self.bands if low.floor < band.floor <= high.floor)
        return any(band.action != low.action for band in touched)


def clears_vetoes(result: RubricResult) -> bool:
    """Whether every required criterion is known to have passed."""
    if result.complete:
        return not result.vetoed
    return all(part.status == "passed" for part in result._results if part.required)


def _bands(policy: Mapping[float, Action]) -> list[Band]:
    """From the highest floor down to one at 0."""
    if not isinstance(policy, Mapping) or not policy:
        raise RubricError(
            "a policy maps score floors to actions, and cannot be empty; "
            "for example {0.8: Accept(), 0: Retry(2)}"
        )
    actions: dict[float, Action] = {0: Reject()}
    for floor, action in policy.items():
        rounded = round(require_fraction("a policy's floor", floor), DIGITS)
        actions[rounded] = require_action(f"the action at {floor:g}", action)
    bands, above = [], None
    for floor in sorted(actions, reverse=True):
        limits = [f"at least {floor:g}"] if floor or above is None else []
        limits += [] if above is None else [f"below {above:g}"]
        bands.append(Band(floor, actions[floor], f"the score is {' and '.join(limits)}"))
        above = floor
    return bands


def _watched(rubric: Rubric, on_fail: Mapping[str, Action]) -> list[tuple[int, Action]]:
    """Each `on_fail` action with the position of its criterion."""
    if not isinstance(on_fail, Mapping):
        raise RubricError('on_fail maps criterion names to actions, as in {"private": Escalate()}')
    names = [criterion.name for criterion in rubric.criteria]
    for name, action in on_fail.items():
        if name not in names:
            raise RubricError(
                f"on_fail: the rubric has no criterion {name!r}; {suggest(name, names)}"
            )
        if isinstance(last_resort(require_action(f"on_fail[{name!r}]", action)), Accept):
            raise RubricError(
                f"on_fail[{name!r}] cannot end in Accept(); to tolerate the failure, leave it out"
            )
        criterion = rubric.criteria[names.index(name)]
        if isinstance(criterion.check, Anchored) and criterion.pass_at is None:
            raise RubricError(f"criterion {name!r} is judged and in on_fail, so it needs pass_at")
    return [(names.index(name), action) for name, action in on_fail.items()]
