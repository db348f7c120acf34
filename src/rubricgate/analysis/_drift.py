"""`drift`: has quality slipped in production, and where first?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from .._base.errors import counted, require_fraction
from ._batches import require_count
from ._drops import WARM_UP, Alarm, ReadCalls, find_alarms, find_review_alarms, time_of
from ._estimates import Tally
from ._results import CommandResult, clip, figure, percent, table

if TYPE_CHECKING:
    from ..store import Store
    from ..store._queries.series import Observation, Series
    from ..store._queries.streams import Stream

_WINDOW = 5000
_LOOK_BACK = timedelta(days=30)
_POINTS_AN_HOUR = 20
_SERIES = {"score": "score", "unscored": "unscored share", "reviews": "approved audits"}
_RETIRED_AFTER = 500
"""A revision that has had none of this many calls of its gate is no longer in use."""


@dataclass(frozen=True, kw_only=True)
class RevisionDrift:
    """One gate at one stage and in one mode, under one revision.

    Attributes:
        revision: The store's id for the rubric's name, version and fingerprint.
        current: It is still in use.
        calls: How many calls were watched. `unscored` of them could not be scored.
        alarms: The latest drop of each series that is still low, in the order raised.
        recovered: The drops that have ended, in the order raised.
    """

    gate: str
    stage: str
    mode: str
    revision: int
    rubric: str
    version: int | str
    fingerprint: str
    current: bool
    calls: int
    unscored: int
    mean: float | None
    alarms: tuple[Alarm, ...]
    recovered: tuple[Alarm, ...]


@dataclass(frozen=True, kw_only=True)
class Drift(CommandResult):
    """What `drift` found. `alarm` is whether a revision in use has a drop that has not ended."""

    alarm: bool
    revisions: tuple[RevisionDrift, ...]
    warnings: tuple[str, ...]
    advice: str

    def _sections(self) -> Iterator[str]:
        watched = [
            [r.gate, _label(r), f"{r.calls:,}", f"{r.unscored:,}", figure(r.mean), len(r.alarms)]
            for r in self.revisions
        ]
        changes = [
            [
                alarm.criterion or _SERIES[alarm.kind],
                revision.gate,
                _label(revision),
                f"{alarm.began:%Y-%m-%d %H:%M}",
                figure(alarm.before),
                figure(alarm.after - alarm.before, alarm.interval, signed=True),
                "ongoing" if alarm.ended is None else f"recovered {alarm.ended:%Y-%m-%d %H:%M}",
                alarm.began_id,
            ]
            for revision in self.revisions
            for alarm in (*revision.alarms, *revision.recovered[-10:])
        ]
        header = ["slipped", "gate", "revision", "since (UTC)", "before", "change [95%]"]
        yield table(["gate", "revision", "calls", "unscored", "mean", "alarms"], watched)
        yield table([*header, "now", "first call"], changes)


def _label(revision: RevisionDrift) -> str:
    notes = "".join(f" {n}" for n in (revision.stage, revision.mode) if n not in ("output", "live"))
    age = "" if revision.current else " (old)"
    return f"v{revision.version} {revision.fingerprint[:8]}{notes}{age}"


def drift(
    store: "Store",
    *,
    gate: str | None = None,
    stage: str | None = None,
    mode: str | None = None,
    revision: int | None = None,
    since: datetime | None = None,
    window: int = _WINDOW,
    floor: float | None = None,
) -> Drift:
    """Look for a drop in the scores of first attempts, or in the audits that reviewers approve.

    A vetoed attempt scores 0, and a rise in the share that has no score is an alarm too.

    Each revision's latest calls are compared with the gate's earlier calls under the same
    definition, whatever its version. Looking often adds no false alarms.

    Args:
        store: Holds the calls.
        gate: Watch only the gate of this name.
        stage: Watch only this stage.
        mode: Watch only `live`, `shadow` or `replayed` calls. By default, the first two.
        revision: Watch only the revision with this id, as an earlier result gave it.
        since: Forget the calls before this time, which makes the level since then the usual one.
        window: How many of each revision's latest calls to watch.
        floor: The mean score to expect, in place of that of the earlier calls.

    Returns:
        Each revision's alarms and recoveries.

    Raises:
        ValueError: If `window` is not a positive whole number, or `floor` is not from 0 to 1.
    """
    require_count("window", window)
    if floor is not None:
        require_fraction("floor", floor)
    streams = select_streams(store, gate, stage, mode, since)
    return drift_of(store, streams, since, window, floor, revision)


def select_streams(
    store: "Store", gate: str | None, stage: str | None, mode: str | None, since: datetime | None
) -> list["Stream"]:
    """Replayed calls count only if they are asked for, or if there are no others."""
    from ..store._queries.deployments import deployments
    from ..store._queries.streams import streams

    found = deployments(store, gate, stage, mode)
    return streams(store, [each for each in found if each.mode != "replayed"] or found, since)


def drift_of(
    store: "Store",
    found: list["Stream"],
    since: datetime | None,
    window: int = _WINDOW,
    floor: float | None = None,
    only: int | None = None,
) -> Drift:
    """`drift`, on streams that `report` has listed already."""
    revisions = tuple(
        _revision(store, stream, since, window, floor, _is_current(store, stream, found))
        for stream in found
        if only in (None, stream.revision)
    )
    current = [revision for revision in revisions if revision.current]
    return Drift(
        alarm=any(revision.alarms for revision in current),
        revisions=revisions,
        warnings=tuple(_warnings(current, floor)),
        advice=_advice(current),
    )


def _is_current(store: "Store", stream: "Stream", found: Sequence["Stream"]) -> bool:
    """Two revisions are both in use during a roll-out, and the older alone after a roll-back."""
    from ..store._queries.streams import calls_after

    others = (other for other in found if other.deployment == stream.deployment)
    if any(other.first_at > stream.last_at for other in others):
        return False
    return calls_after(store, stream, _RETIRED_AFTER) < _RETIRED_AFTER


def _revision(
    store: "Store",
    stream: "Stream",
    since: datetime | None,
    window: int,
    floor: float | None,
    current: bool,
) -> RevisionDrift:
    calls, earlier, read = _series(store, "calls", stream, since, window)
    found = find_alarms(stream.criteria, calls, earlier, floor, read)
    if len(calls) == window:
        found = [*_past_alarms(store, stream, calls[0], earlier, floor, found), *found]
    found += find_review_alarms(*_series(store, "rulings", stream, since, window))
    scores = Tally.of([call.score for call in calls if call.score is not None])
    return RevisionDrift(
        **stream.deployment._asdict(),
        revision=stream.revision,
        rubric=stream.rubric,
        version=stream.version,
        fingerprint=stream.fingerprint,
        current=current,
        calls=len(calls),
        unscored=len(calls) - scores.count,
        mean=scores.mean,
        alarms=tuple(alarm for alarm in found if alarm.ended is None),
        recovered=tuple(alarm for alarm in found if alarm.ended is not None),
    )


def _series(
    store: "Store", series: "Series", stream: "Stream", since: datetime | None, window: int
) -> tuple[Sequence["Observation"], Sequence["Observation"], ReadCalls]:
    """The calls to watch, the earlier ones that show what is usual, and a way to read more."""
    from ..store._queries.streams import SeriesHistory, latest

    calls, past = latest(store, series, stream, window), SeriesHistory(store, series, stream, since)
    # The first calls, not the ones just before: a lasting drop must not become the usual level.
    return calls, past.first(window, (calls[0].at, calls[0].id)) if calls else [], past.last


def _past_alarms(
    store: "Store",
    stream: "Stream",
    first_watched: "Observation",
    earlier: Sequence["Observation"],
    floor: float | None,
    known: Sequence[Alarm],
) -> Iterator[Alarm]:
    """The drops that ended before the watched calls, which on a busy gate cover little time.

    Each hour is replaced by a few passes and fails with its mean, which are never stronger evidence
    than its real calls. Copies of the mean itself would count one hour's luck many times over.
    """
    from ..store._queries.series import Observation
    from ..store._queries.streams import first_id_from, hours

    points, remainder = [], 0.0
    for hour in hours(store, stream, stream.last_at - _LOOK_BACK):
        count = min(hour.calls, _POINTS_AN_HOUR)
        scored = round(count * hour.scored / hour.calls)
        mean = min(max(hour.total / (hour.scored or 1), 0), 1)
        outcomes = [Observation(hour.at, "", score, ()) for score in (0.0, 1.0)]
        for _ in range(scored):
            passed = remainder + mean >= 0.5
            remainder += mean - passed
            points.append(outcomes[passed])
        points += [Observation(hour.at, "", None, ())] * (count - scored)
    for alarm in find_alarms([], points, earlier, floor):
        others = [each for each in known if (each.kind == "unscored") == (alarm.kind == "unscored")]
        if alarm.ended is None or alarm.began >= time_of(first_watched):
            continue
        if all(alarm.ended < each.began for each in others):
            moments = alarm.at, alarm.began, alarm.ended
            raised, began, ended = (first_id_from(store, stream, moment) for moment in moments)
            yield replace(
                alarm, call=0, call_id=raised, began_id=began, ended_id=ended, before_window=True
            )


def _warnings(current: list[RevisionDrift], floor: float | None) -> Iterator[str]:
    for revision in current:
        if revision.unscored:
            yield f"{counted(revision.unscored, 'call')} of {revision.gate} had no complete score."
        if floor is None and revision.calls - revision.unscored < 10 * WARM_UP:
            yield f"{revision.gate} has too few scored calls yet to show any but a large drop."


def _advice(current: list[RevisionDrift]) -> str:
    if alarmed := [revision for revision in current if revision.alarms]:
        return " ".join(map(_explain, alarmed))
    if not any(revision.mean is not None for revision in current):
        return "There are no scored calls to watch; check the store, the gate's name and --since."
    calls = counted(sum(revision.calls for revision in current), "call")
    if ends := [alarm.ended for each in current for alarm in each.recovered if alarm.ended]:
        return (
            "No drift now. The latest drop recovered at "
            f"{max(ends):%Y-%m-%d %H:%M} UTC; there is nothing to do."
        )
    return f"No drift in the last {calls}; there is nothing to do."


def _name(revision: RevisionDrift) -> str:
    from ..store._queries.filters import Deployment

    return str(Deployment(revision.gate, revision.stage, revision.mode))


def _explain(revision: RevisionDrift) -> str:
    order = ["unscored", "criterion", "score", "reviews"]
    alarm = min(revision.alarms, key=lambda alarm: order.index(alarm.kind))
    if alarm.kind == "unscored":
        what = f"{percent(alarm.after)} of the calls could not be scored"
    elif alarm.kind == "reviews":
        what = (
            f"reviewers approve {percent(alarm.after)} of its audited answers, down from "
            f"{percent(alarm.before)}, and the scores do not show it"
        )
    else:
        what = f"{clip(alarm.criterion)} slipped first" if alarm.criterion else "the score slipped"
        what += f", from {alarm.before:.2f} to {alarm.after:.2f}"
    watched = counted(revision.calls, "call")
    place = f", before the window of {watched}" if alarm.before_window else ""
    return (
        f"Alarm on {clip(_name(revision))}: {what}; find what changed around "
        f"{alarm.began:%Y-%m-%d %H:%M} UTC (call {alarm.began_id}{place})."
    )
