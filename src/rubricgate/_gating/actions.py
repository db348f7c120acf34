"""The five things that a gate can do with an output."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

from .._scoring.errors import RubricError, is_number

if TYPE_CHECKING:
    from .decision import Decision
    from .review import Ticket

ActionName: TypeAlias = Literal["accept", "retry", "fallback", "escalate", "reject"]


class _Unset(Enum):
    UNSET = "unset"

    def __repr__(self) -> str:
        return "<unset>"


UNSET = _Unset.UNSET


@dataclass(frozen=True)
class Accept:
    """Return the original object, untouched."""

    _name: ClassVar[ActionName] = "accept"


@dataclass(frozen=True)
class Reject:
    """Raise `Rejected`."""

    _name: ClassVar[ActionName] = "reject"


@dataclass(frozen=True)
class Fallback:
    """Return `value`, or what `using(decision)` gives if that passes the required criteria."""

    _name: ClassVar[ActionName] = "fallback"
    value: Any = UNSET
    _: KW_ONLY
    using: "Callable[[Decision], Any] | None" = None

    def __post_init__(self) -> None:
        if (self.value is UNSET) == (self.using is None):
            raise RubricError("write either Fallback(value) or Fallback(using=function)")
        if callable(self.value):
            raise RubricError("to have the function called, write Fallback(using=function)")
        if self.using is not None and not callable(self.using):
            raise RubricError(
                "Fallback(using=) takes a function; for a value write Fallback(value)"
            )


@dataclass(frozen=True)
class Escalate:
    """Hand the case to a person, through the handler `to`, the gate's store, or both.

    The call waits up to `timeout` seconds for a review. Without one it returns `meanwhile` if
    that is given, and otherwise raises `Escalated`.
    """

    _name: ClassVar[ActionName] = "escalate"
    to: "Callable[[Ticket], Any] | None" = None
    _: KW_ONLY
    timeout: float | None = None
    meanwhile: Any = UNSET

    def __post_init__(self) -> None:
        if self.to is not None and not callable(self.to):
            raise RubricError(
                "Escalate(to=) takes a function of a ticket; a store goes to the Gate"
            )
        _require_seconds("Escalate(timeout=)", self.timeout)


@dataclass(frozen=True)
class Retry:
    """Call again, up to `retries` times, and after that do `then`.

    Args:
        feedback: Tell the next attempt what failed. `False` resamples blind.
        wait: Seconds between attempts, or a tenacity wait strategy.
        within: No retry starts later than this many seconds after the call began.
        on: Exception types that count as a failed attempt. All others propagate.
    """

    _name: ClassVar[ActionName] = "retry"
    retries: int = 2
    _: KW_ONLY
    then: Accept | Fallback | Escalate | Reject = field(default_factory=Reject)
    feedback: bool = True
    wait: float | Callable[[Any], float] | None = None
    within: float | None = None
    on: type[Exception] | tuple[type[Exception], ...] = ()

    def __post_init__(self) -> None:
        if type(self.retries) is not int or self.retries < 0:
            raise RubricError(f"retries must be a whole number, 0 or more, not {self.retries!r}")
        if isinstance(require_action("Retry(then=)", self.then), Retry):
            raise RubricError("Retry(then=) cannot be another Retry; raise `retries` instead")
        if not callable(self.wait):
            _require_seconds("Retry(wait=)", self.wait)
        _require_seconds("Retry(within=)", self.within)
        kinds = tuple(self.on) if isinstance(self.on, tuple | list) else (self.on,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
            raise RubricError("Retry(on=) takes Exception types, as in on=(TimeoutError,)")
        object.__setattr__(self, "on", kinds)


Action: TypeAlias = Accept | Retry | Fallback | Escalate | Reject


def require_action(where: str, action: object) -> Action:
    if isinstance(action, Action):
        return action
    if isinstance(action, type) and issubclass(action, Action):
        raise RubricError(f"{where}: write {action.__name__}(), with the parentheses")
    raise RubricError(
        f"{where} must be Accept(), Retry(), Fallback(...), Escalate() or Reject(), not {action!r}"
    )


def last_resort(action: Action) -> Accept | Fallback | Escalate | Reject:
    """What an action comes to once no retry is left."""
    return action.then if isinstance(action, Retry) else action


def _require_seconds(where: str, value: object) -> None:
    if value is not None and not (is_number(value) and value >= 0):
        raise RubricError(f"{where} must be a number of seconds, 0 or more, not {value!r}")
