"""Pages of tickets that pass a filter, with the number of matches."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Select, exists, func, select, tuple_

from .._dashboard_schema import search
from .._encoding import as_key, from_micros, now
from .._errors import NotFound
from .._monitoring import counted_by_risk
from .._schema import decisions, tickets
from .._store import Store, queries_of
from .filters import CallFilter, within
from .listing import Listing, call_conditions, counted_page, fetch_calls
from .revisions import read_revisions
from .text_search import matches, search_for

_call, _ticket = decisions.c, tickets.c
_IS_OPEN = _ticket.resolution.is_(None)
IS_OPEN_AUDIT = (_ticket.kind == "audit") & _IS_OPEN


def open_ticket_count(store: Store) -> int:
    """How many tickets wait for a review, in all gates."""
    with queries_of(store).read() as connection:
        return connection.scalar(select(func.count()).where(_IS_OPEN)) or 0


def waiting_callers(store: Store, ids: Sequence[str]) -> dict[str, datetime]:
    """Those of these open tickets whose caller still waits, each with the time it will give up."""
    query = select(_ticket.id, _ticket.waits_until).where(_ticket.id.in_(ids), _IS_OPEN)
    with queries_of(store).read() as connection:
        rows = connection.execute(query.where(_ticket.waits_until > now()))
        return {id: from_micros(until) for id, until in rows}


def find_tickets(
    store: Store,
    wanted: CallFilter,
    *,
    status: str,
    kind: str | None,
    after: str | None,
    limit: int,
) -> Listing:
    """Open tickets, oldest first, or resolved ones, latest first, from the one after `after`.

    With `wanted.counted_by_risk`, the resolved ones are just those behind the gate's risk bound.
    """
    of_risk = []
    if wanted.counted_by_risk and wanted.gate is not None:
        of_risk = [exists().where(_call.id == _ticket.id, *counted_by_risk(store, wanted.gate))]
    with queries_of(store).read() as connection:
        if status == "open":
            query = open_tickets(connection, wanted, kind)
            rest = None if after is None else after_open_ticket(connection, query, after)
        else:
            query = tickets_passing(connection, wanted, kind).where(~_IS_OPEN, *of_risk)
            query = query.order_by(_ticket.resolution.desc())
            cursor = None if after is None else _place(connection, after).resolution or 0
            rest = None if cursor is None else query.where(_ticket.resolution < cursor)
        ids, total, is_exact = counted_page(connection, query, rest, limit + 1)
    return Listing(fetch_calls(store, ids[:limit]), len(ids) > limit, total, is_exact)


def open_tickets(connection: Connection, wanted: CallFilter, kind: str | None) -> Select[Any]:
    """The query for the ids of the open tickets that pass a filter, oldest first."""
    query = tickets_passing(connection, wanted, kind).where(_IS_OPEN)
    query = query.order_by(_ticket.at, _ticket.id)
    return query.where(_ticket.kind != "audit") if wanted.reveals_scoring else query


def after_open_ticket(connection: Connection, query: Select[Any], id: str | None) -> Select[Any]:
    """The part of `open_tickets` that comes after this ticket."""
    if id is not None:
        query = query.where(tuple_(_ticket.at, _ticket.id) > (_place(connection, id).at, id))
    return query


def _place(connection: Connection, id: str) -> Any:
    query = select(_ticket.at, _ticket.resolution).where(_ticket.id == as_key(id))
    if (row := connection.execute(query).first()) is None:
        raise NotFound("ticket", id)
    return row


def tickets_passing(
    connection: Connection, wanted: CallFilter, kind: str | None = None
) -> Select[Any]:
    """The query for the ids of all tickets that pass a filter, open or not."""
    query = select(_ticket.id).where(*within(wanted, _ticket))
    if kind is not None:
        query = query.where(_ticket.kind == kind)
    on_decisions, terms = search_for(connection, wanted)
    on_decisions += call_conditions(wanted, read_revisions(connection, wanted.gate))
    if on_decisions:
        query = query.where(exists().where(_call.id == _ticket.id, *on_decisions))
    if terms:
        is_match = matches(connection, terms).of_one_row
        query = query.where(exists().where(search.c.id == _ticket.id, is_match))
    return query
