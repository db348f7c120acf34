"""Turns a data file, or records in memory, into rows to score."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._scoring.errors import suggest
from .cells import AnyCase, as_number, as_score, as_truth, from_json, gather
from .csv_files import fold
from .records import MAX_ROW_CHARS, Data, Record, records

_ABSENT = object()
_SET_ASIDE = "context."
_OWN_FIELDS = ("id", "output", "human", "good", "review_kind")
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")


class Row(NamedTuple):
    """`id` is the row's number if it has no other. `where` is "data.csv, line 3" or "row 3"."""

    id: str | int
    output: Any
    context: AnyCase
    human: Mapping[str, float]
    good: bool | None
    where: str
    is_escalation: bool = False


@dataclass(frozen=True, kw_only=True)
class Reader:
    """Says which field of a record is which.

    Attributes:
        needs_output: Whether a record without an output is a mistake.
        structured: The rubric reads an output's parts, so an output in JSON text is parsed.
        scores: Context paths that hold scores, each with the top of its scale.
        labelled: Read `human` and `good`. They stay out of the context either way.
    """

    id_field: str = "id"
    output_field: str = "output"
    human_field: str = "human"
    good_field: str = "good"
    encoding: str = "utf-8"
    limit: int = MAX_ROW_CHARS
    needs_output: bool = True
    structured: bool = False
    scores: Mapping[str, float] = field(default_factory=dict)
    labelled: bool = False

    def rows(self, data: Data) -> Iterator[Row]:
        landmarks = [self.output_field]
        if not self.needs_output:
            landmarks += [self.id_field, *self.scores]
        remedy = self._remedy("column", f"in columns named {self.output_field}.NAME")
        found = records(data, landmarks, self.encoding, self.limit, remedy)
        for number, record in enumerate(found, 1):
            try:
                row = self._row(record, number)
            except ValueError as error:
                raise ValueError(f"{record.where}: {error}") from None
            yield row

    def _remedy(self, noun: str, place: str) -> str:
        """For data with no output."""
        parts = f"put the output's parts {place}; " if self.structured else ""
        return f"({parts}--output-field names another {noun})"

    def _row(self, record: Record, number: int) -> Row:
        fields, set_aside = self._fields(record)
        output = fields.take(self.output_field, _ABSENT)
        if output is _ABSENT and self.needs_output:
            raise ValueError(
                f"the row has no field {self.output_field!r}; "
                f"{suggest(self.output_field, fields) if fields else 'it is empty'} "
                + self._remedy("field", f"in an object under {self.output_field!r}")
            )
        if self.id_field != "id" and self.id_field not in fields:
            # Otherwise a slip of the finger would pair two files' rows by their position.
            raise ValueError(
                f"the row has no field {self.id_field!r} to be its id; "
                f"{suggest(self.id_field, [*fields, self.output_field])}"
            )
        name = _id(fields.take(self.id_field), number)
        human, good = fields.take(self.human_field), fields.take(self.good_field)
        kind = fields.take("review_kind")
        fields.update(set_aside)
        if record.is_text:
            _refuse_totals(record.fields, output)
            fields.update({key: from_json(cell) for key, cell in fields.items()})
        output = from_json(output) if self.structured else output
        for path, largest in self.scores.items():
            _read_score(fields, path, largest)
        labels = self._labels(human) if self.labelled else {}
        good = as_truth(good, self.good_field) if self.labelled else None
        output = None if output is _ABSENT else output
        is_escalation = kind is not None and fold(str(kind)) == "escalation"
        return Row(name, output, fields, labels, good, record.where, is_escalation)

    def _fields(self, record: Record) -> tuple[AnyCase, dict[str, Any]]:
        """The record's fields, and the context that an export set aside, as in `context.id`."""
        if isinstance(record.fields, str):
            return AnyCase({self.output_field: record.fields}), {}
        if not isinstance(record.fields, Mapping):
            raise ValueError('a row must be an object, as in {"output": "..."}')
        fields = AnyCase(record.fields)
        set_aside = {}
        if "." in "".join(fields):
            for key in list(fields):
                if (
                    key.startswith(_SET_ASIDE)
                    and fold(name := key[len(_SET_ASIDE) :]) in _OWN_FIELDS
                ):
                    set_aside[name] = fields.pop(key)
            gather(fields, self.human_field)
            if record.is_text:
                gather(fields, self.output_field, dict)
                self._gather_context(fields)
        return fields, set_aside

    def _gather_context(self, fields: AnyCase) -> None:
        named = {
            fold(n) for n in (self.id_field, self.output_field, self.human_field, self.good_field)
        }
        dotted = [key for key in fields if fold(key) not in named and _is_path(key)]
        for name in dict.fromkeys(key.partition(".")[0] for key in dotted):
            gather(fields, name)

    def _labels(self, human: Any) -> dict[str, float]:
        human = from_json(human)
        if not isinstance(human, Mapping):
            overall = as_number(human, self.human_field)
            return {} if overall is None else {"overall": float(overall)}
        marks = {
            fold(name): as_number(mark, f"{self.human_field}.{name}")
            for name, mark in human.items()
        }
        return {name: float(mark) for name, mark in marks.items() if mark is not None}


def _refuse_totals(cells: Mapping[str, str], output: Any) -> None:
    if output in ("", _ABSENT) and fold(next(iter(cells.values()))) in _TOTALS:
        raise ValueError("this row of totals would be scored as an output; remove it")


def _is_path(name: str) -> bool:
    return "." in name and all(step and step == step.strip() for step in name.split("."))


def _id(value: Any, number: int) -> str | int:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is None or isinstance(value, int):
        return number if value is None else value
    return str(value).strip() or number


def _read_score(fields: AnyCase, path: str, largest: float) -> None:
    """Make a number of the text at `path`, if there is any."""
    key, _, rest = (path, "", "") if path in fields else path.partition(".")
    value = fields.get(key)
    if rest and isinstance(value, Mapping):
        inner = AnyCase(value)  # A copy: the caller's own rows stay as they were.
        _read_score(inner, rest, largest)
        fields.put(key, inner)
    elif not rest and isinstance(value, str):
        fields.put(key, as_score(value, path, largest))
