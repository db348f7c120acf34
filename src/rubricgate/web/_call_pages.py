"""The pages of single calls: their lists, timelines and conversations, and their tickets."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from .._gating.decision import AlreadyResolved, Ticket
from ..store import StoredDecision, StoreError
from ..store._database import NotFound
from ..store._edits import RuleResults, UnfitEdit, rerun_rules
from ..store._export import is_blind
from ..store._queries import listings
from ..store._queries.deployments import gate_names
from ..store._store import backend_of
from . import _review_form as form
from ._rendering import as_json, fragment, page
from ._transcript import steps_in, transcript
from ._visit import Visit, call_filter, carried, form_values, known_gates, wants_json
from ._wording import input_of, sentence

_CALLS_PER_PAGE = 50
_TICKETS_PER_PAGE = 25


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
        found=listings.find_calls(store, wanted, before=before, limit=_CALLS_PER_PAGE),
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
        definition=visit.definition(found.result),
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
        definitions={call.id: visit.definition(call.result) for call in calls},
    )


def inbox(visit: Visit) -> Response:
    """The open tickets that pass the filters, or the closed ones."""
    store, after = visit.store, visit.param("after")
    wanted = call_filter(visit)
    status = visit.choice("status", ("open", "resolved")) or "open"
    try:
        found = listings.find_tickets(
            store, wanted, status=status, after=after, limit=_TICKETS_PER_PAGE
        )
    except ValueError as error:  # The risk bound of a gate that has no calls.
        raise HTTPException(404, str(error)) from None
    others = None
    if wanted.text and not found.calls:
        other = "resolved" if status == "open" else "open"
        others = listings.find_tickets(store, wanted, status=other, after=None, limit=0)
    with suppress(StoreError):
        listings.leave_ticket(store, visit.viewer)
    return page(
        visit.request,
        "inbox",
        found=found,
        others=others,
        status=status,
        taken=listings.viewed_by_others(store, [call.id for call in found.calls], visit.viewer),
        after=after,
        open_count=sum(listings.open_ticket_counts(store).values()),
        gates=gate_names(store),
        reviewers=[] if status == "open" else [(n, n) for n in listings.reviewer_names(store)],
        done=_just_reviewed(visit),
        **form_values(visit, wanted),
    )


def ticket(visit: Visit) -> Response:
    """One ticket, with the review form or with what came of it."""
    return _ticket_page(visit)


def next_ticket(visit: Visit) -> Response:
    """Redirect to the next ticket that nobody has open, or a skipped one, or the inbox."""
    wanted = call_filter(visit)
    for after in (visit.id, None):
        id = listings.next_free_ticket(visit.store, wanted, after=after, viewer=visit.viewer)
        if id not in (None, visit.id):
            return RedirectResponse(_onward(visit, f"/tickets/{id}", visit.param("done")), 303)
    return RedirectResponse(_onward(visit, "/inbox", visit.param("done")), 303)


def review(visit: Visit) -> Response:
    """Save the posted review and go on, or hand it back with the reason."""
    found, typed = visit.store.ticket(visit.id), form.read_form(visit.body)
    editor = _editor(visit, found, typed)
    try:
        if found.status != "open":
            raise AlreadyResolved(found)
        visit.store.resolve(found.id, form.review_from(typed, editor, visit.reviewer))
    except AlreadyResolved as lost:
        if not _is_saved(visit, lost.ticket, editor, typed):
            if wants_json(visit.request):
                return as_json({}, 409)
            return _ticket_page(visit, 409, typed)
    except (ValueError, RecursionError) as error:
        mistakes = _mistakes(error, editor)
        if wants_json(visit.request):
            return as_json({"mistakes": mistakes}, 422)
        return _ticket_page(visit, 422, typed, mistakes)
    onward = _onward(visit, f"/tickets/{found.id}/next", found.id)
    return as_json({"next": onward}) if wants_json(visit.request) else RedirectResponse(onward, 303)


def check(visit: Visit) -> Response:
    """Say what the posted edit changes and which rules it fails, and save nothing."""
    found, typed = visit.store.ticket(visit.id), form.read_form(visit.body)
    editor, backend = _editor(visit, found, typed), backend_of(visit.store)
    if found.status != "open":
        if _is_saved(visit, found, editor, typed):
            return as_json({"is_saved": True})
        return as_json({"typed": form.typed_text(editor, typed)}, 409)
    try:
        given = form.review_from(typed, editor, visit.reviewer)
        backend.queue.check(found.id, given)
        backend.check_binding(found.id, given)
    except AlreadyResolved:
        return as_json({}, 409)
    except (ValueError, RecursionError) as error:
        return as_json({"mistakes": _mistakes(error, editor)}, 422)
    if given.action != "edit":
        return as_json({})
    return _edit_summary(found, visit.definition(found.attempt.result), given.output)


def _edit_summary(found: Ticket, definition: Mapping[str, Any], edit: Any) -> Response:
    rules = RuleResults([], [])
    if found.kind == "escalation":  # An auditor must not learn what the machine thought.
        rules = rerun_rules(found, definition, edit)
    changes = list(form.changes(found.output, edit))
    summary = fragment("edit_summary", changes=changes, rules=rules)
    return as_json({"summary": summary, "is_doubtful": bool(rules.failed)})


def _editor(visit: Visit, found: Ticket, typed: Mapping[str, str]) -> form.FormField:
    as_json = "output" in typed or visit.choice("editor", ("json",)) is not None
    schema = backend_of(visit.store).queue.row(found.id).output_schema
    return form.editor_for(found.output, schema, as_json=as_json)


def _mistakes(error: Exception, editor: form.FormField) -> dict[str, str]:
    """Messages by the name of their field. One about the whole form is under ""."""
    if isinstance(error, UnfitEdit):
        error = form.at_fields(editor, error.problems)
    by_field = error.by_field if isinstance(error, form.Mistakes) else {"": str(error)}
    return {name: sentence(message) for name, message in by_field.items()}


def _is_saved(
    visit: Visit, found: Ticket, editor: form.FormField, typed: Mapping[str, str]
) -> bool:
    """Whether the ticket's review is the same as this form, as when Save is pressed twice."""
    with suppress(ValueError, RecursionError):
        return form.review_from(typed, editor, visit.reviewer) == found.review
    return False


