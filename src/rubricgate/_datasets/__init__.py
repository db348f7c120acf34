"""Reads data files (JSON Lines, JSON and CSV) and rows in memory."""

from .cells import AnyCase, as_number, as_score
from .data_files import MAX_ROW_CHARS, Data, Record, fold, records
from .rows import OWN_FIELDS, RUN_KEY, Reader, Row

__all__ = [
    "MAX_ROW_CHARS",
    "OWN_FIELDS",
    "RUN_KEY",
    "AnyCase",
    "Data",
    "Reader",
    "Record",
    "Row",
    "as_number",
    "as_score",
    "fold",
    "records",
]
