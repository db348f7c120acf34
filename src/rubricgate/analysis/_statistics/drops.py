"""Finds a lasting drop in a stream of scores, however often it is looked at.

An e-detector (Shin, Ramdas and Rinaldo): it bets that each score will fall short of what is
expected, starts a fresh bet at every call, and raises an alarm when the winnings reach a mark
that a stable stream takes about that many calls to reach.
"""

import math
from collections.abc import Sequence
from itertools import accumulate

CALLS_BETWEEN_FALSE_ALARMS = 100_000

_STAKES = (0.05, 0.1, 0.2, 0.4, 0.8)
_LAG = 300
_SLACK = 0.75  # Standard errors, since the usual mean is only an estimate.
_HIGHEST = 0.99  # One slip after a perfect run is not worth an alarm.
WARM_UP = 30


def first_alarm(
    scores: Sequence[float], earlier: Sequence[float], mark: float, floor: float | None = None
) -> int | None:
    """The index of the score that raises the alarm, if one does.

    What is expected is `floor`, or else what the scores so far suggest, `earlier` ones included.
    """
    sums = list(accumulate([*earlier, *scores], initial=0.0))
    winnings = [0.0] * len(_STAKES)
    for index, score in enumerate(scores):
        count = len(earlier) + index
        if floor is None and count < WARM_UP:
            continue
        expected = min(_usual(sums, count) if floor is None else floor, _HIGHEST)
        gain = (expected - score) / (1 - expected)
        winnings = [(w + 1) * (1 + s * gain) for w, s in zip(winnings, _STAKES, strict=True)]
        if sum(winnings) >= mark * len(_STAKES):
            return index
    return None


def _usual(sums: Sequence[float], count: int) -> float:
    """A cautious mean of the first `count` scores, without the latest, which a drop would sway."""
    count -= min(_LAG, count // 4)
    mean = min(sums[count] / count, 1.0)
    return max(mean - _SLACK * math.sqrt(mean * (1 - mean) / count), 0.0)


def onset(scores: Sequence[float], earlier: Sequence[float]) -> int:
    """Where the drop most likely began, in `scores` that end at its alarm."""
    sums = list(accumulate(scores, initial=sum(earlier)))

    def contrast(split: int) -> float:
        before, after = len(earlier) + split, len(scores) - split
        if not before:
            return 0
        drop = sums[split] / before - (sums[-1] - sums[split]) / after
        return drop * abs(drop) * before * after

    return max(range(len(scores)), key=contrast)
