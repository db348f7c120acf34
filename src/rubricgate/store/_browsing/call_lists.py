"""Pages of calls and of tickets that pass a filter, and who has which ticket open."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, and_, delete, exists, func, or_, select, tuple_
from sqlalchemy.dialects import postgresql, sqlite

from .._database import NotFound, in_chunks
from .._history import BACKFILLED, LIVE, StoredDecision, in_conversation
from .._monitoring import choose_deployment, counted_by_risk
from .._schema import (
    as_key,
    backfills,
    decisions,
    from_micros,
    search,
    tickets,
    to_micros,
    viewings,
)
from .._store import Store, queries_of
from .._summaries import CALL_COLUMNS, DAY, END_OF_TIME, HOUR, facts
from .call_filters import (
    CallFilter,
    Condition,
    Revision,
    conditions,
    matches,
    read_revisions,
    score_conditions,
    search_for,
    summed,
    within,
)

_call, _ticket = decisions.c, tickets.c

MOST_COUNTED = 10_000
"""Where matches have to be counted one by one, counting stops past this many."""

FEW_CALLS = 30_000
_NEWEST_FIRST = (_call.at.desc(), _call.id.desc())

_IS_OPEN = _ticket.resolution.is_(None)
IS_OPEN_AUDIT = (_ticket.kind == "audit") & _IS_OPEN

_HELD_FOR = timedelta(minutes=10)
_viewing = viewings.c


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


def call_conditions(wanted: CallFilter, revisions: Sequence[Revision]) -> Iterator[Condition]:
    """The conditions on a decision, apart from its gate, time, tags and text."""
    yield from conditions(wanted, CALL_COLUMNS, revisions)
    if wanted.backfill is not None:
        rescored = backfills.c
        is_same = (rescored.id == _call.id) & (rescored.revision == wanted.backfill)
        yield exists().where(is_same, *score_conditions(wanted, rescored, revisions))


def counted_page(
    connection: Connection, everything: Select[Any], rest: Select[Any] | None, limit: int
) -> tuple[list[str], int, bool]:
    """The first ids of `rest`, or else of `everything`, so that a first page costs one query.

    Then the number of rows in `everything`, up to `MOST_COUNTED`, and whether that is all.
    """
    ids = list(connection.scalars(everything.limit(MOST_COUNTED + 1)))
    page = ids[:limit] if rest is None else list(connection.scalars(rest.limit(limit)))
    return page, min(len(ids), MOST_COUNTED), len(ids) <= MOST_COUNTED


def fetch_calls(
    store: Store, ids: Sequence[str], backfill: int | None = None
) -> list[StoredDecision]:
    """The calls with these ids, in this order, with their own scores or those of a backfill."""
    query = LIVE if backfill is None else BACKFILLED.where(backfills.c.revision == backfill)
    parts = (query.where(_call.id.in_(chunk)) for chunk in in_chunks(ids))
    found = {call.id: call for part in parts for call in queries_of(store).reader.fetch(part)}
    return [found[id] for id in ids if id in found]


def backfills_of(store: Store, id: str) -> list[StoredDecision]:
    """A call as each backfill scored it, oldest first."""
    query = BACKFILLED.where(_call.id == as_key(id)).order_by(backfills.c.scored_at)
    return queries_of(store).reader.fetch(query)


def is_conversation_name(store: Store, name: str) -> bool:
    """Whether some call has this value as its tag `conversation`."""
    with queries_of(store).read() as connection:
        return bool(connection.scalar(select(exists().where(in_conversation(name)))))


def _revisions_for(connection: Connection, wanted: CallFilter) -> list[Revision]:
    return read_revisions(connection, wanted.gate, [wanted.backfill] if wanted.backfill else [])


class LatestCall(NamedTuple):
    """When a call was made, and the ids of its revision and policy."""

    at: datetime
    revision: int
    policy: int


def find_calls(store: Store, wanted: CallFilter, *, before: str | None, limit: int) -> Listing:
    """Calls, newest first, from the one after the id `before`."""
    with queries_of(store).read() as connection:
        finder = _CallFinder(connection, wanted)
        hidden = finder.count_hidden()
        if finder.is_summarised:
            ids, total, is_exact = finder.page_by_hours(before, limit + 1), finder.sum_calls(), True
        else:
            ids, listed, is_exact = counted_page(connection, *finder.queries(before), limit + 1)
            total = listed + hidden
    calls = fetch_calls(store, ids[:limit], wanted.backfill)
    return Listing(calls, len(ids) > limit, total, is_exact, hidden)


def latest_call(store: Store, wanted: CallFilter) -> LatestCall | None:
    """A gate's last call in a period, or under a revision."""
    with queries_of(store).read() as connection:
        ids = _CallFinder(connection, wanted).page_by_hours(None, 1)
        query = select(_call.at, _call.revision, _call.policy).where(_call.id.in_(ids))
        row = connection.execute(query).first()
    return None if row is None else LatestCall(from_micros(row.at), row.revision, row.policy)


