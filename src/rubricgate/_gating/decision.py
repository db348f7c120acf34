"""What a gate decided about a call, and the exceptions that carry it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._scoring.result import RubricResult
from .actions import ActionName

if TYPE_CHECKING:
    from .review import Ticket


@dataclass(frozen=True)
class Attempt:
    """One try at an answer. `output` is what was returned; `result.response` is what was scored.

    `seconds` covers producing and scoring it. If the try raised, `error` names the exception.
    """

    number: int
    output: Any = field(repr=False)
    result: RubricResult
    seconds: float = 0.0
    error: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Decision:
    """A gate's ruling. Only `output` is safe to use: `attempts` holds the drafts as well.

    Attributes:
        id: The same for every decision, log event and ticket of one call.
        output: What the caller may use; `None` unless `delivered`.
        attempt: The attempt that the action is about, which is not always the last.
        feedback: What to change, for the next attempt.
        audited: The call was drawn for a random audit.
    """

    id: str
    gate: str
    action: ActionName
    reason: str
    attempt: Attempt
    attempts: tuple[Attempt, ...] = field(repr=False)
    tags: Mapping[str, Any] = field(repr=False)
    _share: Callable[[], dict[str, Any]] = field(repr=False)
    output: Any = field(default=None, repr=False)
    delivered: bool = False
    feedback: str | None = field(default=None, repr=False)
    ticket: "Ticket | None" = field(default=None, repr=False)
    shadow: bool = field(default=False, repr=False)
    audited: bool = field(default=False, repr=False)

    @property
    def result(self) -> RubricResult:
        return self.attempt.result

    @property
    def score(self) -> float:
        return self.attempt.result.score

    @cached_property
    def context(self) -> dict[str, Any]:
        """The shared part of the call's context."""
        return self._share()

    def unwrap(self) -> Any:
        """Return the output, or raise `Escalated` or `Rejected` if there is none."""
        if self.delivered:
            return self.output
        if self.ticket is not None and self.ticket.review is None:
            raise Escalated(self)
        raise Rejected(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_share": self.context.copy}


class NotAccepted(Exception):
    """The gate has no answer to give. The message quotes no text; `decision` has the details."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        decision, count = self.decision, len(self.decision.attempts)
        return (
            f"gate {decision.gate!r} gave no answer after {count} attempt{'s' * (count != 1)}: "
            f"{decision.reason}. {_shortfall(decision.attempt)}Call id {decision.id}"
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


def _shortfall(attempt: Attempt) -> str:
    if attempt.error is not None:
        return ""
    faults = [part for part in attempt.result._results if part.status in ("failed", "error")]
    names = ", ".join(f"{part.name} ({part.status})" for part in faults)
    causes = [part._safe_reason for part in faults if part.status == "error"]
    return (
        f"Score {attempt.result.score:.2f}"
        + (f"; not passed: {names}. " if faults else ". ")
        + (f"The first error: {causes[0]}. " if causes else "")
    )


class Rejected(NotAccepted):
    """The policy or a reviewer turned the output down."""


class Escalated(NotAccepted):
    """The case is with a person, who has not reviewed it yet."""

    @property
    def ticket(self) -> "Ticket":
        assert self.decision.ticket is not None
        return self.decision.ticket

    def __str__(self) -> str:
        return f"{super().__str__()}; its ticket is waiting for a review"
