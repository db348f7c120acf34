"""Pages of decisions and tickets that pass a filter, with the number of matches."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, Select, exists, func, select, tuple_

from .._dashboard_schema import search
from .._encoding import as_key, from_micros, now
from .._errors import NotFound
from .._reading.history import LIVE
from .._reading.records import StoredDecision
from .._schema import backfills, decisions, tickets
from .._store import Store, queries_of
from .._summaries import CALL_COLUMNS, DAY, END_OF_TIME, HOUR, facts
from .filters import CallFilter, Condition, conditions, is_scored, within
from .revisions import Revision, read_revisions
from .text_search import matches, search_for

MOST_COUNTED = 10_000
"""Where matches have to be counted one by one, counting stops past this many."""

_call, _ticket = decisions.c, tickets.c
_IS_OPEN = _ticket.resolution.is_(None)
_IS_OPEN_AUDIT = (_ticket.kind == "audit") & _IS_OPEN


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


class LatestCall(NamedTuple):
    """When a call was made, and the ids of its revision and policy."""

    at: datetime
    revision: int
    policy: int


def find_calls(store: Store, wanted: CallFilter, *, before: str | None, limit: int) -> Listing:
    """A gate's calls, newest first, from the one after the id `before`."""
    with queries_of(store).read() as connection:
        finder = _CallFinder(connection, wanted)
        total, is_exact = finder.count()
        ids = finder.page(before, limit + 1)
        hidden = finder.count_hidden()
    return Listing(_fetch(store, ids[:limit]), len(ids) > limit, total, is_exact, hidden)


def latest_call(store: Store, wanted: CallFilter) -> LatestCall | None:
    """A gate's last call that passes the filter."""
    with queries_of(store).read() as connection:
        ids = _CallFinder(connection, wanted).page(None, 1)
        query = select(_call.at, _call.revision, _call.policy).where(_call.id.in_(ids))
        row = connection.execute(query).first()
    return None if row is None else LatestCall(from_micros(row.at), row.revision, row.policy)


class _CallFinder:
    def __init__(self, connection: Connection, wanted: CallFilter) -> None:
        self._connection = connection
        self._wanted = wanted
        self._revisions = read_revisions(connection, wanted.gate)
        self._search = search_for(connection, wanted)
        self._conditions = [*_call_conditions(wanted, self._revisions), *self._search.on_decisions]
        self._is_summarised = not any(self._search) and wanted.backfill is None

    def count(self) -> tuple[int, bool]:
        if not self._is_summarised:
            return _count(self._connection, self._matching()[0])
        rows = facts(self._connection, str(self._wanted.gate), *self._wanted.period).c
        query = select(func.sum(rows.calls)).where(*conditions(self._wanted, rows, self._revisions))
        return int(self._connection.scalar(query) or 0), True

    def count_hidden(self) -> int:
        if not self._wanted.reveals_scoring:
            return 0
        audits = _tickets_passing(self._connection, self._wanted).where(_IS_OPEN_AUDIT)
        return _count(self._connection, audits)[0]

    def page(self, before: str | None, limit: int) -> list[str]:
        query, number = self._matching()
        if self._wanted.reveals_scoring:
            query = query.where(~exists().where(_ticket.id == _call.id, _IS_OPEN_AUDIT))
        if number is not None:
            if before is not None:
                query = query.where(number < self._lookup(search.c.number, before))
            return list(self._connection.scalars(query.order_by(number.desc()).limit(limit)))
        last = None if before is None else self._lookup(_call.at, before)
        if before is not None:
            query = query.where(tuple_(_call.at, _call.id) < (last, as_key(before)))
        query = query.order_by(_call.at.desc(), _call.id.desc())
        ids: list[str] = []
        for period in self._periods(last):
            ids += self._connection.scalars(query.where(*period).limit(limit - len(ids)))
            if len(ids) == limit:
                break
        return ids

    def _matching(self) -> tuple[Select[Any], Any]:
        """The query for the matching ids, and their order if the search index gives one."""
        query = select(_call.id).where(*self._conditions)
        if not self._search.terms:
            return query.where(*self._scope()), None
        found = matches(self._connection, self._search.terms)
        source = found.source.join(decisions, _call.id == search.c.id)
        query = query.select_from(source).where(found.condition, *within(self._wanted, search.c))
        return query, found.number

    def _scope(self) -> Iterator[Condition]:
        """Where `_periods` bounds the time, a second pair of bounds would mislead SQLite."""
        wanted = self._wanted
        return within(CallFilter(gate=wanted.gate) if self._is_summarised else wanted, _call)

    def _periods(self, last: int | None) -> Iterator[list[Condition]]:
        """The hours that hold a match, newest first, so that a rare one needs no long scan."""
        if not self._is_summarised:
            yield []
            return
        since, until = self._wanted.period
        end = min(until or END_OF_TIME, END_OF_TIME if last is None else last + 1)
        for day in self._slots_with_matches(DAY, since or 0, end):
            for hour in self._slots_with_matches(HOUR, *day):
                yield [_call.at >= hour[0], _call.at < hour[1]]

    def _slots_with_matches(self, step: int, since: int, until: int) -> list[tuple[int, int]]:
        rows = facts(self._connection, str(self._wanted.gate), since, until, step=step).c
        slot = (rows.at - rows.at % step).label("slot")
        query = select(slot).where(*conditions(self._wanted, rows, self._revisions))
        query = query.group_by(slot).having(func.sum(rows.calls) > 0).order_by(slot.desc())
        return [(max(at, since), min(at + step, until)) for at in self._connection.scalars(query)]

    def _lookup(self, column: Any, id: str) -> int:
        """A call that has been pruned since its page was shown has no older ones left."""
        return self._connection.scalar(select(column).where(column.table.c.id == as_key(id))) or 0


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
    """Open tickets, oldest first, or resolved ones, latest first, from the one after `after`."""
    with queries_of(store).read() as connection:
        if status == "open":
            query = open_tickets(connection, wanted, kind)
            rest = after_open_ticket(connection, query, after)
        else:
            query = _tickets_passing(connection, wanted, kind).where(~_IS_OPEN)
            rest = query.order_by(_ticket.resolution.desc())
            if after is not None:
                rest = rest.where(_ticket.resolution < (_place(connection, after).resolution or 0))
        ids = list(connection.scalars(rest.limit(limit + 1)))
        total, is_exact = _count(connection, query)
    return Listing(_fetch(store, ids[:limit]), len(ids) > limit, total, is_exact)


