"""The axis of the charts over time, with marks for what changed along it."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from ...store._browsing import Revision, Timeline
from .._alarms import Incident
from .parts import Figure, caption, label, shaded, time_of, upright_line

_MOST_CAPTIONS = 8
_LEFT_MARGIN = 58  # The same for all charts over time, so that their dates line up.
_CROWDED = 0.2  # Captions closer than this share of the axis take turns in two rows.
_EPOCH = datetime.fromtimestamp(0, UTC)


class Mark(NamedTuple):
    """Something that happened. `text` is already escaped."""

    at: datetime
    text: str
    colour: str = "--muted"


def new_revisions(revisions: Iterable[Revision]) -> list[Mark]:
    """Where the gate first used each revision."""
    return [Mark(each.policies[0].since, label(each.label)) for each in revisions if each.policies]


def policy_changes(timeline: Timeline, revisions: Iterable[Revision]) -> Iterator[Mark]:
    """Where the gate began to act differently on the same scores, or to act at all."""
    policies = sorted((p for each in revisions for p in each.policies), key=lambda p: p.since)
    for old, new in pairwise(policies):
        if old.routing != new.routing:
            yield Mark(new.since, "New policy")
    yield from (Mark(at, "Went live") for at in timeline.went_live)


def drops(incidents: Iterable[Incident]) -> Iterator[Mark]:
    """Where scores began to fall or errors to rise, and where they recovered."""
    for incident in incidents:
        text = "Errors" if incident.is_outage else "Drop"
        yield Mark(incident.began, text, "--reject" if incident.ended is None else "--muted")
        if incident.ended is not None:
            yield Mark(incident.ended, "Recovered", "--accept")


def time_layout(timeline: Timeline, marks: Iterable[Mark]) -> Figure:
    """An axis over the whole period, with or without calls, and the marks that fall in it."""
    start = timeline.start - (timeline.start - _EPOCH) % timeline.step
    end = timeline.until + (_EPOCH - timeline.until) % timeline.step
    shown = sorted(mark for mark in marks if timeline.since <= mark.at < timeline.until)
    shapes = [upright_line(time_of(mark.at), mark.colour) for mark in shown]
    if timeline.since > timeline.start:
        shapes.append(shaded(time_of(start), time_of(timeline.since), "--unscored", 0.18))
        shown.insert(0, Mark(start + (timeline.since - start) / 2, "Pruned"))
    captions, row, previous = [], 0, None
    for mark in shown[-_MOST_CAPTIONS:]:
        row = 1 - row if previous and mark.at - previous < (end - start) * _CROWDED else 0
        captions.append(caption(time_of(mark.at), mark.text, row))
        previous = mark.at
    return {
        "xaxis": {"type": "date", "range": [time_of(start), time_of(end)], "showgrid": False},
        "margin": {"t": 38 if any(each["yshift"] for each in captions) else 24, "l": _LEFT_MARGIN},
        "shapes": shapes,
        "annotations": captions,
    }
