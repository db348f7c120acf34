"""Figures for plotly.js, as plain data. Colours name variables of the style sheet."""

import html
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any, TypeAlias, get_args

from .._gating.actions import ActionName
from ..analysis import Agreement
from ..store._trends import BINS, Point, Revision, Trends
from ._rendering import counted

Figure: TypeAlias = dict[str, Any]

_MOST_LABELS = 8
_TIME_MARGIN = 58  # The same for both charts over time, so that their dates line up.


def scores_over_time(trends: Trends) -> Figure:
    """Mean scores above; below, on an axis of their own, the calls that have no full score."""
    live, revisions = trends.live, trends.revisions
    data = [_series("First attempt", live, revisions, lambda p: p.first_mean, "--brand")]
    if any(count.retried for count in trends.actions):
        data += [_series("After retries", live, revisions, lambda p: p.mean, "--accept")]
    for id, points in groupby(trends.backfilled, lambda point: point.revision):
        name = f"Backfilled with {_label(revisions[id].label)}"
        series = _series(name, points, revisions, lambda p: p.first_mean, "--backfill")
        series["line"] |= {"dash": "dot"}
        series["marker"] |= {"symbol": "diamond-open", "size": 7}
        data += [series]
    unscored: Counter[datetime] = Counter()
    for point in live:
        unscored[point.slot] += point.calls - point.scored
    layout: Figure = {
        "xaxis": _time_axis(trends),
        "yaxis": {"range": [-0.04, 1.04], "dtick": 0.25, "tickformat": ".2f"},
        "margin": {"t": 24, "l": _TIME_MARGIN},
        **_revision_lines(revisions.values(), min(point.slot for point in live)),
    }
    if unscored := +unscored:
        bars = _bars("Not fully scored", unscored, trends.step, "--unscored")
        data += [bars | {"yaxis": "y2", "hovertemplate": "%{y:,} not fully scored<extra></extra>"}]
        most = max(unscored.values())
        layout["xaxis"]["anchor"] = "y2"
        layout["yaxis"]["domain"] = [0.22, 1]
        layout["yaxis2"] = {
            "domain": [0, 0.12],
            "tickvals": [most],
            "ticktext": [counted(most, "call")],
            "showgrid": False,
        }
    return {"data": data, "layout": layout}


def _time_axis(trends: Trends) -> Figure:
    slots = [point.slot for point in trends.live]
    span = [_time(min(slots)), _time(max(slots) + trends.step)]
    return {"type": "date", "range": span, "showgrid": False}


def _series(
    name: str,
    points: Iterable[Point],
    revisions: Mapping[int, Revision],
    value: Callable[[Point], float | None],
    colour: str,
) -> Figure:
    """A line that breaks between revisions, whose scores cannot be compared."""
    rows: list[tuple[Any, ...]] = []
    for run in _runs(list(points)):
        label = _label(revisions[run[0].revision].label)
        rows += [(_time(point.at), _rounded(value(point)), label) for point in run]
        rows.append((None, None, ""))
    x, y, text = zip(*rows, strict=True)
    return {
        "name": name,
        "x": x,
        "y": y,
        "text": text,
        "mode": "lines+markers",
        "line": {"color": colour, "width": 2},
        "marker": {"color": colour, "size": 5},
        "hovertemplate": "%{y:.2f} by %{text}<br>%{x|%e %b %Y, %H:%M}<extra></extra>",
    }


def _runs(points: list[Point]) -> Iterator[list[Point]]:
    """Each unbroken spell of a revision. One that was rolled back to has two."""
    places = {slot: place for place, slot in enumerate(sorted({point.slot for point in points}))}
    for _, run in groupby(enumerate(points), lambda p: (p[1].revision, places[p[1].slot] - p[0])):
        yield [point for _, point in run]


