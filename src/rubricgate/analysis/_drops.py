"""Finds drops in a stream of scores from 0 to 1, however often the stream is checked.

An e-detector (Shin, Ramdas and Rinaldo) raises the alarm. It accumulates evidence that the values
are below the expected mean, and fires at a threshold. A stable stream takes about `threshold` calls
to get there. Likelihood ratios then locate the drop's start and end.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from ._estimates import Interval, Tally, gap_between, round_off

if TYPE_CHECKING:
    from ..store._queries.series import Observation

CALLS_BETWEEN_FALSE_ALARMS = 100_000
WARM_UP = 30

_LAG = 300  # The latest values, which the usual mean leaves out.
_SLACK = 0.75  # Standard errors, since the usual mean is only an estimate.
_MAX_EXPECTED = 0.99  # One failure after a perfect run is not worth an alarm.
_RECOVERY_EVIDENCE = math.log(1_000_000)  # A lucky run must not end an alarm.
_SIGNIFICANT = 4  # Standard errors.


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
    drops = _drops(values, _without_drops(earlier, threshold), threshold, floor)
    while drops and drops[-1].end is None:
        # An old, small drop must not hide a new and deeper one.
        offset = drops[-1].start
        deeper = _drops(values[offset:], [], threshold)
        if not deeper or (step := deeper[-1]).end is not None:
            break
        if not _is_significant(step, values[offset:]):
            break
        drops[-1] = Drop(offset + step.start, offset + step.raised, None, step.before)
    return drops


def _without_drops(values: Sequence[float], threshold: float) -> list[float]:
    """The values outside any clear drop, so that a drop does not lower the usual mean."""
    kept = list(values)
    for drop in reversed(_drops(values, [], threshold)):
        if _is_significant(drop, values):
            del kept[drop.start : drop.end]
    return kept


def _is_significant(drop: Drop, values: Sequence[float]) -> bool:
    before, spread_before = drop.before.padded()
    after, spread_after = Tally.of(values[drop.start : drop.end]).padded()
    return before - after > _SIGNIFICANT * math.sqrt(spread_before + spread_after)


def _drops(
    values: Sequence[float], earlier: Sequence[float], threshold: float, floor: float | None = None
) -> list[Drop]:
    drops: list[Drop] = []
    # The running sums of the usual values. Those in a drop never join them.
    usual, sums = Tally.of(earlier), list(accumulate(earlier, initial=0.0))
    position = 0
    while (raised := _first_alarm(values, position, sums, threshold, floor)) is not None:
        before = usual if floor is None else _as_history(floor)
        start = position + _onset(values[position : raised + 1], before)
        usual = usual + Tally.of(values[position:start])
        before = usual if floor is None else before
        del sums[usual.count + 1 :]
        end = _recovery(values, start, raised, before.mean or 0.0)
        drops.append(Drop(start, raised, end, before))
        if end is None:
            break
        position = end
    return drops


def _as_history(mean: float) -> Tally:
    """A floor, as if it were the mean of a long history."""
    return Tally(100_000, 100_000 * mean, 100_000 * mean * mean)


def _first_alarm(
    values: Sequence[float], start: int, sums: list[float], threshold: float, floor: float | None
) -> int | None:
    """The index of the first value from `start` on to raise an alarm. It extends `sums`."""
    if min(values[start:], default=1) >= _MAX_EXPECTED:
        return None
    # Five sensitivities, each twice the last, unrolled since this loop is most of the work.
    a = b = c = d = e = 0.0
    for index in range(start, len(values)):
        value, count = values[index], len(sums) - 1
        sums.append(sums[-1] + value)
        if floor is None and count < WARM_UP:
            continue
        expected = _usual_mean(sums, count) if floor is None else min(floor, _MAX_EXPECTED)
        gain = (expected - value) / (1 - expected)
        a = (a + 1) * (1 + 0.05 * gain)
        b = (b + 1) * (1 + 0.1 * gain)
        c = (c + 1) * (1 + 0.2 * gain)
        d = (d + 1) * (1 + 0.4 * gain)
        e = (e + 1) * (1 + 0.8 * gain)
        if a + b + c + d + e >= 5 * threshold:
            return index
    return None


def _usual_mean(sums: Sequence[float], count: int) -> float:
    """A cautious mean of the first `count` values, without the latest, which a drop would sway."""
    count -= _LAG if count > 4 * _LAG else count // 4
    mean = sums[count] / count
    cautious = mean - _SLACK * math.sqrt(abs(mean * (1 - mean)) / count)
    return min(max(cautious, 0.0), _MAX_EXPECTED)


def _onset(values: Sequence[float], earlier: Tally) -> int:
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
    """Where the drop ended, if the later values are clearly closer to `usual` than to the drop."""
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


Value: TypeAlias = Callable[["Observation"], float | None]
ReadCalls: TypeAlias = Callable[[int, tuple[int, str]], Sequence["Observation"]]
"""Gives up to so many calls, oldest first: the last ones before a time and an id."""

_BLOCK_SIZES = (300, 1000, 3000)


def _trace_onset(
    read: ReadCalls,
    value: Value,
    seen: Sequence[Observation],
    oldest: Observation,
    drop: Drop,
    during: Tally,
) -> Observation | None:
    """The first call of the drop, or `None` if it is well inside `seen`.

    It samples blocks of calls ever further back until one is at the usual level, and then bisects.

    Args:
        seen: The watched calls, up to the one that raised the alarm.
        oldest: The first call on record.
    """
    usual, low = drop.before.mean or 0.0, during.mean or 0.0
    # Enough calls to put each level four standard errors from the middle.
    variance = during.padded()[1] * (during.count + 4)
    size = next((n for n in _BLOCK_SIZES if n * (usual - low) ** 2 >= 64 * variance), 3000)
    if drop.start >= size:
        return None

    def is_low(calls: Sequence[Observation]) -> bool:
        mean = Tally.of([mark for mark in map(value, calls) if mark is not None]).mean
        return bool(calls) and (mean is None or mean < (usual + low) / 2)

    end = seen[0].at, seen[0].id
    around = [*(block := read(size, end)), *seen]
    if is_low(block) and len(block) == size:
        usual_at, step = oldest.at, max(end[0] - block[0].at, 1)
        while block[0].at > usual_at and end[0] - usual_at > 1:
            probe = max(end[0] - step, (usual_at + end[0]) // 2), ""
            if is_low(calls := read(size, probe)):
                end, block, step = probe, calls, 2 * step
            else:
                usual_at = probe[0]
        around = list(read(3 * size, end))
    known = [(call, mark) for call in around if (mark := value(call)) is not None]
    if not known:
        return None
    level = Tally(size, size * usual)
    return known[_onset([mark for _, mark in known], level)][0]


Kind = Literal["score", "criterion", "unscored", "reviews"]

_MIN_SCORED_SHARE = 0.9
"""A gate that scores a smaller share of its calls raises an alarm, even if it always has."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, kw_only=True)
class Alarm:
    """A change for the worse.

    Attributes:
        kind: A drop in the `score` or in a `criterion`, a rise in the share of `unscored` calls,
            or a drop in the share of audited answers that `reviews` approve.
        criterion: Its name, if `kind` is "criterion".
        call: Which of the watched calls raised it, counting from 1. `call_id` is that call's id,
            and `at` its time. It is 0 for a drop that had ended before the watched calls.
        began: When the change most likely began. `began_id` is the id of that call.
        before_window: It began before the first of the watched calls.
        ended: When it recovered, or `None` while it lasts. `ended_id` is the id of that call.
        before: The usual mean, or the floor. `after` is the mean of the watched calls during it.
        interval: About 95%, of `after` minus `before`.
    """

    kind: Kind
    criterion: str | None
    call: int
    call_id: str
    at: datetime
    began: datetime
    began_id: str
    before_window: bool
    ended: datetime | None
    ended_id: str | None
    before: float
    after: float
    interval: Interval


