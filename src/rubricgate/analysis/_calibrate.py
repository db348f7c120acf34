"""`calibrate`: does the gate agree with people, and did a new judge shift its scores?"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple, Unpack

from .._base.errors import counted
from .._datasets.data_files import Data
from .._gating.gate import Gate
from .._scoring.rubric import Rubric
from ._agreement import (
    MIN_AUROC,
    MIN_CORRELATION,
    MIN_LABELS,
    MIN_PER_CLASS,
    Agreement,
    Contribution,
    Measurements,
    Separation,
    Trust,
    is_judged,
    majority_verdict,
    measure,
)
from ._baselines import Baseline
from ._batches import Options, rubric_of
from ._estimates import Interval, Proportion, count_non_modal, require_scipy
from ._labels import (
    OVERALL,
    UNIT,
    LabelledRow,
    LabelledSet,
    ReviewFilter,
    criterion_series,
    is_narrow,
)
from ._results import CommandResult, figure, listed, table
from ._stops import Stops, stops_by_tool, stops_in, stops_tables

if TYPE_CHECKING:
    from ..store import Store


@dataclass(frozen=True, kw_only=True)
class Calibration(CommandResult):
    """How far a rubric, and its policy if it has one, agree with people.

    The figures from `good` to `recall` need labels that say good or bad, and those from
    `good_refused` on need a policy too. Otherwise they are `None`.

    Attributes:
        verdict: The worst of the verdicts on the score, each judged criterion, the policy, the
            errors, the sample and the last week. `reasons` explains those that decided it.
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

    def _sections(self) -> Iterator[str]:
        parts = _labelled_parts(self.overall, self.criteria).items()
        correlations = ["pearson", "spearman", "kendall"]
        yield table(
            ["criterion", "n", "pearson [95%]", "spearman", "kendall", "verdict"],
            ([n, p.n, *_figures(p, *correlations), p.verdict] for n, p in parts if p.auroc is None),
        )
        yield table(
            ["criterion", "n", "auroc [95%]", "verdict"],
            ([n, p.n, *_figures(p, "auroc"), p.verdict] for n, p in parts if p.auroc is not None),
        )
        yield table(
            ["criterion", "scale", "weighted kappa", "bias", "mae"],
            ([n, _scale(p), *_figures(p, "kappa", "bias", "mae")] for n, p in parts if p.shared),
        )
        yield table(
            ["criterion", "scale", "shift from earlier scores"],
            ([n, _scale(p), *_figures(p, "delta")] for n, p in parts if p.delta is not None),
        )
        yield self._contribution_table()
        yield stops_tables(self.stops, self.stops_by_tool)
        yield self._policy_table()
        worst = [
            (name, point.id, f"{point.machine:.3g}", f"{point.human:.3g}")
            for name, part in parts
            for point in part.worst[:3]
        ]
        yield table(["worst disagreements", "id", "machine", "human"], worst)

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
        raise ValueError("stage, mode, since and until filter a store's reviews; give a store")
    scope = ReviewFilter(gate, stage or getattr(rubric, "stage", None), mode, since, until)
    if rubric is not None:
        dataset = LabelledSet.for_subject(rubric)
    elif store is not None:
        dataset = LabelledSet.as_recorded(store, scope, fingerprint)
    else:
        raise ValueError("calibrate needs a rubric, or a store with reviews")
    if isinstance(baseline, Calibration):
        baseline = [baseline.to_dict()]
    if baseline is not None:
        dataset.take_baseline(baseline)
    if rubric is not None:
        if store is not None:
            data = dataset.take_reviews(store, scope, rubric.name)
        data = _calibration_set(rubric) if data is None else data
        dataset.score(rubric, data, options)
    found = measure(dataset)
    ids = {str(row.id) for row in dataset.rows}
    if baseline is not None and all(map(ids.isdisjoint, dataset.before.values())):
        raise ValueError("the baseline shares no id with these rows; score the same file for it")
    return _calibration(dataset, found)


def _calibration_set(subject: Rubric | Gate) -> Data:
    if (path := rubric_of(subject).calibration_set) is None:
        raise ValueError(
            "there is nothing to calibrate on; give a data file or a store, "
            "or name a calibration_set in the rubric"
        )
    return path