def _onward(visit: Visit, path: str, done: str | None) -> str:
    of_closed = dict.fromkeys(("status", "counted", "reviewer", "ruling", "by"))
    return visit.link(path, **carried(visit) | of_closed, done=done)


def _ticket_page(
    visit: Visit,
    status: int = 200,
    typed: Mapping[str, str] | None = None,
    mistakes: Mapping[str, str] | None = None,
) -> Response:
    found = visit.store.ticket(visit.id)
    definition = visit.definition(found.attempt.result)
    editor = _editor(visit, found, typed or {})
    is_taken, refused = False, None
    if found.status == "open":
        with suppress(StoreError):  # A store that cannot be written can still be read.
            is_taken = not listings.view_ticket(visit.store, found.id, visit.viewer)
        if found.reopened is not None:
            refused = backend_of(visit.store).queue.row(found.id).reopenings[-1]["review"]
    results = () if found.kind == "audit" else found.attempt.result.criteria.values()
    return page(
        visit.request,
        "ticket",
        status,
        ticket=found,
        decision=visit.store.decision(found.id),
        definition=definition,
        steps=steps_in(input_of(found)),
        scales=form.scales(definition),
        editor=editor,
        typed=_refused_fields(visit, editor, refused) if typed is None else typed,
        unsaved=form.typed_text(editor, typed or {}),
        was_posted=typed is not None,
        mistakes=mistakes or {},
        refused=refused,
        broken=[part.name for part in results if part.binding and part.status == "failed"],
        is_taken=is_taken,
        reviewer=visit.reviewer,
        filters=carried(visit) | {"after": visit.param("after")},
        done=_just_reviewed(visit) if typed is None else None,
    )


def _refused_fields(
    visit: Visit, editor: form.FormField, refused: Mapping[str, Any] | None
) -> dict[str, str]:
    """The edit that the application refused goes back in the form, to be corrected."""
    if refused is None or refused.get("output") is None:
        return {}
    schema = backend_of(visit.store).queue.row(visit.id).output_schema
    again = form.editor_for(refused["output"], schema, as_json=editor.kind == "json")
    return {part.name: part.text for part in again.walk() if not part.parts}


def _just_reviewed(visit: Visit) -> StoredDecision | None:
    with suppress(NotFound):
        if (id := visit.param("done")) and (done := visit.store.decision(id)).ticket is not None:
            return None if is_blind(done.ticket) else done
    return None
