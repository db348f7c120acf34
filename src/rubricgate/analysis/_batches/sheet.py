"""Scores by row id, for pairing two runs; and the baselines that they are saved as."""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, TypeAlias

from ..._datasets import Record, records
from ..._scoring import RubricResult, criterion_results
from .scored_row import FORMAT, ScoredRow

Baseline: TypeAlias = str | PathLike[str] | Iterable[ScoredRow | Mapping[str, Any]]
"""A file of `score --json` output, or what `score` gave."""

SAVE = "save one with `rubricgate score RUBRIC DATA --json > FILE`"


def values_of(result: RubricResult) -> list[float]:
    """A complete result's score, and then each criterion's value."""
    return [result.score, *(part.value or 0.0 for part in criterion_results(result))]


class Sheet:
    """The score and the criteria's marks for each row id. Rows that share an id are averaged."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._lines: dict[str, int] = {}
        self._counts = array("L")
        self._sums = array("d")

    def add(self, row_id: str | int, values: Sequence[float]) -> None:
        # As text, since a table's "7" is JSON's 7.
        line = self._lines.setdefault(str(row_id), len(self._lines))
        if line == len(self._counts):
            self._counts.append(1)
            self._sums.extend(values)
            return
        self._counts[line] += 1
        for index, value in enumerate(values, line * self.width):
            self._sums[index] += value

    @property
    def repeats(self) -> int:
        return sum(self._counts) - len(self)

    def __getitem__(self, row_id: str) -> list[float]:
        line = self._lines[row_id]
        start, count = line * self.width, self._counts[line]
        return [total / count for total in self._sums[start : start + self.width]]

    def column(self, index: int, ids: Iterable[str]) -> list[float]:
        lines = (self._lines[row_id] for row_id in ids)
        return [self._sums[line * self.width + index] / self._counts[line] for line in lines]

    def __contains__(self, row_id: str) -> bool:
        return row_id in self._lines

    def __iter__(self) -> Iterator[str]:
        return iter(self._lines)

    def __len__(self) -> int:
        return len(self._lines)


class SavedRow:
    """A line of a baseline."""

    def __init__(self, where: str, fields: Any) -> None:
        if isinstance(fields, ScoredRow):
            fields = fields.to_dict()
        if not _is_saved_row(fields):
            raise ValueError(f"{where} is not a line of a baseline; {SAVE}")
        if fields.get("format", FORMAT) != FORMAT:
            raise ValueError(f"{where} was saved by a newer rubricgate; upgrade, or {SAVE}")
        self.where = where
        self.id: str = str(fields["id"])
        self.fingerprint: str = fields["fingerprint"]
        self.criteria: dict[str, float | None] = {
            name: _value(entry) for name, entry in fields["criteria"].items()
        }
        complete = None not in self.criteria.values()
        self.score: float | None = _value(fields["score"]) if complete else None


def saved_records(baseline: Any) -> Iterator[Record]:
    try:
        yield from records(baseline, ["fingerprint"])
    except ValueError as error:
        if not isinstance(baseline, str | PathLike):
            raise
        # The remedies for a data file do not apply: nobody writes a baseline by hand.
        raise ValueError(f"{baseline} is not a baseline, which is JSON in UTF-8; {SAVE}") from error


def saved_rows(baseline: Baseline) -> Iterator[SavedRow]:
    is_empty = True
    for where, fields, _ in saved_records(baseline):
        is_empty = False
        yield SavedRow(where, fields)
    if is_empty:
        raise ValueError(f"the baseline has no rows; {SAVE}")


def _is_saved_row(fields: Any) -> bool:
    return (
        isinstance(fields, Mapping)
        and fields.keys() >= {"id", "score", "fingerprint", "criteria"}
        and isinstance(fields["criteria"], Mapping)
    )


def _value(entry: Any) -> float | None:
    value = entry.get("value") if isinstance(entry, Mapping) else entry
    return float(value) if isinstance(value, int | float) and 0 <= value <= 1 else None
