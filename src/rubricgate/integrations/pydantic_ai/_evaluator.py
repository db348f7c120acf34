"""A rubric in pydantic-evals."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields, is_dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_evals.evaluators import EvaluationReason, Evaluator, EvaluatorContext

from rubricgate import Rubric, RubricError
from rubricgate.integrations.kit import TOOL_TURN, ExtraContext, Unscorable, answer_in


@dataclass(repr=False)
class RubricEvaluator(Evaluator[Any, Any, Any]):
    """Reports a rubric's score under its name, and each criterion as `name.criterion`.

    A required criterion is an assertion, and any other a score. An output that could not be fully
    scored is an evaluator failure, so it neither lowers nor lifts the averages.

    Args:
        rubric: What to score each case's output by.
        context: More keys for checks: a mapping, or a function of the standard keys.

    Raises:
        RubricError: `rubric` is not a `rubricgate.Rubric`.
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
        """Score one case.

        Args:
            ctx: The case and its output.

        Returns:
            The rubric's score and each criterion's mark, by name.

        Raises:
            Unscorable: The output, or one of the criteria, could not be scored.
        """
        context = _context_of(ctx)
        added = self.context(dict(context)) if callable(self.context) else self.context
        if (answer := answer_in(ctx.output)) is TOOL_TURN:
            raise Unscorable("the run ended in tool calls, with no answer")
        result = await self.rubric.ascore(answer, {**context, **(added or {})})
        name = self.rubric.name
        reported = {name: EvaluationReason(result.score, "vetoed" if result.vetoed else None)}
        for part in result.criteria.values():
            if part.value is None:
                raise Unscorable(f"criterion {part.name!r} could not be scored: {part.reason}")
            value = part.status == "passed" if part.required else float(part.value)
            reported[f"{name}.{part.name}"] = EvaluationReason(value, part.reason or None)
        return reported

    def get_default_evaluation_name(self) -> str:
        """The rubric's name, under which a failure is reported."""
        return self.rubric.name

    def get_evaluator_version(self) -> str:
        """The rubric's version and fingerprint."""
        return f"{self.rubric.version}+{self.rubric.fingerprint}"

    def build_serialization_arguments(self) -> dict[str, Any]:
        """What a report gives as a result's source: only the name, as checks have no JSON form."""
        return {"rubric": self.rubric.name}


def _context_of(ctx: EvaluatorContext[Any, Any, Any]) -> dict[str, Any]:
    """The case, and by name the fields of its metadata and inputs, as a decorator's arguments."""
    context = {"inputs": ctx.inputs, "metadata": ctx.metadata}
    if isinstance(ctx.inputs, str):
        context["prompt"] = ctx.inputs
    if ctx.expected_output is not None:
        context["expected"] = context["expected_output"] = ctx.expected_output
    return {**context, **_fields_of(ctx.metadata), **_fields_of(ctx.inputs)}


def _fields_of(value: Any) -> Mapping[str, Any]:
    if isinstance(value, BaseModel):
        computed = type(value).model_computed_fields
        return {**dict(value), **{name: getattr(value, name) for name in computed}}
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return value if isinstance(value, Mapping) else {}
