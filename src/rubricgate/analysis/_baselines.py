"""Saved scores, and how a run differs from them."""

import heapq
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from statistics import fmean
from typing import Any, TypeAlias

from .._base.errors import counted
from .._datasets.data_files import records
from .._scoring.result import CriterionResult, RubricResult, criterion_results
from .._scoring.rubric import Rubric
from ._estimates import Tally, tidy
from ._results import SHOWN, listed

FORMAT = 1
"""Of saved scores. A change that older versions would misread needs a new number."""


@dataclass(frozen=True, slots=True)
class ScoredRow:
    """One row's result.

    Attributes:
        id: The row's id, or its number if it has none.
        result: The score, and each criterion's result.
        where: The row's file and line.
    """

    id: str | int
    result: RubricResult
    where: str = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Give the row as one line of `score --json`, and so of a baseline.

        Returns:
            The id, the score, each criterion's result and the rubric's fingerprint.
        """
        result = self.result
        return {
            "id": self.id,
            "score": result.score,
            "complete": result.complete,
            "vetoed": result.vetoed,
            "criteria": {part.name: _saved(part) for part in criterion_results(result)},
            "rubric": result.rubric_name,
            "rubric_version": result.rubric_version,
            "fingerprint": result.fingerprint,
            "format": FORMAT,
        }


def _saved(part: CriterionResult) -> dict[str, Any]:
    fields: dict[str, Any] = {"status": part.status, "value": part.value, "weight": part.weight}
    extras = {"reason": part.reason or None, "level": part.level, "spread": part.spread}
    return fields | {name: extra for name, extra in extras.items() if extra is not None}


Baseline: TypeAlias = str | PathLike[str] | Iterable[ScoredRow | Mapping[str, Any]]
"""A file of `score --json` output, or what `score` gave."""

SAVE = "save one with `rubricgate score RUBRIC DATA --json > FILE`"


def values_of(result: RubricResult) -> list[float | None]:
    """A complete result's score, and then each criterion's mark if it applies."""
    return [result.score, *(part.value for part in criterion_results(result))]


class ScoresById:
    """The score and the criteria's marks for each row id. Rows that share an id are averaged."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.repeats = 0
        self._starts: dict[str, int] = {}
        self._counts = array("I")
        self._sums = array("d")

    def add(self, row_id: str | int, values: Sequence[float | None]) -> None:
        # As text, since a table's "7" is JSON's 7.
        start = self._starts.setdefault(str(row_id), len(self._sums))
        if start == len(self._sums):
            self._counts.extend([value is not None for value in values])
            self._sums.extend([value or 0.0 for value in values])
            return
        self.repeats += 1
        for index, value in enumerate(values, start):
            self._counts[index] += value is not None
            self._sums[index] += value or 0.0

    def _mean(self, index: int) -> float | None:
        return self._sums[index] / self._counts[index] if self._counts[index] else None

    def __getitem__(self, row_id: str) -> list[float | None]:
        start = self._starts[row_id]
        return list(map(self._mean, range(start, start + self.width)))

    def score(self, row_id: str) -> float:
        return self._mean(self._starts[row_id]) or 0.0

    def column(self, index: int, ids: Iterable[str]) -> list[float | None]:
        return [self._mean(self._starts[row_id] + index) for row_id in ids]

    def __contains__(self, row_id: str) -> bool:
        return row_id in self._starts

    def __iter__(self) -> Iterator[str]:
        return iter(self._starts)

    def __len__(self) -> int:
        return len(self._starts)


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
            name: _value(entry)
            for name, entry in fields["criteria"].items()
            if not (isinstance(entry, Mapping) and entry.get("status") == "not_applicable")
        }
        complete = None not in self.criteria.values()
        self.score: float | None = _value(fields["score"]) if complete else None


def saved_records(baseline: Any) -> Iterator[tuple[str, Any]]:
    """The place and the fields of each line of a baseline."""
    for record in records(baseline, ["fingerprint"]):
        if record.error is not None:
            # The remedies for a data file do not apply: nobody writes a baseline by hand.
            raise ValueError(
                f"{baseline} is not a baseline, which is JSON in UTF-8 (see {record.where}); {SAVE}"
            )
        yield record.where, record.fields


