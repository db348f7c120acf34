"""The list of a gate's calls, and one call as a timeline."""

from starlette.responses import RedirectResponse, Response

from ..store._browsing import (
    Listing,
    definition_of_call,
    find_calls,
    gate_of_call,
    gate_revisions,
    waiting_callers,
)
from ._filters import call_filter, carried, chosen_gate, form_values
from ._rendering import page
from ._visit import Visit

PAGE = 50


def decisions(visit: Visit) -> Response:
    """The calls that pass the filters, newest first."""
    gates, gate = chosen_gate(visit)
    wanted, before = call_filter(visit, gate), visit.param("before")
    # Someone who has an id from a log need not know its gate.
    if wanted.text and (owner := gate_of_call(visit.store, wanted.text)) not in (None, gate):
        return RedirectResponse(visit.link("/decisions", **carried(visit) | {"gate": owner}), 303)
    found = Listing([], has_more=False, total=0)
    if gate is not None:
        found = find_calls(visit.store, wanted, before=before, limit=PAGE)
    backfill = [] if wanted.backfill is None else [wanted.backfill]
    return page(
        visit.request,
        "decisions",
        gates=gates,
        gate=gate,
        found=found,
        is_first_page=before is None,
        **form_values(visit, wanted, gate_revisions(visit.store, gate, backfill)),
    )


def decision(visit: Visit) -> Response:
    """One call: its input, its attempts, what the caller got, and any review."""
    found = visit.store.decision(visit.id)
    return page(
        visit.request,
        "decision",
        decision=found,
        definition=definition_of_call(visit.store, found.id),
        waiting=waiting_callers(visit.store, [found.id]),
    )
