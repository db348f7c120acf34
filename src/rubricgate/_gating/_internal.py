"""What the kit for framework adapters is built from. Nothing else drives the loop from outside."""

from . import runner
from .attempts import after_review, conformed
from .call import CURRENT, Call, CurrentAttempt, RunningCall
from .escalation import (
    STORE_TIMEOUT,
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
from .runner import Malformed, Unreadable, Unscored
from .settings import as_stage, as_tool_names

__all__ = [
    "CURRENT",
    "STORE_TIMEOUT",
    "Call",
    "CurrentAttempt",
    "Malformed",
    "RunningCall",
    "Unreadable",
    "Unscored",
    "after_review",
    "as_stage",
    "as_tool_names",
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
