"""A gate's policy: the five actions, and the rules that choose one. Nothing here does I/O."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

from .._base.errors import RubricError, flag, is_number, require_fraction, suggest
from .._scoring.criterion import Anchored
from .._scoring.result import DIGITS, RubricResult, criterion_results
from .._scoring.rubric import Rubric
from .decision import ActionName, Attempt, Decision, Ticket


class _Unset(Enum):
    UNSET = "unset"

    def __repr__(self) -> str:
        return "<unset>"


UNSET = _Unset.UNSET


@dataclass(frozen=True)
class Accept:
    """Return the original object, untouched."""


@dataclass(frozen=True)
class Reject:
    """Raise `Rejected`."""


@dataclass(frozen=True)
class Fallback:
    """Give another answer: a fixed value, or what a function returns.

    Args:
        value: The answer. Each caller gets a copy of its own.
        using: A sync or async function of the `Decision`, such as a stronger model. With no
            `then`, its answer is delivered if it passes the required criteria.
        then: Makes the function's answer a further attempt. It is scored in full and delivered
            only if its band accepts it; otherwise this action is taken.
    """

    value: Any = UNSET
    _: KW_ONLY
    using: Callable[[Decision], Any] | None = None
    then: "Action | None" = None

    def __post_init__(self) -> None:
        if (self.value is UNSET) == (self.using is None):
            raise RubricError("write either Fallback(value) or Fallback(using=function)")
        if callable(self.value):
            raise RubricError("to have the function called, write Fallback(using=function)")
        if self.using is not None and not callable(self.using):
            raise RubricError(
                "Fallback(using=) takes a function; for a value write Fallback(value)"
            )
        if self.then is not None:
            require_action("Fallback(then=)", self.then)
            if self.using is None:
                raise RubricError(
                    "a fixed value is always delivered, so Fallback(then=) would never act; "
                    "write Fallback(using=function, then=...)"
                )


@dataclass(frozen=True)
class Escalate:
    """Hand the case to a person, through a handler, the gate's store, or both.

    Args:
        to: A sync or async function of the `Ticket`. It may return a `Review`.
        timeout: How many seconds the call waits for a review. By default it does not wait.
        meanwhile: What the call returns while there is no review. Without it, the call raises
            `Escalated`. Each caller gets a copy of its own.
        expires: Seconds until the ticket closes as `expired`. Nothing runs on it afterwards.
    """

    to: Callable[[Ticket], Any] | None = None
    _: KW_ONLY
    timeout: float | None = None
    meanwhile: Any = UNSET
    expires: float | None = None

    def __post_init__(self) -> None:
        if self.to is not None and not callable(self.to):
            raise RubricError(
                "Escalate(to=) takes a function of a ticket; a store goes to the Gate"
            )
        object.__setattr__(self, "timeout", as_seconds("Escalate(timeout=)", self.timeout))
        object.__setattr__(self, "expires", as_seconds("Escalate(expires=)", self.expires))
        if self.expires == 0:
            raise RubricError("Escalate(expires=) must be more than 0 seconds, or None for never")


@dataclass(frozen=True)
class Retry:
    """Ask again.

    Args:
        retries: How many more attempts the call may make.
        then: The action once no retry is left.
        feedback: Tell the next attempt what failed. `False` asks again with no hint.
        show_draft: Whether a framework hook shows the model its failed draft with the feedback.
        wait: The time between attempts: seconds, a `timedelta` or a tenacity wait strategy.
        within: No retry starts later than this many seconds after the call began.
        on: Exception types that count as a failed attempt. All others propagate.
    """

    retries: int = 2
    _: KW_ONLY
    then: Accept | Fallback | Escalate | Reject = field(default_factory=Reject)
    feedback: bool = True
    show_draft: bool = True
    wait: float | timedelta | Callable[[Any], float] | None = None
    within: float | None = None
    on: type[Exception] | tuple[type[Exception], ...] = ()

    def __post_init__(self) -> None:
        if type(self.retries) is not int or self.retries < 0:
            raise RubricError(f"retries must be a whole number, 0 or more, not {self.retries!r}")
        if isinstance(require_action("Retry(then=)", self.then), Retry):
            raise RubricError("Retry(then=) cannot be another Retry; raise `retries` instead")
        kinds = tuple(self.on) if isinstance(self.on, tuple | list) else (self.on,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
            raise RubricError("Retry(on=) takes Exception types, as in on=(TimeoutError,)")
        vars(self).update(
            wait=self.wait if callable(self.wait) else as_seconds("Retry(wait=)", self.wait),
            within=as_seconds("Retry(within=)", self.within),
            on=kinds,
            feedback=flag("Retry(feedback=)", self.feedback),
            show_draft=flag("Retry(show_draft=)", self.show_draft),
        )


Action: TypeAlias = Accept | Retry | Fallback | Escalate | Reject

_NAMES: dict[type, ActionName] = {
    Accept: "accept",
    Retry: "retry",
    Fallback: "fallback",
    Escalate: "escalate",
    Reject: "reject",
}


def name_of(action: Action) -> ActionName:
    return _NAMES.get(type(action)) or next(_NAMES[k] for k in _NAMES if isinstance(action, k))


def require_action(where: str, action: object) -> Action:
    if isinstance(action, Action):
        return action
    if isinstance(action, type) and issubclass(action, Action):
        raise RubricError(f"{where}: write {action.__name__}(), with the parentheses")
    raise RubricError(
        f"{where} must be Accept(), Retry(), Fallback(...), Escalate() or Reject(), not {action!r}"
    )


def chain_of(action: Action) -> list[Action]:
    """The action, its `then`, that one's `then`, and so on."""
    following = action.then if isinstance(action, Retry | Fallback) else None
    return [action] if following is None else [action, *chain_of(following)]


