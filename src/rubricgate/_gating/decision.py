"""The records of a call: its attempts, its ticket and review, and the gate's decision."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

from .._base.errors import RubricError, is_number, suggest
from .._base.values import to_plain
from .._replies.turn import Usage
from .._scoring.result import RubricResult, criterion_results, safe_reason

Stage: TypeAlias = Literal["output", "input", "tool_call", "tool_result"]


@dataclass(frozen=True)
class Attempt:
    """One try at an answer.

    Attributes:
        number: Its place in the call, counted from 1.
        output: What was returned. `result.response` is the part of it that was scored.
        result: How it scored.
        seconds: The time taken to produce and score it.
        error: The name of the exception, if the try raised.
        usage: The tokens that the answer took, if the reply states them.
        from_fallback: It was made by a `Fallback(using=, then=)`.
        truncated: A token limit, a filter or an early end cut the reply off, so it has failed.
        response_id: The provider's id of the reply, if the reply states it.
    """

    number: int
    output: Any = field(repr=False)
    result: RubricResult
    seconds: float = 0.0
    error: str | None = None
    usage: Usage | None = field(default=None, repr=False)
    from_fallback: bool = field(default=False, repr=False)
    response_id: str | None = field(default=None, repr=False)
    truncated: bool = field(default=False, repr=False)


_ACTIONS = ("approve", "edit", "reject")


class AlreadyResolved(Exception):
    """The ticket is not open. `ticket` has the review that won, or says why it was closed."""

    def __init__(self, ticket: "Ticket") -> None:
        super().__init__(ticket)
        self.ticket = ticket

    def __str__(self) -> str:
        if self.ticket.is_void:
            return f"ticket {self.ticket.id} is {self.ticket.status}, so it takes no review"
        return f"ticket {self.ticket.id} was already reviewed, and the first review stands"


class KeyTaken(Exception):
    """An earlier call with this key was decided without a ticket, and that record is final."""


@dataclass(frozen=True)
class Review:
    """A person's answer to a ticket. Make one with `approve`, `edit` or `reject`.

    Attributes:
        action: `approve`, `edit` or `reject`.
        output: The replacement, for an edit.
        reviewer: Who reviewed it.
        note: Their comment, which no model sees.
        message: What the model is told along with a rejection.
        scores: Criterion names, or `overall`, to the person's own marks: levels for anchored
            criteria, and otherwise 0 to 1.
    """

    action: Literal["approve", "edit", "reject"]
    output: Any = field(default=None, repr=False)
    _: KW_ONLY
    reviewer: str | None = None
    note: str | None = None
    scores: Mapping[str, float] = field(default_factory=dict)
    message: str | None = None

    def __post_init__(self) -> None:
        if self.action not in _ACTIONS:
            raise ValueError(
                f"unknown review action {self.action!r}; {suggest(self.action, _ACTIONS)}"
            )
        if (self.action == "edit") == (self.output is None):
            raise ValueError("an edit needs an output, and no other review takes one")
        if not all(
            isinstance(text, str | None) for text in (self.reviewer, self.note, self.message)
        ):
            raise ValueError("a review's reviewer, note and message must be text")
        if self.message and self.action != "reject":
            raise ValueError("only a rejection takes a message for the model; write a note instead")
        scores = self.scores or {}
        if not isinstance(scores, Mapping) or not all(
            isinstance(name, str) and (isinstance(mark, bool) or is_number(mark))
            for name, mark in scores.items()
        ):
            raise ValueError('scores must map criterion names to numbers, as in {"tone": 4}')
        object.__setattr__(self, "scores", dict(scores))

    @classmethod
    def approve(
        cls,
        *,
        reviewer: str | None = None,
        note: str | None = None,
        scores: Mapping[str, float] | None = None,
    ) -> Self:
        """Let the output through as it is.

        Args:
            reviewer: Who reviewed it.
            note: Their comment.
            scores: Their own marks, by criterion name or under `overall`.
        """
        return cls("approve", reviewer=reviewer, note=note, scores=scores or {})

    @classmethod
    def edit(
        cls,
        output: Any,
        *,
        reviewer: str | None = None,
        note: str | None = None,
        scores: Mapping[str, float] | None = None,
    ) -> Self:
        """Answer with `output` instead.

        Args:
            output: The replacement, of the output's type or as its plain data.
            reviewer: Who reviewed it.
            note: Their comment.
            scores: Their own marks, by criterion name or under `overall`.
        """
        return cls("edit", output, reviewer=reviewer, note=note, scores=scores or {})

    @classmethod
    def reject(
        cls,
        *,
        reviewer: str | None = None,
        note: str | None = None,
        scores: Mapping[str, float] | None = None,
        message: str | None = None,
    ) -> Self:
        """Give no answer.

        Args:
            reviewer: Who reviewed it.
            note: Their comment, which no model sees.
            scores: Their own marks, by criterion name or under `overall`.
            message: What to tell the model, such as "Offer a voucher instead."
        """
        return cls("reject", reviewer=reviewer, note=note, scores=scores or {}, message=message)

    def to_dict(self) -> dict[str, Any]:
        """JSON-ready data that `from_dict` reads back."""
        plain: dict[str, Any] = to_plain(self)
        if self.message is None:
            del plain["message"]
        return plain

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Read a review from plain data.

        Args:
            data: A mapping such as `{"action": "edit", "output": "..."}`.

        Raises:
            ValueError: It has no valid action, or an unknown key.
        """
        names = [part.name for part in fields(cls)]
        if not isinstance(data, Mapping) or "action" not in data:
            raise ValueError('a review is an object with an "action": approve, edit or reject')
        for key in data.keys() - names:
            raise ValueError(f"a review has no field {key!r}; {suggest(key, names)}")
        return cls(**data)


