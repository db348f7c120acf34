"""Figures for plotly.js, as plain data. Colours name variables of the style sheet."""

import html
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import cycle, groupby, pairwise
from typing import Any, NamedTuple, TypeAlias, get_args

from .._base.errors import counted
from .._gating.decision import ActionName
from ..analysis import Agreement
from ..analysis._drops import Alarm
from ..store._queries.audits import Rulings
from ..store._queries.deployments import Revision, routing
from ..store._queries.figures import BackfillPoint, CallGroup, ScoreGroup, Timeline
from ..store._queries.filters import BINS
from ._visit import Visit, query_string

Figure: TypeAlias = dict[str, Any]

_MAX_LABEL_LENGTH = 32
_MAX_CAPTIONS = 8
_LEFT_MARGIN = 58  # The same for all charts over time, so that their dates line up.
_CROWDED = 0.2  # Captions closer than this share of the axis alternate between two rows.
_EPOCH = datetime.fromtimestamp(0, UTC)
_BACKFILL_COLOURS = ("--backfill", "--backfill-2", "--backfill-3", "--backfill-4")
_WHEN = "%{x|%e %b %Y, %H:%M}<extra></extra>"
_WIDTH = 1 / BINS
_VETOED_BIN = -4  # To the left of the scores.


class CallLinks(NamedTuple):
    """Makes the addresses that a chart's points open.

    A trace's `meta` is an address, and each point's `customdata` the parameters to add to it.
    """

    visit: Visit
    scope: Mapping[str, Any]

    def to(self, path: str = "/decisions", **filters: Any) -> str:
        """The list of the deployment's calls, or tickets, that pass these filters."""
        return self.visit.link(path, **{**self.scope, **filters})


class Incident(NamedTuple):
    """Drift alarms that overlap in time, and have either all ended or not.

    Attributes:
        kind: `score` if scores fell, `reviews` if reviewers approved less, and `unscored` if more
            calls could not be scored.
        alarms: In the order in which they began.
    """

    kind: str
    alarms: list[Alarm]

    @property
    def began(self) -> datetime:
        """When the first of its alarms began."""
        return self.alarms[0].began

    @property
    def ended(self) -> datetime | None:
        """When the last of its alarms ended, or `None` while they last."""
        return max((alarm.ended for alarm in self.alarms if alarm.ended), default=None)


def label(text: str) -> str:
    """A user's text, short and escaped: plotly.js reads tags and `%{templates}` in any label."""
    short = text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: _MAX_LABEL_LENGTH - 1]}…"
    return html.escape(short, quote=False).replace("%", "&#37;")


def _plotly_time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S.%f}"[:-3]


def _vertical_line(x: Any, colour: str = "--muted") -> Figure:
    style = {"color": colour, "width": 1.5, "dash": "dash"}
    return {"type": "line", "yref": "paper", "x0": x, "x1": x, "y0": 0, "y1": 1, "line": style}


def _shaded_area(start: Any, end: Any, colour: str, opacity: float) -> Figure:
    area = {"type": "rect", "yref": "paper", "x0": start, "x1": end, "y0": 0, "y1": 1}
    return area | {"fillcolor": colour, "opacity": opacity, "line": {"width": 0}, "layer": "below"}


def _caption(x: Any, text: str, row: int = 0) -> Figure:
    place = {"yref": "paper", "y": 1, "yanchor": "bottom", "yshift": 15 * row}
    return {"x": x, "text": text, "showarrow": False, **place}


class Mark(NamedTuple):
    """Something that happened. `text` is already escaped."""

    at: datetime
    text: str
    colour: str = "--muted"


def new_revisions(revisions: Iterable[Revision]) -> list[Mark]:
    """Where the gate first used each revision."""
    return [Mark(each.policies[0].since, label(each.label)) for each in revisions if each.policies]


def policy_changes(revisions: Iterable[Revision]) -> Iterator[Mark]:
    """Where the gate began to act differently on the same scores."""
    policies = sorted((p for each in revisions for p in each.policies), key=lambda p: p.since)
    for old, new in pairwise(policies):
        if routing(old.description) != routing(new.description):
            yield Mark(new.since, "New policy")


def drops(incidents: Iterable[Incident]) -> Iterator[Mark]:
    """Where scores began to fall or errors to rise, and where they recovered."""
    for incident in incidents:
        text = "Errors" if incident.kind == "unscored" else "Drop"
        yield Mark(incident.began, text, "--reject" if incident.ended is None else "--muted")
        if incident.ended is not None:
            yield Mark(incident.ended, "Recovered", "--accept")


