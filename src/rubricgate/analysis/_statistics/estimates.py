"""Means and their intervals in constant memory, on the standard library alone."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self, TypeAlias

from ..._base import require_fraction

Interval: TypeAlias = tuple[float, float]

Z95 = 1.959964


def tidy(value: float) -> float:
    """Round off the error of a long sum, so that a million scores of 0.8 meet 0.8."""
    return round(value, 9) + 0.0


def clamped(low: float, high: float) -> Interval:
    """The part of an interval that lies between -1 and 1."""
    return tidy(max(float(low), -1.0)), tidy(min(float(high), 1.0))


def unlike_the_rest(values: Collection[float]) -> int:
    """How many values differ from the commonest one. A correlation rests on those alone."""
    return len(values) - max(Counter(values).values(), default=0)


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

    def include(self, count: int, total: float, squares: float) -> None:
        self.count += count
        self.total += total
        self.squares += squares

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
