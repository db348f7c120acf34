"""Turns rows back into the objects that a gate made."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, select

from ..._gating import Attempt, Decision, Review, Ticket, Usage
from ..._scoring import CriterionResult, FinishReason, JudgeUsage, RubricResult, Sources, Stamp
from .. import _schema as schema
from .._encoding import from_micros, load
from .._errors import NotFound

_PLAIN_PASS: dict[str, Any] = {"status": "passed", "value": True}


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredDecision(Decision):
    """A `Decision` read from a store. Outputs are what was scored, as plain data.

    Attributes:
        created_at: When the decision was made.
        has_text: Whether outputs and context were kept. If not, they are `None` and empty.
        backfilled_at: When a backfill made these scores; `None` if the gate did. The action
            and its reason are always those of the live call.
        got_meanwhile: The caller was given the `meanwhile` value of an `Escalate`.
        meanwhile: That value, if text was kept. It is also the `output`, until a reviewer
            approves or edits.
    """

    created_at: datetime
    has_text: bool = field(default=False, repr=False)
    backfilled_at: datetime | None = field(default=None, repr=False)
    got_meanwhile: bool = field(default=False, repr=False)
    meanwhile: Any = field(default=None, repr=False)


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
            row = connection.execute(select(table).where(table.c.id == id)).first()
            if row is None:
                raise NotFound("rubric revision", id)
            names = sorted(criterion["name"] for criterion in row.definition["criteria"])
            stamp = Stamp(row.name, row.version, row.fingerprint)
            self._read[id] = StoredRubric(stamp, row.definition, names)
        return self._read[id]


def decision_from(row: Row[Any], rubric: StoredRubric) -> StoredDecision:
    """JSON is parsed here and not by the query, so that a damaged row fails alone."""
    content, stored = _parsed(row.content) or {}, load(row.attempts)
    outputs = content.get("outputs") or [None] * len(stored)
    reasons = _parsed(row.reasons) or [{}] * len(stored)
    attempts = tuple(
        _attempt(number, *parts, rubric)
        for number, parts in enumerate(zip(stored, outputs, reasons, strict=True), 1)
    )
    attempt, tags = attempts[row.attempt - 1], load(row.tags)
    context = _context(content)
    ticket = None if row.kind is None else _ticket(row, attempts, context, tags)
    meanwhile = _parsed(row.meanwhile_value)
    delivered, output = _delivery(row, attempt, ticket, content.get("fallback", meanwhile))
    return StoredDecision(
        id=row.id,
        gate=row.gate,
        action=row.action,
        reason=row.reason,
        attempt=attempt,
        attempts=attempts,
        tags=tags,
        _share=context.copy,
        output=output,
        delivered=delivered,
        ticket=ticket,
        shadow=bool(row.shadow),
        audited=bool(row.audited),
        stage=row.stage,
        tool=row.tool,
        key=row.call_key,
        interrupted=bool(row.interrupted),
        fallback_result=_fallback_result(stored[-1].get("fallback_result"), content, rubric),
        got_meanwhile=bool(row.meanwhile),
        meanwhile=meanwhile,
        created_at=from_micros(row.at),
        has_text=bool(content),
        backfilled_at=row.scored_at and from_micros(row.scored_at),
    )


def _parsed(stored: str | None) -> Any:
    return None if stored is None else load(stored)


def _context(content: dict[str, Any]) -> dict[str, Any]:
    """Standard values get their types back, so that a backfill's judge is not shown them."""
    context: dict[str, Any] = content.get("context", {})
    for key in context.keys() & content.get("standard_keys", ()):
        context[key] = (FinishReason if isinstance(context[key], str) else Sources)(context[key])
    return context


def _fallback_result(
    stored: dict[str, Any] | None, content: dict[str, Any], rubric: StoredRubric
) -> RubricResult | None:
    if stored is None:
        return None
    results = tuple(
        _criterion({"name": name, "weight": weight, "required": True}, part, {})
        for name, weight, part in stored["criteria"]
    )
    judge = JudgeUsage(**stored["judge"]) if "judge" in stored else None
    return RubricResult(content.get("fallback_scored"), results, rubric.stamp, judge)


def _delivery(
    row: Row[Any], attempt: Attempt, ticket: Ticket | None, substitute: Any
) -> tuple[bool, Any]:
    """Whether there is an output that the application may use, and which."""
    if (row.shadow or row.action == "accept") and not row.interrupted:
        return True, attempt.output
    if row.action == "escalate" and ticket and row.review_action in ("approve", "edit"):
        return True, ticket.final_output
    if row.action == "fallback" or row.meanwhile:
        return True, substitute
    return False, None


def _attempt(
    number: int, stored: dict[str, Any], output: Any, reasons: dict[str, str], rubric: StoredRubric
) -> Attempt:
    parts = dict(zip(rubric.names, stored["criteria"], strict=True))
    results = tuple(
        _criterion(defined, parts[defined["name"]], reasons)
        for defined in rubric.definition["criteria"]
    )
    judge = JudgeUsage(**stored["judge"]) if "judge" in stored else None
    return Attempt(
        number,
        output,
        RubricResult(output, results, rubric.stamp, judge),
        stored["micros"] / 1e6,
        stored.get("error"),
        usage=Usage(*stored["usage"]) if "usage" in stored else None,
        from_fallback=stored.get("from_fallback", False),
    )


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
        spans=tuple((start, end) for start, end in part.get("spans", ())),
    )


def _ticket(
    row: Row[Any], attempts: tuple[Attempt, ...], context: dict[str, Any], tags: dict[str, Any]
) -> Ticket:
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
        tags=tags,
        kind=row.kind,
        audited=bool(row.audited),
        review=None if row.resolution is None else _review(row),
        resolved_at=row.resolved_at and from_micros(row.resolved_at),
        cursor=row.resolution,
        stage=row.stage,
        tool=row.tool,
        key=row.call_key,
    )


def _review(row: Row[Any]) -> Review:
    review = Review.reject(reviewer=row.reviewer, note=row.note, scores=_parsed(row.scores))
    # Past the constructor, which would refuse an edit whose text has been pruned.
    vars(review).update(action=row.review_action, output=_parsed(row.edit))
    return review
