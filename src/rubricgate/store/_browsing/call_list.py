"""Pages of decisions that pass a filter, with the number of matches."""

from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, exists, func, select, tuple_

from .._dashboard_schema import search
from .._encoding import as_key, from_micros
from .._schema import decisions, tickets
from .._store import Store, queries_of
from .._summaries import CALL_COLUMNS, DAY, END_OF_TIME, HOUR, facts
from .filters import CallFilter, Condition, conditions, within
from .listing import Listing, call_conditions, counted_page, fetch_calls
from .revisions import read_revisions
from .text_search import matches, search_for
from .ticket_list import IS_OPEN_AUDIT, tickets_passing

_call, _ticket = decisions.c, tickets.c
FEW_CALLS = 30_000
_NEWEST_FIRST = (_call.at.desc(), _call.id.desc())


class LatestCall(NamedTuple):
    """When a call was made, and the ids of its revision and policy."""

    at: datetime
    revision: int
    policy: int


def find_calls(store: Store, wanted: CallFilter, *, before: str | None, limit: int) -> Listing:
    """A gate's calls, newest first, from the one after the id `before`."""
    with queries_of(store).read() as connection:
        finder = _CallFinder(connection, wanted)
        hidden = finder.count_hidden()
        if finder.is_summarised:
            ids, total, is_exact = finder.page_by_hours(before, limit + 1), finder.sum_calls(), True
        else:
            ids, listed, is_exact = counted_page(connection, *finder.queries(before), limit + 1)
            total = listed + hidden
    return Listing(fetch_calls(store, ids[:limit]), len(ids) > limit, total, is_exact, hidden)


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
        self._revisions = read_revisions(connection, wanted.gate)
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
        rows = facts(self._connection, str(self._wanted.gate), *self._wanted.period).c
        query = select(func.sum(rows.calls)).where(*conditions(self._wanted, rows, self._revisions))
        return int(self._connection.scalar(query) or 0)

    def page_by_hours(self, before: str | None, limit: int) -> list[str]:
        """Reads only the hours that hold a match, so that a rare one needs no long scan."""
        query = self._ids.where(_call.gate == self._wanted.gate).order_by(*_NEWEST_FIRST)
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
        rows = facts(self._connection, str(self._wanted.gate), since, until, step=step).c
        slot = (rows.at - rows.at % step).label("slot")
        query = select(slot).where(*conditions(self._wanted, rows, self._revisions))
        query = query.group_by(slot).having(func.sum(rows.calls) > 0).order_by(slot.desc())
        return [(max(at, since), min(at + step, until)) for at in self._connection.scalars(query)]

    def _is_older(self, id: str) -> Condition:
        return tuple_(_call.at, _call.id) < (self._lookup(_call.at, id), as_key(id))

    def _lookup(self, column: Any, id: str) -> int:
        """A call that has been pruned since its page was shown has no older ones left."""
        return self._connection.scalar(select(column).where(column.table.c.id == as_key(id))) or 0
