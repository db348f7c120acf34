"""What other packages of rubricgate use beyond the public names."""

from ._batches import Batch, Options, faults, rubric_of
from ._check import Limits, assert_quality, assert_score, check_scored, save_baseline
from ._cost import cost_of
from ._drops import Alarm
from ._formatting import Finding, clip, figure, table_line

__all__ = [
    "Alarm",
    "Batch",
    "Finding",
    "Limits",
    "Options",
    "assert_quality",
    "assert_score",
    "check_scored",
    "clip",
    "cost_of",
    "faults",
    "figure",
    "rubric_of",
    "save_baseline",
    "table_line",
]
