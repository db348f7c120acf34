"""A ticket as JSON-ready data, the same on the command line and in the web API."""

import json
from typing import Any

from .._gating.decision import Attempt
from .._gating.review import Ticket
from .._scoring.values import to_plain


def as_text(output: Any) -> str:
    return output if isinstance(output, str) else json.dumps(output, indent=2, ensure_ascii=False)


def as_data(ticket: Ticket) -> dict[str, Any]:
    call = ("id", "gate", "kind", "audited", "reason", "created_at", "tags", "context", "output")
    ruling = ("status", "review", "final_output", "resolved_at", "cursor")
    return {
        **{name: to_plain(getattr(ticket, name)) for name in (*call, *ruling)},
        "score": ticket.attempt.result.score,
        "attempt": ticket.attempt.number,
        "attempts": [_attempt_data(attempt) for attempt in ticket.attempts],
    }


def _attempt_data(attempt: Attempt) -> dict[str, Any]:
    fields = ("status", "value", "weight", "reason", "level")
    return {
        "number": attempt.number,
        "output": attempt.output,
        "error": attempt.error,
        "score": attempt.result.score,
        "criteria": {
            name: {field: getattr(part, field) for field in fields}
            for name, part in attempt.result.criteria.items()
        },
    }
