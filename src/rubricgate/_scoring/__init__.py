"""Criteria, rubrics and their results."""

from .._base import RubricError
from .._conversation import sources_in
from .context import (
    Context,
    MissingContext,
    StageContext,
    Unscorable,
    WeightSumError,
    as_context,
    is_control_flow,
    stage_of,
    tool_of,
)
from .criterion import (
    Anchored,
    Check,
    Criterion,
    Outcome,
    Remedy,
    level_as_mark,
    needs_judge,
    pass_at_of,
    require_check,
    tool_names,
)
from .fingerprint import describe, digest
from .grading import as_outcome, has_wildcard, safe_reason, select
from .judging import (
    DEFAULT_TIMEOUT,
    Answer,
    AskJudge,
    JudgeFunction,
    JudgeRequest,
    KeepsOwnTimeout,
    NoVerdict,
    Verdicts,
)
from .result import DIGITS, CriterionResult, JudgeUsage, RubricResult, Stamp, Status
from .rubric import Rubric, criterion_results, definition_of, scorer_of, stamp_of
from .scorer import Scorer
from .sharing import FinishReason, Sources, is_credential, kept, shared

__all__ = [
    "DEFAULT_TIMEOUT",
    "DIGITS",
    "Anchored",
    "Answer",
    "AskJudge",
    "Check",
    "Context",
    "Criterion",
    "CriterionResult",
    "FinishReason",
    "JudgeFunction",
    "JudgeRequest",
    "JudgeUsage",
    "KeepsOwnTimeout",
    "MissingContext",
    "NoVerdict",
    "Outcome",
    "Remedy",
    "Rubric",
    "RubricError",
    "RubricResult",
    "Scorer",
    "Sources",
    "StageContext",
    "Stamp",
    "Status",
    "Unscorable",
    "Verdicts",
    "WeightSumError",
    "as_context",
    "as_outcome",
    "criterion_results",
    "definition_of",
    "describe",
    "digest",
    "has_wildcard",
    "is_control_flow",
    "is_credential",
    "kept",
    "level_as_mark",
    "needs_judge",
    "pass_at_of",
    "require_check",
    "safe_reason",
    "scorer_of",
    "select",
    "shared",
    "sources_in",
    "stage_of",
    "stamp_of",
    "tool_names",
    "tool_of",
]