class _CallFinder:
    """`is_summarised` is whether the summaries can count the matches, and tell where they are."""

    def __init__(self, connection: Connection, wanted: CallFilter) -> None:
        self._connection = connection
        self._wanted = wanted
        self._revisions = _revisions_for(connection, wanted)
        on_decisions, self._terms = search_for(connection, wanted)
        self.is_summarised = not (on_decisions or self._terms or wanted.backfill is not None)
        self._ids = select(_call.id).where(*call_conditions(wanted, self._revisions), *on_decisions)
        if wanted.reveals_scoring:
            self._ids = self._ids.where(~exists().where(_ticket.id == _call.id, IS_OPEN_AUDIT))

    def count_hidden(self) -> int:
        """How many matches wait for an audit that listing them would sway."""
        if not self._wanted.reveals_scoring:
            return 0
        audits = tickets_passing(self._connection, self._wanted).where(IS_OPEN_AUDIT).subquery()
        return self._connection.scalar(select(func.count()).select_from(audits)) or 0

    def queries(self, before: str | None) -> tuple[Select[Any], Select[Any] | None]:
        """The ordered queries for all matches, and for those past `before` if it is given."""
        found = matches(self._connection, self._terms) if self._terms else None
        # Start from the fewer rows: a common word's matches would each have to be looked up.
        if found is None or self._is_narrow():
            query = self._ids.where(*within(self._wanted, _call)).order_by(*_NEWEST_FIRST)
            if found is not None:
                query = query.where(exists().where(search.c.id == _call.id, found.of_one_row))
            return query, None if before is None else query.where(self._is_older(before))
        query = self._ids.select_from(found.source.join(decisions, _call.id == search.c.id))
        query = query.where(found.condition, *within(self._wanted, search.c))
        query = query.order_by(found.number.desc())
        if before is None:
            return query, None
        return query, query.where(found.number < self._lookup(search.c.number, before))

    def _is_narrow(self) -> bool:
        narrowing = list(conditions(self._wanted, CALL_COLUMNS, self._revisions))
        return bool(narrowing) and self.sum_calls() <= FEW_CALLS

    def sum_calls(self) -> int:
        """How many calls pass the conditions that the summaries can answer."""
        rows = summed(self._connection, self._wanted).c
        return int(self._connection.scalar(select(func.sum(rows.calls))) or 0)

    def page_by_hours(self, before: str | None, limit: int) -> list[str]:
        """Reads only the hours that hold a match, so that a rare one needs no long scan."""
        query = self._ids.order_by(*_NEWEST_FIRST)
        if self._wanted.gate is not None:
            query = query.where(_call.gate == self._wanted.gate)
        since, until = self._wanted.period
        until = until or END_OF_TIME
        if before is not None:
            query = query.where(self._is_older(before))
            until = min(until, self._lookup(_call.at, before) + 1)
        ids: list[str] = []
        for day in self._slots_with_matches(DAY, since or 0, until):
            for start, end in self._slots_with_matches(HOUR, *day):
                in_hour = query.where(_call.at >= start, _call.at < end)
                ids += self._connection.scalars(in_hour.limit(limit - len(ids)))
                if len(ids) == limit:
                    return ids
        return ids

    def _slots_with_matches(self, step: int, since: int, until: int) -> list[tuple[int, int]]:
        rows = facts(self._connection, self._wanted.gate, since, until, step=step).c
        slot = (rows.at - rows.at % step).label("slot")
        query = select(slot).where(*conditions(self._wanted, rows, self._revisions))
        query = query.group_by(slot).having(func.sum(rows.calls) > 0).order_by(slot.desc())
        return [(max(at, since), min(at + step, until)) for at in self._connection.scalars(query)]

    def _is_older(self, id: str) -> Condition:
        return tuple_(_call.at, _call.id) < (self._lookup(_call.at, id), as_key(id))

    def _lookup(self, column: Any, id: str) -> int:
        """A call that has been pruned since its page was shown has no older ones left."""
        return self._connection.scalar(select(column).where(column.table.c.id == as_key(id))) or 0


