"""How a revision's scores are spread, coloured by what the gate did with each call."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, get_args

from ..._base import counted
from ..._gating import ActionName
from ...store._browsing import BINS, Revision, ScoreGroup, Timeline
from .._visit import query_string
from .parts import CallLinks, Figure, caption, label, shaded, upright_line

_WIDTH = 1 / BINS
_VETOED_BIN = -4  # To the left of the scores.


def distribution(
    timeline: Timeline,
    groups: Sequence[ScoreGroup],
    revision: Revision,
    latest_policy: int,
    links: CallLinks,
) -> Figure:
    """The live calls or, if there is none, the shadow calls. Vetoed calls are drawn apart."""
    shadow = all(group.shadow for group in groups)
    groups = [group for group in groups if group.shadow == shadow]
    total = sum(group.calls for group in groups)
    bands = {policy.id: policy.description["bands"] for policy in revision.policies}
    latest = bands[latest_policy]
    earlier = [bands[group.policy] for group in groups if bands[group.policy] != latest]
    scope = {"since": timeline.since, "until": timeline.until, "revision": revision.id}
    scope |= {"shadow": shadow, "scored": True}
    data = []
    if vetoed := [group for group in groups if group.vetoes]:
        names = ", ".join(dict.fromkeys(name for group in vetoed for name in group.vetoes))
        link = links.to(**scope)
        together = [group._replace(bin=_VETOED_BIN) for group in vetoed]
        bar = _bars(f"Vetoed by {label(names)}", together, total, "--vetoed", link)
        hover = "%{hovertext} (%{y:.1%}), whatever their score<extra></extra>"
        data.append(bar | {"customdata": [query_string(vetoed=True)], "hovertemplate": hover})
    for action in reversed(get_args(ActionName)):
        if own := [group for group in groups if group.action == action and not group.vetoes]:
            floors = [band["floor"] for band in latest if band["action"] == action]
            start = f" from {floors[0]:g}" if len(floors) == 1 and not earlier else ""
            link = links.to(only=action, vetoed=False, **scope)
            data.append(_bars(action.capitalize() + start, own, total, f"--{action}", link))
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


def _bars(name: str, groups: Iterable[ScoreGroup], total: int, colour: str, link: str) -> Figure:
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
    return {"shapes": [shaded(b["floor"], top, f"--{b['action']}", 0.1) for b, top in pairs]}


def _moved_floors(latest: list[dict[str, Any]], earlier: list[list[dict[str, Any]]]) -> Figure:
    texts = {band["floor"]: "was" for bands in earlier for band in bands}
    texts |= {band["floor"]: "now" for band in latest}
    floors = sorted(floor for floor in texts if floor)
    return {
        "shapes": [upright_line(floor) for floor in floors],
        "annotations": [caption(f, f"{texts[f]} {f:g}", i % 2) for i, f in enumerate(floors)],
        "margin": {"t": 38},
    }
