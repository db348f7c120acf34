"""Turns rows back into the objects that a gate made."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, select

from .._gating.decision import Attempt, Decision
from .._gating.review import Review, Ticket
from .._scoring.result import CriterionResult, JudgeUsage, RubricResult, Stamp
from . import _schema as schema
from ._encoding import from_micros

_PLAIN_PASS: dict[str, Any] = {"status": "passed", "value": True}


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredDecision(Decision):
    """A `Decision` read from a store. Outputs are what was scored, as plain data.

    Attributes:
        has_text: Whether outputs and context were kept. If not, they are `None` and empty.
        backfilled_at: When a backfill made these scores; `None` if the gate did. The action
            and its reason are always those of the live call.
    """

    created_at: datetime
    has_text: bool = field(default=False, repr=False)
    backfilled_at: datetime | None = field(default=None, repr=False)


class StoredRubric(NamedTuple):
    stamp: Stamp
    definition: dict[str, Any]
    names: list[str]
    """Sorted, as results are stored."""


class Rubrics:
    """The stored revisions, which never change and so are read once."""

    def __init__(self) -> None:
        self._read: dict[int, StoredRubric] = {}

    def get(self, connection: Connection, id: int) -> StoredRubric:
        if id not in self._read:
            table = schema.revisions
            row = connection.execute(select(table).where(table.c.id == id)).one()
            names = sorted(criterion["name"] for criterion in row.definition["criteria"])
            stamp = Stamp(row.name, row.version, row.fingerprint)
            self._read[id] = StoredRubric(stamp, row.definition, names)
        return self._read[id]


def decision_from(row: Row[Any], rubric: StoredRubric) -> StoredDecision:
    content = row.content or {}
    outputs = content.get("outputs") or [None] * len(row.attempts)
    reasons = row.reasons or [{}] * len(row.attempts)
    attempts = tuple(
        _attempt(number, *parts, rubric)
        for number, parts in enumerate(zip(row.attempts, outputs, reasons, strict=True), 1)
    )
    attempt = attempts[row.attempt - 1]
    context = content.get("context", {})
    ticket = None if row.kind is None else _ticket(row, attempts, context)
    delivered, output = _delivery(row, attempt, ticket)
    return StoredDecision(
        id=row.id,
        gate=row.gate,
        action=row.action,
        reason=row.reason,
        attempt=attempt,
        attempts=attempts,
        tags=row.tags,
        _share=context.copy,
        output=output,
        delivered=delivered,
        ticket=ticket,
        shadow=bool(row.shadow),
        audited=bool(row.audited),
        created_at=from_micros(row.at),
        has_text=bool(content),
        backfilled_at=row.scored_at and from_micros(row.scored_at),
    )


def _delivery(row: Row[Any], attempt: Attempt, ticket: Ticket | None) -> tuple[bool, Any]:
    """Whether there is an output that the application may use, and which."""
    if row.shadow or row.action == "accept":
        return True, attempt.output
    if row.action == "fallback":
        return True, (row.content or {}).get("fallback")
    if row.action == "escalate" and ticket and row.review_action in ("approve", "edit"):
        return True, ticket.final_output
    return False, None


def _attempt(
    number: int, stored: dict[str, Any], output: Any, reasons: dict[str, str], rubric: StoredRubric
) -> Attempt:
    parts = dict(zip(rubric.names, stored["criteria"], strict=True))
    results = tuple(
        _criterion(defined, parts[defined["name"]], reasons)
        for defined in rubric.definition["criteria"]
    )
    usage = JudgeUsage(**stored["judge"]) if "judge" in stored else None
    result = RubricResult(output, results, rubric.stamp, usage)
    return Attempt(number, output, result, stored["micros"] / 1e6, stored.get("error"))


def _criterion(defined: Mapping[str, Any], stored: Any, reasons: dict[str, str]) -> CriterionResult:
    part = _PLAIN_PASS if stored is True else stored
    name, safe_reason = defined["name"], part.get("reason", "")
    return CriterionResult(
        name,
        part["status"],
        part["value"],
        defined["weight"],
        defined["required"],
        reasons.get(name, safe_reason),
        part.get("level"),
        part.get("spread"),
        safe_reason,
    )


def _ticket(row: Row[Any], attempts: tuple[Attempt, ...], context: dict[str, Any]) -> Ticket:
    attempt = attempts[row.attempt - 1]
    return Ticket(
        id=row.id,
        gate=row.gate,
        reason=row.reason,
        output=attempt.output,
        context=context,
        attempt=attempt,
        attempts=attempts,
        created_at=from_micros(row.at),
        tags=row.tags,
        kind=row.kind,
        audited=bool(row.audited),
        review=None if row.resolution is None else _review(row),
        resolved_at=row.resolved_at and from_micros(row.resolved_at),
        cursor=row.resolution,
    )


def _review(row: Row[Any]) -> Review:
    review = Review.reject(reviewer=row.reviewer, note=row.note, scores=row.scores)
    # Past the constructor, which would refuse an edit whose text has been pruned.
    vars(review).update(action=row.review_action, output=row.edit)
    return review
