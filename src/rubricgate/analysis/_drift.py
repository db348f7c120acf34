"""Has quality slipped in production, and where first?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from .._scoring.errors import require_fraction
from ._statistics import Interval, Tally, gap_between
from ._statistics.drops import CALLS_BETWEEN_FALSE_ALARMS, WARM_UP, first_alarm, onset
from ._text import Finding, clip, counted, figure, paragraphs, table, warning_lines

if TYPE_CHECKING:
    from ..store import Store
    from ..store._series import FirstAttempt, Stream

_WINDOW = 5000


@dataclass(frozen=True, kw_only=True)
class Alarm:
    """A drop in one criterion, or with `criterion` of `None`, in the score.

    Attributes:
        call: Which of the watched calls raised it, counting from 1; `at` is that call's time.
        began: When the drop most likely began.
        before: The mean until then, or the floor. `after` is the mean since.
        interval: About 95%, of `after` less `before`.
    """

    criterion: str | None
    call: int
    at: datetime
    began: datetime
    before: float
    after: float
    interval: Interval


@dataclass(frozen=True, kw_only=True)
class RevisionDrift:
    """One gate under one revision. It is `current` unless a later one has replaced it."""

    gate: str
    rubric: str
    version: int | str
    fingerprint: str
    current: bool
    calls: int
    unscored: int
    mean: float | None
    alarms: tuple[Alarm, ...]


@dataclass(frozen=True, kw_only=True)
class Drift(Finding):
    """`alarm` is whether a current revision has one. Alarms are in the order they were raised."""

    alarm: bool
    revisions: tuple[RevisionDrift, ...]
    warnings: tuple[str, ...]
    advice: str

    def __str__(self) -> str:
        watched = [
            [r.gate, _label(r), f"{r.calls:,}", f"{r.unscored:,}", figure(r.mean), len(r.alarms)]
            for r in self.revisions
        ]
        alarms = [
            [
                alarm.criterion or "score",
                revision.gate,
                _label(revision),
                f"{alarm.began:%Y-%m-%d %H:%M}",
                figure(alarm.before),
                figure(alarm.after - alarm.before, alarm.interval, signed=True),
            ]
            for revision in self.revisions
            for alarm in revision.alarms
        ]
        return paragraphs(
            table(["gate", "revision", "calls", "unscored", "mean", "alarms"], watched),
            table(["slipped", "gate", "revision", "since (UTC)", "before", "change [95%]"], alarms),
            warning_lines(self.warnings),
            self.advice,
        )


def _label(revision: RevisionDrift) -> str:
    return f"v{revision.version} {revision.fingerprint[:8]}{'' if revision.current else ' (old)'}"


def drift(
    store: "Store",
    *,
    gate: str | None = None,
    since: datetime | None = None,
    window: int = _WINDOW,
    floor: float | None = None,
) -> Drift:
    """Look for a drop in the first attempts of each revision's last `window` calls.

    They are held against the revision's own earlier calls, or the score against `floor`.
    """
    from ..store._series import streams

    if type(window) is not int or window < 1:
        raise ValueError(f"window must be a number of calls, 1 or more, not {window!r}")
    require_fraction("floor", 0 if floor is None else floor)
    return watch(store, streams(store, gate, since), window, floor)


def watch(
    store: "Store", found: list["Stream"], window: int = _WINDOW, floor: float | None = None
) -> Drift:
    newest = {stream.gate: stream for stream in found}
    revisions = tuple(
        _revision(store, stream, window, floor, stream.last_at >= newest[stream.gate].first_at)
        for stream in found
    )
    current = [revision for revision in revisions if revision.current]
    return Drift(
        alarm=any(revision.alarms for revision in current),
        revisions=revisions,
        warnings=tuple(_warnings(current, floor)),
        advice=_advice(current),
    )


def _revision(
    store: "Store", stream: "Stream", window: int, floor: float | None, current: bool
) -> RevisionDrift:
    from ..store._series import earliest, latest

    calls = latest(store, stream, window)
    # The first calls, not the ones just before: a drop must not become normal by lasting.
    earlier = earliest(store, stream, window, calls[0]) if len(calls) == window else []
    scores = Tally.of(_known(calls, None).values())
    return RevisionDrift(
        gate=stream.gate,
        rubric=stream.rubric,
        version=stream.version,
        fingerprint=stream.fingerprint,
        current=current,
        calls=len(calls),
        unscored=len(calls) - scores.count,
        mean=scores.mean,
        alarms=find_alarms(stream.criteria, calls, earlier, floor),
    )


def find_alarms(
    names: Sequence[str],
    calls: Sequence["FirstAttempt"],
    earlier: Sequence["FirstAttempt"] = (),
    floor: float | None = None,
) -> tuple[Alarm, ...]:
    # Between them, the criteria may raise half as many false alarms as the score.
    mark = 2 * len(names) * CALLS_BETWEEN_FALSE_ALARMS
    found = [_alarm(name, index, calls, earlier, mark) for index, name in enumerate(names)]
    found.append(_alarm(None, None, calls, earlier, CALLS_BETWEEN_FALSE_ALARMS, floor))
    return tuple(sorted(filter(None, found), key=lambda alarm: alarm.call))


def _known(calls: Sequence["FirstAttempt"], index: int | None) -> dict[int, float]:
    """One criterion's values, or the scores, by position. What is unknown is left out."""
    values = (call.score if index is None else call.values[index] for call in calls)
    return {position: value for position, value in enumerate(values) if value is not None}


def _alarm(
    name: str | None,
    index: int | None,
    calls: Sequence["FirstAttempt"],
    earlier: Sequence["FirstAttempt"],
    mark: float,
    floor: float | None = None,
) -> Alarm | None:
    from ..store._encoding import from_micros

    known, reference = _known(calls, index), list(_known(earlier, index).values())
    positions, values = list(known), list(known.values())
    if (raised := first_alarm(values, reference, mark, floor)) is None:
        return None
    if floor is not None:  # It weighs as a long history at that level would.
        reference = [floor] * 100_000
    split = onset(values[: raised + 1], reference)
    before = Tally.of(reference + values[:split] if floor is None else reference)
    after = Tally.of(values[split:])
    return Alarm(
        criterion=name,
        call=positions[raised] + 1,
        at=from_micros(calls[positions[raised]].at),
        began=from_micros(calls[positions[split]].at),
        before=before.mean or 0.0,
        after=after.mean or 0.0,
        interval=gap_between(before, after),
    )


def _warnings(current: list[RevisionDrift], floor: float | None) -> Iterator[str]:
    for revision in current:
        if revision.unscored:
            yield f"{counted(revision.unscored, 'call')} of {revision.gate} had no complete score."
        if floor is None and revision.calls - revision.unscored < 10 * WARM_UP:
            yield f"{revision.gate} has too few scored calls yet to show any but a large drop."


def _advice(current: list[RevisionDrift]) -> str:
    if not any(revision.mean is not None for revision in current):
        return "There are no scored calls to watch; check the store, the gate's name and --since."
    alarmed = [revision for revision in current if revision.alarms]
    if not alarmed:
        calls = counted(sum(revision.calls for revision in current), "call")
        return f"No drift in the last {calls}; there is nothing to do."
    alarms = alarmed[0].alarms
    first = next((alarm for alarm in alarms if alarm.criterion), alarms[0])
    what = f"{clip(first.criterion)} slipped first" if first.criterion else "the score slipped"
    return (
        f"Alarm on {clip(alarmed[0].gate)}: {what}, from {first.before:.2f} to {first.after:.2f}; "
        f"find what changed around {first.began:%Y-%m-%d %H:%M} UTC."
    )
