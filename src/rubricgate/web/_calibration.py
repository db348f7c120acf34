"""The page on how well a gate's scores agree with people."""

from starlette.responses import Response

from .. import analysis
from ..store._browsing import CallFilter, gate_revisions, latest_call
from . import _charts as charts
from ._filters import chosen_gate
from ._rendering import page
from ._visit import Visit


def calibration(visit: Visit) -> Response:
    """The figures of `calibrate`, for the live revision unless another is chosen."""
    gates, gate = chosen_gate(visit)
    revisions = [] if gate is None else gate_revisions(visit.store, gate)
    by_id = {str(revision.id): revision for revision in revisions}
    latest = latest_call(visit.store, CallFilter(gate=gate)) if gate is not None else None
    live = by_id[str(latest.revision)] if latest else None
    revision = by_id.get(visit.param("revision") or "", live)
    try:
        fingerprint = None if revision is None else revision.fingerprint
        found = analysis.calibrate(store=visit.store, gate=gate, fingerprint=fingerprint)
    except ValueError:  # The revision has no review yet.
        found = None
    agreements = [] if found is None else [("Overall", found.overall), *found.criteria.items()]
    return page(
        visit.request,
        "calibration",
        gates=gates,
        gate=gate,
        revisions=revisions,
        revision=revision,
        is_retired=revision != live,
        found=found,
        plots=[(name, part, charts.agreement(part)) for name, part in agreements if part.n],
    )
