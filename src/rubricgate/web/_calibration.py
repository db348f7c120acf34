"""The page on how well a gate's scores agree with people."""

from functools import partial
from typing import Any

from starlette.responses import Response

from .. import analysis
from ..store._browsing import CallFilter, Revision, fetch_calls, gate_revisions, latest_call
from . import _charts as charts
from ._filters import chosen_gate, whole_number
from ._rendering import page
from ._visit import Visit

PAGE = 50


def calibration(visit: Visit) -> Response:
    """The figures of `calibrate`, for the live revision unless another is chosen."""
    gates, gate = chosen_gate(visit)
    revisions = [] if gate is None else gate_revisions(visit.store, gate)
    by_id = {str(revision.id): revision for revision in revisions}
    latest = latest_call(visit.store, CallFilter(gate=gate)) if gate is not None else None
    live = by_id[str(latest.revision)] if latest else None
    revision = by_id.get(visit.param("revision") or "", live)
    found = _calibrate(visit, gate, revision)
    agreements: dict[str | None, analysis.Agreement] = {}
    if found is not None:
        agreements = dict([(None, found.overall), *found.criteria.items()])
    scope: dict[str, Any] = {"gate": gate, "revision": None if revision is None else revision.id}
    if (dot := visit.param("dot")) and (part := agreements.get(visit.param("criterion"))):
        scope |= {"criterion": visit.param("criterion"), "dot": dot}
        return _reviews(visit, charts.reviews_at(part, dot), scope)
    link = partial(visit.link, "/calibration", **scope)
    plots = [
        (name or "Overall", part, charts.agreement(part, link(criterion=name)))
        for name, part in agreements.items()
        if part.n
    ]
    return page(
        visit.request,
        "calibration",
        gates=gates,
        gate=gate,
        revisions=revisions,
        revision=revision,
        is_retired=revision != live,
        found=found,
        plots=plots,
    )


def _calibrate(
    visit: Visit, gate: str | None, revision: Revision | None
) -> analysis.Calibration | None:
    """`None` if the revision has no review yet."""
    if revision is None:
        return None
    try:
        return analysis.calibrate(store=visit.store, gate=gate, fingerprint=revision.fingerprint)
    except ValueError:
        return None


def _reviews(visit: Visit, ids: list[str], scope: dict[str, Any]) -> Response:
    start = whole_number(visit, "start") or 0
    return page(
        visit.request,
        "dot",
        gate=scope["gate"],
        scope=scope,
        total=len(ids),
        calls=fetch_calls(visit.store, ids[start : start + PAGE]),
        next_start=start + PAGE if start + PAGE < len(ids) else None,
    )
