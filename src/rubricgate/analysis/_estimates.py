"""Means and proportions with their intervals. These need only the standard library."""

import importlib
import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

from .._base.errors import require_fraction
from .._extras import needs_extra

Interval: TypeAlias = tuple[float, float]

Z95 = 1.959964


def round_off(value: float) -> float:
    """Round off the error of a long sum, so that a million scores of 0.8 meet 0.8."""
    return round(value, 9) + 0.0


def clamped(low: float, high: float) -> Interval:
    """The part of an interval that lies between -1 and 1."""
    return round_off(max(float(low), -1.0)), round_off(min(float(high), 1.0))


def count_non_modal(values: Collection[float]) -> int:
    """How many values differ from the most common one. A correlation depends on those alone."""
    return len(values) - max(Counter(values).values(), default=0)


def effective_size(clusters: Collection[str | None]) -> float:
    """The effective sample size, assuming that each cluster's rows all agree (Kish, 1965).

    `None` stands for a row on its own. Clusters of equal size count 1 each.
    """
    sizes = Counter(clusters)
    squares = sizes.pop(None, 0) + sum(size * size for size in sizes.values())
    return len(clusters) ** 2 / squares if clusters else 0.0


def wilson(count: float, total: float) -> Interval:
    """The 95% interval of a share. scipy's takes only whole counts, and clusters give others."""
    centre = (count + Z95**2 / 2) / (total + Z95**2)
    spread = count * (total - count) / total if total else 0
    margin = Z95 * math.sqrt(spread + Z95**2 / 4) / (total + Z95**2)
    return round_off(max(centre - margin, 0)), round_off(min(centre + margin, 1))


class Proportion(NamedTuple):
    """`hits` of `total` rows, with an effective sample size of `size`."""

    hits: int
    total: int
    size: float

    @classmethod
    def of(cls, rows: Collection[tuple[bool, str | None]]) -> Self:
        """Each row is whether it is a hit, and its cluster."""
        return cls(sum(hit for hit, _ in rows), len(rows), effective_size([c for _, c in rows]))

    @property
    def value(self) -> float | None:
        return round_off(self.hits / self.total) if self.total else None

    @property
    def interval(self) -> Interval | None:
        return wilson(self.hits / self.total * self.size, self.size) if self.total else None


def require_probability(what: str, value: float) -> None:
    if require_fraction(what, value) in (0, 1):
        raise ValueError(f"{what} cannot be exactly {value:g}: no sample could show that")


@dataclass(slots=True)
class Tally:
    """Running sums of values that lie between `lowest` and 1."""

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
        return round_off(self.total / self.count) if self.count else None

    @property
    def interval(self) -> Interval | None:
        """The plus-four 95% interval, which keeps some width even if all values are equal."""
        if (mean := self.mean) is None:
            return None
        centre, variance = self.padded()
        margin = Z95 * math.sqrt(variance)
        low, high = max(centre - margin, self.lowest), min(centre + margin, 1.0)
        return round_off(min(low, mean)), round_off(max(high, mean))

    def padded(self) -> tuple[float, float]:
        """The mean and its variance, with two more values at each end of the range."""
        count = self.count + 4
        centre = (self.total + 2 * (self.lowest + 1)) / count
        squares = (self.squares + 2 * (self.lowest**2 + 1)) / count
        return centre, (squares - centre**2) / count


def gap_between(before: Tally, after: Tally) -> Interval:
    """An approximate 95% interval of the second mean minus the first."""
    gap = (after.mean or 0) - (before.mean or 0)
    margin = Z95 * math.sqrt(before.padded()[1] + after.padded()[1])
    return round_off(max(gap - margin, -1)), round_off(min(gap + margin, 1))


def require_scipy() -> None:
    """Report a missing `stats` extra now, before any judge calls are made."""
    with needs_extra("stats"):
        importlib.import_module("scipy.stats")
