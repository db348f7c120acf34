"""How well scores tell good outputs from bad ones, and how well a policy acts on them."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from .estimates import Z95, Interval, tidy

Trust: TypeAlias = Literal["trusted", "unclear", "untrusted"]

ENOUGH_LABELS = 30
ENOUGH_OF_A_KIND = 10
"""With fewer bad outputs than this, or fewer good ones, it is too early to say."""

USEFUL_AUROC = 0.75
USEFUL_SHARE = 0.5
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
    def is_early(self) -> bool:
        return min(self.good, self.bad) < ENOUGH_OF_A_KIND or self.good + self.bad < ENOUGH_LABELS

    @property
    def verdict(self) -> Trust:
        if self.interval is None or self.is_early:
            return "unclear"
        return trust_in(self.interval, USEFUL_AUROC)


def separation(scores: Sequence[float], labels: Sequence[bool]) -> Separation:
    """The area under the ROC curve, with its 95% interval. `labels` is true for a good output."""
    good = [score for score, label in zip(scores, labels, strict=True) if label]
    bad = sorted(score for score, label in zip(scores, labels, strict=True) if not label)
    if not good or not bad:
        return Separation(len(good), len(bad))
    wins = sum(bisect_left(bad, score) + bisect_right(bad, score) for score in good) / 2
    auroc = wins / (len(good) * len(bad))
    return Separation(len(good), len(bad), tidy(auroc), _newcombe(auroc, len(good), len(bad)))


def _newcombe(auroc: float, good: int, bad: int) -> Interval:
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


def wilson(count: int, total: int) -> Interval:
    """The 95% interval of a share."""
    centre = (count + Z95**2 / 2) / (total + Z95**2)
    spread = count * (total - count) / total if total else 0
    margin = Z95 * math.sqrt(spread + Z95**2 / 4) / (total + Z95**2)
    return tidy(max(centre - margin, 0)), tidy(min(centre + margin, 1))


class PolicyEffect(NamedTuple):
    """What a policy does with labelled outputs. Whatever it does not accept, it refuses."""

    good_accepted: int
    good_refused: int
    bad_accepted: int
    bad_refused: int

    @property
    def on_bad(self) -> Trust:
        """Whether it refuses most bad outputs."""
        return _mostly(self.bad_refused, self.bad_accepted)

    @property
    def on_good(self) -> Trust:
        """Whether it accepts most good outputs."""
        return _mostly(self.good_accepted, self.good_refused)


def _mostly(right: int, wrong: int) -> Trust:
    if right + wrong < ENOUGH_OF_A_KIND:
        return "unclear"
    return trust_in(wilson(right, right + wrong), USEFUL_SHARE)
