"""What other packages of rubricgate use beyond the public names."""

from ._assertions import assert_quality, assert_score, save_baseline
from ._batches import Batch, Options, faults
from ._check import Bar, check_scored
from ._text import Finding, clip, counted, figure, table_line

__all__ = [
    "Bar",
    "Batch",
    "Finding",
    "Options",
    "assert_quality",
    "assert_score",
    "check_scored",
    "clip",
    "counted",
    "faults",
    "figure",
    "save_baseline",
    "table_line",
]
