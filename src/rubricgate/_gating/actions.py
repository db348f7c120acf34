"""The five things that a gate can do with an output."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from enum import Enum
from typing import Any, TypeAlias

from .._base import RubricError, flag, is_number
from .decision import ActionName, Decision, Ticket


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
    """What an action comes to once no retry is left."""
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
        # tenacity.wait_exception says how long to wait after an exception, and a low score is none.
        if error is None and "exception is None" in str(fault):
            return 0.0
        raise