def open_ticket_counts(store: Store) -> dict[str, int]:
    """How many tickets wait for a review, by kind."""
    query = select(_ticket.kind, func.count()).where(_IS_OPEN).group_by(_ticket.kind)
    with queries_of(store).read() as connection:
        return dict(connection.execute(query).all())


def reviewer_names(store: Store) -> list[str]:
    """Everyone who has put their name to a review."""
    query = select(_ticket.reviewer).where(_ticket.reviewer.is_not(None)).distinct()
    with queries_of(store).read() as connection:
        return sorted(connection.scalars(query), key=str.casefold)


def find_tickets(
    store: Store,
    wanted: CallFilter,
    *,
    status: str,
    kind: str | None,
    after: str | None,
    limit: int,
) -> Listing:
    """Open tickets, oldest first, or closed ones, latest first, from the one after `after`.

    Raises:
        ValueError: `wanted.counted_by_risk` is set, and no deployment fits the filter.
    """
    of_review = [] if status == "open" else _review_conditions(store, wanted)
    if status != "open" and not wanted.by_call_time:
        wanted = replace(wanted, since=None, until=None)
    text = (wanted.text or "").casefold()
    names = reviewer_names(store) if text and status != "open" else []
    named = [name for name in names if f" {text} " in f" {name.casefold()} "]
    with queries_of(store).read() as connection:
        if status == "open":
            query = open_tickets(connection, wanted, kind)
            rest = None if after is None else after_open_ticket(connection, query, after)
        else:
            query = tickets_passing(connection, wanted, kind, named).where(~_IS_OPEN, *of_review)
            query = query.order_by(_ticket.resolution.desc())
            cursor = None if after is None else _place(connection, after).resolution or 0
            rest = None if cursor is None else query.where(_ticket.resolution < cursor)
        ids, total, is_exact = counted_page(connection, query, rest, limit + 1)
    return Listing(fetch_calls(store, ids[:limit]), len(ids) > limit, total, is_exact)


