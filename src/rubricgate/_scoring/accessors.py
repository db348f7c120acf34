"""The parts of rubrics and results that our other packages need, and users do not."""

from typing import Any

from .result import CriterionResult, RubricResult, Stamp
from .rubric import Rubric
from .scorer import Scorer


def scorer_of(rubric: Rubric) -> Scorer:
    """What runs the rubric's criteria."""
    return rubric._scorer


def definition_of(rubric: Rubric) -> dict[str, Any]:
    """The rubric as JSON-ready data: what is fingerprinted, and what a store keeps."""
    return rubric._definition


def criterion_results(result: RubricResult) -> tuple[CriterionResult, ...]:
    """Each criterion's result, in the rubric's order."""
    return result._results


def stamp_of(result: RubricResult) -> Stamp:
    """The name, version and fingerprint of the rubric that gave the result."""
    return result._stamp
