"""How well the score, and each criterion, agree with people's labels."""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, pstdev
from typing import Any, Literal, NamedTuple, TypeAlias

from .._datasets.data_files import fold
from ._batches import leaf_checks
from ._estimates import Z95, Interval, Proportion, count_non_modal, effective_size, round_off
from ._labels import (
    OVERALL,
    UNIT,
    Definition,
    LabelledRow,
    LabelledSet,
    PairedScores,
    Point,
    ScoreRange,
    criterion_series,
    is_narrow,
    levels_of,
    overall_series,
)
from ._results import listed

Labelled: TypeAlias = list[tuple[LabelledRow, float]]

Trust: TypeAlias = Literal["trusted", "unclear", "untrusted"]

MIN_LABELS = 30
MIN_PER_CLASS = 10
"""With fewer bad outputs than this, or fewer good ones, it is too early to say."""

MIN_AUROC = 0.75
MIN_CORRELATION = 0.5
"""Published LLM judges reach a rank correlation of about 0.5 to 0.7 with people."""

MIN_SHARE = 0.5
"""A policy must refuse most bad outputs, and accept most good ones."""


def _trust_in(interval: Interval, useful: float) -> Trust:
    """Whether a figure is shown to reach `useful`, shown not to, or neither."""
    if interval[0] >= useful:
        return "trusted"
    return "untrusted" if interval[1] < useful else "unclear"


class Separation(NamedTuple):
    """`auroc` is the chance that a good output outscores a bad one, with ties as a half."""

    good: int
    bad: int
    auroc: float | None = None
    interval: Interval | None = None

    @property
    def has_too_few_labels(self) -> bool:
        return min(self.good, self.bad) < MIN_PER_CLASS or self.good + self.bad < MIN_LABELS

    @property
    def verdict(self) -> Trust:
        if self.interval is None or self.has_too_few_labels:
            return "unclear"
        return _trust_in(self.interval, MIN_AUROC)


def separation(
    scores: Sequence[float], labels: Sequence[bool], clusters: Sequence[str | None]
) -> Separation:
    """The area under the ROC curve, with its 95% interval. `labels` is true for a good output."""
    good = [score for score, label in zip(scores, labels, strict=True) if label]
    bad = sorted(score for score, label in zip(scores, labels, strict=True) if not label)
    if not good or not bad:
        return Separation(len(good), len(bad))
    wins = sum(bisect_left(bad, score) + bisect_right(bad, score) for score in good) / 2
    auroc = wins / (len(good) * len(bad))
    pairs = list(zip(clusters, labels, strict=True))
    sizes = (effective_size([c for c, label in pairs if label == kind]) for kind in (True, False))
    return Separation(len(good), len(bad), round_off(auroc), _newcombe(auroc, *sizes))


def _newcombe(auroc: float, good: float, bad: float) -> Interval:
    """Newcombe's score interval (2006), which stays wide when a few labels separate perfectly."""

    def is_plausible(area: float) -> bool:
        shape = (1 - area) / (2 - area) + area / (1 + area)
        variance = area * (1 - area) * (1 + ((good + bad) / 2 - 1) * shape) / (good * bad)
        return (auroc - area) ** 2 <= Z95**2 * variance

    def edge(outside: float) -> float:
        inside = auroc
        for _ in range(40):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if is_plausible(middle) else (inside, middle)
        return round_off(inside)

    return edge(0), edge(1)


class PolicyEffect(NamedTuple):
    """What a policy does with labelled outputs. Whatever it does not accept, it refuses.

    Attributes:
        good_accepted: Of the good outputs. `bad_refused` is of the bad ones.
        precision: The bad outputs among all that it refuses.
    """

    good_accepted: Proportion
    bad_refused: Proportion
    precision: Proportion

    @property
    def good_refused(self) -> int:
        return self.good_accepted.total - self.good_accepted.hits

    @property
    def bad_accepted(self) -> int:
        return self.bad_refused.total - self.bad_refused.hits


def majority_verdict(share: Proportion) -> Trust:
    """Whether a share is shown to be more than half."""
    if share.interval is None or share.total < MIN_PER_CLASS:
        return "unclear"
    return _trust_in(share.interval, MIN_SHARE)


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


