"""Reviewers' scores against the machine's."""

from collections import defaultdict

from ...analysis import Agreement
from .._visit import query_string
from .parts import Figure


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
