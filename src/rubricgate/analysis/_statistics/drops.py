"""Finds the drops in a stream of values from 0 to 1, however often it is looked at.

An e-detector (Shin, Ramdas and Rinaldo) raises the alarm. From every call on, it gathers evidence
that the values fall short of what is expected, until the evidence reaches a threshold that a
stable stream takes about that many calls to reach. Likelihood ratios then place the drop's start
and its end.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from .estimates import Tally

CALLS_BETWEEN_FALSE_ALARMS = 100_000
WARM_UP = 30

_LAG = 300
_SLACK = 0.75  # Standard errors, since the usual mean is only an estimate.
_HIGHEST = 0.99  # One slip after a perfect run is not worth an alarm.
_RECOVERY_EVIDENCE = math.log(1_000_000)  # A lucky run must not end an alarm.
_BEYOND_DOUBT = 4  # Standard errors.


class Drop(NamedTuple):
    """`values[start:end]` are low, and `values[raised]` raised the alarm.

    `end` is `None` while the drop lasts. `before` holds the values that it is a drop from.
    """

    start: int
    raised: int
    end: int | None
    before: Tally


def find_drops(
    values: Sequence[float], earlier: Sequence[float], threshold: float, floor: float | None = None
) -> list[Drop]:
    """Every drop that recovered, and then the latest step down of one that lasts, if any does.

    Args:
        earlier: Values from before, which show what is usual.
        threshold: About how many stable values may pass between false alarms.
        floor: The mean to expect, in place of the usual one.
    """
    drops = _drops(values, without_drops(earlier, threshold), threshold, floor)
    while drops and drops[-1].end is None:
        # An old, small drop must not hide a new and deeper one.
        offset = drops[-1].start
        deeper = _drops(values[offset:], [], threshold)
        if not deeper or (step := deeper[-1]).end is not None:
            break
        if not _is_beyond_doubt(step, values[offset:]):
            break
        drops[-1] = Drop(offset + step.start, offset + step.raised, None, step.before)
    return drops


def without_drops(values: Sequence[float], threshold: float) -> list[float]:
    """The values outside any clear drop, so that a fault does not become what is usual."""
    kept = list(values)
    for drop in reversed(_drops(values, [], threshold)):
        if _is_beyond_doubt(drop, values):
            del kept[drop.start : drop.end]
    return kept


def _is_beyond_doubt(drop: Drop, values: Sequence[float]) -> bool:
    before, spread_before = drop.before.padded()
    after, spread_after = Tally.of(values[drop.start : drop.end]).padded()
    return before - after > _BEYOND_DOUBT * math.sqrt(spread_before + spread_after)


def _drops(
    values: Sequence[float], earlier: Sequence[float], threshold: float, floor: float | None = None
) -> list[Drop]:
    drops: list[Drop] = []
    # The running sums of the usual values. Those in a drop never join them.
    usual, sums = Tally.of(earlier), list(accumulate(earlier, initial=0.0))
    position = 0
    while (raised := _first_alarm(values, position, sums, threshold, floor)) is not None:
        before = usual if floor is None else _steady(floor)
        start = position + onset(values[position : raised + 1], before)
        usual = usual + Tally.of(values[position:start])
        before = usual if floor is None else before
        del sums[usual.count + 1 :]
        end = _recovery(values, start, raised, before.mean or 0.0)
        drops.append(Drop(start, raised, end, before))
        if end is None:
            break
        position = end
    return drops


def _steady(mean: float) -> Tally:
    """A floor weighs as a long history at that level would."""
    return Tally(100_000, 100_000 * mean, 100_000 * mean * mean)


def _first_alarm(
    values: Sequence[float], start: int, sums: list[float], threshold: float, floor: float | None
) -> int | None:
    """The index of the first value from `start` on to raise an alarm. It extends `sums`."""
    if min(values[start:], default=1) >= _HIGHEST:
        return None
    # Five sensitivities, each twice the last, spelled out since this loop is most of the work.
    a = b = c = d = e = 0.0
    for index in range(start, len(values)):
        value, count = values[index], len(sums) - 1
        sums.append(sums[-1] + value)
        if floor is None and count < WARM_UP:
            continue
        expected = _usual(sums, count) if floor is None else min(floor, _HIGHEST)
        gain = (expected - value) / (1 - expected)
        a = (a + 1) * (1 + 0.05 * gain)
        b = (b + 1) * (1 + 0.1 * gain)
        c = (c + 1) * (1 + 0.2 * gain)
        d = (d + 1) * (1 + 0.4 * gain)
        e = (e + 1) * (1 + 0.8 * gain)
        if a + b + c + d + e >= 5 * threshold:
            return index
    return None


def _usual(sums: Sequence[float], count: int) -> float:
    """A cautious mean of the first `count` values, without the latest, which a drop would sway."""
    count -= _LAG if count > 4 * _LAG else count // 4
    mean = sums[count] / count
    cautious = mean - _SLACK * math.sqrt(abs(mean * (1 - mean)) / count)
    return _HIGHEST if cautious > _HIGHEST else cautious if cautious > 0 else 0.0


def onset(values: Sequence[float], earlier: Tally) -> int:
    """Where a drop most likely began, in `values` that end inside it."""
    sums = list(accumulate(values, initial=earlier.total))

    def contrast(split: int) -> float:
        before, after = earlier.count + split, len(values) - split
        if not before:
            return 0
        drop = sums[split] / before - (sums[-1] - sums[split]) / after
        return drop * abs(drop) * before * after

    return max(range(len(values)), key=contrast)


def _recovery(values: Sequence[float], start: int, raised: int, usual: float) -> int | None:
    """Where the drop ended, if the values since are clearly more like `usual` than like it."""
    total = math.fsum(values[start:raised])
    end, low_total, strongest = raised, total, -math.inf
    for stop in range(raised + 1, len(values) + 1):
        total += values[stop - 1]
        count = stop - start
        strength = _log_ratio(total, count, min(total / count, usual), usual)
        if strength >= strongest:
            end, low_total, strongest = stop, total, strength
        elif stop - end >= WARM_UP:
            low = low_total / (end - start)
            if _log_ratio(total - low_total, stop - end, usual, low) >= _RECOVERY_EVIDENCE:
                return end
    return None


def _log_ratio(total: float, count: int, mean: float, other: float) -> float:
    """The evidence for `mean` over `other`. Values vary at most as much as passes and fails do."""
    mean, other = (min(max(each, 0.001), 0.999) for each in (mean, other))
    return total * math.log(mean / other) + (count - total) * math.log((1 - mean) / (1 - other))
