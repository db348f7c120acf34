"""Pages of decisions that pass a filter, with the number of matches."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, exists, func, select, tuple_

from .._dashboard_schema import search
from .._encoding import as_key, from_micros
from .._schema import decisions, tickets
from .._store import Store, queries_of
from .._summaries import DAY, END_OF_TIME, HOUR, facts
from .filters import CallFilter, Condition, conditions, within
from .listing import Listing, call_conditions, count_rows, fetch_calls
from .revisions import read_revisions
from .text_search import matches, search_for
from .ticket_list import IS_OPEN_AUDIT, tickets_passing

_call, _ticket = decisions.c, tickets.c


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
    return Listing(fetch_calls(store, ids[:limit]), len(ids) > limit, total, is_exact, hidden)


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
        self._conditions = [*call_conditions(wanted, self._revisions), *self._search.on_decisions]
        self._is_summarised = not any(self._search) and wanted.backfill is None

    def count(self) -> tuple[int, bool]:
        if not self._is_summarised:
            return count_rows(self._connection, self._matching()[0])
        rows = facts(self._connection, str(self._wanted.gate), *self._wanted.period).c
        query = select(func.sum(rows.calls)).where(*conditions(self._wanted, rows, self._revisions))
        return int(self._connection.scalar(query) or 0), True

    def count_hidden(self) -> int:
        if not self._wanted.reveals_scoring:
            return 0
        audits = tickets_passing(self._connection, self._wanted).where(IS_OPEN_AUDIT)
        return count_rows(self._connection, audits)[0]

    def page(self, before: str | None, limit: int) -> list[str]:
        query, number = self._matching()
        if self._wanted.reveals_scoring:
            query = query.where(~exists().where(_ticket.id == _call.id, IS_OPEN_AUDIT))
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
