"""Pages of calls and of tickets that pass a filter, and who has which ticket open."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, and_, delete, exists, func, or_, select, tuple_

from .._database import NotFound, insert
from .._reader import BACKFILLED, LIVE, StoredDecision, in_conversation
from .._schema import DAY, HOUR, as_key, backfills, decisions, now, search, tickets, viewings
from .._search import SearchTerm, matches, search_for
from .._store import Store, backend_of, read
from .._tickets import IS_OPEN
from .audits import made_under
from .deployments import choose_deployment, latest_setup
from .filters import (
    CALL,
    IS_AUDITED,
    IS_DELIVERED,
    CallFilter,
    Condition,
    conditions,
    score_conditions,
    within,
)
from .summaries import count_calls, totals

_call, _ticket, _viewing = decisions.c, tickets.c, viewings.c

MAX_COUNTED = 10_000
"""Where matches have to be counted one by one, counting stops past this many."""

FEW_CALLS = 30_000
"""Up to this many, it is quicker to test each call for a word than to look up the word's calls."""

_NEWEST_FIRST = (_call.at.desc(), _call.id.desc())
_IS_OPEN_AUDIT = (_ticket.kind == "audit") & IS_OPEN
_VIEWING_MICROS = 10 * 60 * 1_000_000


class Listing(NamedTuple):
    """One page of a list.

    Attributes:
        total: How many calls match, on all pages. Unless `is_exact`, there are even more.
        hidden: How many of those are left out, since listing them would sway their audit.
    """

    calls: list[StoredDecision]
    has_more: bool
    total: int
    is_exact: bool = True
    hidden: int = 0


def fetch_calls(
    store: Store, ids: Sequence[str], backfill: int | None = None
) -> list[StoredDecision]:
    """The calls with these ids, in this order, with their own scores or those of a backfill."""
    query = LIVE if backfill is None else BACKFILLED.where(backfills.c.revision == backfill)
    return backend_of(store).reader.by_ids(ids, query)


def backfills_of(store: Store, id: str) -> list[StoredDecision]:
    """A call as each backfill scored it, oldest first."""
    query = BACKFILLED.where(_call.id == as_key(id)).order_by(backfills.c.scored_at)
    return backend_of(store).reader.fetch(query)


def conversation_calls(store: Store, tag: Any) -> list[StoredDecision]:
    """The calls of all gates in a conversation, in order. Their contexts share their items."""
    store.flush()
    query = LIVE.where(in_conversation(tag)).order_by(_call.at, _call.id)
    return backend_of(store).reader.fetch(query)


def is_conversation_name(store: Store, name: str) -> bool:
    """Whether some call has this value as its tag `conversation`."""
    with read(store) as connection:
        return bool(connection.scalar(select(exists().where(in_conversation(name)))))


def _call_conditions(connection: Connection, wanted: CallFilter) -> list[Condition]:
    """The conditions on a call, apart from its gate, time, tags and text."""
    if wanted.backfill is None:
        return [*conditions(wanted), *score_conditions(connection, wanted, CALL)]
    rescored = backfills.c
    is_same = (rescored.id == _call.id) & (rescored.revision == wanted.backfill)
    is_rescored = exists().where(is_same, *score_conditions(connection, wanted, rescored))
    return [*conditions(wanted), is_rescored]


def _counted_page(
    connection: Connection, query: Select[Any], is_later: Condition | None, limit: int
) -> tuple[list[str], int, bool]:
    """A page of ids, the number of matches up to `MAX_COUNTED`, and whether that is all."""
    ids = list(connection.scalars(query.limit(MAX_COUNTED + 1)))
    page = ids if is_later is None else list(connection.scalars(query.where(is_later).limit(limit)))
    return page[:limit], min(len(ids), MAX_COUNTED), len(ids) <= MAX_COUNTED


def find_calls(store: Store, wanted: CallFilter, *, before: str | None, limit: int) -> Listing:
    """Calls, newest first, from the one after the id `before`."""
    with read(store) as connection:
        by_id, terms = search_for(connection, wanted.text, wanted.tags)
        query, hidden = select(_call.id).where(*_call_conditions(connection, wanted), *by_id), 0
        if wanted.reveals_scoring:
            query = query.where(~exists().where(_ticket.id == _call.id, _IS_OPEN_AUDIT))
            audits = _tickets_passing(connection, wanted).where(_IS_OPEN_AUDIT).subquery()
            hidden = connection.execute(select(func.count()).select_from(audits)).scalar_one()
        if by_id or terms or wanted.backfill is not None:
            query, is_later = _searched(connection, wanted, query, terms, before)
            ids, listed, is_exact = _counted_page(connection, query, is_later, limit + 1)
            total = listed + hidden
        else:
            ids = _page_by_hours(connection, wanted, query, before, limit + 1)
            total, is_exact = count_calls(connection, wanted), True
    calls = fetch_calls(store, ids[:limit], wanted.backfill)
    return Listing(calls, len(ids) > limit, total, is_exact, hidden)


