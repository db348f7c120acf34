"""Reviewers' scores against the machine's."""

from collections import Counter

from ...analysis import Agreement
from .parts import Figure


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
