"""The rules that turn scored attempts into an action. Nothing here does I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from .._base import RubricError, require_fraction, suggest
from .._scoring import DIGITS, Anchored, Rubric, RubricResult, criterion_results
from .actions import (
    Accept,
    Action,
    Escalate,
    Fallback,
    Reject,
    Retry,
    chain_of,
    last_resort,
    require_action,
)
from .decision import Attempt

_CLEAR = ("passed", "not_applicable")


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
        self._on_fail = _on_fail_by_position(rubric, on_fail)
        self._on_error = require_action("on_error", on_error)
        self.actions = [*(band.action for band in self.bands), *on_fail.values(), on_error]
        self.all_actions = [step for action in self.actions for step in chain_of(action)]
        self.escalations = [step for step in self.all_actions if isinstance(step, Escalate)]
        self.retries = [action for action in self.all_actions if isinstance(action, Retry)]
        no_retry = Retry(0, then=last_resort(self.bands[-1].action))
        self.retry_with_highest_limit = max(
            self.retries, key=lambda retry: retry.retries, default=no_retry
        )

    def route(self, answered: Sequence[Attempt], made: int = 0, last: bool = False) -> Ruling:
        """Rule on the attempts that gave an output, out of `made` in all.

        `last` means that no more can be made.
        """
        if answered[-1].truncated and self._best(answered) is not None:
            ruling = self._by_score(answered)  # As when a later attempt raises.
        else:
            ruling = self._by_fault(answered[-1]) or self._by_score(answered)
        return self._enforce_limits(*ruling, made or len(answered), last)

    def retry_on(self, error: Exception) -> Retry | None:
        return next((retry for retry in self.retries if isinstance(error, retry.on)), None)

    def route_failure(
        self, retry: Retry, is_malformed: bool, attempt: Attempt, made: int, last: bool
    ) -> Ruling:
        """Rule when every reply was malformed, or raised an exception that `retry` covers."""
        action: Action = retry
        if last or made > retry.retries:
            # A person can answer in place of a model, but an outage is the application's to handle.
            endings = (Fallback, Escalate) if is_malformed else Fallback
            action = retry.then if isinstance(retry.then, endings) else Reject()
        reason = "no reply fitted the output type" if is_malformed else "no attempt gave an output"
        return action, attempt, reason

    def route_fallback(
        self, then: Action, attempts: Sequence[Attempt], made: int, last: bool
    ) -> Ruling:
        """Rule after a `Fallback(using=, then=)` has made the last of `attempts`."""
        latest = attempts[-1]
        if latest.error is None and self._accepts(latest):
            return Accept(), latest, "the fallback's answer was accepted"
        # On a tie, the latest, since a fallback is expected to do better.
        answered = [attempt for attempt in reversed(attempts) if attempt.error is None]
        best = self._best(answered)
        if best is None and isinstance(then, Accept):
            then = Reject()
        fault = f"raised {latest.error}" if latest.error else "gave an answer that was not accepted"
        subject = best or next(iter(answered), latest)
        return self._enforce_limits(then, subject, f"the fallback {fault}", made, last)

    def is_settled(self, result: RubricResult) -> bool:
        """Whether no verdict on the skipped criteria could change what the caller gets."""
        for index, _ in self._on_fail:
            if criterion_results(result)[index].status not in _CLEAR:
                return criterion_results(result)[index].status == "failed"
        if self._is_open(result):
            return False
        action = self.band(result, result.score).action
        if not isinstance(action, Retry):
            return not (isinstance(action, Fallback) and action.then is not None)
        # Retries end on the best attempt, and only exact scores tell which that is.
        then = action.then
        return isinstance(then, Reject) or (isinstance(then, Fallback) and then.using is None)

    def _accepts(self, attempt: Attempt) -> bool:
        action, _, _ = self._by_fault(attempt) or self._by_score([attempt])
        return isinstance(action, Accept) and clears_vetoes(attempt.result)

    def _enforce_limits(
        self, action: Action, attempt: Attempt, reason: str, made: int, last: bool
    ) -> Ruling:
        """No retry is made past the limit, and no veto is accepted."""
        result = attempt.result
        if isinstance(action, Retry) and (last or made > action.retries):
            action, reason = action.then, f"{reason}, and no retry is left"
            if isinstance(action, Accept) and self._in_doubt(result):
                action = last_resort(self.band(result, result.ceiling).action)
        if isinstance(action, Accept) and attempt.truncated:
            return Reject(), attempt, reason
        if isinstance(action, Accept) and not clears_vetoes(result):
            return Reject(), attempt, "a required criterion did not pass"
        return action, attempt, reason

    def _by_fault(self, attempt: Attempt) -> Ruling | None:
        """What comes before the score: `on_fail`, a reply that was cut off, and `on_error`."""
        result = attempt.result
        for index, action in self._on_fail:
            if criterion_results(result)[index].status == "failed":
                return (
                    action,
                    attempt,
                    f"criterion {criterion_results(result)[index].name!r} failed",
                )
        if attempt.truncated:
            may_retry = self.retries and not result.vetoed
            action = self.retry_with_highest_limit if may_retry else self.bands[-1].action
            return action, attempt, "the reply was cut off"
        if result.complete or not self._in_doubt(result):
            return None
        action = self._on_error
        if isinstance(action, Accept):
            action = self.band(result, result.ceiling).action
        return action, attempt, "the output could not be fully scored"

    def _by_score(self, answered: Sequence[Attempt]) -> Ruling:
        """The best attempt so far takes its band's action."""
        best = answered[-1]
        if len(answered) > 1:
            best = self._best(answered) or best
        result = best.result
        band = self.band(result, result.score)
        reason = "a required criterion failed" if result.vetoed else band.reason
        return band.action, best, reason

    def _best(self, answered: Sequence[Attempt]) -> Attempt | None:
        """On a tie, the first."""
        return max(
            (attempt for attempt in answered if self._by_fault(attempt) is None),
            key=lambda attempt: (not attempt.result.vetoed, attempt.result.score),
            default=None,
        )

    def band(self, result: RubricResult, score: float) -> Band:
        if result.vetoed:
            return self.bands[-1]
        for band in self.bands:
            if score >= band.floor:
                break
        return band

    def accepts_score(self, score: float) -> bool:
        """Whether an output with this score and no other fault is accepted in the end."""
        action = next(band.action for band in self.bands if round(score, DIGITS) >= band.floor)
        return isinstance(last_resort(action), Accept)

    def _in_doubt(self, result: RubricResult) -> bool:
        """Whether a check could not run, and its result could change the action."""
        return any(part.status == "error" for part in criterion_results(result)) and self._is_open(
            result
        )

    def _is_open(self, result: RubricResult) -> bool:
        """Whether knowing the unknown criteria could change the action."""
        watched = {index for index, _ in self._on_fail}
        for index, part in enumerate(criterion_results(result)):
            if part.status in ("error", "skipped") and (part.required or index in watched):
                return True
        low, high = self.band(result, result.score), self.band(result, result.ceiling)
        touched = (band for band in self.bands if low.floor < band.floor <= high.floor)
        return any(band.action != low.action for band in touched)


