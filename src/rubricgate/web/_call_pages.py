"""The list of calls, one call as a timeline, and a conversation with its verdicts."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ..store._export import is_blind
from ..store._queries import listings
from ..store._store import backend_of
from ._rendering import page
from ._transcript import steps_in, transcript
from ._visit import Visit, call_filter, form_values, known_gates
from ._wording import input_of

PAGE = 50


def decisions(visit: Visit) -> Response:
    """The calls that pass the filters, newest first."""
    store, gates, gate = visit.store, known_gates(visit), visit.param("gate")
    wanted, before = call_filter(visit), visit.param("before")
    name = wanted.tags.get("conversation") or (wanted.text or "").removeprefix("conversation=")
    return page(
        visit.request,
        "decisions",
        gates=gates,
        gate=gate,
        found=listings.find_calls(store, wanted, before=before, limit=PAGE),
        conversation=name if name and listings.is_conversation_name(store, name) else None,
        is_first_page=before is None,
        **form_values(visit, wanted),
    )


def decision(visit: Visit) -> Response:
    """One call: its input, its attempts, any review, and what the caller got."""
    found = visit.store.decision(visit.id)
    return page(
        visit.request,
        "decision",
        decision=found,
        definition=backend_of(visit.store).reader.definition(found.result),
        steps=steps_in(input_of(found)),
        backfills=listings.backfills_of(visit.store, found.id),
    )


def conversation(visit: Visit) -> Response:
    """The calls of all gates that have one `conversation` tag, among the messages.

    Of a gate's replays, only that with the latest rubric is shown.
    """
    name = visit.param("name") or ""
    if not (calls := listings.conversation_calls(visit.store, name)):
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
        definitions={
            call.id: backend_of(visit.store).reader.definition(call.result) for call in calls
        },
    )
