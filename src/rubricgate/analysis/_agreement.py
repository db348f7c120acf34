"""How well the score, and each criterion, agree with people's labels."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, pstdev
from typing import Any, NamedTuple

from .._datasets.data_files import fold
from ._batches import UNIT, Definition, ScoreRange, leaf_checks, levels_of
from ._estimates import (
    MIN_AUROC,
    MIN_LABELS,
    MIN_PER_CLASS,
    Interval,
    PolicyEffect,
    Proportion,
    Separation,
    Trust,
    count_non_modal,
    effective_size,
    separation,
    trust_in,
)
from ._labels import (
    OVERALL,
    LabelledRow,
    LabelledSet,
    Point,
    criterion_series,
    is_narrow,
    overall_series,
)
from ._results import listed

MIN_CORRELATION = 0.5
"""Published LLM judges reach a rank correlation of about 0.5 to 0.7 with people."""


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """How well one criterion, or the score, agrees with people.

    A figure is `None` where it does not exist, as when one side gave only one score.

    Attributes:
        n: How many outputs have both a score and a label.
        verdict: From `auroc` if there is one, and otherwise from `spearman`.
        auroc: If the labels take two values, the chance that an output with the higher label
            outscores one with the lower.
        worst: The outputs on which the two sides differ most. `points` has them all.
        scale: The units of each point's `machine`, and of `bias`, `mae`, `rmse` and `delta`.
        shared: People scored on that scale too. If not, only the correlations are given.
        kappa: With quadratic weights.
        bias: The mean of machine minus human.
        delta: The mean change in the machine's score from the baseline.
        intervals: The 95% interval of each figure, by its name.
    """

    n: int
    verdict: Trust = "unclear"
    pearson: float | None = None
    spearman: float | None = None
    kendall: float | None = None
    auroc: float | None = None
    kappa: float | None = None
    kappa_unweighted: float | None = None
    bias: float | None = None
    mae: float | None = None
    rmse: float | None = None
    delta: float | None = None
    intervals: dict[str, Interval] = field(default_factory=dict)
    scale: ScoreRange = UNIT
    shared: bool = False
    worst: tuple[Point, ...] = ()
    points: tuple[Point, ...] = field(default=(), repr=False)


def agreement(
    marks: Sequence[Point],
    scale: ScoreRange,
    before: Mapping[str, float],
    conversations: Mapping[str | int, str | None],
    *,
    shared: bool,
) -> Agreement:
    """The machine's scores in `marks`, and in the baseline `before`, run from 0 to 1."""
    from ._inference import correlations, distances, mean_of

    if not marks:
        return Agreement(n=0, scale=scale)
    low, width = scale[0], scale[1] - scale[0]
    points = tuple(replace(p, machine=round(low + p.machine * width, 10)) for p in marks)
    machine, human = [p.machine for p in points], [p.human for p in points]
    clusters = [conversations.get(point.id) for point in points]
    found = correlations(machine, human, effective_size(clusters))
    found |= distances(machine, human) if shared else {}
    if shifts := [(p.machine - before[str(p.id)]) * width for p in marks if str(p.id) in before]:
        found["delta"] = mean_of(shifts)
    verdict = _trust(found["spearman"][1] if "spearman" in found else None, human)
    if len(set(human)) == 2:
        # Ties hold a rank correlation with two-valued labels down, however good the scores are.
        best = max(human)
        split = separation(machine, [label == best for label in human], clusters)
        found["auroc"], verdict = (split.auroc or 0.0, split.interval), split.verdict
    figures: dict[str, Any] = {name: value for name, (value, _) in found.items()}
    intervals = {name: span for name, (_, span) in found.items() if span is not None}
    return Agreement(
        n=len(points),
        verdict=verdict,
        intervals=intervals,
        scale=scale,
        shared=shared,
        worst=_worst(points, _gaps(machine, human, shared)),
        points=points,
        **figures,
    )


def _trust(spearman: Interval | None, human: list[float]) -> Trust:
    if count_non_modal(human) < MIN_PER_CLASS:
        return "unclear"
    # With no correlation, the machine gave one score to outputs that people tell apart.
    verdict = "untrusted" if spearman is None else trust_in(spearman, MIN_CORRELATION)
    has_too_few_labels = len(human) < MIN_LABELS and (spearman is None or verdict == "trusted")
    return "unclear" if has_too_few_labels else verdict


def _gaps(machine: list[float], human: list[float], shared: bool) -> list[float]:
    if not shared:
        machine, human = _standardised(machine), _standardised(human)
    return [abs(a - b) for a, b in zip(machine, human, strict=True)]


