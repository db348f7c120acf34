"""Means, shares and AUROCs with their intervals, on the standard library alone."""

import importlib
import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, TypeAlias

from .._base.errors import require_fraction
from .._extras import needs_extra

Interval: TypeAlias = tuple[float, float]

Z95 = 1.959964


def tidy(value: float) -> float:
    """Round off the error of a long sum, so that a million scores of 0.8 meet 0.8."""
    return round(value, 9) + 0.0


def clamped(low: float, high: float) -> Interval:
    """The part of an interval that lies between -1 and 1."""
    return tidy(max(float(low), -1.0)), tidy(min(float(high), 1.0))


def count_non_modal(values: Collection[float]) -> int:
    """How many values differ from the commonest one. A correlation rests on those alone."""
    return len(values) - max(Counter(values).values(), default=0)


def effective_size(clusters: Collection[str | None]) -> float:
    """How many independent rows these are worth if each cluster's rows all agree (Kish, 1965).

    `None` stands for a row on its own. Clusters of equal size count 1 each.
    """
    sizes = Counter(clusters)
    squares = sizes.pop(None, 0) + sum(size * size for size in sizes.values())
    return len(clusters) ** 2 / squares if clusters else 0.0


class Proportion(NamedTuple):
    """`hits` of `total` rows, which are worth `size` independent ones."""

    hits: int
    total: int
    size: float

    @classmethod
    def of(cls, rows: Collection[tuple[bool, str | None]]) -> Self:
        """From whether each row counts, with its cluster."""
        return cls(sum(hit for hit, _ in rows), len(rows), effective_size([c for _, c in rows]))

    @property
    def value(self) -> float | None:
        return tidy(self.hits / self.total) if self.total else None

    @property
    def interval(self) -> Interval | None:
        return wilson(self.hits / self.total * self.size, self.size) if self.total else None


def require_probability(what: str, value: float) -> None:
    if require_fraction(what, value) in (0, 1):
        raise ValueError(f"{what} cannot be exactly {value:g}: no sample could show that")


@dataclass(slots=True)
class Tally:
    """Sums of values that lie between `lowest` and 1."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    lowest: float = 0.0

    @classmethod
    def of(cls, values: Collection[float]) -> Self:
        return cls(len(values), sum(values), sum(value * value for value in values))

    def __add__(self, other: "Tally") -> "Tally":
        count, total = self.count + other.count, self.total + other.total
        return Tally(count, total, self.squares + other.squares, self.lowest)

    def add(self, value: float) -> None:
        self.count += 1
        self.total += value
        self.squares += value * value

    @property
    def mean(self) -> float | None:
        return tidy(self.total / self.count) if self.count else None

    @property
    def interval(self) -> Interval | None:
        """About 95%: the plus-four interval, which a few equal values cannot shrink to nothing."""
        if (mean := self.mean) is None:
            return None
        centre, variance = self.padded()
        margin = Z95 * math.sqrt(variance)
        low, high = max(centre - margin, self.lowest), min(centre + margin, 1.0)
        return tidy(min(low, mean)), tidy(max(high, mean))

    def padded(self) -> tuple[float, float]:
        """The mean and its variance, with two more values at each end of the range."""
        count = self.count + 4
        centre = (self.total + 2 * (self.lowest + 1)) / count
        squares = (self.squares + 2 * (self.lowest**2 + 1)) / count
        return centre, (squares - centre**2) / count


def gap_between(before: Tally, after: Tally) -> Interval:
    """About 95%, of the second mean less the first."""
    gap = (after.mean or 0) - (before.mean or 0)
    margin = Z95 * math.sqrt(before.padded()[1] + after.padded()[1])
    return tidy(max(gap - margin, -1)), tidy(min(gap + margin, 1))


def require_scipy() -> None:
    """Report a missing `stats` extra now, before any judge is paid."""
    with needs_extra("stats"):
        importlib.import_module("scipy.stats")


Trust: TypeAlias = Literal["trusted", "unclear", "untrusted"]

MIN_LABELS = 30
MIN_PER_CLASS = 10
"""With fewer bad outputs than this, or fewer good ones, it is too early to say."""

MIN_AUROC = 0.75
MIN_SHARE = 0.5
"""A policy must refuse most bad outputs, and accept most good ones."""


def trust_in(interval: Interval, useful: float) -> Trust:
    """Whether a figure is shown to reach `useful`, shown not to, or neither."""
    return (
        "untrusted" if interval[1] < useful else "trusted" if interval[0] >= useful else "unclear"
    )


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
        return trust_in(self.interval, MIN_AUROC)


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
    return Separation(len(good), len(bad), tidy(auroc), _newcombe(auroc, *sizes))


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
        return tidy(inside)

    return edge(0), edge(1)


def wilson(count: float, total: float) -> Interval:
    """The 95% interval of a share. scipy's takes only whole counts, and clusters give others."""
    centre = (count + Z95**2 / 2) / (total + Z95**2)
    spread = count * (total - count) / total if total else 0
    margin = Z95 * math.sqrt(spread + Z95**2 / 4) / (total + Z95**2)
    return tidy(max(centre - margin, 0)), tidy(min(centre + margin, 1))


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
    return trust_in(share.interval, MIN_SHARE)
