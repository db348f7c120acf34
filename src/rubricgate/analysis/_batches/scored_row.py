"""A row's result, and the form in which it is saved."""

from dataclasses import dataclass, field
from typing import Any

from ..._scoring import CriterionResult, RubricResult, criterion_results

FORMAT = 1
"""Of saved scores. A change that older versions would misread needs a new number."""


@dataclass(frozen=True, slots=True)
class ScoredRow:
    """One row's result.

    Attributes:
        id: The row's id, or its number if it has none.
        result: The score, and each criterion's result.
        where: The row's file and line.
    """

    id: str | int
    result: RubricResult
    where: str = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Give the row as one line of `score --json`, and so of a baseline.

        Returns:
            The id, the score, each criterion's result and the rubric's fingerprint.
        """
        result = self.result
        return {
            "id": self.id,
            "score": result.score,
            "complete": result.complete,
            "vetoed": result.vetoed,
            "criteria": {part.name: _saved(part) for part in criterion_results(result)},
            "rubric": result.rubric_name,
            "rubric_version": result.rubric_version,
            "fingerprint": result.fingerprint,
            "format": FORMAT,
        }


def _saved(part: CriterionResult) -> dict[str, Any]:
    fields: dict[str, Any] = {"status": part.status, "value": part.value, "weight": part.weight}
    extras = {"reason": part.reason or None, "level": part.level, "spread": part.spread}
    return fields | {name: extra for name, extra in extras.items() if extra is not None}