def _standardised(values: list[float]) -> list[float]:
    mean, spread = fmean(values), pstdev(values) or 1
    return [(value - mean) / spread for value in values]


def _worst(points: Sequence[Point], gaps: list[float]) -> tuple[Point, ...]:
    differing = (index for index, point in enumerate(points) if point.machine != point.human)
    widest = heapq.nlargest(5, differing, key=gaps.__getitem__)
    return tuple(points[index] for index in widest if gaps[index] > 1e-9)


@dataclass(frozen=True, kw_only=True)
class Contribution:
    """One criterion, held against people's labels for whole outputs.

    The figures are AUROCs if those labels say good or bad, and otherwise rank correlations.

    Attributes:
        judged: A judge gave its marks, now or earlier (`from_context`).
        alone: The figure for its marks alone, and `interval` the 95% interval of that.
        without: The figure for the score with this criterion removed.
        verdict: `trusted` if its marks follow people's labels, and `untrusted` if they are
            shown not to. It is `None` for a rule whose marks hardly vary.
        varies: Enough of its marks differ from the commonest one to measure it.
    """

    weight: float
    required: bool
    judged: bool
    alone: float | None
    interval: Interval | None
    without: float | None
    verdict: Trust | None
    varies: bool


def contributions(
    criteria: Sequence[Definition],
    labelled: Sequence[tuple[LabelledRow, float]],
    own: Mapping[str, Agreement],
    *,
    binary: bool,
) -> dict[str, Contribution]:
    """Measure each criterion on rows with a label each. `own` is from its own labels."""
    weights = {criterion["name"]: criterion["weight"] for criterion in criteria}
    found = {}
    for criterion in criteria:
        name = criterion["name"]
        known = [(row, label) for row, label in labelled if row.values[name] is not None]
        marks = [float(row.values[name] or 0) for row, _ in known]
        alone, interval = _measure(marks, known, binary)
        verdict = _verdict(
            marks, [label for _, label in known], interval, own[name].verdict, binary
        )
        if verdict is None and known and is_judged(criterion):
            verdict = "unclear"  # A rule states a requirement, but a judge must prove useful.
        rest = [_score_without(row, name, weights) for row, _ in labelled]
        found[name] = Contribution(
            weight=criterion["weight"],
            required=criterion["required"],
            judged=is_judged(criterion),
            alone=alone,
            interval=interval,
            without=_measure(rest, labelled, binary)[0],
            verdict=verdict,
            varies=count_non_modal(marks) >= MIN_PER_CLASS,
        )
    return found


def is_judged(criterion: Definition) -> bool:
    """Whether a judge gives its marks, now or earlier (`from_context`)."""
    names = [name for name, _ in leaf_checks(criterion.get("check"))]
    return levels_of(criterion) is not None or names == ["from_context"]


def _score_without(row: LabelledRow, name: str, weights: Mapping[str, float]) -> float:
    if row.vetoes - {name}:
        return -1
    parts = row.result.criteria
    rest = {k: w for k, w in weights.items() if k != name and parts[k].status != "not_applicable"}
    total = sum(rest.values())
    return round(sum(w * (row.values[k] or 0) for k, w in rest.items()) / total, 9) if total else 1


def _measure(
    scores: list[float], labelled: Sequence[tuple[LabelledRow, float]], binary: bool
) -> tuple[float | None, Interval | None]:
    from ._inference import rank_correlation

    labels, clusters = [label for _, label in labelled], [row.conversation for row, _ in labelled]
    if not binary:
        return rank_correlation(scores, labels, effective_size(clusters)) or (None, None)
    found = separation(scores, list(map(bool, labels)), clusters)
    return found.auroc, found.interval


def _verdict(
    marks: list[float], labels: list[float], interval: Interval | None, own: Trust, binary: bool
) -> Trust | None:
    from ._inference import are_correlated

    useful = MIN_AUROC if binary else MIN_CORRELATION
    is_measured = interval is not None and count_non_modal(labels) >= MIN_PER_CLASS
    if is_measured and interval and interval[0] >= useful:
        return "trusted"
    if own != "unclear":
        return own
    if (varied := count_non_modal(marks)) < MIN_PER_CLASS:
        return "trusted" if is_measured and varied >= 5 and are_correlated(marks, labels) else None
    if not is_measured:
        return "unclear"
    # A narrow criterion catches only some bad outputs, and is still useful.
    if are_correlated(marks, labels):
        return "trusted"
    return "untrusted" if interval and interval[1] < useful else "unclear"


