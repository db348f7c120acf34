"""What the charts share."""

import html
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from .._visit import Visit

Figure: TypeAlias = dict[str, Any]

_LONGEST_LABEL = 32


class CallLinks(NamedTuple):
    """Makes the addresses that a chart's points open.

    A trace's `meta` is an address, and each point's `customdata` the parameters to add to it.
    """

    visit: Visit
    gate: str

    def to(self, **filters: Any) -> str:
        """The list of the gate's calls that pass these filters."""
        return self.visit.link("/decisions", gate=self.gate, **filters)


def label(text: str) -> str:
    """A user's text, short and escaped: plotly.js reads tags and `%{templates}` in any label."""
    short = text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"
    return html.escape(short, quote=False).replace("%", "&#37;")


def time_of(moment: datetime) -> str:
    """A time as plotly.js reads it."""
    return f"{moment:%Y-%m-%d %H:%M:%S.%f}"[:-3]


def upright_line(x: Any, colour: str = "--muted") -> Figure:
    """A dashed line over the whole height of a chart."""
    style = {"color": colour, "width": 1.5, "dash": "dash"}
    return {"type": "line", "yref": "paper", "x0": x, "x1": x, "y0": 0, "y1": 1, "line": style}


def shaded(start: Any, end: Any, colour: str, opacity: float) -> Figure:
    """A band behind a chart's data."""
    area = {"type": "rect", "yref": "paper", "x0": start, "x1": end, "y0": 0, "y1": 1}
    return area | {"fillcolor": colour, "opacity": opacity, "line": {"width": 0}, "layer": "below"}


def caption(x: Any, text: str, row: int = 0) -> Figure:
    """Text above a chart, in its first or second row."""
    place = {"yref": "paper", "y": 1, "yanchor": "bottom", "yshift": 15 * row}
    return {"x": x, "text": text, "showarrow": False, **place}