def clears_vetoes(result: RubricResult) -> bool:
    """Whether every required criterion is known to have passed."""
    if result.complete:
        return not result.vetoed
    return all(part.status in _CLEAR for part in criterion_results(result) if part.required)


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


def _on_fail_by_position(rubric: Rubric, on_fail: Mapping[str, Action]) -> list[tuple[int, Action]]:
    """Each `on_fail` action with the position of its criterion."""
    if not isinstance(on_fail, Mapping):
        raise RubricError('on_fail maps criterion names to actions, as in {"private": Escalate()}')
    names = [criterion.name for criterion in rubric.criteria]
    for name, action in on_fail.items():
        if name not in names:
            raise RubricError(
                f"on_fail: the rubric has no criterion {name!r}; {suggest(name, names)}"
            )
        if isinstance(chain_of(require_action(f"on_fail[{name!r}]", action))[-1], Accept):
            raise RubricError(
                f"on_fail[{name!r}] cannot end in Accept(); to tolerate the failure, leave it out"
            )
        criterion = rubric.criteria[names.index(name)]
        if isinstance(criterion.check, Anchored) and criterion.pass_at is None:
            raise RubricError(f"criterion {name!r} is judged and in on_fail, so it needs pass_at")
    return [(names.index(name), action) for name, action in on_fail.items()]