class Measurements(NamedTuple):
    """`separation` and `effect` need labels that say good or bad, and `effect` a policy too.

    Attributes:
        contributes_by: The figure that `contributions` are given in.
        escalations: How many of the rows behind `separation` were not drawn at random.
        unmatched: Names that people scored, and that no criterion has.
        sample: The rows drawn at random, each with whether it is good.
    """

    overall: Agreement
    criteria: dict[str, Agreement]
    separation: Separation | None
    effect: PolicyEffect | None
    contributions: dict[str, Contribution]
    contributes_by: str
    escalations: int
    unmatched: list[str]
    sample: list[tuple[LabelledRow, bool]]


def measure(evidence: LabelledSet) -> Measurements:
    """Raises `ValueError` if no label is for this rubric."""
    criteria, rows = evidence.definition["criteria"], evidence.rows
    unmatched = unmatched_labels(evidence)
    own, conversations = {}, {row.id: row.conversation for row in rows}
    for criterion in criteria:
        points, scale, shared = criterion_series(criterion, rows)
        name = criterion["name"]
        own[name] = agreement(points, scale, evidence.before[name], conversations, shared=shared)
    # A veto moves an output to the bottom, which is no shift of the judge's.
    vetoed = {str(row.id) for row in rows if row.vetoes and len(criteria) > 1}
    before = {id: score for id, score in evidence.before[None].items() if id not in vetoed}
    points, scale, shared = overall_series(criteria, rows)
    overall = agreement(points, scale, before, conversations, shared=shared)

    graded = with_overall_labels(evidence)
    binary = [(r, float(r.good)) for r in rows if r.good is not None and r.score is not None]
    if not binary and len({label for _, label in graded}) == 2:
        best = max(label for _, label in graded)
        if not is_narrow(points, scale, shared):
            binary = [(row, float(label == best)) for row, label in graded]
    random = [each for each in binary if each[0].is_random]
    if not _separation(random).has_too_few_labels:
        binary = random
    split = _separation(binary) if binary else None
    # A policy acts on what it could not score too, and may let that through.
    is_mixed = any(not row.is_random for row, _ in binary)
    unscored = [r for r in rows if r.score is None and r.good is not None and not evidence.fault]
    judged = binary + [(r, float(bool(r.good))) for r in unscored if r.is_random or is_mixed]
    is_binary = split is not None and (not split.has_too_few_labels or overall.auroc is not None)
    labelled = binary if is_binary else graded
    return Measurements(
        overall=overall,
        criteria=own,
        separation=split,
        effect=_effect(evidence, judged),
        contributions=contributions(criteria, labelled, own, binary=is_binary),
        contributes_by="auroc" if is_binary else "spearman",
        escalations=sum(not row.is_random for row, _ in binary),
        unmatched=unmatched,
        sample=[(row, bool(label)) for row, label in judged if row.is_random],
    )


def unmatched_labels(evidence: LabelledSet) -> list[str]:
    """The labels' names that the rubric lacks. Raises `ValueError` if no label is left."""
    names = [OVERALL, *(criterion["name"] for criterion in evidence.definition["criteria"])]
    labelled = {name for row in evidence.rows for name in row.human}
    unknown = sorted(labelled - set(map(fold, names)))
    if len(unknown) == len(labelled) and all(row.good is None for row in evidence.rows):
        found = f", only for {listed(unknown, 10)}" if unknown else ""
        raise ValueError(
            f"no row has a person's score for any of {listed(names, 10)}{found}; add a field "
            "`good` that is true or false, a field `human` that holds the scores, or columns "
            "such as human.overall"
        )
    return unknown


def with_overall_labels(evidence: LabelledSet) -> list[tuple[LabelledRow, float]]:
    """Each row that has a label for the whole output, with that label."""
    # By position, since ids may repeat.
    numbered = [row._replace(id=index) for index, row in enumerate(evidence.rows)]
    points = overall_series(evidence.definition["criteria"], numbered).points
    return [(evidence.rows[int(point.id)], point.human) for point in points]


def _separation(binary: list[tuple[LabelledRow, float]]) -> Separation:
    scores = [-1 if row.vetoes else row.effective_score for row, _ in binary]
    return separation(
        scores, [bool(label) for _, label in binary], [r.conversation for r, _ in binary]
    )


def _effect(evidence: LabelledSet, binary: list[tuple[LabelledRow, float]]) -> PolicyEffect | None:
    if (policy := evidence.policy) is None or not binary:
        return None
    rows = [(bool(label), policy.accepts(row.result), row.conversation) for row, label in binary]
    return PolicyEffect(
        Proportion.of([(accepted, cluster) for good, accepted, cluster in rows if good]),
        Proportion.of([(not accepted, cluster) for good, accepted, cluster in rows if not good]),
        Proportion.of([(not good, cluster) for good, accepted, cluster in rows if not accepted]),
    )