def last_resort(action: Action) -> Accept | Fallback | Escalate | Reject:
    """The action that runs once no retry is left."""
    return action.then if isinstance(action, Retry) else action


def as_seconds(where: str, value: object) -> float | None:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if value is None or (is_number(value) and value >= 0):
        return value
    raise RubricError(f"{where} must be a number of seconds, 0 or more, not {value!r}")


def pause_before(
    retry: Retry, attempts: int, elapsed: float, deadline: float | None, error: Exception | None
) -> float | None:
    """Seconds to wait before the next attempt; `None` if it would start too late."""
    pause = _wait(retry, attempts, elapsed, error)
    limits = (limit for limit in (retry.within, deadline) if limit is not None)
    return None if any(elapsed + pause >= limit for limit in limits) else pause


def _wait(retry: Retry, attempts: int, elapsed: float, error: Exception | None) -> float:
    if not callable(retry.wait):
        return as_seconds("Retry(wait=)", retry.wait) or 0.0
    import tenacity

    state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
    state.attempt_number = attempts
    state.start_time -= elapsed
    # Strategies may read the outcome, such as a Retry-After header on the exception.
    if error is None:
        state.set_result(None)
    else:
        state.set_exception((type(error), error, error.__traceback__))
    try:
        return as_seconds("the wait that Retry(wait=) gave", retry.wait(state)) or 0.0
    except RuntimeError as fault:
        # tenacity.wait_exception needs an exception, and a low score has none.
        if error is None and "exception is None" in str(fault):
            return 0.0
        raise


_CLEAR = ("passed", "not_applicable")


@dataclass(frozen=True, slots=True)
class Band:
    floor: float
    action: Action
    reason: str


Route: TypeAlias = tuple[Action, Attempt, str]
"""An action, the attempt that it is about, and the reason."""


