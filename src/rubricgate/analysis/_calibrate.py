"""`calibrate`: does the gate agree with people, and did a new judge move it?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING, Unpack

from .._base.errors import counted
from .._datasets import Data
from .._gating.gate import Gate
from .._scoring.rubric import Rubric
from ._agreement import Agreement, Contribution, Measurements, measure
from ._baselines import Baseline
from ._batches import Options, rubric_of
from ._estimates import Interval, Share, Trust, require_scipy
from ._formatting import Finding, figure, paragraphs, table, warning_lines
from ._labels import LabelledSet, ReviewFilter
from ._stops import Stops, stops_in, stops_tables
from ._verdict import Conclusion, assess_score, conclude, labelled_parts, warnings

if TYPE_CHECKING:
    from ..store import Store


@dataclass(frozen=True, kw_only=True)
class Calibration(Finding):
    """How far a rubric, and its policy if it has one, agree with people.

    The figures from `good` to `recall` need labels that say good or bad, and those from
    `good_refused` on need a policy too. Otherwise they are `None`.

    Attributes:
        verdict: The worst of those on the score, each judged criterion, the policy, the errors,
            the sample and the last week. `reasons` has a sentence for each that decided it.
        overall: The score's agreement. A vetoed output counts as 0.
        criteria: Each criterion's agreement with people's scores for that criterion.
        contributions: What each criterion does for the score's agreement.
        contributions_in: The figure that those are given in: "auroc" or "spearman".
        stops: For each criterion, the shares of good and of bad outputs that it fails.
            `stops_by_tool` has the same for each tool's calls.
        good: How many outputs people called good, and `bad` how many they did not.
        auroc: The chance that a good output outscores a bad one. 0.5 is no better than a coin.
        good_refused: Good outputs that the policy does not accept as they are.
        bad_accepted: Bad outputs that it does.
        bad_delivered: Of a store's reviews, the bad outputs that callers really got, under
            whichever policy ran then.
        precision: Of the outputs that the policy refuses, the share that is bad.
        recall: Of the bad outputs, the share that it refuses. Escalations would inflate this,
            so it is `None` if they had to be counted.
        intervals: The 95% intervals of `auroc`, `precision` and `recall`.
        errors: How many rows could not be scored.
        complete: No row failed to score just now. A store's own errors are part of the verdict.
    """

    verdict: Trust
    reasons: tuple[str, ...]
    overall: Agreement
    criteria: dict[str, Agreement]
    contributions: dict[str, Contribution]
    contributions_in: str
    stops: dict[str, Stops]
    stops_by_tool: dict[str, dict[str, Stops]]
    good: int | None
    bad: int | None
    auroc: float | None
    good_refused: int | None
    bad_accepted: int | None
    bad_delivered: int | None
    precision: float | None
    recall: float | None
    intervals: dict[str, Interval]
    errors: int
    complete: bool
    rubric: str
    version: int | str
    fingerprint: str
    warnings: tuple[str, ...]
    advice: str

    def __str__(self) -> str:
        parts = labelled_parts(self.overall, self.criteria).items()
        ranks = [
            [name, part.n, *_figures(part, "pearson", "spearman", "kendall"), part.verdict]
            for name, part in parts
            if part.auroc is None
        ]
        splits = [
            [n, p.n, *_figures(p, "auroc"), p.verdict] for n, p in parts if p.auroc is not None
        ]
        gaps = [[n, _scale(p), *_figures(p, "kappa", "bias", "mae")] for n, p in parts if p.shared]
        shifts = [[n, _scale(p), *_figures(p, "delta")] for n, p in parts if p.delta is not None]
        worst = [
            (name, point.id, f"{point.machine:.3g}", f"{point.human:.3g}")
            for name, part in parts
            for point in part.worst[:3]
        ]
        return paragraphs(
            table(["criterion", "n", "pearson [95%]", "spearman", "kendall", "verdict"], ranks),
            table(["criterion", "n", "auroc [95%]", "verdict"], splits),
            table(["criterion", "scale", "weighted kappa", "bias", "mae"], gaps),
            table(["criterion", "scale", "shift from earlier scores"], shifts),
            self._contribution_table(),
            stops_tables(self.stops, self.stops_by_tool),
            self._policy_table(),
            table(["worst disagreements", "id", "machine", "human"], worst),
            warning_lines(self.warnings),
            self.advice,
        )

    def _contribution_table(self) -> str:
        rows = [
            [
                name,
                f"{c.weight:.2f}",
                figure(c.alone, c.interval),
                figure(c.without),
                c.verdict or "-",
            ]
            for name, c in self.contributions.items()
        ]
        alone = f"{self.contributions_in} alone [95%]"
        header = ["contribution of", "weight", alone, "score without it", "verdict"]
        return table(header, rows) if len(rows) > 1 and self.overall.n else ""

    def _policy_table(self) -> str:
        if self.bad_accepted is None:
            return ""
        counts = [
            f"{self.bad_accepted:,} of {self.bad:,}",
            f"{self.good_refused:,} of {self.good:,}",
        ]
        header = ["bad accepted", "good refused", "precision of refusals [95%]", "recall of bad"]
        return table(header, [[*counts, *_figures(self, "precision", "recall")]])


def _figures(part: Agreement | Calibration, *names: str) -> list[str]:
    return [
        figure(getattr(part, name), part.intervals.get(name), signed=name in ("bias", "delta"))
        for name in names
    ]


def _scale(part: Agreement) -> str:
    return f"{part.scale[0]:g} to {part.scale[1]:g}"


def calibrate(
    rubric: Rubric | Gate | None = None,
    data: Data | None = None,
    *,
    baseline: Baseline | Calibration | None = None,
    store: "Store | None" = None,
    gate: str | None = None,
    stage: str | None = None,
    mode: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    fingerprint: str | None = None,
    **options: Unpack[Options],
) -> Calibration:
    """Compare a rubric's scores, and a gate's decisions, with people's labels.

    Args:
        rubric: What to judge. A gate's policy is judged too. Leave it out to judge what `store`
            recorded, with nothing scored again.
        data: Rows with `good`, or with people's scores in `human`. Without it or a store, the
            rubric's `calibration_set`.
        baseline: Saved scores, or a saved calibration, from another judge or version.
        store: Use its reviews, in which only an approval is good. Reviews made under another
            revision are scored again, and their recorded scores are the baseline.
        gate: Use only the reviews of the gate of this name.
        stage: Use only the reviews of this stage.
        mode: Use only the reviews of `live` calls, or of `shadow` ones.
        since: Use only the reviews of calls from then on.
        until: Use only the reviews of calls before then.
        fingerprint: With no rubric, the revision to judge. By default, the one in use.
        **options: How to read and score the rows, as for `score`.

    Returns:
        The verdict, the figures behind it, and advice.

    Raises:
        ValueError: If there are no labels for the rubric, or both data and a store are given.
    """
    require_scipy()
    if store is not None and data is not None:
        raise ValueError("give either data or a store to calibrate on, not both")
    if store is None and (stage or mode or since or until):
        raise ValueError(
            "stage, mode, since and until choose among a store's reviews; give a store"
        )
    scope = ReviewFilter(gate, stage or getattr(rubric, "stage", None), mode, since, until)
    if rubric is not None:
        evidence = LabelledSet.for_subject(rubric)
    elif store is not None:
        evidence = LabelledSet.as_recorded(store, scope, fingerprint)
    else:
        raise ValueError("calibrate needs a rubric, or a store with reviews")
    if baseline is not None:
        evidence.take_baseline(
            [baseline.to_dict()] if isinstance(baseline, Calibration) else baseline
        )
    if rubric is not None:
        source = (
            _source(rubric_of(rubric), data)
            if store is None
            else evidence.take_reviews(store, scope, rubric.name)
        )
        evidence.score(rubric, source, options)
    found = measure(evidence)
    ids = {str(row.id) for row in evidence.rows}
    if baseline is not None and all(map(ids.isdisjoint, evidence.before.values())):
        raise ValueError("the baseline shares no id with these rows; score the same file for it")
    return _calibration(evidence, found)


def _source(rubric: Rubric, data: Data | None) -> Data:
    source = rubric.calibration_set if data is None else data
    if source is None:
        raise ValueError(
            "there is nothing to calibrate on; give a data file or a store, "
            "or name a calibration_set in the rubric"
        )
    return source


def _calibration(evidence: LabelledSet, found: Measurements) -> Calibration:
    split, effect = found.separation, found.effect
    intervals = {"auroc": split.interval} if split and split.interval else {}
    shares: dict[str, Share] = {}
    if effect is not None:
        shares = {"precision": effect.precision}
        shares |= {} if found.escalations else {"recall": effect.bad_refused}
        intervals |= {name: share.interval for name, share in shares.items() if share.interval}
    overall = found.overall
    if evidence.fault:
        findings = [Conclusion("unclear", f"No verdict: {evidence.fault}.")]
    else:
        findings = conclude(evidence, found)
        if overall.n and overall not in found.criteria.values():
            overall = replace(overall, verdict=assess_score(found).verdict)
    tools = sorted({row.tool for row, _ in found.sample if row.tool})
    labels = (effect.good_accepted.total, effect.bad_refused.total) if effect else split
    return Calibration(
        verdict=findings[0].verdict,
        reasons=tuple(finding.advice for finding in findings),
        overall=overall,
        stops=stops_in(found.sample),
        stops_by_tool={
            tool: stops_in(
                [each for each in found.sample if each[0].tool == tool], applied_only=True
            )
            for tool in tools
        },
        criteria=found.criteria,
        contributions=found.contributions,
        contributions_in=found.contributes_by,
        good=None if labels is None else labels[0],
        bad=None if labels is None else labels[1],
        auroc=None if split is None else split.auroc,
        good_refused=None if effect is None else effect.good_refused,
        bad_accepted=None if effect is None else effect.bad_accepted,
        bad_delivered=evidence.bad_delivered,
        precision=shares["precision"].value if "precision" in shares else None,
        recall=shares["recall"].value if "recall" in shares else None,
        intervals=intervals,
        errors=evidence.errors,
        complete=evidence.fault is None,
        rubric=evidence.stamp.name,
        version=evidence.stamp.version,
        fingerprint=evidence.stamp.fingerprint,
        warnings=(*evidence.warnings, *_sample_warnings(evidence, found), *warnings(found)),
        advice=" ".join(finding.advice for finding in findings),
    )


def _sample_warnings(evidence: LabelledSet, found: Measurements) -> Iterator[str]:
    if escalated := sum(not row.is_random for row in evidence.rows):
        yield (
            f"{escalated:,} of {len(evidence.rows):,} reviews are of escalations, which are no "
            "random sample; draw more audits."
        )
    if evidence.policy is not None and found.effect is None:
        yield "the policy was not judged, since no label says good or bad; add the field `good`."
    if (missed := evidence.bad_delivered) and found.effect and missed > found.effect.bad_accepted:
        yield (
            f"callers got {counted(missed, 'bad output')}, more than the present policy would "
            "accept; the rest came under an earlier one, or from a fallback."
        )