def _calibration(dataset: LabelledSet, found: Measurements) -> Calibration:
    split, effect = found.separation, found.effect
    precision = effect.precision if effect else None
    recall = effect.bad_refused if effect and not found.escalations else None
    estimates = {"auroc": split, "precision": precision, "recall": recall}
    overall = found.overall
    if dataset.fault:
        findings = [_Conclusion("unclear", f"No verdict: {dataset.fault}.")]
    else:
        findings = _conclusions(dataset, found)
        if overall.n and overall not in found.criteria.values():
            overall = replace(overall, verdict=_assess_score(found).verdict)
    labels = (effect.good_accepted.total, effect.bad_refused.total) if effect else split
    return Calibration(
        verdict=findings[0].verdict,
        reasons=tuple(finding.advice for finding in findings),
        overall=overall,
        stops=stops_in(found.sample),
        stops_by_tool=stops_by_tool(found.sample),
        criteria=found.criteria,
        contributions=found.contributions,
        contributions_in=found.contributes_by,
        good=None if labels is None else labels[0],
        bad=None if labels is None else labels[1],
        auroc=None if split is None else split.auroc,
        good_refused=None if effect is None else effect.good_refused,
        bad_accepted=None if effect is None else effect.bad_accepted,
        bad_delivered=dataset.bad_delivered,
        precision=precision.value if precision else None,
        recall=recall.value if recall else None,
        intervals={name: e.interval for name, e in estimates.items() if e and e.interval},
        errors=dataset.errors,
        complete=dataset.fault is None,
        rubric=dataset.stamp.name,
        version=dataset.stamp.version,
        fingerprint=dataset.stamp.fingerprint,
        warnings=(*dataset.warnings, *_sample_warnings(dataset, found), *_label_warnings(found)),
        advice=" ".join(finding.advice for finding in findings),
    )


def _sample_warnings(dataset: LabelledSet, found: Measurements) -> Iterator[str]:
    if escalated := sum(not row.is_random for row in dataset.rows):
        yield (
            f"{escalated:,} of {len(dataset.rows):,} reviews are of escalations, which are not "
            "a random sample; draw more audits."
        )
    if dataset.policy is not None and found.effect is None:
        yield "the policy was not judged, since no label says good or bad; add the field `good`."
    if (missed := dataset.bad_delivered) and found.effect and missed > found.effect.bad_accepted:
        yield (
            f"callers got {counted(missed, 'bad output')}, more than the present policy would "
            "accept; the rest came under an earlier one, or from a fallback."
        )


_NOTABLE_BIAS = 0.1  # Of the scale's width.
_TOLERABLE_ERRORS = 0.05
_RECENT = timedelta(days=7)
_WORST_FIRST = ("untrusted", "unclear", "trusted")


class _Conclusion(NamedTuple):
    verdict: Trust
    advice: str


def _labelled_parts(overall: Agreement, criteria: dict[str, Agreement]) -> dict[str, Agreement]:
    """The criteria that have labels, and the whole score unless it repeats one of them."""
    parts = {name: part for name, part in criteria.items() if part.n}
    if overall.n and overall not in parts.values():
        parts["whole score" if OVERALL in parts else OVERALL] = overall
    return parts


def _conclusions(dataset: LabelledSet, found: Measurements) -> list[_Conclusion]:
    """The findings that decide the verdict, which is the worst of all the findings."""
    routed = dataset.policy.on_fail if dataset.policy else ()
    score = _assess_score(found)
    findings = [
        *_assess_errors(dataset),
        *_assess_judges(found, routed),
        score,
        *_assess_policy(found),
        *_assess_sample(dataset),
        *_assess_last_week(dataset),
    ]
    worst = min(_WORST_FIRST.index(finding.verdict) for finding in findings)
    decisive = [each for each in findings if each.verdict == _WORST_FIRST[worst]]
    return list(dict.fromkeys(sorted(decisive, key=lambda each: each is not score)))


def _assess_errors(dataset: LabelledSet) -> Iterator[_Conclusion]:
    """The other figures see only what was scored, so a judge that is often down looks fine."""
    unscored = Proportion.of([(row.score is None, None) for row in dataset.rows])
    if unscored.interval and unscored.hits > _TOLERABLE_ERRORS * unscored.total:
        policy = dataset.policy
        rows = (row for row in dataset.rows if row.score is None)
        passed = sum(policy.accepts(row.result) for row in rows) if policy else 0
        let_through = f", and the policy lets {passed:,} of those through" if passed else ""
        yield _Conclusion(
            "untrusted" if unscored.interval[0] > _TOLERABLE_ERRORS else "unclear",
            f"{unscored.hits:,} of {counted(unscored.total, 'reviewed output')} could not be "
            f"scored{let_through}; find out why the judge or a check fails.",
        )


def _assess_sample(dataset: LabelledSet) -> Iterator[_Conclusion]:
    random = sum(row.is_random for row in dataset.rows)
    if random < min(MIN_LABELS, len(dataset.rows)):
        yield _Conclusion(
            "unclear",
            f"Only {random:,} of {counted(len(dataset.rows), 'review')} were drawn at random, and "
            "escalations cannot show what the gate lets through; give the gate an audit rate, and "
            "review its audits.",
        )