class Router:
    """Chooses the action for a call's attempts, by the routing rules in docs/gating.md."""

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

    def route(self, answered: Sequence[Attempt], tries: int = 0, is_last: bool = False) -> Route:
        """Route the attempts that gave an output. `tries` also counts those that raised.

        `is_last` means that the agent cannot be asked again.
        """
        if answered[-1].truncated and self._best(answered) is not None:
            route = self._by_score(answered)  # As when a later attempt raises.
        else:
            route = self._before_score(answered[-1]) or self._by_score(answered)
        return self._enforce_limits(*route, tries or len(answered), is_last)

    def retry_on(self, error: Exception) -> Retry | None:
        return next((retry for retry in self.retries if isinstance(error, retry.on)), None)

    def route_failure(
        self, retry: Retry, is_malformed: bool, attempt: Attempt, tries: int, is_last: bool
    ) -> Route:
        """Route a call whose every attempt was malformed, or raised what `retry` covers."""
        action: Action = retry
        if is_last or tries > retry.retries:
            # A person can answer in place of a model, but an outage is the application's to handle.
            endings = (Fallback, Escalate) if is_malformed else Fallback
            action = retry.then if isinstance(retry.then, endings) else Reject()
        reason = "no reply fitted the output type" if is_malformed else "no attempt gave an output"
        return action, attempt, reason

    def route_fallback(
        self, then: Action, attempts: Sequence[Attempt], tries: int, is_last: bool
    ) -> Route:
        """Route a call whose latest attempt was made by a `Fallback(using=, then=)`."""
        latest = attempts[-1]
        if latest.error is None and self._accepts(latest):
            return Accept(), latest, "the fallback's answer was accepted"
        # A tie goes to the latest attempt, since a fallback is expected to do better.
        answered = [attempt for attempt in reversed(attempts) if attempt.error is None]
        best = self._best(answered)
        if best is None and isinstance(then, Accept):
            then = Reject()
        fault = f"raised {latest.error}" if latest.error else "gave an answer that was not accepted"
        subject = best or next(iter(answered), latest)
        return self._enforce_limits(then, subject, f"the fallback {fault}", tries, is_last)

    def is_settled(self, result: RubricResult) -> bool:
        """Whether no result of the skipped criteria could change what the caller gets."""
        for index, _ in self._on_fail:
            if criterion_results(result)[index].status not in _CLEAR:
                return criterion_results(result)[index].status == "failed"
        if self._unknowns_matter(result):
            return False
        action = self.band(result, result.score).action
        if not isinstance(action, Retry):
            return not (isinstance(action, Fallback) and action.then is not None)
        # Retries end on the best attempt, and only exact scores tell which that is.
        then = action.then
        return isinstance(then, Reject) or (isinstance(then, Fallback) and then.using is None)

    def _accepts(self, attempt: Attempt) -> bool:
        action, _, _ = self._before_score(attempt) or self._by_score([attempt])
        return isinstance(action, Accept) and passes_required(attempt.result)

    def _enforce_limits(
        self, action: Action, attempt: Attempt, reason: str, tries: int, is_last: bool
    ) -> Route:
        """Stop retries at their limit, and never accept a vetoed or truncated attempt."""
        result = attempt.result
        if isinstance(action, Retry) and (is_last or tries > action.retries):
            action, reason = action.then, f"{reason}, and no retry is left"
            if isinstance(action, Accept) and self._error_matters(result):
                action = last_resort(self.band(result, result.ceiling).action)
        if isinstance(action, Accept) and attempt.truncated:
            return Reject(), attempt, reason
        if isinstance(action, Accept) and not passes_required(result):
            return Reject(), attempt, "a required criterion did not pass"
        return action, attempt, reason

    def _before_score(self, attempt: Attempt) -> Route | None:
        """Apply the rules that precede the score: `on_fail`, truncation and `on_error`."""
        result = attempt.result
        for index, action in self._on_fail:
            if (part := criterion_results(result)[index]).status == "failed":
                return action, attempt, f"criterion {part.name!r} failed"
        if attempt.truncated:
            may_retry = self.retries and not result.vetoed
            action = self.retry_with_highest_limit if may_retry else self.bands[-1].action
            return action, attempt, "the reply was cut off"
        if result.complete or not self._error_matters(result):
            return None
        action = self._on_error
        if isinstance(action, Accept):
            action = self.band(result, result.ceiling).action
        return action, attempt, "the output could not be fully scored"

    def _by_score(self, answered: Sequence[Attempt]) -> Route:
        """The best attempt so far takes its band's action."""
        best = answered[-1]
        if len(answered) > 1:
            best = self._best(answered) or best
        result = best.result
        band = self.band(result, result.score)
        reason = "a required criterion failed" if result.vetoed else band.reason
        return band.action, best, reason

    def _best(self, answered: Sequence[Attempt]) -> Attempt | None:
        """The best attempt that no earlier rule caught. A tie goes to the first in the list."""
        return max(
            (attempt for attempt in answered if self._before_score(attempt) is None),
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

    def _error_matters(self, result: RubricResult) -> bool:
        """Whether a check could not run, and its result could change the action."""
        has_error = any(part.status == "error" for part in criterion_results(result))
        return has_error and self._unknowns_matter(result)

    def _unknowns_matter(self, result: RubricResult) -> bool:
        """Whether knowing the unknown criteria could change the action."""
        watched = {index for index, _ in self._on_fail}
        for index, part in enumerate(criterion_results(result)):
            if part.status in ("error", "skipped") and (part.required or index in watched):
                return True
        low, high = self.band(result, result.score), self.band(result, result.ceiling)
        touched = (band for band in self.bands if low.floor < band.floor <= high.floor)
        return any(band.action != low.action for band in touched)


def passes_required(result: RubricResult) -> bool:
    """Whether every required criterion is known to have passed."""
    if result.complete:
        return not result.vetoed
    return all(part.status in _CLEAR for part in criterion_results(result) if part.required)


def _bands(policy: Mapping[float, Action]) -> list[Band]:
    """The policy's bands, from the highest floor down to 0."""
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
    """The state of a live stream when it is scored.

    Attributes:
        is_cut: It was stopped at a match.
        is_sent: The text has been sent to the reader.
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

    def limit(self, route: Route) -> Route:
        """Never accept a cut stream, and never wait for a review of text that has been sent."""
        action, attempt, reason = route
        if attempt.from_fallback:
            return route
        if isinstance(action, Accept):
            return (Reject(), attempt, "the stream was cut") if self.is_cut else route
        if not self.was_sent_and_passed(attempt):
            return route
        if isinstance(action, Escalate):
            return Escalate(action.to, expires=action.expires), attempt, reason
        reason = f"{reason}; the text was already out"
        return action if self.is_whole else Reject(), attempt, reason


class CallState:
    """A call's attempts so far. Add one, and then call `route` for the next action.

    A `Retry`, or a `Fallback` that has a `then`, asks for a further attempt. Others are final.

    Args:
        latest_only: Route the latest attempt and never an earlier, better one, as a tool call
            needs, since only the latest is about to run.

    Attributes:
        accepts_or_rejects: Every other action becomes `Reject`, as for text beside a tool call.
        live: The state of the stream, under `@gate.live`.
    """

    def __init__(self, router: Router, latest_only: bool = False) -> None:
        self._router, self._latest_only = router, latest_only
        self.attempts: tuple[Attempt, ...] = ()
        self.live: LiveText | None = None
        self._answered: tuple[Attempt, ...] = ()
        self._tries = 0
        self.accepts_or_rejects = False
        self._failure: tuple[Retry, bool] | None = None
        self._then: Action | None = None

    def add(self, attempt: Attempt) -> None:
        """The agent gave an output."""
        self.attempts += (attempt,)
        self._answered = (attempt,) if self._latest_only else (*self._answered, attempt)
        self._tries += 1
        self._then = None

    def add_failure(self, attempt: Attempt, retry: Retry, is_malformed: bool) -> None:
        """The agent's reply was malformed, or it raised an exception that `retry` covers."""
        self.attempts += (attempt,)
        self._tries += 1
        self._failure, self._then = (retry, is_malformed), None
        if self._latest_only:
            self._answered = ()

    def add_fallback(self, attempt: Attempt, fallback: Fallback) -> None:
        """A fallback that has a `then` gave an output, or raised. It spends no retry."""
        self.attempts += (attempt,)
        self._then = fallback.then

    def best_attempt(self) -> Attempt:
        """The attempt that a decision would be about if the call ended now."""
        return self.route(is_last=True)[1]

    def route(self, is_last: bool = False) -> Route:
        """What to do now. `is_last` means that the agent cannot be asked again."""
        router, tries = self._router, self._tries
        if self.accepts_or_rejects:
            action, attempt, reason = router.route(self._answered, tries, is_last=True)
            reason = reason.removesuffix(", and no retry is left")
            return action if isinstance(action, Accept) else Reject(), attempt, reason
        if self._then is not None:
            attempts = self.attempts
            if self._latest_only:
                attempts = attempts[max(a.number for a in attempts if not a.from_fallback) - 1 :]
            route = router.route_fallback(self._then, attempts, tries, is_last)
        elif self._answered or self._failure is None:
            route = router.route(self._answered, tries, is_last)
        else:
            route = router.route_failure(*self._failure, self.attempts[-1], tries, is_last)
        return route if self.live is None else self.live.limit(route)
