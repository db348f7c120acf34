"""What the kit for framework adapters is built from. Nothing else drives the loop from outside."""

from . import runner
from .call import Call
from .checkpoints import from_checkpoint, from_ticket, to_checkpoint
from .delivery import after_review, conformed
from .escalation import STORE_TIMEOUT, claim, resolve, ticket_for, with_review, withdraw
from .gate import chosen_gate
from .publishing import publish_interrupted
from .readers import usage_in
from .runner import Malformed, Unreadable, Unscored
from .scope import CURRENT, CurrentAttempt, RunningCall
from .stages import as_stage, as_tool_names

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
