"""How a run differs from its baseline."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from ..._base import counted
from ..._scoring import Rubric
from .._statistics import Tally, tidy
from .._text import listed
from .sheet import SAVE, Baseline, Sheet, saved_rows
from .summary import SHOWN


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
        self.now, self._before = Sheet(1 + len(self._names)), Sheet(1 + len(self._names))
        self.overall, *self.criteria = (Tally(lowest=-1) for _ in range(self.now.width))
        for row in () if baseline is None else saved_rows(baseline):
            if row.fingerprint != rubric.fingerprint:
                raise ValueError(
                    f"{row.where}: the baseline is stale. It was scored by a rubric with the "
                    f"fingerprint {row.fingerprint}, and this one's is {rubric.fingerprint}; {SAVE}"
                )
            values = [row.score, *map(row.criteria.get, self._names)]
            if None in values:
                raise ValueError(f"{row.where}: the baseline has a row with no score; {SAVE}")
            self._before.add(row.id, [value or 0.0 for value in values])

    def _paired(self) -> Iterator[str]:
        return (row_id for row_id in self._before if row_id in self.now)

    def tally_pairs(self) -> None:
        tallies = [self.overall, *self.criteria]
        for row_id in self._paired():
            for tally, new, old in zip(
                tallies, self.now[row_id], self._before[row_id], strict=True
            ):
                tally.add(new - old)

    def slipped(self) -> tuple[Slip, ...]:
        changes = ((tidy(self.now[i][0] - self._before[i][0]), i) for i in self._paired())
        worst = heapq.nsmallest(SHOWN, changes, key=lambda change: change[0])
        return tuple(self._slip(row_id) for change, row_id in worst if change < 0)

    def _slip(self, row_id: str) -> Slip:
        (before, *old), (after, *new) = self._before[row_id], self.now[row_id]
        fell = (name for name, a, b in zip(self._names, old, new, strict=True) if tidy(b - a) < 0)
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
        before, now = (fmean(sheet.column(0, sheet)) for sheet in (self._before, self.now))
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
