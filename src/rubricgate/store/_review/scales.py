"""The marks that a reviewer may give."""

from collections.abc import Mapping
from typing import Any

from ..._base import suggest


def scales_of(definition: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    """The names that a reviewer may score, each with its lowest and highest mark."""
    scales = {}
    for criterion in definition["criteria"]:
        levels = [int(level) for level in criterion.get("anchors", (0, 1))]
        scales[criterion["name"]] = (min(levels), max(levels))
    return scales | {"overall": scales.get("overall", (0, 1))}


def require_scores(scores: Mapping[str, float], definition: Mapping[str, Any]) -> None:
    scales = scales_of(definition)
    for name, mark in scores.items():
        if name not in scales:
            raise ValueError(f"the rubric has no criterion {name!r}; {suggest(name, scales)}")
        low, high = scales[name]
        if not low <= mark <= high:
            raise ValueError(f"the score for {name!r} must be from {low} to {high}, not {mark:g}")
