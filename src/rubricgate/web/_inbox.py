"""The reviewer's pages: the open tickets, and one ticket with its form."""

from collections.abc import Mapping
from contextlib import suppress

from starlette.responses import RedirectResponse, Response

from .._gating.review import AlreadyResolved, Ticket
from ..store import StoreError
from ..store._queue import NotFound
from ..store._trends import gate_names, open_ticket_count
from ._rendering import failure, page
from ._review_form import draft_of, read_form, review_from, scales
from ._visit import Visit, link

PAGE = 25


def inbox(visit: Visit) -> Response:
    found = visit.tickets(after=visit.param("after"), limit=PAGE + 1)
    return page(
        visit.request,
        "inbox",
        tickets=found[:PAGE],
        has_more=len(found) > PAGE,
        is_first_page=visit.param("after") is None,
        waiting=open_ticket_count(visit.store),
        gates=gate_names(visit.store),
        filters=visit.filters,
        done=_just_reviewed(visit),
    )


def ticket(visit: Visit) -> Response:
    return _ticket_page(visit, visit.store.ticket(visit.id))


def next_ticket(visit: Visit) -> Response:
    """On to the next open ticket, then round to any that were skipped, then to the inbox."""
    found = visit.tickets(after=visit.id, limit=1) or visit.tickets(limit=1)
    path = f"/tickets/{found[0].id}" if found and found[0].id != visit.id else "/"
    return _redirect(visit, path, done=visit.param("done"))


def review(visit: Visit) -> Response:
    typed = read_form(visit.body)
    try:
        return _resolve(visit, typed)
    except (StoreError, NotFound) as error:
        return failure(visit.request, error, typed)


def _resolve(visit: Visit, typed: Mapping[str, str]) -> Response:
    found = visit.store.ticket(visit.id)
    if found.review is not None:
        return _ticket_page(visit, found, 409, typed)
    try:
        visit.store.resolve(found.id, review_from(typed, found, visit.reviewer))
    except AlreadyResolved as lost:
        return _ticket_page(visit, lost.ticket, 409, typed)
    except (ValueError, RecursionError) as error:
        return _ticket_page(visit, found, 422, typed, str(error))
    return _redirect(visit, f"/tickets/{found.id}/next", done=found.id)


def _redirect(visit: Visit, path: str, done: str | None) -> Response:
    return RedirectResponse(link(visit.request, path, **visit.filters, done=done), 303)


def _ticket_page(
    visit: Visit,
    ticket: Ticket,
    status: int = 200,
    typed: Mapping[str, str] | None = None,
    problem: str | None = None,
) -> Response:
    return page(
        visit.request,
        "ticket",
        status,
        ticket=ticket,
        scales=scales(visit.store._queue.definition(ticket.id)),
        draft=draft_of(ticket),
        typed=typed or {},
        problem=problem,
        reviewer=visit.reviewer,
        filters=visit.filters,
        done=_just_reviewed(visit) if typed is None else None,
    )


def _just_reviewed(visit: Visit) -> Ticket | None:
    with suppress(NotFound):
        if (id := visit.param("done")) and (done := visit.store.ticket(id)).review is not None:
            return done
    return None
