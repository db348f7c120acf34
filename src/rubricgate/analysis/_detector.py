"""Finds a lasting drop in a stream of scores, however often it is looked at.

An e-detector (Shin, Ramdas and Rinaldo): it bets that each score will fall short of what is
expected, starts a fresh bet at every call, and raises an alarm when the winnings reach a mark
that a stable stream takes about that many calls to reach.
"""

from collections.abc import Sequence
from itertools import accumulate

CALLS_BETWEEN_FALSE_ALARMS = 100_000

_STAKES = (0.05, 0.1, 0.2, 0.4, 0.8)
_SLACK = 0.003  # For the error in a mean that is only an estimate.
_HIGHEST = 0.99  # One slip after a perfect run is not worth an alarm.
WARM_UP = 30


def first_alarm(
    scores: Sequence[float], earlier: Sequence[float], mark: float, floor: float | None = None
) -> int | None:
    """The index of the score that raises the alarm, if one does.

    What is expected is `floor`, or else the mean of every score so far, `earlier` ones included.
    """
    total, count = sum(earlier), len(earlier)
    winnings = [0.0] * len(_STAKES)
    for index, score in enumerate(scores):
        if floor is not None or count >= WARM_UP:
            expected = min(total / count - _SLACK if floor is None else floor, _HIGHEST)
            gain = (expected - score) / (1 - expected)
            winnings = [(w + 1) * (1 + s * gain) for w, s in zip(winnings, _STAKES, strict=True)]
            if sum(winnings) >= mark * len(_STAKES):
                return index
        total, count = total + score, count + 1
    return None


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