def open_tickets(connection: Connection, wanted: CallFilter, kind: str | None) -> Select[Any]:
    """The query for the ids of the open tickets that pass a filter."""
    query = _tickets_passing(connection, wanted, kind).where(_IS_OPEN)
    return query.where(_ticket.kind != "audit") if wanted.reveals_scoring else query


def after_open_ticket(connection: Connection, query: Select[Any], id: str | None) -> Select[Any]:
    """`query` in the inbox's order, from the ticket after this one."""
    if id is not None:
        query = query.where(tuple_(_ticket.at, _ticket.id) > (_place(connection, id).at, id))
    return query.order_by(_ticket.at, _ticket.id)


def _place(connection: Connection, id: str) -> Row[Any]:
    query = select(_ticket.at, _ticket.resolution).where(_ticket.id == as_key(id))
    if (row := connection.execute(query).first()) is None:
        raise NotFound("ticket", id)
    return row


def _tickets_passing(
    connection: Connection, wanted: CallFilter, kind: str | None = None
) -> Select[Any]:
    query = select(_ticket.id).where(*within(wanted, _ticket))
    if kind is not None:
        query = query.where(_ticket.kind == kind)
    on_decisions, terms = search_for(connection, wanted)
    on_decisions += _call_conditions(wanted, read_revisions(connection, wanted.gate))
    if on_decisions:
        query = query.where(exists().where(_call.id == _ticket.id, *on_decisions))
    if terms:
        is_match = matches(connection, terms).of_one_row
        query = query.where(exists().where(search.c.id == _ticket.id, is_match))
    return query


def _call_conditions(wanted: CallFilter, revisions: Sequence[Revision]) -> Iterator[Condition]:
    yield from conditions(wanted, CALL_COLUMNS, revisions)
    if wanted.backfill is not None:
        rescored = backfills.c
        is_same = (rescored.id == _call.id) & (rescored.revision == wanted.backfill)
        yield exists().where(is_same, is_scored(rescored.first_statuses))


def _count(connection: Connection, query: Select[Any]) -> tuple[int, bool]:
    capped = query.limit(MOST_COUNTED + 1).subquery()
    found = connection.scalar(select(func.count()).select_from(capped)) or 0
    return min(found, MOST_COUNTED), found <= MOST_COUNTED


def _fetch(store: Store, ids: Sequence[str]) -> list[StoredDecision]:
    found = {
        call.id: call for call in queries_of(store).reader.fetch(LIVE.where(_call.id.in_(ids)))
    }
    return [found[id] for id in ids if id in found]