def _assess_last_week(dataset: LabelledSet) -> Iterator[_Conclusion]:
    """Months of good agreement must not hide a judge that has just gone wrong."""
    from ._inference import is_greater

    dated = [(row, row.at) for row in dataset.rows if row.at and row.score is not None]
    if not dated:
        return
    start = max(at for _, at in dated) - _RECENT
    earlier = _distances(dataset, [row for row, at in dated if at <= start])
    recent = _distances(dataset, [row for row, at in dated if at > start])
    pairs = {key: (recent[key], earlier[key]) for key in recent if key in earlier}
    worse = {
        (name, fmean(new) - fmean(old))
        for (name, _), (new, old) in pairs.items()
        if min(len(new), len(old)) >= 5
        and fmean(new) - fmean(old) >= _NOTABLE_BIAS
        and is_greater(new, old, 0.01 / len(pairs))
    }
    if worse:
        names = listed(sorted({name for name, _ in worse if name})) or "the score"
        yield _Conclusion(
            "untrusted" if max(gap for _, gap in worse) >= 2 * _NOTABLE_BIAS else "unclear",
            f"Since {start:%Y-%m-%d}, {names} agrees with people clearly less than before; find "
            "out what changed in the judge or the traffic, and calibrate on the calls since then.",
        )


def _distances(
    dataset: LabelledSet, rows: list[LabelledRow]
) -> dict[tuple[str, bool | None], list[float]]:
    """How far each judged criterion, and the score under the name "", is from people's labels.

    Good and bad outputs are kept apart, so that a change in their mix does not count.
    """
    found: defaultdict[tuple[str, bool | None], list[float]] = defaultdict(list)
    judged = list(filter(is_judged, dataset.definition["criteria"]))
    for row in rows:
        marks = {"": row.effective_score, **{c["name"]: row.values[c["name"]] for c in judged}}
        for name, mark in marks.items():
            if row.is_random and row.good is not None and mark is not None:
                found[name, row.good].append(abs(mark - row.good))
    for criterion in judged:
        points, (low, high), is_shared = criterion_series(criterion, rows)
        for point in points if is_shared else ():
            human = (point.human - low) / (high - low)
            found[criterion["name"], None].append(abs(point.machine - human))
    return found


def _assess_score(found: Measurements) -> _Conclusion:
    """Whether the whole score tells good outputs from bad ones, or ranks them as people do."""
    parts = _labelled_parts(found.overall, found.criteria)
    weakest = min(
        parts.values(), key=lambda p: _WORST_FIRST.index(p.verdict), default=found.overall
    )
    graded, split = found.overall if found.overall.n else weakest, found.separation
    if split and _binary_labels_decide(split, graded):
        verdict, shown, target = split.verdict, _describe_auroc(split), f"An AUROC of {MIN_AUROC}"
        has_too_few_labels = split.has_too_few_labels
    else:
        verdict, shown = graded.verdict, _describe_agreement(graded)
        target = f"Agreement of {MIN_CORRELATION if graded.auroc is None else MIN_AUROC}"
        has_too_few_labels = count_non_modal([p.human for p in graded.points]) < MIN_PER_CLASS
    if verdict == "untrusted":
        return _Conclusion(
            verdict,
            f"These scores are not to be trusted ({shown}); do not gate on them until a better "
            "judge or rubric agrees with people.",
        )
    if verdict == "trusted":
        lead, steps = "The scores agree with people", []
    elif has_too_few_labels:
        lead = "It is too early to say"
        kinds = f"{MIN_PER_CLASS} bad and {MIN_PER_CLASS} good"
        steps = [f"label at least {MIN_LABELS} outputs, with {kinds} among them"]
    else:
        lead = f"{target} with people is neither shown nor ruled out"
        steps = ["label more outputs before you rely on the scores"]
    if weak := [name for name, part in parts.items() if part.verdict == "untrusted"]:
        steps += [f"rework {listed(weak)}"] if len(parts) > 1 else []
    if moved := [name for name, part in parts.items() if _excludes_zero(part, "delta")]:
        steps.append(f"tune the thresholds again, since {listed(moved)} moved from earlier scores")
    return _Conclusion(
        verdict, f"{lead} ({shown}); {', and '.join(steps) or 'you can gate on them'}."
    )


def _binary_labels_decide(split: Separation, graded: Agreement) -> bool:
    """Whether good and bad labels give the verdict, or people's scores do."""
    is_finer = graded.auroc is None and graded.spearman is not None
    if split.verdict == "unclear":
        return not is_finer and (split.auroc is not None or graded.verdict == "unclear")
    # A gate needs only to tell good from bad. If both agree, graded labels say more.
    return not (is_finer and split.verdict == graded.verdict)


def _describe_auroc(split: Separation) -> str:
    labels = f"{split.good:,} good and {split.bad:,} bad outputs"
    if split.auroc is None:
        return labels
    return f"AUROC {figure(split.auroc, split.interval)}, on {labels}"


