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
from .decision import ActionName, Decision, Escalated, NotAccepted, Rejected
from .gate import Gate, settings_of
from .log import warn
from .readers import TOOL_TURN, Reply, read_reply
from .recording import Recorder
from .review import AlreadyResolved, Review, Ticket, require_usable
from .routing import Router
from .scope import SCOPE, Scope, capture, current_attempt, scoped
from .settings import GateSettings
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
    "Decision",
    "Escalate",
    "Escalated",
    "Fallback",
    "Gate",
    "GateSettings",
    "Held",
    "NotAccepted",
    "Recorder",
    "Reject",
    "Rejected",
    "Reply",
    "Retry",
    "Review",
    "Router",
    "Scope",
    "Stage",
    "Ticket",
    "Usage",
    "capture",
    "chain_of",
    "current_attempt",
    "last_resort",
    "name_of",
    "read_reply",
    "require_usable",
    "scoped",
    "settings_of",
    "warn",
]
