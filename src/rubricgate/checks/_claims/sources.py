"""Reads sources of any shape as a list of short passages."""

import re
from collections import defaultdict
from typing import NamedTuple

from .._reading import lazy, source_data
from .markdown import LONGEST_SENTENCE, sentences_in
from .records import Field, fields_in

_MONTHS = "January February March April May June July August September October November December"
_ISO_DATE = lazy(r"(?<![\w-])(\d{4})-(0[1-9]|1[0-2])-([0-3]\d)(?:T|(?![\w-]))")
_ROUGH_BREAK = lazy(r"[.!?](?= [^\d])|[。\n]")


class Passage(NamedTuple):
    """A sentence of a source. Passages of one `section` are read together, under `heading`."""

    text: str
    section: int
    heading: str = ""


def rough_passages(sources: list[object]) -> list[str]:
    """A quicker reading than `passages_in`: a record whole, and prose cut at each full stop."""
    records: dict[int, list[str]] = defaultdict(list)
    prose: list[str] = []
    for field in fields_in(source_data(sources)):
        if field.is_prose:
            pieces = _ROUGH_BREAK.split(with_dates_spelled(field.value))
            prose += [f"{field.subject} {piece}" for piece in pieces]
        if field.record:
            said = _label(field) if field.is_prose else with_dates_spelled(field.sentence)
            records[field.record].append(said)
    return [*prose, *map(" ".join, records.values())]


def passages_in(sources: list[object]) -> list[Passage]:
    """The sentences of the sources, in order."""
    passages: list[Passage] = []
    section, record = 0, None
    for field in fields_in(source_data(sources)):
        section += field.record != record or not field.record
        record = field.record
        if not field.is_prose and len(field.value) <= LONGEST_SENTENCE:
            passages.append(Passage(with_dates_spelled(field.sentence), section))
            continue
        for sentence in sentences_in(field.value):
            section += sentence.kind == "heading"
            text = with_dates_spelled(f"{sentence.lead_in} {sentence.text}".lstrip())
            if sentence.kind not in ("heading", "lead_in") or len(text.split()) > 3:
                passages.append(Passage(text, section, sentence.heading or _label(field)))
    return passages


def with_dates_spelled(text: str) -> str:
    """Text with "March 5, 2026" for "2026-03-05", which models of language misread."""
    return _ISO_DATE.sub(_spelled_date, text) if "-" in text else text


def _spelled_date(date: re.Match[str]) -> str:
    month = _MONTHS.split()[int(date[2]) - 1]
    return f"{month} {int(date[3])}, {date[1]}{' at ' if date[0].endswith('T') else ''}"


def _label(field: Field) -> str:
    return f"{field.subject} {'' if field.is_text else field.name}".strip()