def _agreement(
    paired: PairedScores, before: Mapping[str, float], conversations: Mapping[str | int, str | None]
) -> Agreement:
    """The machine's scores in `paired`, and in the baseline `before`, run from 0 to 1."""
    from ._inference import correlations, distances, mean_of

    marks, scale, shared = paired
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
    verdict = _trust_in_correlation(found["spearman"][1] if "spearman" in found else None, human)
    if len(set(human)) == 2:
        # With two-valued labels, ties keep a rank correlation low however good the scores are.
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


def _trust_in_correlation(spearman: Interval | None, human: list[float]) -> Trust:
    if count_non_modal(human) < MIN_PER_CLASS:
        return "unclear"
    # With no correlation, the machine gave one score to outputs that people tell apart.
    verdict = "untrusted" if spearman is None else _trust_in(spearman, MIN_CORRELATION)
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
    """One criterion, compared with people's labels for whole outputs.

    The figures are AUROCs if those labels say good or bad, and otherwise rank correlations.

    Attributes:
        judged: A judge gave its marks, now or earlier (`from_context`).
        alone: The figure for its marks alone, and `interval` the 95% interval of that.
        without: The figure for the score with this criterion removed.
        verdict: `trusted` if its marks follow people's labels, and `untrusted` if they are
            shown not to. It is `None` for a rule whose marks hardly vary.
        varies: Enough of its marks differ from the most common one to measure it.
    """

    weight: float
    required: bool
    judged: bool
    alone: float | None
    interval: Interval | None
    without: float | None
    verdict: Trust | None
    varies: bool


