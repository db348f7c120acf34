"""A ticket as JSON-ready data, the same on the command line and in the web API."""

import json
from typing import Any

from .._base import to_plain
from .._gating import Attempt, Ticket


def as_text(output: Any) -> str:
    return output if isinstance(output, str) else json.dumps(output, indent=2, ensure_ascii=False)


def as_data(ticket: Ticket) -> dict[str, Any]:
    call = ("id", "gate", "kind", "audited", "reason", "created_at", "tags", "context", "output")
    source = ("stage", "tool", "key")
    ruling = ("status", "review", "final_output", "resolved_at", "cursor")
    return {
        **{name: to_plain(getattr(ticket, name)) for name in (*call, *source, *ruling)},
        "score": ticket.attempt.result.score,
        "attempt": ticket.attempt.number,
        "attempts": [_attempt_data(attempt) for attempt in ticket.attempts],
    }


def _attempt_data(attempt: Attempt) -> dict[str, Any]:
    fields = ("status", "value", "weight", "reason", "level", "spans")
    return {
        "number": attempt.number,
        "output": attempt.output,
        "error": attempt.error,
        "usage": to_plain(attempt.usage),
        "from_fallback": attempt.from_fallback,
        "score": attempt.result.score,
        "criteria": {
            name: {field: to_plain(getattr(part, field)) for field in fields}
            for name, part in attempt.result.criteria.items()
        },
    }
