"""May this ship? A data set's mean score against a floor, a baseline, or both."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Unpack

from .._datasets import Data, Row
from .._scoring.errors import require_fraction
from .._scoring.result import RubricResult
from .._scoring.rubric import Rubric
from ._batches import (
    SAVE,
    Baseline,
    Batch,
    Changes,
    CriterionSummary,
    Options,
    RowNote,
    Slip,
    Summary,
    values_of,
)
from ._statistics import Interval, tidy
from ._text import Finding, counted, figure, listed, paragraphs, table, warning_lines


@dataclass(frozen=True, kw_only=True)
class CheckResult(Finding):
    """Whether a data set meets the bar. It is true only if it passed.

    Attributes:
        complete: There were rows, all were scored, and none of the baseline's is missing.
        mean: Of the scored rows. `interval` is its 95% interval.
        change: The mean change from the baseline, over the ids that both have.
        errored: The first ten such rows. `vetoed`, `lowest` and `slipped` also stop at ten.
    """

    passed: bool
    complete: bool
    mean: float | None
    interval: Interval | None
    scored: int
    errors: int
    vetoes: int
    change: float | None
    change_interval: Interval | None
    criteria: dict[str, CriterionSummary]
    errored: tuple[RowNote, ...]
    vetoed: tuple[RowNote, ...]
    lowest: tuple[RowNote, ...]
    slipped: tuple[Slip, ...]
    fingerprint: str
    warnings: tuple[str, ...]
    advice: str

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lowest = () if self.passed or self.slipped else self.lowest
        slips = [
            (s.id, figure(s.before), figure(s.after), listed(s.criteria)) for s in self.slipped
        ]
        return paragraphs(
            self._criteria_table(),
            _notes("not scored", self.errored),
            _notes("vetoed", self.vetoed),
            _notes("lowest", lowest),
            table(["slipped", "before", "after", "criteria"], slips),
            warning_lines(self.warnings),
            self.advice,
        )

    def _criteria_table(self) -> str:
        header = ["criterion", "weight", "mean [95%]", "failed", "errors", "change [95%]"]
        overall = CriterionSummary(0, self.mean, self.interval, 0, self.errors)
        overall = replace(overall, change=self.change, change_interval=self.change_interval)
        rows = [
            [
                name,
                "" if part is overall else f"{part.weight:.2f}",
                figure(part.mean, part.interval),
                "" if part is overall else f"{part.failed:,}",
                f"{part.errors:,}",
                figure(part.change, part.change_interval, signed=True),
            ]
            for name, part in [*self.criteria.items(), ("score", overall)]
        ]
        width = len(header) - (self.change is None)
        return table(header[:width], (row[:width] for row in rows))


def _notes(title: str, notes: tuple[RowNote, ...]) -> str:
    rows = [(note.id, figure(note.score), note.reason) for note in notes]
    return table([title, "score", "why"], rows)


def check(
    rubric: Rubric,
    data: Data,
    *,
    min_mean: float | None = None,
    baseline: Baseline | None = None,
    max_drop: float | None = None,
    **options: Unpack[Options],
) -> CheckResult:
    """Pass if the mean is at least `min_mean` and at most `max_drop` (or 0) below the baseline's.

    The drop is measured over the ids that the baseline has, and again over all of them.
    No rows, a row that could not be scored, and a vetoed row never pass.
    """
    _validate(min_mean, baseline, max_drop)
    scored = Batch(rubric, options).run(data)
    return hold_to(rubric, scored, min_mean, baseline, max_drop or 0)


def hold_to(
    rubric: Rubric,
    scored: Iterable[tuple[Row, RubricResult]],
    min_mean: float | None = None,
    baseline: Baseline | None = None,
    max_drop: float = 0,
) -> CheckResult:
    summary, changes = Summary(rubric), Changes(rubric, baseline)
    for row, result in scored:
        summary.add(row, result)
        if baseline is not None and result.complete:
            changes.now.add(row.id, values_of(result))
    changes.work_out()
    fault = summary.fault() or changes.fault()
    criteria = {
        name: replace(part, change=change.mean, change_interval=change.interval)
        for (name, part), change in zip(summary.criteria.items(), changes.criteria, strict=True)
    }
    shortfalls = list(_shortfalls(summary, changes, min_mean, max_drop))
    return CheckResult(
        passed=not fault and not shortfalls,
        complete=not fault,
        mean=summary.scores.mean,
        interval=summary.scores.interval,
        scored=summary.scores.count,
        errors=summary.errors,
        vetoes=summary.vetoes,
        change=changes.overall.mean,
        change_interval=changes.overall.interval,
        criteria=criteria,
        errored=tuple(summary.errored),
        vetoed=tuple(summary.vetoed),
        lowest=tuple(summary.lowest),
        slipped=changes.slipped(),
        fingerprint=rubric.fingerprint,
        warnings=tuple(changes.warnings()),
        advice=f"Cannot pass: {fault}." if fault else _advice(summary, shortfalls, criteria),
    )


def _validate(min_mean: float | None, baseline: Baseline | None, max_drop: float | None) -> None:
    if baseline is None and max_drop is not None:
        raise ValueError(f"max_drop (--max-drop) needs a baseline to drop from; {SAVE}")
    if baseline is None and min_mean is None:
        raise ValueError(
            "nothing could fail this check; give --min-mean or --baseline "
            "(in Python, min_mean or baseline)"
        )
    require_fraction("min_mean", 0 if min_mean is None else min_mean)
    require_fraction("max_drop", 0 if max_drop is None else max_drop)


def _shortfalls(
    summary: Summary, changes: Changes, min_mean: float | None, max_drop: float
) -> Iterator[str]:
    mean = summary.scores.mean
    if summary.vetoes:
        yield f"a required criterion failed on {counted(summary.vetoes, 'row')}"
    if mean is not None and min_mean is not None and mean < tidy(min_mean):
        yield f"the mean of {mean:.4g} is below {min_mean:g}"
    if drop := changes.shortfall(max_drop):
        yield drop


def _advice(summary: Summary, shortfalls: list[str], criteria: dict[str, CriterionSummary]) -> str:
    scores = summary.scores
    if not shortfalls:
        mean = figure(scores.mean, scores.interval)
        return f"Passed: {counted(scores.count, 'row')} with a mean of {mean} may ship."
    fell = {name: -part.weight * (part.change or 0) for name, part in criteria.items()}
    lost = {name: part.weight * (1 - (part.mean or 0)) for name, part in criteria.items()}
    costs = fell if max(fell.values()) > 0 else lost
    worst = sorted((name for name in costs if costs[name] > 0), key=lambda name: -costs[name])
    start = "the vetoed rows" if summary.vetoes or not worst else listed(worst)
    return f"Failed: {', and '.join(shortfalls)}; do not ship, and look first at {start}."