def require_usable(review: Review, attempt: Attempt) -> None:
    """Raise `ValueError` for an approval that could deliver nothing."""
    if review.action != "approve":
        return
    if attempt.error is not None:
        raise ValueError("there is no answer to approve; write one as an edit, or reject")
    for part in criterion_results(attempt.result):
        if part.binding and part.status == "failed":
            raise ValueError(
                f"it fails the binding criterion {part.name!r}, so it cannot be approved; "
                "edit it so that it passes, or reject"
            )


@dataclass(frozen=True, kw_only=True)
class Ticket:
    """A case for a person.

    Attributes:
        id: The id of the call.
        gate: The gate's name.
        reason: Why the gate asked for a person.
        output: What was scored in `attempt`, and so what an approval delivers.
        context: The shared part of the call's context.
        attempt: The attempt under review.
        attempts: Every attempt of the call.
        created_at: When the ticket was opened, in UTC.
        tags: The call's tags.
        kind: An `audit` is a spot check of a call that has had its answer already.
        audited: The call was drawn at random, which an escalation can be as well.
        review: The person's review; `None` while the ticket is open.
        resolved_at: When they gave it, in UTC.
        cursor: The ticket's place in a store's order of resolution.
        stage: What `output` is: an answer, the user's input, a tool's arguments or its result.
        tool: The tool's name, at the two tool stages.
        key: The `id=` that the caller gave.
        about: `fallback` for an audit of the answer that a `Fallback(using=)` gave the caller.
        expires_at: When it closes as `expired`, in UTC, if its `Escalate` has `expires=`.
        closed: `expired` or `withdrawn`, if a store closed it before its review was used.
        reopened: Why the last review could not be used, if that opened the ticket again.
        unchecked: Why this process cannot tell that `final_output` passes the binding criteria.
    """

    id: str
    gate: str
    reason: str
    output: Any = field(repr=False)
    context: Mapping[str, Any] = field(repr=False)
    attempt: Attempt = field(repr=False)
    attempts: tuple[Attempt, ...] = field(repr=False)
    created_at: datetime
    tags: Mapping[str, Any] = field(default_factory=dict)
    kind: Literal["escalation", "audit"] = "escalation"
    audited: bool = False
    review: Review | None = None
    resolved_at: datetime | None = None
    cursor: int | None = None
    stage: Stage = "output"
    tool: str | None = None
    key: str | None = None
    about: Literal["draft", "fallback"] = field(default="draft", repr=False)
    expires_at: datetime | None = None
    closed: Literal["expired", "withdrawn"] | None = None
    reopened: str | None = field(default=None, repr=False)
    unchecked: str | None = field(default=None, repr=False, compare=False)

    @property
    def status(self) -> Literal["open", "resolved", "expired", "withdrawn"]:
        """`open` until the ticket has a review, expires or is withdrawn."""
        if self.closed is not None:
            return self.closed
        if self.review is not None:
            return "resolved"
        is_late = self.expires_at is not None and self.expires_at <= datetime.now(UTC)
        return "expired" if is_late else "open"

    @property
    def is_void(self) -> bool:
        """Whether it is expired or withdrawn, so that nothing is delivered or run on it."""
        return self.status in ("expired", "withdrawn")

    @property
    def final_output(self) -> Any:
        """The approved or edited output; `None` while open, and if rejected or void.

        Raises:
            RubricError: It is `unchecked`.
        """
        if self.unchecked is not None:
            raise RubricError(
                f"the output of ticket {self.id} cannot be delivered from here: {self.unchecked}. "
                "Give this Store to the gate, as in Gate(..., store=store), or repeat or resume "
                "the call, which checks it with its own context"
            )
        if self.review is None or self.is_void:
            return None
        return self.output if self.review.action == "approve" else self.review.output


ActionName: TypeAlias = Literal["accept", "retry", "fallback", "escalate", "reject"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Decision:
    """What a gate decided. Only `output` is safe to use: `attempts` holds the drafts as well.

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
        from_fallback_function: `output` is the answer of such a fallback, and not an attempt.
        output_type: For an escalation, the type that an edit must have, if it is known.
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
    output_type: Any = field(default=None, repr=False)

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
        """Whether the gate acted, only watched, or replayed a recorded conversation."""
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
        return vars(self) | {"_share": self.context.copy, "output_type": None}


def is_rewritten(decision: Decision) -> bool:
    """Whether the output is an accepted or approved attempt of a `Fallback(using=, then=)`."""
    attempt = decision.attempt
    is_the_attempt = decision.output is attempt.output and not decision.from_fallback_function
    return decision.delivered and attempt.from_fallback and is_the_attempt


class NotAccepted(Exception):
    """The gate has no answer to give. The message quotes no text; `decision` has the details."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        decision, count = self.decision, len(self.decision.attempts)
        return (
            f"gate {decision.gate!r} gave no answer after {count} attempt{'s' * (count != 1)}: "
            f"{decision.reason}. {_failure_summary(decision.attempt)}Call id {decision.id}"
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


def _failure_summary(attempt: Attempt) -> str:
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