def _searched(
    connection: Connection,
    wanted: CallFilter,
    query: Select[Any],
    terms: list[SearchTerm],
    before: str | None,
) -> tuple[Select[Any], Condition | None]:
    """The ordered query for the calls that hold the terms, and the test for those past `before`."""
    if terms:
        found = matches(connection, terms)
        if not _is_narrow(connection, wanted):
            query = query.select_from(found.source.join(decisions, _call.id == search.c.id))
            query = query.where(found.condition, *within(wanted, search.c))
            last = None if before is None else _look_up(connection, search.c.number, before)
            is_later = None if last is None else found.number < last
            return query.order_by(found.number.desc()), is_later
        query = query.where(exists().where(search.c.id == _call.id, found.of_one_row))
    query = query.where(*within(wanted, _call)).order_by(*_NEWEST_FIRST)
    return query, None if before is None else _is_older(connection, before)


def _is_narrow(connection: Connection, wanted: CallFilter) -> bool:
    if wanted.backfill is not None:  # The summaries do not have a backfill's scores.
        wanted = replace(wanted, backfill=None, scored=None, vetoed=None, criterion=None)
    narrows = _call_conditions(connection, wanted)
    return bool(narrows) and count_calls(connection, wanted) <= FEW_CALLS


def _page_by_hours(
    connection: Connection, wanted: CallFilter, query: Select[Any], before: str | None, limit: int
) -> list[str]:
    """Reads only the hours that hold a match, so that a rare one needs no long scan."""
    if before is not None:
        query = query.where(_is_older(connection, before))
        wanted = wanted.clipped(end=_look_up(connection, _call.at, before) + 1)
    ids: list[str] = []
    for day in _slots_with_calls(connection, wanted, DAY):
        for hour in _slots_with_calls(connection, day, HOUR):
            in_hour = query.where(*within(hour, _call)).order_by(*_NEWEST_FIRST)
            ids += connection.scalars(in_hour.limit(limit - len(ids)))
            if len(ids) == limit:
                return ids
    return ids


def _slots_with_calls(
    connection: Connection, wanted: CallFilter, step: int
) -> Iterator[CallFilter]:
    for (start,) in sorted(totals(connection, wanted, "slot", step=step), reverse=True):
        yield wanted.clipped(start, start + step)


def _is_older(connection: Connection, id: str) -> Condition:
    return tuple_(_call.at, _call.id) < (_look_up(connection, _call.at, id), as_key(id))


def _look_up(connection: Connection, column: Any, id: str) -> int:
    """A call that has been pruned since its page was shown has no older ones left."""
    return connection.scalar(select(column).where(column.table.c.id == as_key(id))) or 0


def open_ticket_counts(store: Store) -> dict[str, int]:
    """How many tickets wait for a review, by kind."""
    backend_of(store).queue.expire()
    query = select(_ticket.kind, func.count()).where(IS_OPEN).group_by(_ticket.kind)
    with read(store) as connection:
        return dict(connection.execute(query).all())


def reviewer_names(store: Store) -> list[str]:
    """Everyone who has put their name to a review."""
    query = select(_ticket.reviewer).where(_ticket.reviewer.is_not(None)).distinct()
    with read(store) as connection:
        return sorted(connection.scalars(query), key=str.casefold)


def find_tickets(
    store: Store, wanted: CallFilter, *, status: str, after: str | None, limit: int
) -> Listing:
    """Open tickets, oldest first, or closed ones, latest first, from the one after `after`.

    Raises:
        ValueError: `wanted.counted_by_risk` is set, and no deployment fits the filter.
    """
    backend_of(store).queue.expire()
    query, is_later = (_open_tickets if status == "open" else _closed_tickets)(store, wanted, after)
    with read(store) as connection:
        ids, total, is_exact = _counted_page(connection, query, is_later, limit + 1)
    return Listing(fetch_calls(store, ids[:limit]), len(ids) > limit, total, is_exact)


def _open_tickets(
    store: Store, wanted: CallFilter, after: str | None
) -> tuple[Select[Any], Condition | None]:
    """The ordered query for their ids, and the test for those past `after`."""
    order = _ticket["at", "id"]
    with read(store) as connection:
        query = _tickets_passing(connection, wanted).where(IS_OPEN).order_by(*order)
        is_later = None if after is None else tuple_(*order) > (_place(connection, after).at, after)
    return query.where(_ticket.kind != "audit") if wanted.reveals_scoring else query, is_later