def _time_layout(timeline: Timeline, marks: Iterable[Mark]) -> Figure:
    """An axis over the whole period, with or without calls, and the marks that fall in it."""
    start = timeline.start - (timeline.start - _EPOCH) % timeline.step
    end = timeline.until + (_EPOCH - timeline.until) % timeline.step
    shown = sorted(mark for mark in marks if timeline.since <= mark.at < timeline.until)
    shapes = [_vertical_line(_plotly_time(mark.at), mark.colour) for mark in shown]
    if timeline.since > timeline.start:
        shapes.append(
            _shaded_area(_plotly_time(start), _plotly_time(timeline.since), "--unscored", 0.18)
        )
        shown.insert(0, Mark(start + (timeline.since - start) / 2, "Pruned"))
    captions, row, previous = [], 0, None
    for mark in shown[-_MAX_CAPTIONS:]:
        row = 1 - row if previous and mark.at - previous < (end - start) * _CROWDED else 0
        # Near an end of the axis, a centred caption would be cut off.
        share = (mark.at - start) / (end - start)
        anchor = "left" if share < 1 / 3 else "right" if share > 2 / 3 else "center"
        captions.append(_caption(_plotly_time(mark.at), mark.text, row) | {"xanchor": anchor})
        previous = mark.at
    return {
        "xaxis": {
            "type": "date",
            "range": [_plotly_time(start), _plotly_time(end)],
            "showgrid": False,
        },
        "margin": {"t": 38 if any(each["yshift"] for each in captions) else 24, "l": _LEFT_MARGIN},
        "shapes": shapes,
        "annotations": captions,
    }


class _Mean(NamedTuple):
    revision: int
    slot: datetime
    calls: int
    value: float


def scores_over_time(
    timeline: Timeline,
    groups: Sequence[CallGroup],
    backfilled: Sequence[BackfillPoint],
    rulings: Sequence[Rulings],
    revisions: Mapping[int, Revision],
    links: CallLinks,
    marks: Sequence[Mark],
) -> Figure:
    """Means and audits above. Below, on an axis of their own, unscored and vetoed calls."""
    lines = _Lines(timeline, revisions)
    first = _means((g for g in groups if g.first_scored), lambda g: g.first_score)
    data = [lines.live("First attempt", first, "--brand", links.to(scored=True, attempt="first"))]
    if any(group.retried for group in groups):
        final = _means((g for g in groups if g.scored), lambda g: g.score)
        data.append(lines.live("After retries", final, "--accept", links.to(scored=True)))
    by_revision = groupby(backfilled, lambda point: point.revision)
    unscored, vetoed = (g for g in groups if not g.scored), (g for g in groups if g.vetoed)
    apart = [
        ("Not fully scored", "--unscored", links.to(only="unscored"), _by_slot(unscored)),
        ("Vetoed", "--vetoed", links.to(only="vetoed"), _by_slot(vetoed)),
    ]
    for (id, grouped), colour in zip(by_revision, cycle(_BACKFILL_COLOURS)):
        points, others = list(grouped), sum(mean.calls for mean in first if mean.revision != id)
        data += lines.backfilled(points, colour, links.to(backfill=id, scored=True), others)
        vetoes = Counter({point.slot: point.vetoed for point in points if point.vetoed})
        link = links.to(backfill=id, scored=True, only="vetoed")
        apart.append((f"{label(revisions[id].label)} would have vetoed", colour, link, vetoes))
    if audits := [slot for slot in rulings if slot.kind == "audit"]:
        link = links.to("/inbox", status="resolved", kind="audit", only="accept", by="call")
        data.append(lines.audits(audits, link))
    layout = _time_layout(timeline, marks)
    layout["yaxis"] = {"range": [-0.04, 1.04], "dtick": 0.25, "tickformat": ".2f"}
    if apart := [each for each in apart if each[-1]]:
        for place, (name, colour, link, calls) in enumerate(apart):
            bars = _bars(timeline, name, calls, colour, link, place, len(apart))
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

    def audits(self, slots: list[Rulings], link: str) -> Figure:
        """The share of audited calls that reviewers approved."""
        shares = [
            _Mean(0, each.slot, each.reviewed, each.approved / each.reviewed) for each in slots
        ]
        name, point = "Audits that reviewers approved", partial(self._slot_point, "audit")
        line = self._line(name, shares, "--escalate", link, point)
        line["line"] |= {"dash": "dash", "width": 1.5}
        return line | {"hovertemplate": f"Reviewers approved %{{y:.0%}} of %{{text}}<br>{_WHEN}"}

    def backfilled(
        self, points: list[BackfillPoint], colour: str, link: str, live_calls: int
    ) -> Iterator[Figure]:
        """The new scores and, unless they cover every call, the old scores of the same calls."""
        version = label(self.revisions[points[0].revision].label)
        new = [_Mean(p.revision, p.slot, p.calls, p.mean) for p in points]
        series = [(f"Backfilled with {version}", new, "dot", "diamond-open")]
        if sum(point.calls for point in points) < live_calls:
            old = [
                _Mean(p.revision, p.slot, p.calls, p.live_mean)
                for p in points
                if p.live_mean is not None
            ]
            series.append((f"The same calls before {version}", old, "solid", "circle"))
        for name, means, dash, symbol in series:
            line = self._line(name, means, colour, link, partial(self._slot_point, "call"))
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
                rows.append((_plotly_time(at), round(mean.value, 3), text, filters))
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

    def _slot_point(self, noun: str, mean: _Mean) -> tuple[datetime, str, str]:
        since, until = self.timeline.bounds(mean.slot)
        filters = query_string(since=since, until=until)
        return since + (until - since) / 2, counted(mean.calls, noun), filters


