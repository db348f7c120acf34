"""Scores a data set and sums up the results, for every command that reads one."""

from .batch import Batch, Options, rubric_of
from .changes import Changes, Slip
from .inspection import UNIT, Definition, Scale, borrowed_scale, leaf_checks, levels_of
from .scored_row import FORMAT, ScoredRow
from .sheet import SAVE, Baseline, SavedRow, Sheet, saved_records, values_of
from .summary import SHOWN, CriterionSummary, RowNote, Summary, faults

__all__ = [
    "FORMAT",
    "SAVE",
    "SHOWN",
    "UNIT",
    "Baseline",
    "Batch",
    "Changes",
    "CriterionSummary",
    "Definition",
    "Options",
    "RowNote",
    "SavedRow",
    "Scale",
    "ScoredRow",
    "Sheet",
    "Slip",
    "Summary",
    "borrowed_scale",
    "faults",
    "leaf_checks",
    "levels_of",
    "rubric_of",
    "saved_records",
    "values_of",
]
