"""What a gate decided about a call, and the exceptions that carry it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

from .._scoring import RubricResult, criterion_results, safe_reason
from .attempt import Attempt, Stage
from .review import Ticket

ActionName: TypeAlias = Literal["accept", "retry", "fallback", "escalate", "reject"]


@dataclass(frozen=True, kw_only=True, eq=False, init=False)
class Decision:
    """A gate's ruling. Only `output` is safe to use: `attempts` holds the drafts as well.

    Attributes:
        id: The same for every decision, log event and ticket of one call.
        gate: The gate's name.
        action: `accept`, `retry`, `fallback`, `escalate` or `reject`.
        reason: Why, in words that quote no output.
        attempt: The attempt that the action is about, which is not always the last.
        attempts: Every attempt so far.
        tags: The tags of the `capture` blocks around the call.
        output: What the caller may use; `None` unless `delivered`.
        delivered: There is an output for the caller.
        feedback: What to change, for the next attempt.
        ticket: The escalation's ticket.
        shadow: The gate only watched, so `action` is what it would have done.
        replayed: The call is from a recorded conversation. Such a decision is `shadow` too.
        audited: The call was drawn for a random audit.
        stage: What was scored: `output`, `input`, `tool_call` or `tool_result`.
        tool: The tool's name, at the two tool stages.
        key: The `id=` that the caller gave.
        interrupted: The call ended by an exception or a cancellation.
        fallback_result: How the answer of a `Fallback(using=)` with no `then` did on the
            required criteria.
        from_fallback_function: `output` is the answer of such a fallback, and is no attempt.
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
    ticket: Ticket | None = field(default=None, repr=False)
    shadow: bool = field(default=False, repr=False)
    replayed: bool = field(default=False, repr=False)
    audited: bool = field(default=False, repr=False)
    stage: Stage = field(default="output", repr=False)
    tool: str | None = field(default=None, repr=False)
    key: str | None = field(default=None, repr=False)
    interrupted: bool = field(default=False, repr=False)
    fallback_result: RubricResult | None = field(default=None, repr=False)
    from_fallback_function: bool = field(default=False, repr=False)

    def __init__(self, **fields: Any) -> None:
        # Every call makes one, and a frozen dataclass's own __init__ takes five times as long.
        object.__setattr__(self, "__dict__", fields)

    @property
    def result(self) -> RubricResult:
        """How `attempt` scored on each criterion."""
        return self.attempt.result

    @property
    def score(self) -> float:
        """The score of `attempt`, from 0 to 1."""
        return self.attempt.result.score

    @property
    def mode(self) -> Literal["live", "shadow", "replayed"]:
        """Whether the gate acted, only watched, or ruled on a recorded conversation."""
        return "replayed" if self.replayed else "shadow" if self.shadow else "live"

    @cached_property
    def context(self) -> dict[str, Any]:
        """The shared part of the call's context."""
        return self._share()

    def unwrap(self) -> Any:
        """Return the output.

        Raises:
            Escalated: There is none yet, since the case is waiting for a review.
            Rejected: There is none.
        """
        if self.delivered:
            return self.output
        if self.ticket is not None and self.ticket.status == "open":
            raise Escalated(self)
        raise Rejected(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_share": self.context.copy}


def is_rewritten(decision: Decision) -> bool:
    """Whether the output is what a `Fallback(using=, then=)` made, accepted or approved."""
    attempt = decision.attempt
    return decision.delivered and attempt.from_fallback and decision.output is attempt.output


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
    faults = [
        part for part in criterion_results(attempt.result) if part.status in ("failed", "error")
    ]
    names = ", ".join(f"{part.name} ({part.status})" for part in faults)
    causes = [safe_reason(part) for part in faults if part.status == "error"]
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
    def ticket(self) -> Ticket:
        """The ticket that is waiting."""
        assert self.decision.ticket is not None
        return self.decision.ticket

    def __str__(self) -> str:
        return f"{super().__str__()}; its ticket is waiting for a review"
