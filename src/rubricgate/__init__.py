"""Score LLM output against a weighted rubric, then accept, retry, fall back or escalate."""

from . import checks
from ._gating.actions import Accept, Escalate, Fallback, Reject, Retry
from ._gating.decision import Attempt, Decision, Escalated, NotAccepted, Rejected
from ._gating.episode import Episode
from ._gating.gate import Gate
from ._gating.review import AlreadyResolved, Review, Ticket
from ._gating.scope import capture, current_attempt
from ._gating.usage import Usage
from ._scoring.criterion import Anchored, Criterion, Outcome
from ._scoring.errors import RubricError, WeightSumError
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
    "capture",
    "checks",
    "current_attempt",
]
