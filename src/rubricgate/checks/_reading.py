"""The old name of `_text`, until `_claims` and `_local` import that."""

from ._text import (
    FOLDED,
    IDEOGRAPHS,
    PLAIN,
    answer_of,
    answer_start,
    blank_references,
    encodable,
    lazy,
    parsed_json,
    sentence_spans,
    source_data,
    source_texts,
    strings_in,
)

__all__ = [
    "FOLDED",
    "IDEOGRAPHS",
    "PLAIN",
    "answer_of",
    "answer_start",
    "blank_references",
    "encodable",
    "lazy",
    "parsed_json",
    "sentence_spans",
    "source_data",
    "source_texts",
    "strings_in",
]