def actions_over_time(
    timeline: Timeline, groups: Sequence[CallGroup], marks: Sequence[Mark], links: CallLinks
) -> Figure:
    """Each action's share of the calls."""
    totals, data = _by_slot(groups), []
    for action in get_args(ActionName):
        if calls := _by_slot(group for group in groups if group.action == action):
            shares = {slot: round(count / totals[slot], 4) for slot, count in calls.items()}
            name = action.capitalize()
            bars = _bars(timeline, name, shares, f"--{action}", links.to(only=action))
            bars["hovertext"] = [f"{calls[s]:,} of {counted(totals[s], 'call')}" for s in calls]
            bars["hovertemplate"] = f"{name} %{{y:.1%}}: %{{hovertext}}<br>{_WHEN}"
            data.append(bars)
    layout = _time_layout(timeline, marks)
    layout["yaxis"] = {"range": [0, 1], "dtick": 0.25, "tickformat": ".0%"}
    return {"data": data, "layout": layout | {"barmode": "stack"}}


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
        "x": [_plotly_time(slot) for slot in heights],
        "y": list(heights.values()),
        "offset": slot_width * 0.1 + place * width,
        "width": width,
        "marker": {"color": colour},
        "meta": link,
        "customdata": [query_string(since=a, until=b) for a, b in map(timeline.bounds, heights)],
    }


def distribution(
    timeline: Timeline,
    groups: Sequence[ScoreGroup],
    revision: Revision,
    latest_policy: int,
    links: CallLinks,
) -> Figure:
    """How a revision's scores are spread, by what the gate did. Vetoed calls are drawn apart."""
    total = sum(group.calls for group in groups)
    bands = {policy.id: policy.description["bands"] for policy in revision.policies}
    latest = bands[latest_policy]
    earlier = [bands[group.policy] for group in groups if bands[group.policy] != latest]
    scope: dict[str, Any] = {
        "since": timeline.since,
        "until": timeline.until,
        "revision": revision.id,
    }
    scope |= {"scored": True}
    data = []
    if vetoed := [group for group in groups if group.vetoes]:
        names = ", ".join(dict.fromkeys(name for group in vetoed for name in group.vetoes))
        link = links.to(**scope)
        together = [group._replace(bin=_VETOED_BIN) for group in vetoed]
        bar = _score_bars(f"Vetoed by {label(names)}", together, total, "--vetoed", link)
        hover = "%{hovertext} (%{y:.1%}), whatever their score<extra></extra>"
        data.append(bar | {"customdata": [query_string(vetoed=True)], "hovertemplate": hover})
    for action in reversed(get_args(ActionName)):
        if own := [group for group in groups if group.action == action and not group.vetoes]:
            floors = [band["floor"] for band in latest if band["action"] == action]
            start = f" from {floors[0]:g}" if len(floors) == 1 and not earlier else ""
            link = links.to(only=action, vetoed=False, **scope)
            data.append(_score_bars(action.capitalize() + start, own, total, f"--{action}", link))
    layout = {
        "barmode": "stack",
        "xaxis": _score_axis(has_vetoed=bool(vetoed)),
        "yaxis": {"tickformat": ".0%", "rangemode": "nonnegative"},
        # Shading by the latest bands would put earlier calls on the colour of another action.
        **(_moved_floors(latest, earlier) if earlier else _shaded_bands(latest)),
    }
    return {"data": data, "layout": layout}


