"""Sums over a gate's decisions in any period, at a cost that does not grow with their number.

Whole days and hours come from the summaries table. Only the minutes at either end of the period
are read from the decisions themselves.
"""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Select,
    Subquery,
    case,
    cast,
    exists,
    func,
    literal_column,
    select,
    union_all,
)

from ._schema import COUNTS, LONGEST_NAME, MODE, MODELS, decisions, policies, summaries

HOUR = 3_600_000_000
DAY = 24 * HOUR
END_OF_TIME = 2**62 // DAY * DAY

BINS = 20
"""Scores fall in this many equal bins, and full marks in one more."""

_WHOLE = 10**12  # In whole numbers, a score on an edge is in the same bin in both databases.
_call = decisions.c

CALL_COLUMNS: dict[str, ColumnElement[Any]] = {
    **{name: _call[name] for name in ("gate", "at", "policy", "revision", "stage", "action")},
    **{name: _call[name] for name in ("shadow", "first_statuses", "score", "first_score")},
    "mode": MODE,
    "tool": func.substr(func.coalesce(_call.tool, ""), 1, LONGEST_NAME, type_=_call.tool.type),
    "first_vetoed": _call.first_vetoed,
    # Format 1 recorded a veto for the first attempt only.
    "vetoed": func.coalesce(_call.vetoed, case((_call.attempt == 1, _call.first_vetoed), else_=0)),
    "retried": case((_call.attempt_count > 1, 1), else_=0),
    "statuses": func.coalesce(_call.statuses, _call.first_statuses),
    "bin": cast(func.round(_call.score * _WHOLE), BigInteger) // (_WHOLE // BINS),
    "calls": literal_column("1", BigInteger),
    **{name: func.coalesce(_call[name], "") for name in MODELS},
    **{name: func.coalesce(_call[name], 0) for name in COUNTS},
}
"""A decision's own value for each column of the summaries."""


def facts(
    connection: Connection,
    gate: str | None,
    since: int | None = None,
    until: int | None = None,
    *,
    step: int = DAY,
) -> Subquery:
    """Rows that add up to the gate's calls from `since` to just before `until`.

    Args:
        connection: Used to see whether an end of the period cuts through any calls.
        gate: The gate's name, or `None` for all gates.
        since: In microseconds since 1970, as `until` is. `None` leaves that end open.
        until: See `since`.
        step: The width of the slots of time that the rows will be grouped by. No row spans two.

    Returns:
        A subquery with the columns of `CALL_COLUMNS`. Each row stands for `calls` calls, and its
        scores, tokens and other counts are sums. After a deletion, `calls` may be 0 or negative.
    """
    spans = [span for span in (DAY, HOUR) if step % span == 0]
    start, end = since or 0, END_OF_TIME if until is None else until
    if spans and start < end:
        start, end = _widened(connection, gate, start, end)
    parts = [_rows(gate, *piece) for piece in _pieces(start, end, spans)]
    return union_all(*parts).subquery("facts")


def _widened(connection: Connection, gate: str | None, start: int, end: int) -> tuple[int, int]:
    """Move each end out to a whole hour if that adds no call, as when the period ends now."""

    def has_calls(low: int, high: int) -> bool:
        between = exists().where(_of_gate(_call.gate, gate), _call.at >= low, _call.at < high)
        return low < high and bool(connection.scalar(select(between)))

    earlier, later = start - start % HOUR, end + -end % HOUR
    return start if has_calls(earlier, start) else earlier, end if has_calls(end, later) else later


def _pieces(start: int, end: int, spans: list[int]) -> Iterator[tuple[int | None, int, int]]:
    """Cover the period with the longest spans that fit. `None` stands for single decisions."""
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


def _rows(gate: str | None, span: int | None, start: int, end: int) -> Select[Any]:
    if span is None:
        columns = [column.label(name) for name, column in CALL_COLUMNS.items()]
        return select(*columns).where(_of_gate(_call.gate, gate), _call.at >= start, _call.at < end)
    row = summaries.c
    query = select(*(row[name] for name in CALL_COLUMNS))
    return query.where(_of_gate(row.gate, gate), row.span == span, row.at >= start, row.at < end)


def _of_gate(column: ColumnElement[str], gate: str | None) -> ColumnElement[bool]:
    # Listed, so that the summaries' index is used for all gates too.
    return column.in_(select(policies.c.gate)) if gate is None else column == gate
