"""The tokens and the time that a gate's calls took."""

from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, case, func, or_, select

from .._encoding import to_micros
from .._schema import MODELS, TOKENS, decisions, revisions
from .._store import Store, queries_of
from .._summaries import facts
from .series import Stream, in_stream, start_of


class Tokens(NamedTuple):
    """`model` is "" if it is unknown, or if a call mixed several."""

    model: str
    input: int
    output: int


class Spending(NamedTuple):
    """Sums over calls that used the same models. `metered` attempts stated their usage."""

    calls: int
    delivered: int
    attempts: int
    metered: int
    is_judged: bool
    first: Tokens
    retry: Tokens
    fallback: Tokens
    judge: Tokens


class Timing(NamedTuple):
    """Seconds, summed over the calls that have them. `judge` is part of `total`."""

    delivered: int
    total: float
    first: float
    judge: float


def spending_between(
    store: Store, gate: str, since: datetime | None, until: datetime | None
) -> list[Spending]:
    """Of all a gate's calls from `since` to just before `until`."""
    return _spending(store, gate, since, None if until is None else to_micros(until), None)


def spending_of(store: Store, stream: Stream) -> list[Spending]:
    """Of one stream's calls."""
    return _spending(store, stream.gate, stream.first_at, to_micros(stream.last_at) + 1, stream)


def _spending(
    store: Store, gate: str, since: datetime | None, until: int | None, stream: Stream | None
) -> list[Spending]:
    with queries_of(store).read() as connection:
        row = facts(connection, gate, start_of(connection, gate, since), until).c
        keys = [row.revision, *(row[name] for name in MODELS)]
        counts = [row.calls, _delivered(row, row.calls), row.attempt_count, row.metered_attempts]
        query = select(*keys, *map(func.sum, [*counts, *(row[name] for name in TOKENS)]))
        if stream is not None:
            query = query.where(row.revision == stream.revision, row.stage == stream.stage)
        found = connection.execute(query.group_by(*keys).having(func.sum(row.calls) > 0)).all()
        used = revisions.c.id.in_({each.revision for each in found})
        definitions = connection.execute(select(revisions.c.id, revisions.c.definition).where(used))
        judged = {id for id, definition in definitions if "judge" in definition}

    def spending(revision: int, *cells: Any) -> Spending:
        calls, delivered, attempts, metered, *tokens = map(int, cells[len(MODELS) :])
        parts = map(Tokens, cells[: len(MODELS)], tokens[::2], tokens[1::2])
        return Spending(calls, delivered, attempts, metered, revision in judged, *parts)

    return [spending(*each) for each in found]


def timing_of(store: Store, stream: Stream) -> Timing:
    """Calls stored in format 1 have no times in their columns, and are left out."""
    call = decisions.c
    parts = [_delivered(call, 1), call.seconds, call.first_seconds, call.judge_seconds]
    query = select(*map(func.sum, parts)).where(*in_stream(stream), call.seconds.is_not(None))
    with queries_of(store).read() as connection:
        delivered, *seconds = connection.execute(query).one()
    return Timing(int(delivered or 0), *(float(each or 0) for each in seconds))


def _delivered(row: Any, calls: Any) -> ColumnElement[Any]:
    """Format 1 has no column for it, but its action tells in all cases except an escalation."""
    is_answered = or_(row.shadow == 1, row.action.in_(["accept", "fallback"]))
    return case((is_answered, calls), else_=func.coalesce(row.delivered, 0))