def _review_conditions(store: Store, wanted: CallFilter) -> list[Condition]:
    found = []
    if wanted.reviewer is not None:
        found.append(_ticket.reviewer == wanted.reviewer)
    if wanted.ruling is not None:
        is_bad = _ticket.review_action.in_(["edit", "reject"])
        found.append(is_bad if wanted.ruling == "bad" else _ticket.review_action == wanted.ruling)
    if not wanted.by_call_time:
        closed_at = func.coalesce(_ticket.resolved_at, _ticket.closed_at)
        found += within(wanted, {"gate": _ticket.gate, "at": closed_at})
    if wanted.counted_by_risk:
        deployment = choose_deployment(store, wanted.gate, wanted.stage, wanted.mode)
        found.append(exists().where(_call.id == _ticket.id, *counted_by_risk(store, deployment)))
    return found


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
    connection: Connection, wanted: CallFilter, kind: str | None = None, named: Sequence[str] = ()
) -> Select[Any]:
    """The query for the ids of all tickets that pass a filter, open or not.

    The reviews of the `named` reviewers match its text, whatever their calls say.
    """
    query = select(_ticket.id).where(*within(wanted, _ticket))
    if kind is not None:
        query = query.where(_ticket.kind == kind)
    if own := list(call_conditions(wanted, _revisions_for(connection, wanted))):
        query = query.where(exists().where(_call.id == _ticket.id, *own))
    found = _found_by(connection, wanted)
    if named:
        tagged = _found_by(connection, replace(wanted, text=None))
        return query.where(or_(and_(*found), and_(_ticket.reviewer.in_(named), *tagged)))
    return query.where(*found)


def _found_by(connection: Connection, wanted: CallFilter) -> list[Condition]:
    """The conditions that a ticket's call has the filter's text and tags."""
    on_decisions, terms = search_for(connection, wanted)
    found: list[Condition] = [exists().where(_call.id == _ticket.id, c) for c in on_decisions]
    if terms:
        is_match = matches(connection, terms).of_one_row
        found.append(exists().where(search.c.id == _ticket.id, is_match))
    return found


def view_ticket(store: Store, id: str, viewer: str) -> bool:
    """Note that `viewer` now has this ticket open, and no other. `False` if someone else has.

    This is a courtesy and no lock: anyone may still review any ticket, and the first review stands.
    """
    now = datetime.now(UTC)
    with queries_of(store).write() as connection:
        _release(connection, or_(_viewing.viewer == viewer, _viewing.until < to_micros(now)))
        dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
        row = {"id": id, "viewer": viewer, "until": to_micros(now + _HELD_FOR)}
        connection.execute(dialect.insert(viewings).values(row).on_conflict_do_nothing())
        return bool(connection.scalar(select(_viewing.viewer).where(_viewing.id == id)) == viewer)


def leave_ticket(store: Store, viewer: str) -> None:
    """Note that `viewer` has no ticket open."""
    with queries_of(store).read() as connection:
        has_one = connection.scalar(select(exists().where(_viewing.viewer == viewer)))
    if has_one:
        with queries_of(store).write() as connection:
            _release(connection, _viewing.viewer == viewer)


def viewed_by_others(store: Store, ids: Collection[str], viewer: str) -> set[str]:
    """Those of these tickets that someone else has open."""
    query = select(_viewing.id).where(_viewing.id.in_(ids), _is_anothers(viewer))
    with queries_of(store).read() as connection:
        return set(connection.scalars(query))


def next_free_ticket(
    store: Store, wanted: CallFilter, *, kind: str | None, after: str | None, viewer: str
) -> str | None:
    """Give `viewer` the first open ticket after this id that nobody else has open."""
    while True:
        with queries_of(store).read() as connection:
            is_taken = exists().where(_viewing.id == tickets.c.id, _is_anothers(viewer))
            free = open_tickets(connection, wanted, kind).where(~is_taken)
            id: str | None = connection.scalar(after_open_ticket(connection, free, after).limit(1))
        if id is None or view_ticket(store, id, viewer):
            return id
        after = id  # Someone else took it just now.


def _is_anothers(viewer: str) -> Condition:
    return (_viewing.viewer != viewer) & (_viewing.until >= to_micros(datetime.now(UTC)))


def _release(connection: Connection, condition: Condition) -> None:
    # Rows that another transaction is changing are left to it, so that the two cannot deadlock.
    ids = select(_viewing.id).where(condition).with_for_update(skip_locked=True)
    connection.execute(delete(viewings).where(_viewing.id.in_(ids)))