def _contributions(
    criteria: Sequence[Definition],
    labelled: Labelled,
    own: Mapping[str, Agreement],
    *,
    binary: bool,
) -> dict[str, Contribution]:
    """Measure each criterion against the labels of whole outputs.

    `own` has each criterion's agreement with the labels given for that criterion.
    """
    weights = {criterion["name"]: criterion["weight"] for criterion in criteria}
    found = {}
    for criterion in criteria:
        name = criterion["name"]
        known = [(row, label) for row, label in labelled if row.values[name] is not None]
        marks = [float(row.values[name] or 0) for row, _ in known]
        alone, interval = _predictive_value(marks, known, binary)
        labels = [label for _, label in known]
        verdict = _criterion_verdict(marks, labels, interval, own[name].verdict, binary)
        if verdict is None and known and is_judged(criterion):
            verdict = "unclear"  # A rule states a requirement, but a judge must prove useful.
        rest = [_score_without(row, name, weights) for row, _ in labelled]
        found[name] = Contribution(
            weight=criterion["weight"],
            required=criterion["required"],
            judged=is_judged(criterion),
            alone=alone,
            interval=interval,
            without=_predictive_value(rest, labelled, binary)[0],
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


def _predictive_value(
    scores: list[float], labelled: Labelled, binary: bool
) -> tuple[float | None, Interval | None]:
    from ._inference import rank_correlation

    labels, clusters = [label for _, label in labelled], [row.conversation for row, _ in labelled]
    if not binary:
        return rank_correlation(scores, labels, effective_size(clusters)) or (None, None)
    found = separation(scores, list(map(bool, labels)), clusters)
    return found.auroc, found.interval


def _criterion_verdict(
    marks: list[float], labels: list[float], interval: Interval | None, own: Trust, binary: bool
) -> Trust | None:
    from ._inference import are_correlated

    useful = MIN_AUROC if binary else MIN_CORRELATION
    if count_non_modal(labels) < MIN_PER_CLASS:
        interval = None
    if interval and interval[0] >= useful:
        return "trusted"
    if own != "unclear":
        return own
    if (varied := count_non_modal(marks)) < MIN_PER_CLASS:
        return "trusted" if interval and varied >= 5 and are_correlated(marks, labels) else None
    if interval is None:
        return "unclear"
    # A narrow criterion catches only some bad outputs, and is still useful.
    if are_correlated(marks, labels):
        return "trusted"
    return "untrusted" if interval[1] < useful else "unclear"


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


def measure(dataset: LabelledSet) -> Measurements:
    """Raises `ValueError` if no label is for this rubric."""
    criteria, rows = dataset.definition["criteria"], dataset.rows
    unmatched = _unmatched_labels(dataset)
    conversations = {row.id: row.conversation for row in rows}
    own = {}
    for criterion in criteria:
        name = criterion["name"]
        own[name] = _agreement(
            criterion_series(criterion, rows), dataset.before[name], conversations
        )
    # A veto sets the score to 0, which must not look like a shift in the judge.
    vetoed = {str(row.id) for row in rows if row.vetoes and len(criteria) > 1}
    before = {id: score for id, score in dataset.before[None].items() if id not in vetoed}
    overall = _agreement(overall_series(criteria, rows), before, conversations)

    graded = _with_overall_labels(dataset)
    binary = _good_or_bad(rows, graded, overall)
    split = _separation(binary) if binary else None
    is_binary = split is not None and (not split.has_too_few_labels or overall.auroc is not None)
    escalations = sum(not row.is_random for row, _ in binary)
    # A policy also acts on what could not be scored, and may let that through.
    unscored = [r for r in rows if r.score is None and r.good is not None and not dataset.fault]
    routed = binary + [(r, float(bool(r.good))) for r in unscored if r.is_random or escalations]
    return Measurements(
        overall=overall,
        criteria=own,
        separation=split,
        effect=_effect(dataset, routed),
        contributions=_contributions(
            criteria, binary if is_binary else graded, own, binary=is_binary
        ),
        contributes_by="auroc" if is_binary else "spearman",
        escalations=escalations,
        unmatched=unmatched,
        sample=[(row, bool(label)) for row, label in routed if row.is_random],
    )


def _good_or_bad(rows: list[LabelledRow], graded: Labelled, overall: Agreement) -> Labelled:
    """The scored rows labelled 1 or 0, without the escalations if enough others remain."""
    binary = [(r, float(r.good)) for r in rows if r.good is not None and r.score is not None]
    levels = {label for _, label in graded}
    if (
        not binary
        and len(levels) == 2
        and not is_narrow(overall.points, overall.scale, overall.shared)
    ):
        binary = [(row, float(label == max(levels))) for row, label in graded]
    random = [each for each in binary if each[0].is_random]
    return binary if _separation(random).has_too_few_labels else random


def _unmatched_labels(dataset: LabelledSet) -> list[str]:
    """The labels' names that the rubric lacks. Raises `ValueError` if no label is left."""
    names = [OVERALL, *(criterion["name"] for criterion in dataset.definition["criteria"])]
    labelled = {name for row in dataset.rows for name in row.human}
    unknown = sorted(labelled - set(map(fold, names)))
    if len(unknown) == len(labelled) and all(row.good is None for row in dataset.rows):
        problem = "no row has a label"
        if unknown:
            problem += f" for any of {listed(names, 10)}, only for {listed(unknown, 10)}"
        raise ValueError(
            f"{problem}; add a field `good` that is true or false, a field `human` that holds "
            "people's scores, or columns such as human.overall"
        )
    return unknown


def _with_overall_labels(dataset: LabelledSet) -> Labelled:
    """Each row that has a label for the whole output, with that label."""
    # By position, since ids may repeat.
    numbered = [row._replace(id=index) for index, row in enumerate(dataset.rows)]
    points = overall_series(dataset.definition["criteria"], numbered).points
    return [(dataset.rows[int(point.id)], point.human) for point in points]


def _separation(binary: Labelled) -> Separation:
    scores = [-1 if row.vetoes else row.effective_score for row, _ in binary]
    labels = [bool(label) for _, label in binary]
    return separation(scores, labels, [row.conversation for row, _ in binary])


def _effect(dataset: LabelledSet, binary: Labelled) -> PolicyEffect | None:
    if (policy := dataset.policy) is None or not binary:
        return None
    rows = [(bool(label), policy.accepts(row.result), row.conversation) for row, label in binary]
    return PolicyEffect(
        Proportion.of([(accepted, cluster) for good, accepted, cluster in rows if good]),
        Proportion.of([(not accepted, cluster) for good, accepted, cluster in rows if not good]),
        Proportion.of([(not good, cluster) for good, accepted, cluster in rows if not accepted]),
    )