def _score_axis(*, has_vetoed: bool) -> Figure:
    ticks = {step / 5: f"{step / 5:g}" for step in range(6)}
    if has_vetoed:
        ticks[(_VETOED_BIN + 0.5) * _WIDTH] = "Vetoed"
    span = [(_VETOED_BIN - 1) * _WIDTH if has_vetoed else 0, 1 + _WIDTH]
    return {"range": span, "tickvals": [*ticks], "ticktext": [*ticks.values()], "showgrid": False}


def _score_bars(
    name: str, groups: Iterable[ScoreGroup], total: int, colour: str, link: str
) -> Figure:
    bins: Counter[int] = Counter()
    for group in groups:
        bins[group.bin] += group.calls
    return {
        "type": "bar",
        "name": name,
        "x": [bin / BINS for bin in bins],
        "y": [round(calls / total, 4) for calls in bins.values()],
        "offset": _WIDTH * 0.08,
        "width": _WIDTH * 0.84,
        "marker": {"color": colour},
        "hovertext": [counted(calls, "call") for calls in bins.values()],
        "hovertemplate": "%{hovertext} (%{y:.1%}), from %{x:.2f}<extra></extra>",
        "meta": link,
        "customdata": [query_string(bin=bin) for bin in bins],
    }


def _shaded_bands(bands: list[dict[str, Any]]) -> Figure:
    tops = [1 + _WIDTH, *(band["floor"] for band in bands)]
    pairs = zip(bands, tops, strict=False)
    return {"shapes": [_shaded_area(b["floor"], top, f"--{b['action']}", 0.1) for b, top in pairs]}


def _moved_floors(latest: list[dict[str, Any]], earlier: list[list[dict[str, Any]]]) -> Figure:
    texts = {band["floor"]: "was" for bands in earlier for band in bands}
    texts |= {band["floor"]: "now" for band in latest}
    floors = sorted(floor for floor in texts if floor)
    return {
        "shapes": [_vertical_line(floor) for floor in floors],
        "annotations": [_caption(f, f"{texts[f]} {f:g}", i % 2) for i, f in enumerate(floors)],
        "margin": {"t": 38},
    }


def _dots(found: Agreement) -> dict[tuple[float, float], list[str]]:
    """The ids of the reviews that are drawn at each place: the reviewer's and machine's score."""
    dots = defaultdict(list)
    for point in found.points:
        dots[round(point.human, 2), round(point.machine, 2)].append(str(point.id))
    return dots


def _name(place: tuple[float, float]) -> str:
    return f"{place[0]:g},{place[1]:g}"


def reviews_at(found: Agreement, dot: str) -> list[str]:
    """The ids of the reviews behind the dot that a link names."""
    return next((ids for place, ids in _dots(found).items() if _name(place) == dot), [])


def agreement(found: Agreement, link: str) -> Figure:
    """Each review as a dot. Dots that coincide become one larger dot."""
    counts = {place: len(ids) for place, ids in _dots(found).items()}
    largest = max(*counts.values(), 4)
    dots = {
        "x": [human for human, _ in counts],
        "y": [machine for _, machine in counts],
        "text": list(counts.values()),
        "meta": link,
        "customdata": [query_string(dot=_name(place)) for place in counts],
        "mode": "markers",
        "marker": {
            "color": "--brand",
            "opacity": 0.6,
            "size": [round(6 + 18 * (count / largest) ** 0.5) for count in counts.values()],
        },
        "hovertemplate": "Reviewer %{x}, machine %{y}<br>Reviews: %{text}<extra></extra>",
    }
    low, high = found.scale
    margin = (high - low) * 0.08
    axis = {"range": [low - margin, high + margin], "tick0": low, "dtick": (high - low) / 4}
    diagonal = {"type": "line", "x0": low, "y0": low, "x1": high, "y1": high, "layer": "below"}
    style = {"color": "--muted", "width": 1, "dash": "dash"}
    layout = {
        "xaxis": {"title": {"text": "Reviewer"}, **(axis if found.shared else {})},
        "yaxis": {"title": {"text": "Machine"}, **axis},
        "shapes": [diagonal | {"line": style}] if found.shared else [],
    }
    return {"data": [dots], "layout": layout}