def _revision_lines(revisions: Iterable[Revision], start: datetime) -> Figure:
    marks = [
        (_time(revision.live_since), _label(revision.label))
        for revision in revisions
        if revision.live_since and revision.live_since >= start
    ]
    line = {"type": "line", "yref": "paper", "y0": 0, "y1": 1}
    style = {"color": "--muted", "width": 1.5, "dash": "dash"}
    label = {"yref": "paper", "y": 1, "yanchor": "bottom", "showarrow": False}
    return {
        "shapes": [line | {"x0": at, "x1": at, "line": style} for at, _ in marks],
        "annotations": [label | {"x": at, "text": text} for at, text in marks[-_MOST_LABELS:]],
    }


def actions_over_time(trends: Trends) -> Figure:
    totals: Counter[datetime] = Counter()
    calls: dict[str, Counter[datetime]] = {action: Counter() for action in get_args(ActionName)}
    for count in trends.actions:
        totals[count.slot] += count.calls
        calls[count.action][count.slot] += count.calls
    data = []
    for action, counts in calls.items():
        if shares := {slot: round(count / totals[slot], 3) for slot, count in counts.items()}:
            bars = _bars(action.capitalize(), shares, trends.step, f"--{action}")
            data.append(bars | {"hovertemplate": "%{y:.1%}"})
    layout = {
        "barmode": "stack",
        "hovermode": "x unified",
        "margin": {"l": _TIME_MARGIN},
        "xaxis": _time_axis(trends),
        "yaxis": {"range": [0, 1], "dtick": 0.25, "tickformat": ".0%"},
    }
    return {"data": data, "layout": layout}


def _bars(name: str, heights: Mapping[datetime, float], step: timedelta, colour: str) -> Figure:
    milliseconds = step / timedelta(milliseconds=1)
    return {
        "type": "bar",
        "name": name,
        "x": [_time(slot) for slot in heights],
        "y": list(heights.values()),
        "offset": milliseconds * 0.1,
        "width": milliseconds * 0.8,
        "marker": {"color": colour},
    }


def distribution(trends: Trends) -> Figure:
    """Scores in bins, over the bands of the policy."""
    total, width = sum(trends.histogram.values()), 1 / BINS
    data, shapes, top = [], [], 1 + width
    for place, band in enumerate(trends.bands):
        bins = {bin: count for (of, bin), count in trends.histogram.items() if of == place}
        colour, floor = f"--{band['action']}", band["floor"]
        data.append(
            {
                "type": "bar",
                "name": f"{band['action'].capitalize()} from {floor:g}",
                # An empty bar keeps a band with no calls in the legend.
                "x": [bin / BINS for bin in bins] or [floor],
                "y": [round(count / total, 4) for count in bins.values()] or [0],
                "offset": width * 0.08,
                "width": width * 0.84,
                "marker": {"color": colour},
                "hovertemplate": "%{y:.1%} of calls, from %{x:.2f}<extra></extra>",
            }
        )
        area = {"type": "rect", "yref": "paper", "x0": floor, "x1": top, "y0": 0, "y1": 1}
        look = {"fillcolor": colour, "opacity": 0.1, "line": {"width": 0}, "layer": "below"}
        shapes.append(area | look)
        top = floor
    layout = {
        "barmode": "stack",
        "shapes": shapes,
        "xaxis": {"range": [0, 1 + width], "dtick": 0.2, "showgrid": False},
        "yaxis": {"tickformat": ".0%", "rangemode": "nonnegative"},
    }
    return {"data": data[::-1], "layout": layout}


def agreement(found: Agreement) -> Figure:
    """Each review as a dot. Dots that coincide become one larger dot."""
    counts = Counter((round(p.human, 2), round(p.machine, 2)) for p in found.points)
    largest = max(*counts.values(), 4)
    dots = {
        "x": [human for human, _ in counts],
        "y": [machine for _, machine in counts],
        "text": list(counts.values()),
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


def _label(text: str) -> str:
    """plotly.js reads tags, links among them, in any label."""
    return html.escape(text if len(text) <= 32 else f"{text[:31]}…", quote=False)


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S.%f}"[:-3]


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)