class _Signal(NamedTuple):
    kind: Kind
    criterion: str | None
    value: Value
    threshold: float
    floor: float | None = None


def find_alarms(
    names: Sequence[str],
    calls: Sequence[Observation],
    earlier: Sequence[Observation] = (),
    floor: float | None = None,
    read: ReadCalls = lambda limit, before: [],
) -> list[Alarm]:
    """The alarms on `calls`, recovered or not, in the order raised.

    Args:
        names: The criteria, in the order of each call's values.
        earlier: The first calls on record, which show what is usual.
        floor: The mean score to expect, in place of the usual one.
        read: Gives calls from before `calls`, to find where a long drop began.
    """
    read = cache(read)  # Several series often drop together.
    # Between them, the criteria may raise half as many false alarms as the score.
    threshold = 2 * len(names) * CALLS_BETWEEN_FALSE_ALARMS
    watched = [_Signal("criterion", name, _value_at(i), threshold) for i, name in enumerate(names)]
    watched.append(_Signal("score", None, lambda c: c.score, CALLS_BETWEEN_FALSE_ALARMS, floor))
    found = [alarm for series in watched for alarm in _alarms(series, calls, earlier, read)]

    scored = _Signal("unscored", None, _is_scored, 10 * CALLS_BETWEEN_FALSE_ALARMS)
    outages = list(_alarms(scored, calls, earlier, read))
    if all(alarm.ended for alarm in outages):
        always = _alarms(scored._replace(floor=_MIN_SCORED_SHARE), calls, earlier, read)
        outages += [alarm for alarm in always if alarm.ended is None]
    return sorted(found + outages, key=lambda alarm: alarm.call)


