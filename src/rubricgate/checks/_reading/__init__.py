"""The steps that checks share to read an output: Unicode, Markdown, JSON text and sentences."""

from .json_text import Unescaper, parsed_json, unescaped
from .markdown import (
    TableRow,
    blank,
    blank_code,
    blank_inline_code,
    blank_references,
    table_rows,
    without_code,
)
from .numerals import NUMERAL, POWERS, Value, limit_from_text, number_from_text, readings
from .outputs import Passage, answer_of, passages_in, prose_of, strings_in, text_of, trace
from .reasoning import answer_start
from .sentences import sentence_spans
from .sources import source_data, source_texts, source_values
from .tables import CELL_END, CellLabeller, may_hold_table
from .unicode import (
    CASED,
    FOLDED,
    IDEOGRAPHS,
    LOWER,
    PLAIN,
    UNSPACED,
    Form,
    Place,
    encodable,
    is_mark,
    is_wordlike,
    lazy,
)

__all__ = [
    "CASED",
    "CELL_END",
    "FOLDED",
    "IDEOGRAPHS",
    "LOWER",
    "NUMERAL",
    "PLAIN",
    "POWERS",
    "UNSPACED",
    "CellLabeller",
    "Form",
    "Passage",
    "Place",
    "TableRow",
    "Unescaper",
    "Value",
    "answer_of",
    "answer_start",
    "blank",
    "blank_code",
    "blank_inline_code",
    "blank_references",
    "encodable",
    "is_mark",
    "is_wordlike",
    "lazy",
    "limit_from_text",
    "may_hold_table",
    "number_from_text",
    "parsed_json",
    "passages_in",
    "prose_of",
    "readings",
    "sentence_spans",
    "source_data",
    "source_texts",
    "source_values",
    "strings_in",
    "table_rows",
    "text_of",
    "trace",
    "unescaped",
    "without_code",
]
