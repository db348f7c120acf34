"""A case handed to a person, and their answer."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from datetime import UTC, datetime
from typing import Any, Literal, Self

from .._base import is_number, suggest, to_plain
from .attempt import Attempt, Stage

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


@dataclass(frozen=True)
class Review:
    """A person's ruling on a ticket. Make one with `approve`, `edit` or `reject`.

    Attributes:
        action: `approve`, `edit` or `reject`.
        output: The replacement, for an edit.
        reviewer: Who ruled.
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
            reviewer: Who ruled.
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
            reviewer: Who ruled.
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
            reviewer: Who ruled.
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
    if review.action == "approve" and attempt.error is not None:
        raise ValueError("there is no answer to approve; write one as an edit, or reject")


@dataclass(frozen=True, kw_only=True)
class Ticket:
    """A case for a person.

    Attributes:
        id: The id of the call.
        gate: The gate's name.
        reason: Why the gate asked for a person.
        output: What was scored in `attempt`, and so what an approval lets through.
        context: The shared part of the call's context.
        attempt: The attempt under review.
        attempts: Every attempt of the call.
        created_at: When the ticket was opened, in UTC.
        tags: The call's tags.
        kind: An `audit` is a spot check of a call that has had its answer already.
        audited: The call was drawn at random, which an escalation can be as well.
        review: The person's ruling; `None` while the ticket is open.
        resolved_at: When they gave it, in UTC.
        cursor: The ticket's place in a store's order of resolution.
        stage: What `output` is: an answer, the user's input, a tool's arguments or its result.
        tool: The tool's name, at the two tool stages.
        key: The `id=` that the caller gave.
        expires_at: When it closes as `expired`, in UTC, if its `Escalate` has `expires=`.
        closed: `expired` or `withdrawn`, if a store closed it before its review was used.
        reopened: Why the last review could not be used, if that opened the ticket again.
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
    expires_at: datetime | None = None
    closed: Literal["expired", "withdrawn"] | None = None
    reopened: str | None = field(default=None, repr=False)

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
        """The approved or edited output; `None` while open, and if rejected or void."""
        if self.review is None or self.is_void:
            return None
        return self.output if self.review.action == "approve" else self.review.output
