"""Turns a gate's calls into series, and the drops in those into alarms."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Literal, NamedTuple

from .drops import CALLS_BETWEEN_FALSE_ALARMS, Drop, find_drops
from .estimates import Interval, Tally, gap_between, tidy
from .onsets import Call, ReadCalls, Value, trace_onset

Kind = Literal["score", "criterion", "unscored"]

_LEAST_SCORED = 0.9
"""A gate that scores a smaller share of its calls is at fault, even if it always has."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, kw_only=True)
class Alarm:
    """A drop in the score or in a criterion, or a rise in the share of unscored calls.

    Attributes:
        criterion: Its name, if `kind` is "criterion".
        call: Which of the watched calls raised it, counting from 1. `call_id` is that call's id,
            and `at` its time.
        began: When the change most likely began. `began_id` is the id of that call.
        before_window: It began before the first of the watched calls.
        ended: When it recovered, or `None` while it lasts. `ended_id` is the id of that call.
        before: The usual mean, or the floor. `after` is the mean of the watched calls during it.
        interval: About 95%, of `after` less `before`.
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


class _Series(NamedTuple):
    kind: Kind
    criterion: str | None
    value: Value
    threshold: float
    floor: float | None = None


def find_alarms(
    names: Sequence[str],
    calls: Sequence[Call],
    earlier: Sequence[Call] = (),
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
    watched = [_Series("criterion", name, _value_at(i), threshold) for i, name in enumerate(names)]
    watched.append(_Series("score", None, lambda c: c.score, CALLS_BETWEEN_FALSE_ALARMS, floor))
    found = [alarm for series in watched for alarm in _alarms(series, calls, earlier, read)]

    scored = _Series("unscored", None, _is_scored, 10 * CALLS_BETWEEN_FALSE_ALARMS)
    outages = list(_alarms(scored, calls, earlier, read))
    if all(alarm.ended for alarm in outages):
        always = _alarms(scored._replace(floor=_LEAST_SCORED), calls, earlier, read)
        outages += [alarm for alarm in always if alarm.ended is None]
    return sorted(found + outages, key=lambda alarm: alarm.call)


def _value_at(index: int) -> Callable[[Call], float | None]:
    return lambda call: call.values[index]


def _is_scored(call: Call) -> float:
    return float(call.score is not None)


def _alarms(
    series: _Series, calls: Sequence[Call], earlier: Sequence[Call], read: ReadCalls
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
            began = trace_onset(read, series.value, seen, earlier[0], drop, during) or began
        raised = calls[positions[drop.raised]]
        ended = None if drop.end is None else calls[positions[drop.end]]
        before, after, interval = _levels(series.kind, drop, during)
        yield Alarm(
            kind=series.kind,
            criterion=series.criterion,
            call=positions[drop.raised] + 1,
            call_id=raised.id,
            at=_time(raised),
            began=_time(began),
            began_id=began.id,
            before_window=(began.at, began.id) < (calls[0].at, calls[0].id),
            ended=None if ended is None else _time(ended),
            ended_id=None if ended is None else ended.id,
            before=before,
            after=after,
            interval=interval,
        )


def _levels(kind: Kind, drop: Drop, during: Tally) -> tuple[float, float, Interval]:
    before, after = drop.before.mean or 0.0, during.mean or 0.0
    low, high = gap_between(drop.before, during)
    if kind == "unscored":  # The series holds the share that was scored.
        return tidy(1 - before), tidy(1 - after), (-high, -low)
    return before, after, (low, high)


def _time(call: Call) -> datetime:
    return _EPOCH + timedelta(microseconds=call.at)
