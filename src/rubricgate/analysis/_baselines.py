"""Saved scores, and how a run differs from them."""

import heapq
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from os import PathLike
from statistics import fmean
from typing import Any, TypeAlias

from .._base.errors import counted
from .._datasets.data_files import records
from .._datasets.rows import DataRow
from .._scoring.result import CriterionResult, RubricResult, criterion_results
from .._scoring.rubric import Rubric
from ._estimates import Tally, round_off
from ._results import SHOWN, listed

FORMAT = 1
"""The version of saved scores. A change that older versions would misread needs a new number."""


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


def baseline_line(row: DataRow, result: RubricResult) -> str:
    return f"{json.dumps(ScoredRow(row.id, result, row.where).to_dict())}\n"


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

    def __init__(self) -> None:
        self.repeats = 0
        self._rows: dict[str, list[Sequence[float | None]]] = {}

    def add(self, row_id: str | int, values: Sequence[float | None]) -> None:
        rows = self._rows.setdefault(str(row_id), [])  # As text, since a table's "7" is JSON's 7.
        self.repeats += bool(rows)
        rows.append(values)

    def means(self) -> dict[str, Sequence[float | None]]:
        return {
            row_id: list(map(_mean_of_known, zip(*rows, strict=True))) if rows[1:] else rows[0]
            for row_id, rows in self._rows.items()
        }


def _mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


class SavedRow:
    """A line of a baseline."""

    def __init__(self, where: str, fields: Any) -> None:
        if isinstance(fields, ScoredRow):
            fields = fields.to_dict()
        if not _is_saved_row(fields):
            raise ValueError(f"{where} is not a line of a baseline; {SAVE}")
        if fields.get("format", FORMAT) not in (FORMAT, str(FORMAT)):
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


def read_baseline(rubric: Rubric, baseline: Baseline) -> ScoresById:
    """Raises `ValueError` if it is empty, stale or has an unscored row."""
    scores, names = ScoresById(), [criterion.name for criterion in rubric.criteria]
    row = None
    for row in starmap(SavedRow, saved_records(baseline)):
        if row.fingerprint != rubric.fingerprint:
            raise ValueError(
                f"{row.where}: the baseline is stale. It was scored by a rubric with the "
                f"fingerprint {row.fingerprint}, and this one's is {rubric.fingerprint}; {SAVE}"
            )
        if row.score is None:
            raise ValueError(f"{row.where}: the baseline has a row with no score; {SAVE}")
        scores.add(row.id, (row.score, *map(row.criteria.get, names)))
    if row is None:
        raise ValueError(f"the baseline has no rows; {SAVE}")
    return scores


class Changes:
    """Pairs this run's rows with the baseline's. If both are empty, it finds nothing."""

    def __init__(self, rubric: Rubric, before: ScoresById, now: ScoresById) -> None:
        self._names = [criterion.name for criterion in rubric.criteria]
        self._before, self._now = before.means(), now.means()
        self._has_repeats = bool(before.repeats or now.repeats)
        self._paired = [row_id for row_id in self._before if row_id in self._now]
        self._added = len(self._now) - len(self._paired)
        tallies = [Tally(lowest=-1) for _ in range(1 + len(self._names))]
        self.overall, *self.criteria = tallies
        for id in self._paired:
            for tally, new, old in zip(tallies, self._now[id], self._before[id], strict=True):
                if new is not None and old is not None:
                    tally.add(new - old)

    def slipped(self) -> tuple[Slip, ...]:
        """The rows whose score fell the most."""
        change = {
            id: round_off(_score(self._now[id]) - _score(self._before[id])) for id in self._paired
        }
        worst = heapq.nsmallest(SHOWN, change, key=change.__getitem__)
        return tuple(self._slip(row_id) for row_id in worst if change[row_id] < 0)

    def _slip(self, row_id: str) -> Slip:
        before, after = self._before[row_id], self._now[row_id]
        marks = zip(self._names, before[1:], after[1:], strict=True)
        fell = (
            name for name, old, new in marks if old and new is not None and round_off(new - old) < 0
        )
        return Slip(row_id, round_off(_score(before)), round_off(_score(after)), tuple(fell))

    def fault(self) -> str | None:
        # Otherwise a run that died half-way, or lost its hardest cases, would pass.
        if missing := [row_id for row_id in self._before if row_id not in self._now]:
            return (
                f"the data lacks {counted(len(missing), 'id')} of the baseline's "
                f"({listed(missing)}); restore the rows, or save a new baseline"
            )
        return None

    def shortfall(self, max_drop: float) -> str | None:
        if self.overall.mean is None:
            return None
        if (drop := -self.overall.mean) > round_off(max_drop):
            return f"the mean fell by {drop:.3g} from the baseline, more than {max_drop:g}"
        # New rows have nothing to be paired with, and would otherwise pass whatever they scored.
        before, now = (fmean(map(_score, rows.values())) for rows in (self._before, self._now))
        if self._added and round_off(before - now) > round_off(max_drop):
            return (
                f"the new rows ({counted(self._added, 'id')} that the baseline lacks) bring the "
                f"mean from {before:.4g} to {now:.4g}, a drop of more than {max_drop:g} (to accept "
                f"them in a new baseline, {SAVE})"
            )
        return None

    def warnings(self) -> Iterator[str]:
        if self._added:
            yield f"the change leaves out {counted(self._added, 'id')} that the baseline lacks."
        if self._has_repeats:
            yield "rows that share an id were averaged before they were paired."


def _score(values: Sequence[float | None]) -> float:
    return values[0] or 0.0
