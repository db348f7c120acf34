"""Scores and actions over time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import cycle, groupby
from typing import Any, NamedTuple, get_args

from ..._base import counted
from ..._gating import ActionName
from ...store._browsing import BackfillPoint, CallGroup, Revision, Timeline
from .._alarms import Incident
from .._visit import query_string
from .parts import CallLinks, Figure, label, time_of
from .time_axis import drops, new_revisions, policy_changes, time_layout

_BACKFILL_COLOURS = ("--backfill", "--backfill-2", "--backfill-3", "--backfill-4")
_WHEN = "%{x|%e %b %Y, %H:%M}<extra></extra>"


class _Mean(NamedTuple):
    revision: int
    slot: datetime
    calls: int
    value: float


def scores_over_time(
    timeline: Timeline,
    groups: Sequence[CallGroup],
    backfilled: Sequence[BackfillPoint],
    revisions: Mapping[int, Revision],
    incidents: Sequence[Incident],
    links: CallLinks,
) -> Figure:
    """Mean scores above. Below, on an axis of their own, the calls that a mean says nothing of."""
    lines = _Lines(timeline, revisions)
    first = _means((g for g in groups if g.first_scored), lambda g: g.first_score)
    data = [lines.live("First attempt", first, "--brand", links.to(scored=True, attempt="first"))]
    if any(group.retried for group in groups):
        final = _means((g for g in groups if g.scored), lambda g: g.score)
        data.append(lines.live("After retries", final, "--accept", links.to(scored=True)))
    by_revision = groupby(backfilled, lambda point: point.revision)
    for (id, points), colour in zip(by_revision, cycle(_BACKFILL_COLOURS)):
        link = links.to(backfill=id, scored=True, attempt="first")
        others = sum(mean.calls for mean in first if mean.revision != id)
        data += lines.backfilled(list(points), colour, link, others)
    marks = [*policy_changes(timeline, revisions.values()), *drops(incidents)]
    layout = time_layout(timeline, [*new_revisions(revisions.values()), *marks])
    layout["yaxis"] = {"range": [-0.04, 1.04], "dtick": 0.25, "tickformat": ".2f"}
    apart = [
        ("Not fully scored", "unscored", _by_slot(g for g in groups if not g.scored)),
        ("Vetoed", "vetoed", _by_slot(g for g in groups if g.vetoed)),
    ]
    if apart := [each for each in apart if each[2]]:
        for place, (name, only, calls) in enumerate(apart):
            bars = _bars(timeline, name, calls, f"--{only}", links.to(only=only), place, len(apart))
            data.append(bars | {"yaxis": "y2", "hovertemplate": f"{name}: %{{y:,}}<br>{_WHEN}"})
        _add_lower_axis(layout, max(max(calls.values()) for *_, calls in apart))
    return {"data": data, "layout": layout}


def _add_lower_axis(layout: Figure, most: int) -> None:
    layout["xaxis"]["anchor"] = "y2"
    layout["yaxis"]["domain"] = [0.22, 1]
    ticks = {"tickvals": [most], "ticktext": [counted(most, "call")]}
    layout["yaxis2"] = {"domain": [0, 0.12], "showgrid": False, **ticks}
    layout["barmode"] = "overlay"


def _means(groups: Iterable[CallGroup], score: Callable[[CallGroup], float]) -> list[_Mean]:
    alike = defaultdict(list)
    for group in groups:
        alike[group.revision, group.slot].append(group)
    return [
        _Mean(*key, calls := sum(g.calls for g in found), sum(map(score, found)) / calls)
        for key, found in sorted(alike.items())
    ]


def _by_slot(groups: Iterable[CallGroup]) -> Counter[datetime]:
    calls: Counter[datetime] = Counter()
    for group in groups:
        calls[group.slot] += group.calls
    return calls


class _Lines(NamedTuple):
    timeline: Timeline
    revisions: Mapping[int, Revision]

    def live(self, name: str, means: list[_Mean], colour: str, link: str) -> Figure:
        return self._line(name, means, colour, link, self._live_point)

    def backfilled(
        self, points: list[BackfillPoint], colour: str, link: str, live_calls: int
    ) -> Iterator[Figure]:
        """The new scores and, unless they cover every call, the old scores of the same calls."""
        version = label(self.revisions[points[0].revision].label)
        new = [_Mean(p.revision, p.slot, p.calls, p.mean) for p in points]
        series = [(f"Backfilled with {version}", new, "dot", "diamond-open")]
        if sum(point.calls for point in points) < live_calls:
            old = [_Mean(p.revision, p.slot, p.calls, p.live_mean) for p in points]
            series.append((f"The same calls before {version}", old, "solid", "circle"))
        for name, means, dash, symbol in series:
            line = self._line(name, means, colour, link, self._backfilled_point)
            line["line"] |= {"dash": dash, "width": 1.5}
            line["marker"] |= {"symbol": symbol, "size": 7 if dash == "dot" else 4}
            yield line | {"hovertemplate": f"{name}: {line['hovertemplate']}"}

    def _line(
        self,
        name: str,
        means: list[_Mean],
        colour: str,
        link: str,
        point: Callable[[_Mean], tuple[datetime, str, str]],
    ) -> Figure:
        rows: list[tuple[Any, ...]] = []
        for run in self._unbroken(means):
            for mean in run:
                at, text, filters = point(mean)
                rows.append((time_of(at), round(mean.value, 3), text, filters))
            rows.append((None, None, "", ""))
        x, y, texts, customdata = zip(*rows, strict=True) if rows else [()] * 4
        return {
            "name": name,
            "x": x,
            "y": y,
            "text": texts,
            "meta": link,
            "customdata": customdata,
            "mode": "lines+markers",
            "line": {"color": colour, "width": 2},
            "marker": {"color": colour, "size": 6},
            "hovertemplate": f"%{{y:.2f}} over %{{text}}<br>{_WHEN}",
        }

    def _unbroken(self, means: list[_Mean]) -> Iterator[list[_Mean]]:
        """A line breaks at a slot with no calls, and between revisions, which score differently."""
        step = self.timeline.step
        for _, run in groupby(enumerate(means), lambda m: (m[1].revision, m[1].slot - m[0] * step)):
            yield [mean for _, mean in run]

    def _live_point(self, mean: _Mean) -> tuple[datetime, str, str]:
        revision = self.revisions[mean.revision]
        since, until = self.timeline.bounds(mean.slot)
        start = min(max(since, revision.policies[0].since), until)
        text = f"{counted(mean.calls, 'call')}, by {label(revision.label)}"
        filters = query_string(since=since, until=until, revision=revision.id)
        return start + (until - start) / 2, text, filters

    def _backfilled_point(self, mean: _Mean) -> tuple[datetime, str, str]:
        since, until = self.timeline.bounds(mean.slot)
        filters = query_string(since=since, until=until)
        return since + (until - since) / 2, counted(mean.calls, "call"), filters


def actions_over_time(
    timeline: Timeline,
    groups: Sequence[CallGroup],
    revisions: Mapping[int, Revision],
    links: CallLinks,
) -> dict[bool, Figure]:
    """Each action's share of the live calls (under `False`) and of the shadow calls (`True`)."""
    figures = {}
    for shadow in sorted({group.shadow for group in groups}):
        own = [group for group in groups if group.shadow == shadow]
        totals, data = _by_slot(own), []
        for action in get_args(ActionName):
            if calls := _by_slot(group for group in own if group.action == action):
                shares = {slot: round(count / totals[slot], 4) for slot, count in calls.items()}
                name, link = action.capitalize(), links.to(only=action, shadow=shadow)
                bars = _bars(timeline, name, shares, f"--{action}", link)
                bars["hovertext"] = [f"{calls[s]:,} of {counted(totals[s], 'call')}" for s in calls]
                bars["hovertemplate"] = f"{name} %{{y:.1%}}: %{{hovertext}}<br>{_WHEN}"
                data.append(bars)
        layout = time_layout(timeline, policy_changes(timeline, revisions.values()))
        layout["yaxis"] = {"range": [0, 1], "dtick": 0.25, "tickformat": ".0%"}
        figures[shadow] = {"data": data, "layout": layout | {"barmode": "stack"}}
    return figures


def _bars(
    timeline: Timeline,
    name: str,
    heights: Mapping[datetime, float],
    colour: str,
    link: str,
    place: int = 0,
    side_by_side: int = 1,
) -> Figure:
    slot_width = timeline.step / timedelta(milliseconds=1)
    width = slot_width * 0.8 / side_by_side
    return {
        "type": "bar",
        "name": name,
        "x": [time_of(slot) for slot in heights],
        "y": list(heights.values()),
        "offset": slot_width * 0.1 + place * width,
        "width": width,
        "marker": {"color": colour},
        "meta": link,
        "customdata": [query_string(since=a, until=b) for a, b in map(timeline.bounds, heights)],
    }
