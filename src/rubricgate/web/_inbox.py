"""The reviewer's pages: the lists of tickets, and one ticket with its form."""

from collections.abc import Mapping
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from .._gating import AlreadyResolved, Ticket
from ..store import StoreError
from ..store._browsing import (
    find_tickets,
    gate_names,
    gate_revisions,
    leave_ticket,
    next_free_ticket,
    open_ticket_count,
    view_ticket,
    viewed_by_others,
    waiting_callers,
)
from ..store._internal import KINDS, NotFound, queries_of
from ._filters import call_filter, carried, form_values
from ._rendering import failure, page
from ._review_form import draft_of, is_repeat, read_form, review_from, scales
from ._visit import Visit

PAGE = 25


def inbox(visit: Visit) -> Response:
    """The open tickets that pass the filters, or the resolved ones."""
    store, after = visit.store, visit.param("after")
    wanted = call_filter(visit, visit.param("gate"))
    status = visit.choice("status", ("open", "resolved")) or "open"
    kind = visit.choice("kind", KINDS)
    try:
        found = find_tickets(store, wanted, status=status, kind=kind, after=after, limit=PAGE)
    except ValueError as error:  # The risk bound of a gate that has no calls.
        raise HTTPException(404, str(error)) from None
    ids = [call.id for call in found.calls]
    with suppress(StoreError):
        leave_ticket(store, visit.viewer)
    return page(
        visit.request,
        "inbox",
        found=found,
        status=status,
        taken=viewed_by_others(store, ids, visit.viewer),
        waiting=waiting_callers(store, ids),
        is_first_page=after is None,
        open_count=open_ticket_count(store),
        gates=gate_names(store),
        done=_just_reviewed(visit),
        **form_values(visit, wanted, gate_revisions(store, wanted.gate)),
    )


def ticket(visit: Visit) -> Response:
    """One ticket, with the review form or with its review."""
    return _ticket_page(visit)


def next_ticket(visit: Visit) -> Response:
    """On to the next ticket that nobody has open, then to any skipped ones, then to the inbox."""
    wanted, kind = call_filter(visit, visit.param("gate")), visit.choice("kind", KINDS)
    for after in (visit.id, None):
        id = next_free_ticket(visit.store, wanted, kind=kind, after=after, viewer=visit.viewer)
        if id not in (None, visit.id):
            return _redirect(visit, f"/tickets/{id}", done=visit.param("done"))
    return _redirect(visit, "/", done=visit.param("done"))


def review(visit: Visit) -> Response:
    """Save the posted review and go on, or hand it back with the reason."""
    typed = read_form(visit.body)
    try:
        return _resolve(visit, typed)
    except (StoreError, NotFound) as error:
        return failure(visit.request, error, typed)


def _resolve(visit: Visit, typed: Mapping[str, str]) -> Response:
    found = visit.store.ticket(visit.id)
    try:
        if found.review is not None:
            raise AlreadyResolved(found)
        visit.store.resolve(found.id, review_from(typed, found, visit.reviewer))
    except AlreadyResolved as lost:
        if not is_repeat(typed, lost.ticket, visit.reviewer):
            return _ticket_page(visit, 409, typed)
    except (ValueError, RecursionError) as error:
        return _ticket_page(visit, 422, typed, str(error))
    return _redirect(visit, f"/tickets/{found.id}/next", done=found.id)


def _redirect(visit: Visit, path: str, done: str | None) -> Response:
    filters = carried(visit) | {"status": None, "counted": None}
    return RedirectResponse(visit.link(path, **filters, done=done), 303)


def _ticket_page(
    visit: Visit,
    status: int = 200,
    typed: Mapping[str, str] | None = None,
    problem: str | None = None,
) -> Response:
    found = visit.store.ticket(visit.id)
    definition = queries_of(visit.store).definition(found.id)
    is_taken = False
    if found.review is None:
        with suppress(StoreError):  # A store that cannot be written can still be read.
            is_taken = not view_ticket(visit.store, found.id, visit.viewer)
    return page(
        visit.request,
        "ticket",
        status,
        ticket=found,
        decision=visit.store.decision(found.id),
        definition=definition,
        scales=scales(definition),
        draft=draft_of(found),
        typed=typed or {},
        problem=problem,
        is_taken=is_taken,
        reviewer=visit.reviewer,
        filters=carried(visit),
        done=_just_reviewed(visit) if typed is None else None,
        waiting=waiting_callers(visit.store, [found.id]),
    )


def _just_reviewed(visit: Visit) -> Ticket | None:
    with suppress(NotFound):
        if (id := visit.param("done")) and (done := visit.store.ticket(id)).review is not None:
            return done
    return None
