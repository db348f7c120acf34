"""A rubric in pydantic-evals."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from pydantic_evals.evaluators import EvaluationReason, Evaluator, EvaluatorContext

from ..._gating.shapes import answer_in
from ..._scoring.errors import RubricError, Unscorable
from ..._scoring.rubric import Rubric
from ..._scoring.values import fields_of
from .._context import ExtraContext, build_context


@dataclass(repr=False)
class RubricEvaluator(Evaluator[Any, Any, Any]):
    """Reports a rubric's score under its name, and each criterion as `name.criterion`.

    A required criterion is an assertion, and any other a score. An output that could not be fully
    scored is an evaluator failure, so it neither lowers nor lifts the averages.

    Args:
        context: More keys for checks: a mapping, or a function of the standard keys.
    """

    rubric: Rubric
    _: KW_ONLY
    context: ExtraContext = None

    def __post_init__(self) -> None:
        if not isinstance(self.rubric, Rubric):
            raise RubricError(
                f"RubricEvaluator takes a rubricgate.Rubric, not {type(self.rubric).__name__}; "
                "write gate.rubric, or load_rubric(path) for a file"
            )

    async def evaluate(self, ctx: EvaluatorContext[Any, Any, Any]) -> dict[str, EvaluationReason]:
        context = build_context(_context_of(ctx), self.context)
        result = await self.rubric.ascore(answer_in(ctx.output), context)
        name = self.rubric.name
        reported = {name: EvaluationReason(result.score, "vetoed" if result.vetoed else None)}
        for part in result.criteria.values():
            if part.value is None:
                raise Unscorable(f"criterion {part.name!r} could not be scored: {part.reason}")
            value = part.status == "passed" if part.required else float(part.value)
            reported[f"{name}.{part.name}"] = EvaluationReason(value, part.reason or None)
        return reported

    def get_default_evaluation_name(self) -> str:
        return self.rubric.name

    def get_evaluator_version(self) -> str:
        return f"{self.rubric.version}+{self.rubric.fingerprint}"

    def build_serialization_arguments(self) -> dict[str, Any]:
        # Reports carry this as each result's source, and checks have no JSON form.
        return {"rubric": self.rubric.name}


def _context_of(ctx: EvaluatorContext[Any, Any, Any]) -> dict[str, Any]:
    """The case, and by name the fields of its metadata and inputs, as a decorator's arguments."""
    context = {"inputs": ctx.inputs, "metadata": ctx.metadata}
    if isinstance(ctx.inputs, str):
        context["prompt"] = ctx.inputs
    if ctx.expected_output is not None:
        context["expected"] = context["expected_output"] = ctx.expected_output
    named: Mapping[str, Any] = {**(fields_of(ctx.metadata) or {}), **(fields_of(ctx.inputs) or {})}
    return {**context, **named}