def saved_rows(baseline: Baseline) -> Iterator[SavedRow]:
    is_empty = True
    for where, fields in saved_records(baseline):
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


@dataclass(frozen=True)
class Slip:
    """A row that scores lower than in the baseline, and the criteria that fell."""

    id: str
    before: float
    after: float
    criteria: tuple[str, ...]


class Changes:
    """Pairs this run's rows with the baseline's. Without a baseline, it finds nothing."""

    def __init__(self, rubric: Rubric, baseline: Baseline | None) -> None:
        self._names = [criterion.name for criterion in rubric.criteria]
        self.now, self._before = ScoresById(1 + len(self._names)), ScoresById(1 + len(self._names))
        self.overall, *self.criteria = (Tally(lowest=-1) for _ in range(self.now.width))
        for row in () if baseline is None else saved_rows(baseline):
            if row.fingerprint != rubric.fingerprint:
                raise ValueError(
                    f"{row.where}: the baseline is stale. It was scored by a rubric with the "
                    f"fingerprint {row.fingerprint}, and this one's is {rubric.fingerprint}; {SAVE}"
                )
            if row.score is None:
                raise ValueError(f"{row.where}: the baseline has a row with no score; {SAVE}")
            self._before.add(row.id, [row.score, *map(row.criteria.get, self._names)])

    def _paired(self) -> Iterator[str]:
        return (row_id for row_id in self._before if row_id in self.now)

    def tally_pairs(self) -> None:
        tallies = [self.overall, *self.criteria]
        for row_id in self._paired():
            for tally, new, old in zip(
                tallies, self.now[row_id], self._before[row_id], strict=True
            ):
                if new is not None and old is not None:
                    tally.add(new - old)

    def slipped(self) -> tuple[Slip, ...]:
        changes = ((tidy(self.now.score(i) - self._before.score(i)), i) for i in self._paired())
        worst = heapq.nsmallest(SHOWN, changes, key=lambda change: change[0])
        return tuple(self._slip(row_id) for change, row_id in worst if change < 0)

    def _slip(self, row_id: str) -> Slip:
        marks = zip(self._names, self._before[row_id][1:], self.now[row_id][1:], strict=True)
        fell = (name for name, old, new in marks if old and new is not None and tidy(new - old) < 0)
        before, after = self._before.score(row_id), self.now.score(row_id)
        return Slip(row_id, tidy(before), tidy(after), tuple(fell))

    def fault(self) -> str | None:
        # Otherwise a run that died half-way, or lost its hardest cases, would pass.
        if missing := [row_id for row_id in self._before if row_id not in self.now]:
            return (
                f"the data lacks {counted(len(missing), 'id')} of the baseline's "
                f"({listed(missing)}); restore the rows, or save a new baseline"
            )
        return None

    @property
    def _added(self) -> int:
        return len(self.now) - self.overall.count

    def shortfall(self, max_drop: float) -> str | None:
        if self.overall.mean is None:
            return None
        if (drop := -self.overall.mean) > tidy(max_drop):
            return f"the mean fell by {drop:.3g} from the baseline, more than {max_drop:g}"
        if not self._added:
            return None
        # New rows have nothing to be paired with, and would otherwise pass whatever they scored.
        before, now = (fmean(map(sheet.score, sheet)) for sheet in (self._before, self.now))
        if tidy(before - now) > tidy(max_drop):
            return (
                f"the new rows ({counted(self._added, 'id')} that the baseline lacks) bring the "
                f"mean from {before:.4g} to {now:.4g}, a drop of more than {max_drop:g} (to accept "
                f"them in a new baseline, {SAVE})"
            )
        return None

    def warnings(self) -> Iterator[str]:
        if self._added:
            yield f"the change leaves out {counted(self._added, 'id')} that the baseline lacks."
        if self.now.repeats or self._before.repeats:
            yield "rows that share an id were averaged before they were paired."