def _describe_agreement(part: Agreement) -> str:
    if part.auroc is not None:
        shown = f"AUROC {figure(part.auroc, part.intervals['auroc'])}"
    elif part.spearman is not None:
        shown = f"rank correlation {figure(part.spearman, part.intervals['spearman'])}"
    else:
        shown = "one side never varies"
    return f"{shown}, on {counted(part.n, 'label')}"


def _assess_judges(found: Measurements, routed: Collection[str]) -> Iterator[_Conclusion]:
    parts = found.contributions.items()
    in_effect = {n: part for n, part in parts if part.weight or part.required or n in routed}
    if len(in_effect) == 1:
        return  # Its verdict is the score's.
    judged = {name: part.verdict for name, part in in_effect.items() if part.judged}
    if names := [name for name, verdict in judged.items() if verdict == "untrusted"]:
        yield _Conclusion(
            "untrusted",
            f"The judge's marks for {listed(names)} are not to be trusted, since they do not "
            "follow people's labels; rework them or take them out before you gate on this "
            "rubric, or have people score those criteria themselves.",
        )
    unclear = [name for name, verdict in judged.items() if verdict == "unclear"]
    if names := [name for name in unclear if not in_effect[name].varies]:
        yield _Conclusion(
            "unclear",
            f"The judge gives almost every output the same mark for {listed(names)}, so nothing "
            "shows that it would catch a bad one; have people score outputs that should fail it.",
        )
    if names := [name for name in unclear if in_effect[name].varies]:
        yield _Conclusion(
            "unclear",
            f"The judge's marks for {listed(names)} are not yet shown to follow people's labels; "
            "label more outputs, or have people score those criteria.",
        )


def _assess_policy(found: Measurements) -> Iterator[_Conclusion]:
    if (effect := found.effect) is None:
        return
    bad, good = effect.bad_refused.total, effect.good_accepted.total
    accepts_bad = f"accepts {effect.bad_accepted:,} of {counted(bad, 'bad output')}"
    refuses_good = f"refuses {effect.good_refused:,} of {counted(good, 'good output')}"
    on_bad, on_good = majority_verdict(effect.bad_refused), majority_verdict(effect.good_accepted)
    if found.escalations:
        # Refusals are over-sampled, so they say nothing of the good outputs that are lost, and
        # one accepted bad output may stand for many.
        has_no_misses = not effect.bad_accepted and effect.good_accepted.hits >= MIN_PER_CLASS
        on_bad = on_bad if has_no_misses or on_bad == "untrusted" else "unclear"
        on_good = "trusted"
    has_too_few_labels = found.separation is None or found.separation.has_too_few_labels
    does_well = 2 * effect.bad_accepted <= bad and 2 * effect.good_refused <= good
    sides = {accepts_bad: on_bad, refuses_good: on_good}
    if faults := [text for text, verdict in sides.items() if verdict == "untrusted"]:
        yield _Conclusion(
            "untrusted",
            f"The policy is not to be trusted: it {' and '.join(faults)}; tune its threshold.",
        )
    elif "unclear" in sides.values() and not (has_too_few_labels and does_well):
        yield _Conclusion(
            "unclear",
            f"The policy {accepts_bad} and {refuses_good}; "
            "label more calls drawn at random, or tune its threshold.",
        )


def _label_warnings(found: Measurements) -> Iterator[str]:
    """What weakens the figures, and where a judge is biased."""
    parts = _labelled_parts(found.overall, found.criteria)
    if found.unmatched:
        yield f"the labels for {listed(found.unmatched)} match no criterion."
    if small := [name for name, part in parts.items() if part.n < MIN_LABELS]:
        yield f"the set is small: {listed(small)} got fewer than {MIN_LABELS} labels."
    if narrow := [name for name, p in parts.items() if is_narrow(p.points, p.scale, p.shared)]:
        yield (
            f"the labels for {listed(narrow)} span less than half of the range, which hides "
            "agreement; add clearly good and clearly bad outputs."
        )
    for name, part in parts.items():
        low, high = part.scale
        stray = next((p for p in part.points if not low <= p.human <= high), None)
        if stray and part.scale != UNIT:
            yield (
                f"the label {stray.human:g} for {name} (id {listed([stray.id])}) is off its scale "
                f"of {low:g} to {high:g}, so only correlations are given."
            )
        bias = part.bias or 0
        if _excludes_zero(part, "bias") and abs(bias) > _NOTABLE_BIAS * (high - low):
            side = "above" if bias > 0 else "below"
            yield f"{name} scores {abs(bias):.2f} {side} people, on {low:g} to {high:g}."


def _excludes_zero(part: Agreement, name: str) -> bool:
    low, high = part.intervals.get(name, (0, 0))
    return low > 0 or high < 0
