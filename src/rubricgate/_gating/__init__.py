"""Acting on scores: policies, the loop that every call goes through, and its drivers."""

from .actions import (
    UNSET,
    Accept,
    Action,
    Escalate,
    Fallback,
    Reject,
    Retry,
    chain_of,
    last_resort,
    name_of,
)
from .attempt import Attempt, Stage
from .call import current_context
from .decision import ActionName, Decision, Escalated, NotAccepted, Rejected, is_rewritten
from .decorator import undecorated
from .episode import Episode
from .feedback import refusal_message
from .gate import Gate, GateSelector, gate_of, settings_of
from .log import warn
from .readers import TOOL_TURN, Reply, answer_in, read_reply, reply_text, tool_arguments
from .recording import DecisionStore, Recorder
from .replaying import Replayer
from .review import AlreadyResolved, Review, Ticket, require_usable
from .routing import Router
from .scope import SCOPE, Scope, add_context, capture, current_attempt, scoped, with_default_tags
from .settings import GateSettings
from .state import CallState
from .streams import Held
from .usage import Usage

__all__ = [
    "SCOPE",
    "TOOL_TURN",
    "UNSET",
    "Accept",
    "Action",
    "ActionName",
    "AlreadyResolved",
    "Attempt",
    "CallState",
    "Decision",
    "DecisionStore",
    "Episode",
    "Escalate",
    "Escalated",
    "Fallback",
    "Gate",
    "GateSelector",
    "GateSettings",
    "Held",
    "NotAccepted",
    "Recorder",
    "Reject",
    "Rejected",
    "Replayer",
    "Reply",
    "Retry",
    "Review",
    "Router",
    "Scope",
    "Stage",
    "Ticket",
    "Usage",
    "add_context",
    "answer_in",
    "capture",
    "chain_of",
    "current_attempt",
    "current_context",
    "gate_of",
    "is_rewritten",
    "last_resort",
    "name_of",
    "read_reply",
    "refusal_message",
    "reply_text",
    "require_usable",
    "scoped",
    "settings_of",
    "tool_arguments",
    "undecorated",
    "warn",
    "with_default_tags",
]
