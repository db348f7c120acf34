"""Score LLM output against a weighted rubric, then accept, retry, fall back or escalate."""

from . import checks
from ._base.errors import RubricError, WeightSumError
from ._conversation.context import chat_context
from ._gating.call import add_context, capture, current_attempt
from ._gating.decision import (
    AlreadyResolved,
    Attempt,
    Decision,
    Escalated,
    NotAccepted,
    Rejected,
    Review,
    Ticket,
)
from ._gating.drop_marked import drop_marked
from ._gating.gate import Episode, Gate, GateSelector
from ._gating.policy import Accept, Escalate, Fallback, Reject, Retry
from ._replies.dispatch import reply_text, tool_arguments
from ._replies.turn import Usage
from ._scoring.criterion import Anchored, Criterion, Outcome
from ._scoring.judging import JudgeRequest
from ._scoring.result import CriterionResult, RubricResult
from ._scoring.rubric import Rubric

__all__ = [
    "Accept",
    "AlreadyResolved",
    "Anchored",
    "Attempt",
    "Criterion",
    "CriterionResult",
    "Decision",
    "Episode",
    "Escalate",
    "Escalated",
    "Fallback",
    "Gate",
    "GateSelector",
    "JudgeRequest",
    "NotAccepted",
    "Outcome",
    "Reject",
    "Rejected",
    "Retry",
    "Review",
    "Rubric",
    "RubricError",
    "RubricResult",
    "Ticket",
    "Usage",
    "WeightSumError",
    "add_context",
    "capture",
    "chat_context",
    "checks",
    "current_attempt",
    "drop_marked",
    "reply_text",
    "tool_arguments",
]