def _closed_tickets(
    store: Store, wanted: CallFilter, after: str | None
) -> tuple[Select[Any], Condition | None]:
    """Like `_open_tickets`."""
    of_review: list[Condition] = [~IS_OPEN]
    if wanted.reviewer is not None:
        of_review.append(_ticket.reviewer == wanted.reviewer)
    if wanted.ruling is not None:
        actions = ["edit", "reject"] if wanted.ruling == "bad" else [wanted.ruling]
        of_review.append(_ticket.review_action.in_(actions))
    if wanted.counted_by_risk:
        deployment = choose_deployment(store, wanted.gate, wanted.stage, wanted.mode)
        own, _ = made_under(store, latest_setup(store, deployment))
        of_review.append(exists().where(_call.id == _ticket.id, *own, IS_AUDITED, IS_DELIVERED))
    if not wanted.by_call_time:
        closed_at = func.coalesce(_ticket.resolved_at, _ticket.closed_at)
        of_review += within(wanted, {"gate": _ticket.gate, "at": closed_at})
        wanted = replace(wanted, since=None, until=None)
    names = reviewer_names(store) if wanted.text else []
    named = [name for name in names if f" {wanted.text} ".casefold() in f" {name} ".casefold()]
    with read(store) as connection:
        query = _tickets_passing(connection, wanted, named).where(*of_review)
        cursor = None if after is None else _place(connection, after).resolution or 0
    is_later = None if cursor is None else _ticket.resolution < cursor
    return query.order_by(_ticket.resolution.desc()), is_later


def _place(connection: Connection, id: str) -> Any:
    query = select(_ticket.at, _ticket.resolution).where(_ticket.id == as_key(id))
    if (row := connection.execute(query).first()) is None:
        raise NotFound("ticket", id)
    return row


def _tickets_passing(
    connection: Connection, wanted: CallFilter, reviewers: Sequence[str] = ()
) -> Select[Any]:
    """The query for the ids of all tickets that pass a filter, open or not.

    The tickets that `reviewers` ruled on match its text, whatever their calls say.
    """

    def has_text_and_tags(text: str | None) -> list[Condition]:
        by_id, terms = search_for(connection, text, wanted.tags)
        found: list[Condition] = [exists().where(_call.id == _ticket.id, each) for each in by_id]
        if terms:
            has_terms = matches(connection, terms).of_one_row
            found.append(exists().where(search.c.id == _ticket.id, has_terms))
        return found

    query = select(_ticket.id).where(*within(wanted, _ticket))
    if wanted.kind is not None:
        query = query.where(_ticket.kind == wanted.kind)
    if own := _call_conditions(connection, wanted):
        query = query.where(exists().where(_call.id == _ticket.id, *own))
    if not reviewers:
        return query.where(*has_text_and_tags(wanted.text))
    is_theirs = and_(_ticket.reviewer.in_(reviewers), *has_text_and_tags(None))
    return query.where(or_(and_(*has_text_and_tags(wanted.text)), is_theirs))


def view_ticket(store: Store, id: str, viewer: str) -> bool:
    """Note that `viewer` now has this ticket open, and no other. `False` if someone else has.

    This is only advisory: anyone may still review any ticket, and the first review wins.
    """
    with backend_of(store).database.write() as connection:
        _release(connection, or_(_viewing.viewer == viewer, _viewing.until < now()))
        insert(connection, viewings, [(id, viewer, now() + _VIEWING_MICROS)])
        return bool(connection.scalar(select(_viewing.viewer).where(_viewing.id == id)) == viewer)


def leave_ticket(store: Store, viewer: str) -> None:
    """Note that `viewer` has no ticket open."""
    with read(store) as connection:
        has_one = connection.scalar(select(exists().where(_viewing.viewer == viewer)))
    if has_one:
        with backend_of(store).database.write() as connection:
            _release(connection, _viewing.viewer == viewer)


def viewed_by_others(store: Store, ids: Collection[str], viewer: str) -> set[str]:
    """Those of these tickets that someone else has open."""
    query = select(_viewing.id).where(_viewing.id.in_(ids), _is_anothers(viewer))
    with read(store) as connection:
        return set(connection.scalars(query))


def next_free_ticket(
    store: Store, wanted: CallFilter, *, after: str | None, viewer: str
) -> str | None:
    """Give `viewer` the first open ticket after this id that nobody else has open."""
    backend_of(store).queue.expire()
    while True:
        query, is_later = _open_tickets(store, wanted, after)
        if is_later is not None:
            query = query.where(is_later)
        is_taken = exists().where(_viewing.id == _ticket.id, _is_anothers(viewer))
        with read(store) as connection:
            id: str | None = connection.scalar(query.where(~is_taken).limit(1))
        if id is None or view_ticket(store, id, viewer):
            return id
        after = id  # Someone else took it just now.


def _is_anothers(viewer: str) -> Condition:
    return (_viewing.viewer != viewer) & (_viewing.until >= now())


def _release(connection: Connection, condition: Condition) -> None:
    # Rows that another transaction is changing are left to it, so that the two cannot deadlock.
    ids = select(_viewing.id).where(condition).with_for_update(skip_locked=True)
    connection.execute(delete(viewings).where(_viewing.id.in_(ids)))
