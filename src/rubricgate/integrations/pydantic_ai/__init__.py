"""A gate as a pydantic-ai capability, and a rubric as a pydantic-evals evaluator."""

from typing import TYPE_CHECKING, Any

from rubricgate._extras import needs_extra

with needs_extra("pydantic-ai"):
    from ._attach import GateCapability

if TYPE_CHECKING:
    from ._evaluator import RubricEvaluator

__all__ = ["GateCapability", "RubricEvaluator"]


def __getattr__(name: str) -> Any:
    # On first use, so that an agent in production need not install or import pydantic-evals.
    if name != "RubricEvaluator":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("pydantic-ai"):
        from ._evaluator import RubricEvaluator
    return RubricEvaluator