def find_review_alarms(
    audits: Sequence[Observation], earlier: Sequence[Observation], read: ReadCalls
) -> list[Alarm]:
    """As `find_alarms`, on audits that score 1 if they were approved and 0 if not."""
    series = _Signal("reviews", None, lambda audit: audit.score, CALLS_BETWEEN_FALSE_ALARMS)
    return list(_alarms(series, audits, earlier, read))


def _value_at(index: int) -> Value:
    return lambda call: call.values[index]


def _is_scored(call: Observation) -> float:
    return float(call.score is not None)


def _alarms(
    series: _Signal, calls: Sequence[Observation], earlier: Sequence[Observation], read: ReadCalls
) -> Iterator[Alarm]:
    marks = list(map(series.value, calls))
    positions = [position for position, mark in enumerate(marks) if mark is not None]
    values = [mark for mark in marks if mark is not None]
    reference = [mark for mark in map(series.value, earlier) if mark is not None]
    for number, drop in enumerate(find_drops(values, reference, series.threshold, series.floor)):
        during = Tally.of(values[drop.start : drop.end])
        began = calls[positions[drop.start]]
        if earlier and not number:
            seen = calls[: positions[drop.raised] + 1]
            began = _trace_onset(read, series.value, seen, earlier[0], drop, during) or began
        raised = calls[positions[drop.raised]]
        ended = None if drop.end is None else calls[positions[drop.end]]
        before, after, interval = _levels(series.kind, drop, during)
        yield Alarm(
            kind=series.kind,
            criterion=series.criterion,
            call=positions[drop.raised] + 1,
            call_id=raised.id,
            at=time_of(raised),
            began=time_of(began),
            began_id=began.id,
            before_window=(began.at, began.id) < (calls[0].at, calls[0].id),
            ended=None if ended is None else time_of(ended),
            ended_id=None if ended is None else ended.id,
            before=before,
            after=after,
            interval=interval,
        )


def _levels(kind: Kind, drop: Drop, during: Tally) -> tuple[float, float, Interval]:
    before, after = drop.before.mean or 0.0, during.mean or 0.0
    low, high = gap_between(drop.before, during)
    if kind == "unscored":  # The series holds the share that was scored.
        return round_off(1 - before), round_off(1 - after), (-high, -low)
    return before, after, (low, high)


def time_of(call: Observation) -> datetime:
    return _EPOCH + timedelta(microseconds=call.at)
