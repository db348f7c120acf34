"""Sums over the calls of any period, at a cost that does not grow with their number.

Whole days and hours come from the summaries table. Only the minutes at either end of the period
are read from the calls themselves.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import BigInteger, Connection, Select, case, cast, exists, func, select, union_all

from .._schema import COUNTS, DAY, HOUR, from_micros, policies, pruned_days, to_micros
from .filters import (
    CALL,
    SUMMARY,
    CallFilter,
    Columns,
    Condition,
    conditions,
    matching,
    score_conditions,
)

_END_OF_TIME = 2**62 // DAY * DAY
_AGGREGATES: dict[str, Any] = {
    **dict.fromkeys(["calls", *COUNTS], lambda column: cast(func.sum(column), BigInteger)),
    **dict.fromkeys(["score", "first_score"], func.sum),
    "first_at": func.min,
    "last_at": func.max,
}


def totals(
    connection: Connection, wanted: CallFilter, *names: str, step: int = DAY
) -> Sequence[Any]:
    """Group the calls that pass a filter, which must have no text, tags or backfill.

    Args:
        connection: To the store.
        wanted: Which calls.
        names: The columns to return. Scores and counts, such as `calls`, are summed, and the others
            are grouped by. `slot` is the start of the call's slot of time. `first_at` and `last_at`
            are the times of the group's first and last call, perhaps rounded down to `step`.
        step: The width of a slot, in microseconds.
    """

    def source(row: Columns) -> Select[Any]:
        at = case((row["calls"] > 0, row["at"]))  # Not the summaries that deletions have emptied.
        times = {"slot": row["at"] - row["at"] % step, "first_at": at, "last_at": at}
        needed = dict.fromkeys([*names, "calls"])
        query = select(*((times[n] if n in times else row[n]).label(n) for n in needed))
        scoring = score_conditions(connection, wanted, row)
        return query.where(_of_gate(wanted, row), *conditions(wanted, row), *scoring)

    of_calls, of_summaries = source(CALL), source(SUMMARY)
    spans = [span for span in (DAY, HOUR) if step % span == 0]
    parts = [
        of_calls.where(*_between(CALL, start, end))
        if span is None
        else of_summaries.where(SUMMARY["span"] == span, *_between(SUMMARY, start, end))
        for span, start, end in _pieces(*_period(connection, wanted), spans)
    ]
    part = union_all(*parts).subquery().c
    columns = [_AGGREGATES[n](part[n]).label(n) if n in _AGGREGATES else part[n] for n in names]
    query = select(*columns).group_by(*(part[name] for name in names if name not in _AGGREGATES))
    # Deleting a call leaves its summary behind, with a count of 0.
    return connection.execute(query.having(func.sum(part.calls) > 0)).all()


def _of_gate(wanted: CallFilter, row: Columns) -> Condition:
    if wanted.gate is not None:
        return row["gate"] == wanted.gate
    return row["gate"].in_(select(policies.c.gate))  # Listed, so that an index can be used.


def _between(row: Columns, start: int, end: int) -> tuple[Condition, Condition]:
    return row["at"] >= start, row["at"] < end


def _period(connection: Connection, wanted: CallFilter) -> tuple[int, int]:
    """Each end is moved out to a whole hour if that adds no call, as when the period ends now."""

    def has_calls(start: int, end: int) -> bool:
        found = exists().where(_of_gate(wanted, CALL), *_between(CALL, start, end))
        return bool(connection.scalar(select(found)))

    start = 0 if wanted.since is None else to_micros(wanted.since)
    end = _END_OF_TIME if wanted.until is None else to_micros(wanted.until)
    earlier, later = start - start % HOUR, end + -end % HOUR
    if earlier < start < end and not has_calls(earlier, start):
        start = earlier
    if start < end < later and not has_calls(end, later):
        end = later
    return start, end


def _pieces(start: int, end: int, spans: list[int]) -> Iterator[tuple[int | None, int, int]]:
    """Cover the period with the longest spans that fit. `None` stands for single calls."""
    if not spans:
        yield None, start, end
        return
    span, *shorter = spans
    first, last = start + -start % span, end - end % span
    if first >= last:
        yield from _pieces(start, end, shorter)
        return
    yield span, first, last
    for low, high in ((start, first), (last, end)):
        if low < high:
            yield from _pieces(low, high, shorter)


def count_calls(connection: Connection, wanted: CallFilter) -> int:
    return sum(row.calls for row in totals(connection, wanted, "gate", "calls"))


def count_up_to(connection: Connection, limit: int, wanted: CallFilter, *more: Condition) -> int:
    """Count calls one by one, which is quick if `limit` of them are soon found."""
    found = select(CALL["at"]).where(*matching(wanted), *more).limit(limit).subquery()
    return connection.execute(select(func.count()).select_from(found)).scalar_one()


def split_by(connection: Connection, wanted: CallFilter, key: str) -> dict[Any, CallFilter]:
    """A filter for each value of `key`, clipped to the hours from its first call to its last.

    A query that reads from either end of such a period does not have to scan far.
    """
    return {
        value: replace(wanted, **{key: value}).clipped(first, last + HOUR)
        for value, first, last in totals(connection, wanted, key, "first_at", "last_at", step=HOUR)
    }


def first_and_last(
    connection: Connection, wanted: CallFilter, *more: Condition
) -> tuple[int, int] | None:
    """The times of the first and last call that pass a filter, which should be clipped."""
    times = select(CALL["at"]).where(*matching(wanted), *more).limit(1)
    ends = (times.order_by(order).scalar_subquery() for order in (CALL["at"], CALL["at"].desc()))
    first, last = connection.execute(select(*ends)).one()
    return None if first is None else (first, last)


def latest_calls(connection: Connection, wanted: CallFilter, limit: int) -> Sequence[Any]:
    """The `at`, `revision` and `policy` of one gate's latest calls, newest first."""
    if (clipped := split_by(connection, wanted, "gate").get(wanted.gate)) is None:
        return []
    query = select(CALL["at"], CALL["revision"], CALL["policy"]).where(*matching(clipped))
    return connection.execute(
        query.order_by(CALL["at"].desc(), CALL["id"].desc()).limit(limit)
    ).all()


def pruned_before(connection: Connection) -> dict[str | None, datetime]:
    """For each gate that has lost calls to a prune, the time up to which it went."""
    day = pruned_days.c
    cuts = connection.execute(select(day.gate, func.max(day.pruned_before)).group_by(day.gate))
    return {gate: from_micros(at) for gate, at in cuts}


def after_prune(connection: Connection, wanted: CallFilter) -> CallFilter:
    """A prune spares the calls with open tickets, so the older calls are a biased sample."""
    cut = pruned_before(connection).get(wanted.gate)
    return wanted if cut is None else wanted.clipped(to_micros(cut))
