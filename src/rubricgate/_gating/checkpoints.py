"""An escalated decision as plain data, so that another process can resume it.

The fields are listed here, since saved checkpoints must open whatever the classes become.
"""

from collections.abc import Mapping
from typing import Any

from .._base import to_plain
from .._scoring import (
    CriterionResult,
    RubricResult,
    Stamp,
    criterion_results,
    safe_reason,
    stamp_of,
)
from .attempt import Attempt
from .decision import Decision
from .review import Ticket

_DECISION = (
    "id",
    "gate",
    "action",
    "reason",
    "tags",
    "audited",
    "feedback",
    "stage",
    "tool",
    "key",
)
_CRITERION = ("name", "status", "value", "weight", "required", "reason", "level", "spread")


def to_checkpoint(decision: Decision) -> dict[str, Any]:
    """The scores of every attempt, and the text of the escalated one alone."""
    return {
        "format": 1,
        "decision": {name: to_plain(getattr(decision, name)) for name in _DECISION},
        "context": decision.context,
        "stamp": list(stamp_of(decision.result)),
        "number": decision.attempt.number,
        "from_fallback": decision.attempt.from_fallback,
        "scored": to_plain(decision.result.response),
        "attempts": [
            [each.seconds, each.error, list(map(_criterion_data, criterion_results(each.result)))]
            for each in decision.attempts
        ],
    }


def from_checkpoint(saved: Mapping[str, Any]) -> Decision:
    if not isinstance(saved, Mapping) or saved.get("format") != 1:
        raise ValueError("this is not a paused call that this release of rubricgate can resume")
    attempts = []
    for number, (seconds, error, parts) in enumerate(saved["attempts"], 1):
        is_chosen = number == saved["number"]
        scored = saved["scored"] if is_chosen else None
        result = RubricResult(scored, tuple(map(_criterion_result, parts)), Stamp(*saved["stamp"]))
        from_fallback = is_chosen and saved.get("from_fallback", False)
        attempts.append(Attempt(number, scored, result, seconds, error, None, from_fallback))
    return Decision(
        **{name: saved["decision"][name] for name in _DECISION if name in saved["decision"]},
        attempt=attempts[saved["number"] - 1],
        attempts=tuple(attempts),
        _share=dict(saved["context"]).copy,
    )


def from_ticket(ticket: Ticket) -> Decision:
    """The decision that opened a stored ticket."""
    return Decision(
        id=ticket.id,
        gate=ticket.gate,
        action="escalate",
        reason=ticket.reason,
        attempt=ticket.attempt,
        attempts=ticket.attempts,
        tags=ticket.tags,
        _share=dict(ticket.context).copy,
        ticket=ticket,
        audited=ticket.audited,
        stage=ticket.stage,
        tool=ticket.tool,
        key=ticket.key,
    )


def _criterion_data(part: CriterionResult) -> dict[str, Any]:
    data = {name: getattr(part, name) for name in _CRITERION}
    return data | {"_safe_reason": safe_reason(part), "spans": to_plain(part.spans)}


def _criterion_result(data: Mapping[str, Any]) -> CriterionResult:
    return CriterionResult(
        **{name: data[name] for name in _CRITERION},
        _safe_reason=data["_safe_reason"],
        spans=tuple((start, end) for start, end in data.get("spans", ())),
    )
