"""Reads data files (JSON Lines, JSON and CSV) and rows in memory."""

from .cells import AnyCase, as_number, as_score, from_json
from .data_files import MAX_ROW_CHARS, Data, Record, fold, records
from .rows import OWN_FIELDS, RUN_KEY, Reader, Row, row_id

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
    "from_json",
    "records",
    "row_id",
]
