"""Figures for plotly.js, as plain data. Colours name variables of the style sheet."""

from .agreement import agreement, reviews_at
from .distribution import distribution
from .over_time import actions_over_time, scores_over_time
from .parts import CallLinks

__all__ = [
    "CallLinks",
    "actions_over_time",
    "agreement",
    "distribution",
    "reviews_at",
    "scores_over_time",
]
