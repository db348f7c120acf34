"""What the kit for framework adapters is built from. Nothing else drives the loop from outside."""

from . import runner
from .attempts import as_visible, conformed
from .call import CURRENT, Call, CurrentAttempt, RunningCall
from .escalation import (
    STORE_TIMEOUT,
    after_review,
    claim,
    from_checkpoint,
    from_ticket,
    resolve,
    ticket_for,
    to_checkpoint,
    with_review,
    withdraw,
)
from .gate import chosen_gate
from .publishing import publish_interrupted
from .readers import usage_in
from .runner import Malformed, Raised, Unreadable, Unscored
from .settings import as_stage, as_tool_names

__all__ = [
    "CURRENT",
    "STORE_TIMEOUT",
    "Call",
    "CurrentAttempt",
    "Malformed",
    "Raised",
    "RunningCall",
    "Unreadable",
    "Unscored",
    "after_review",
    "as_stage",
    "as_tool_names",
    "as_visible",
    "chosen_gate",
    "claim",
    "conformed",
    "from_checkpoint",
    "from_ticket",
    "publish_interrupted",
    "resolve",
    "runner",
    "ticket_for",
    "to_checkpoint",
    "usage_in",
    "with_review",
    "withdraw",
]
