"""`calibrate`: does the gate agree with people, and did a new judge move it?"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

from .._datasets import Data
from .._gating import Gate
from .._scoring import Rubric
from ._agreement import Agreement, Contribution, Measurements, measure
from ._baselines import Baseline
from ._batches import Options, rubric_of
from ._estimates import Interval, Trust, require_scipy, tidy, wilson
from ._labels import Evidence
from ._text import Finding, figure, paragraphs, table, warning_lines
from ._verdict import Conclusion, conclude, labelled_parts, warnings

if TYPE_CHECKING:
    from ..store import Store


@dataclass(frozen=True, kw_only=True)
class Calibration(Finding):
    """How far a rubric, and its policy if it has one, agree with people.

    The figures from `good` to `recall` need labels that say good or bad, and those from
    `good_refused` on need a policy too. Otherwise they are `None`.

    Attributes:
        verdict: The worst of those on the score, on each judged criterion, and on the policy.
        overall: The score's agreement. A vetoed output counts as 0.
        criteria: Each criterion's agreement with people's scores for that criterion.
        contributions: What each criterion does for the score's agreement.
        contributions_in: The figure that those are given in: "auroc" or "spearman".
        good: How many outputs people called good, and `bad` how many they did not.
        auroc: The chance that a good output outscores a bad one. 0.5 is no better than a coin.
        good_refused: Good outputs that the policy does not accept as they are.
        bad_accepted: Bad outputs that it does.
        precision: Of the outputs that the policy refuses, the share that is bad.
        recall: Of the bad outputs, the share that it refuses. Escalations would inflate this,
            so it is `None` if they had to be counted.
        intervals: The 95% intervals of `auroc`, `precision` and `recall`.
        errors: How many rows could not be scored.
    """

    verdict: Trust
    overall: Agreement
    criteria: dict[str, Agreement]
    contributions: dict[str, Contribution]
    contributions_in: str
    good: int | None
    bad: int | None
    auroc: float | None
    good_refused: int | None
    bad_accepted: int | None
    precision: float | None
    recall: float | None
    intervals: dict[str, Interval]
    errors: int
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
    if rubric is not None:
        evidence = Evidence.for_subject(rubric)
    elif store is not None:
        evidence = Evidence.as_recorded(store, gate, fingerprint)
    else:
        raise ValueError("calibrate needs a rubric, or a store with reviews")
    if baseline is not None:
        evidence.take_baseline(
            [baseline.to_dict()] if isinstance(baseline, Calibration) else baseline
        )
    if rubric is not None:
        rubric = rubric_of(rubric)
        source = _source(rubric, data) if store is None else evidence.take_reviews(store, gate)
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


def _calibration(evidence: Evidence, found: Measurements) -> Calibration:
    split, effect = found.separation, found.effect
    intervals = {"auroc": split.interval} if split and split.interval else {}
    shares = {}
    if effect is not None:
        totals = {"precision": effect.bad_refused + effect.good_refused}
        totals["recall"] = 0 if found.escalations else effect.bad_refused + effect.bad_accepted
        for name, total in totals.items():
            if total:
                shares[name] = tidy(effect.bad_refused / total)
                intervals[name] = wilson(effect.bad_refused, total)
    if evidence.fault:
        conclusion = Conclusion("unclear", f"No verdict: {evidence.fault}.")
    else:
        conclusion = conclude(found, evidence.policy.on_fail if evidence.policy else ())
    return Calibration(
        verdict=conclusion.verdict,
        overall=found.overall,
        criteria=found.criteria,
        contributions=found.contributions,
        contributions_in=found.contributes_by,
        good=None if split is None else split.good,
        bad=None if split is None else split.bad,
        auroc=None if split is None else split.auroc,
        good_refused=None if effect is None else effect.good_refused,
        bad_accepted=None if effect is None else effect.bad_accepted,
        precision=shares.get("precision"),
        recall=shares.get("recall"),
        intervals=intervals,
        errors=evidence.errors,
        rubric=evidence.stamp.name,
        version=evidence.stamp.version,
        fingerprint=evidence.stamp.fingerprint,
        warnings=(*evidence.warnings, *_sample_warnings(evidence, found), *warnings(found)),
        advice=conclusion.advice,
    )


def _sample_warnings(evidence: Evidence, found: Measurements) -> Iterator[str]:
    if escalated := sum(not row.is_random for row in evidence.rows):
        yield (
            f"{escalated:,} of {len(evidence.rows):,} reviews are of escalations, which are no "
            "random sample; draw more with Gate(audit=...)."
        )
    if evidence.policy is not None and found.effect is None:
        yield "the policy was not judged, since no label says good or bad; add the field `good`."
