"""Sums up scored rows, in constant memory."""

import heapq
from dataclasses import dataclass

from ..._base import counted
from ..._datasets import Row
from ..._scoring import CriterionResult, Rubric, RubricResult, criterion_results
from .._statistics import Interval, Tally
from .._text import clip

SHOWN = 10


@dataclass(frozen=True)
class RowNote:
    """A row that errored, was vetoed or scored low, and why."""

    id: str | int
    where: str
    score: float
    reason: str


@dataclass(frozen=True)
class CriterionSummary:
    """One criterion over the scored rows. `change` is from the baseline, if there is one."""

    weight: float
    mean: float | None
    interval: Interval | None
    failed: int
    errors: int
    change: float | None = None
    change_interval: Interval | None = None


class Summary:
    """Means and counts over a run, with the first few rows that errored or were vetoed."""

    def __init__(self, rubric: Rubric) -> None:
        self._criteria = rubric.criteria
        self.scores = Tally()
        self.errors = self.vetoes = 0
        self.errored: list[RowNote] = []
        self.vetoed: list[RowNote] = []
        self._lowest: list[tuple[float, int, RowNote]] = []
        self._values = [Tally() for _ in rubric.criteria]
        self._failed = [0] * len(rubric.criteria)
        self._errors = [0] * len(rubric.criteria)

    def add(self, row: Row, result: RubricResult) -> None:
        parts = criterion_results(result)
        if result.vetoed:
            self.vetoes += 1
            if len(self.vetoed) < SHOWN:
                failed = [part for part in parts if part.required and part.status == "failed"]
                self.vetoed.append(_note(row, result, failed))
        if not result.complete:
            self._add_error(row, result)
            return
        self.scores.add(result.score)
        for index, part in enumerate(parts):
            self._values[index].add(part.value or 0.0)
            self._failed[index] += part.status == "failed"
        if result.score < (-self._lowest[0][0] if len(self._lowest) == SHOWN else 1):
            note = _note(row, result, [part for part in parts if part.value != 1])
            keep = heapq.heapreplace if len(self._lowest) == SHOWN else heapq.heappush
            keep(self._lowest, (-result.score, -self.scores.count, note))

    def _add_error(self, row: Row, result: RubricResult) -> None:
        self.errors += 1
        for index, part in enumerate(criterion_results(result)):
            self._errors[index] += part.value is None
        if len(self.errored) < SHOWN:
            self.errored.append(
                _note(row, result, [p for p in criterion_results(result) if p.value is None])
            )

    @property
    def lowest(self) -> list[RowNote]:
        return [note for _, _, note in sorted(self._lowest, reverse=True)]

    @property
    def criteria(self) -> dict[str, CriterionSummary]:
        parts = zip(self._criteria, self._values, self._failed, self._errors, strict=True)
        return {
            criterion.name: CriterionSummary(criterion.weight, t.mean, t.interval, failed, errors)
            for criterion, t, failed, errors in parts
        }

    def fault(self) -> str | None:
        """Why no conclusion may be drawn from this run, if so."""
        if self.errors:
            first, rows = self.errored[0], counted(self.scores.count + self.errors, "row")
            return (
                f"{self.scores.count:,} of {rows} scored; fix the errors and run again, "
                f"starting with {first.where} ({first.reason})"
            )
        return None if self.scores.count else "there are no rows to score; check the data file"


def faults(parts: list[CriterionResult]) -> str:
    return "; ".join(f"{p.name}: {clip(p.reason, 200)}" if p.reason else p.name for p in parts)


def _note(row: Row, result: RubricResult, parts: list[CriterionResult]) -> RowNote:
    return RowNote(row.id, row.where, result.score, faults(parts))
