"""How well one series of machine scores agrees with people's."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, pstdev
from typing import Any

from .._batches import UNIT, Scale
from .estimates import Interval, unlike_the_rest
from .separation import ENOUGH_LABELS, ENOUGH_OF_A_KIND, Trust, separation, trust_in

USEFUL_CORRELATION = 0.5
"""Published LLM judges reach a rank correlation of about 0.5 to 0.7 with people."""


@dataclass(frozen=True, slots=True)
class Point:
    """One output's score from the machine, and from people."""

    id: str | int
    machine: float
    human: float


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
    scale: Scale = UNIT
    shared: bool = False
    worst: tuple[Point, ...] = ()
    points: tuple[Point, ...] = field(default=(), repr=False)


def agreement(
    marks: Sequence[Point], scale: Scale, before: Mapping[str, float], *, shared: bool
) -> Agreement:
    """The machine's scores in `marks`, and in the baseline `before`, run from 0 to 1."""
    from .correlation import correlations, distances, mean_of

    if not marks:
        return Agreement(n=0, scale=scale)
    low, width = scale[0], scale[1] - scale[0]
    points = tuple(replace(p, machine=round(low + p.machine * width, 10)) for p in marks)
    machine, human = [p.machine for p in points], [p.human for p in points]
    found = correlations(machine, human) | (distances(machine, human) if shared else {})
    if shifts := [(p.machine - before[str(p.id)]) * width for p in marks if str(p.id) in before]:
        found["delta"] = mean_of(shifts)
    verdict = _trust(found["spearman"][1] if "spearman" in found else None, human)
    if len(set(human)) == 2:
        # Ties hold a rank correlation with two-valued labels down, however good the scores are.
        best = max(human)
        split = separation(machine, [label == best for label in human])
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
    if unlike_the_rest(human) < ENOUGH_OF_A_KIND:
        return "unclear"
    # With no correlation, the machine gave one score to outputs that people tell apart.
    verdict = "untrusted" if spearman is None else trust_in(spearman, USEFUL_CORRELATION)
    is_early = len(human) < ENOUGH_LABELS and (spearman is None or verdict == "trusted")
    return "unclear" if is_early else verdict


def _gaps(machine: list[float], human: list[float], shared: bool) -> list[float]:
    if not shared:
        machine, human = _standardised(machine), _standardised(human)
    return [abs(a - b) for a, b in zip(machine, human, strict=True)]


def _standardised(values: list[float]) -> list[float]:
    mean, spread = fmean(values), pstdev(values) or 1
    return [(value - mean) / spread for value in values]


def _worst(points: Sequence[Point], gaps: list[float]) -> tuple[Point, ...]:
    widest = heapq.nlargest(5, range(len(points)), key=gaps.__getitem__)
    return tuple(points[index] for index in widest if gaps[index] > 1e-9)