class LiveText(NamedTuple):
    """What became of a live stream before it was scored.

    Attributes:
        is_cut: It was stopped at a match.
        is_sent: The reader has it.
        is_whole: It was read to its end, and its reader is still there.
        watched: The criteria that would have cut it.
    """

    is_cut: bool
    is_sent: bool
    is_whole: bool
    watched: tuple[str, ...]

    def was_sent_and_passed(self, attempt: Attempt) -> bool:
        results = attempt.result.criteria
        return self.is_sent and all(results[name].status == "passed" for name in self.watched)

    def limit(self, ruling: Ruling) -> Ruling:
        """Text that was cut cannot be accepted, and nobody waits for text that is out."""
        action, attempt, reason = ruling
        if attempt.from_fallback:
            return ruling
        if isinstance(action, Accept):
            return (Reject(), attempt, "the stream was cut") if self.is_cut else ruling
        if not self.was_sent_and_passed(attempt):
            return ruling
        if isinstance(action, Escalate):
            return Escalate(action.to, expires=action.expires), attempt, reason
        reason = f"{reason}; the text was already out"
        return action if self.is_whole else Reject(), attempt, reason


class CallState:
    """A call's attempts so far. Add one, and then ask for the ruling.

    A ruling of `Retry`, or of a `Fallback` that has a `then`, asks for a further attempt. Any
    other is final.

    Args:
        latest_only: Rule on the latest attempt and never an earlier, better one, as a tool call
            needs, since only the latest is about to run.

    Attributes:
        accepts_or_rejects: Every other action becomes `Reject`, as for text beside a tool call.
        live: What became of the text, if it was a live stream.
    """

    __slots__ = (
        "_answered",
        "_failure",
        "_latest_only",
        "_made",
        "_router",
        "_then",
        "accepts_or_rejects",
        "attempts",
        "live",
    )

    def __init__(self, router: Router, latest_only: bool = False) -> None:
        self._router, self._latest_only = router, latest_only
        self.attempts: tuple[Attempt, ...] = ()
        self.live: LiveText | None = None
        self._answered: tuple[Attempt, ...] = ()
        self._made = 0
        self.accepts_or_rejects = False
        self._failure: tuple[Retry, bool] | None = None
        self._then: Action | None = None

    def add(self, attempt: Attempt) -> None:
        """The agent gave an output."""
        self.attempts += (attempt,)
        self._answered = (attempt,) if self._latest_only else (*self._answered, attempt)
        self._made += 1
        self._then = None

    def add_failure(self, attempt: Attempt, retry: Retry, is_malformed: bool) -> None:
        """The agent's reply was malformed, or it raised an exception that `retry` covers."""
        self.attempts += (attempt,)
        self._made += 1
        self._failure, self._then = (retry, is_malformed), None
        if self._latest_only:
            self._answered = ()

    def add_fallback(self, attempt: Attempt, fallback: Fallback) -> None:
        """A fallback that has a `then` gave an output, or raised. It spends no retry."""
        self.attempts += (attempt,)
        self._then = fallback.then

    def rule(self, last: bool = False) -> Ruling:
        """What to do now. `last` means that the agent cannot be asked again."""
        router, made = self._router, self._made
        if self.accepts_or_rejects:
            action, attempt, reason = router.route(self._answered, made, True)
            reason = reason.removesuffix(", and no retry is left")
            return action if isinstance(action, Accept) else Reject(), attempt, reason
        if self._then is not None:
            attempts = self.attempts
            if self._latest_only:
                attempts = attempts[max(a.number for a in attempts if not a.from_fallback) - 1 :]
            ruling = router.route_fallback(self._then, attempts, made, last)
        elif self._answered or self._failure is None:
            ruling = router.route(self._answered, made, last)
        else:
            ruling = router.route_failure(*self._failure, self.attempts[-1], made, last)
        return ruling if self.live is None else self.live.limit(ruling)
