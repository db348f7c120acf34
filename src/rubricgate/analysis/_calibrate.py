"""Does the rubric agree with people, and did a new judge move it?"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack

from .._gating.review import Ticket
from .._scoring.result import Stamp
from .._scoring.rubric import Rubric
from ..files._data import Data
from ..files._data_csv import fold
from ._batch import Batch, Options
from ._inspection import Definition
from ._sheet import Baseline, SavedRow, saved_records
from ._statistics import require_scipy
from ._statistics.agreement import agreement
from ._statistics.labels import OVERALL, Rated, criterion_series, overall_series
from ._statistics.verdict import Calibration, conclude
from ._summary import Summary
from ._text import counted, listed

if TYPE_CHECKING:
    from ..store import Store


@dataclass
class _Evidence:
    """`before` holds earlier scores by criterion (`None` for the whole score), and then by id."""

    stamp: Stamp
    definition: Definition
    rows: list[Rated] = field(default_factory=list)
    before: defaultdict[str | None, dict[str, float]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    errors: int = 0
    fault: str | None = None
    warnings: list[str] = field(default_factory=list)

    def remember(self, row_id: str, score: float | None, values: Mapping[str, Any]) -> None:
        for name, value in [(None, score), *values.items()]:
            if value is not None:
                self.before[name][row_id] = float(value)

    def score(self, rubric: Rubric, data: Data, options: Options) -> None:
        summary = Summary(rubric)
        # A row with no labels would cost a judge call and tell nothing.
        for row, result in Batch(rubric, options, labelled=True).run(data, lambda row: row.human):
            summary.add(row, result)
            self.rows.append(Rated.of(row.id, result, row.human))
        if summary.errors:
            self.errors, self.fault = summary.errors, summary.fault()


def calibrate(
    rubric: Rubric | None = None,
    data: Data | None = None,
    *,
    baseline: Baseline | None = None,
    store: "Store | None" = None,
    gate: str | None = None,
    fingerprint: str | None = None,
    **options: Unpack[Options],
) -> Calibration:
    """Compare a rubric's scores with people's, from `data`, a `store` or its `calibration_set`.

    Args:
        baseline: Saved scores, or a saved calibration, from another judge or version.
        store: Use reviewers' scores. Reviews made under another revision are scored again, and
            their recorded scores are the baseline. With no rubric nothing is scored again, and
            the revision is that of `fingerprint`, or else of the latest review.
        gate: Use only this gate's reviews.
    """
    require_scipy()
    if store is not None and data is not None:
        raise ValueError("give either data or a store to calibrate on, not both")
    if rubric is None:
        if store is None:
            raise ValueError("calibrate needs a rubric, or a store with reviews")
        evidence = _as_recorded(store, gate, fingerprint)
    else:
        evidence = _Evidence(rubric._scorer.stamp, rubric._definition)
    if baseline is not None:
        _read_baseline(evidence, baseline)
    if rubric is not None:
        source = _source(rubric, data) if store is None else _reviews(evidence, store, gate)
        evidence.score(rubric, source, options)
    return _measure(evidence, has_baseline=baseline is not None)


def _source(rubric: Rubric, data: Data | None) -> Data:
    source = rubric.calibration_set if data is None else data
    if source is None:
        raise ValueError(
            "there is nothing to calibrate on; give a data file or a store, "
            "or name a calibration_set in the rubric"
        )
    return source


def _scored_tickets(store: "Store", gate: str | None) -> list[tuple[Ticket, Mapping[str, float]]]:
    from ..store._export import reviewed_tickets

    tickets = reviewed_tickets(store, gate=gate)
    if found := [(t, t.review.scores) for t in tickets if t.review and t.review.scores]:
        return found
    raise ValueError("no review has scores yet; have reviewers score the criteria of some audits")


def _as_recorded(store: "Store", gate: str | None, fingerprint: str | None) -> _Evidence:
    reviews = _scored_tickets(store, gate)
    fingerprint = fingerprint or reviews[-1][0].attempt.result.fingerprint
    reviews = [each for each in reviews if each[0].attempt.result.fingerprint == fingerprint]
    if not reviews:
        raise ValueError(f"no review with scores was made under the revision {fingerprint}")
    latest = reviews[-1][0]
    evidence = _Evidence(latest.attempt.result._stamp, store._queue.definition(latest.id))
    evidence.rows = [Rated.of(t.id, t.attempt.result, scores) for t, scores in reviews]
    evidence.warnings += _sampling_warning([ticket for ticket, _ in reviews])
    return evidence


def _reviews(evidence: _Evidence, store: "Store", gate: str | None) -> list[dict[str, Any]]:
    """Take the scores recorded under this revision, and return the rows to score again."""
    from ..store._export import calibration_row

    stamp, again, used, textless = evidence.stamp, [], [], 0
    for ticket, scores in _scored_tickets(store, gate):
        result = ticket.attempt.result
        if result.fingerprint == stamp.fingerprint:
            evidence.rows.append(Rated.of(ticket.id, result, scores))
        elif gate is None and result.rubric_name != stamp.name:
            continue
        elif ticket.output is None:
            textless += 1
            continue
        else:
            again.append(calibration_row(ticket))
            if ticket.id not in evidence.before[None]:
                evidence.remember(ticket.id, *Rated.of(ticket.id, result, {})[1:3])
        used.append(ticket)
    if not used:
        raise ValueError(
            f"the store has no scored review of rubric {stamp.name!r} with its text; "
            "to use another rubric's reviews, name its gate (--gate)"
        )
    if textless:
        evidence.warnings.append(f"left out {counted(textless, 'older review')} with no text kept.")
    evidence.warnings += _sampling_warning(used)
    return again


def _sampling_warning(tickets: list[Ticket]) -> Iterator[str]:
    if escalated := sum(not ticket.audited for ticket in tickets):
        yield (
            f"{escalated:,} of {len(tickets):,} reviews are of escalations, which are no random "
            "sample; draw more with Gate(audit=...)."
        )


def _read_baseline(evidence: _Evidence, baseline: Any) -> None:
    source = [baseline.to_dict()] if isinstance(baseline, Calibration) else baseline
    for where, fields, _ in saved_records(source):
        if not (isinstance(fields, Mapping) and OVERALL in fields):
            row = SavedRow(where, fields)
            evidence.remember(row.id, row.score, row.criteria)
            continue
        try:
            for name, saved in [(None, fields[OVERALL]), *fields["criteria"].items()]:
                low, high = saved["scale"]
                for point in saved["points"]:
                    evidence.before[name][str(point["id"])] = (point["machine"] - low) / (
                        high - low
                    )
        except (LookupError, TypeError, AttributeError):
            raise ValueError(f"{where} is not the output of `calibrate --json`") from None


def _measure(evidence: _Evidence, *, has_baseline: bool) -> Calibration:
    criteria, rows = evidence.definition["criteria"], evidence.rows
    names = [OVERALL, *(criterion["name"] for criterion in criteria)]
    labelled = {name for row in rows for name in row.human}
    unknown = sorted(labelled - set(map(fold, names)))
    if len(unknown) == len(labelled):
        found = f", only for {listed(unknown, 10)}" if unknown else ""
        raise ValueError(
            f"no row has a person's score for any of {listed(names, 10)}{found}; "
            "add a field `human` that holds them, or columns such as human.overall"
        )
    if unknown:
        evidence.warnings.append(f"the labels for {listed(unknown)} match no criterion.")
    if has_baseline and not any(str(r.id) in ids for ids in evidence.before.values() for r in rows):
        raise ValueError("the baseline shares no id with these rows; score the same file for it")
    series = {None: overall_series(criteria, rows)} | {
        criterion["name"]: criterion_series(criterion, rows) for criterion in criteria
    }
    measured = {
        name: agreement(points, scale, evidence.before[name], shared=shared)
        for name, (points, scale, shared) in series.items()
    }
    overall = measured.pop(None)
    by_name = {str(name): found for name, found in measured.items()}
    return conclude(
        evidence.stamp, overall, by_name, evidence.errors, evidence.fault, evidence.warnings
    )
