"""The list of calls, one call as a timeline, and a conversation with its verdicts."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ..store import _browsing as browsing
from ..store._internal import NotFound, queries_of
from ._rendering import page
from ._transcript import steps_in, transcript
from ._visit import Visit, call_filter, form_values, is_blind, known_gates
from ._wording import input_of

PAGE = 50


def decisions(visit: Visit) -> Response:
    """The calls that pass the filters, newest first."""
    store, gates, gate = visit.store, known_gates(visit), visit.param("gate")
    wanted, before = call_filter(visit, gate), visit.param("before")
    backfill = [] if wanted.backfill is None else [wanted.backfill]
    name = wanted.tags.get("conversation") or (wanted.text or "").removeprefix("conversation=")
    return page(
        visit.request,
        "decisions",
        gates=gates,
        gate=gate,
        found=browsing.find_calls(store, wanted, before=before, limit=PAGE),
        conversation=name if name and browsing.is_conversation_name(store, name) else None,
        is_first_page=before is None,
        **form_values(visit, wanted, browsing.gate_revisions(store, gate, backfill)),
    )


def decision(visit: Visit) -> Response:
    """One call: its input, its attempts, any review, and what the caller got."""
    found = visit.store.decision(visit.id)
    if (definition := browsing.definitions_of(visit.store, [found.id]).get(found.id)) is None:
        raise NotFound("decision", found.id)
    return page(
        visit.request,
        "decision",
        decision=found,
        definition=definition,
        steps=steps_in(input_of(found)),
        backfills=browsing.backfills_of(visit.store, found.id),
    )


def conversation(visit: Visit) -> Response:
    """The calls of all gates that have one `conversation` tag, among the messages.

    Of a gate's replays, only that with the latest rubric is shown.
    """
    name = visit.param("name") or ""
    if not (calls := queries_of(visit.store).conversation(name)):
        raise HTTPException(404, f"the store has no conversation {name!r}; it may have been pruned")
    latest = {call.gate: call.result.fingerprint for call in calls if call.replayed}
    calls = [c for c in calls if not c.replayed or c.result.fingerprint == latest[c.gate]]
    steps = transcript(calls)
    in_order = [call for step in steps for call in step.calls]
    return page(
        visit.request,
        "conversation",
        name=name,
        calls=calls,
        steps=steps,
        stops=[c for c in in_order if c.action != "accept" and not is_blind(c.ticket)],
        definitions=browsing.definitions_of(visit.store, [call.id for call in calls]),
    )
