"""Read-only queries over first attempts, for reports and drift alarms."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import ColumnElement, Connection, Integer, Text, case, cast, func, select, tuple_

from .._encoding import from_micros, to_micros
from .._schema import decisions, policies, pruned_days, revisions
from .._store import Store, queries_of
from .._summaries import HOUR, facts

_calls = decisions.c
_NEWEST_FIRST = [_calls.at.desc(), _calls.id.desc()]
BINS = 10

Position: TypeAlias = tuple[int, str]
"""A place in the order of calls: a time in microseconds, and an id."""


class Stream(NamedTuple):
    """One gate's calls at one stage, under one revision of its rubric.

    `alike` holds every revision with its fingerprint: the versions of one definition.
    """

    gate: str
    stage: str
    revision: int
    rubric: str
    version: int | str
    fingerprint: str
    definition: Mapping[str, Any]
    first_at: datetime
    last_at: datetime
    alike: tuple[int, ...]

    @property
    def criteria(self) -> list[str]:
        """In the order of the stored values."""
        return sorted(criterion["name"] for criterion in self.definition["criteria"])


class FirstAttempt(NamedTuple):
    """`score` is `None` if it could not be scored. A criterion that was skipped counts 0 in it."""

    at: int
    id: str
    score: float | None
    values: list[float | None]


class Group(NamedTuple):
    """Calls alike in tool, action, statuses and tenth of the score, which is first in `sums`."""

    tool: str | None
    action: str
    shadow: bool
    statuses: str
    bin: int
    calls: int
    retried: int
    vetoed: int
    sums: list[tuple[float, float]]
    """Each is the sum of the values, and of their squares."""


def gate_names(store: Store) -> list[str]:
    """Every gate that has recorded a call, even one that has since been pruned."""
    with queries_of(store).read() as connection:
        return sorted(connection.scalars(select(policies.c.gate).distinct()))


def start_of(connection: Connection, gate: str, since: datetime | None) -> int:
    """`since`, or where a prune ended if that is later.

    A prune spares the calls with open tickets, so what is left from before is no fair sample.
    """
    pruned = select(func.max(pruned_days.c.pruned_before)).where(pruned_days.c.gate == gate)
    return max(connection.scalar(pruned) or 0, 0 if since is None else to_micros(since))


def streams(store: Store, gate: str | None, since: datetime | None) -> list[Stream]:
    """By gate, and then oldest first."""
    known = revisions.c
    about = select(known.id, known.name, known.version, known.fingerprint, known.definition)
    names, found = gate_names(store) if gate is None else [gate], []
    with queries_of(store).read() as connection:
        spans = [(name, *span) for name in names for span in _spans(connection, name, since)]
        described = {row.id: row for row in connection.execute(about)}
    for name, stage, revision, first, last in spans:
        row = described[revision]
        alike = tuple(id for id, other in described.items() if other.fingerprint == row.fingerprint)
        found.append(
            Stream._make([name, stage, *row, from_micros(first), from_micros(last), alike])
        )
    return sorted(found, key=lambda stream: (stream.gate, stream.first_at))


def _spans(
    connection: Connection, gate: str, since: datetime | None
) -> Iterator[tuple[str, int, int, int]]:
    """Each stage and revision with its first and last call. The sums say in which hours to look."""
    start = start_of(connection, gate, since)
    row = facts(connection, gate, start, step=HOUR).c
    hours = select(row.stage, row.revision, row.at).group_by(row.stage, row.revision, row.at)
    hour = hours.having(func.sum(row.calls) > 0).subquery().c
    ends = select(hour.stage, hour.revision, func.min(hour.at), func.max(hour.at))
    for stage, revision, first, last in connection.execute(
        ends.group_by(hour.stage, hour.revision)
    ).all():
        times = select(_calls.at).where(_calls.gate == gate, _calls.stage == stage)
        times = times.where(_calls.revision == revision, _calls.at >= max(first, start))
        times = times.where(_calls.at < last + HOUR).limit(1)
        if (earliest := connection.scalar(times.order_by(_calls.at))) is not None:
            newest = connection.scalar(times.order_by(_calls.at.desc()))
            yield stage, revision, earliest, newest or earliest


def latest(store: Store, stream: Stream, limit: int) -> list[FirstAttempt]:
    """The stream's last `limit` calls, oldest first."""
    return _attempts(store, in_stream(stream), _NEWEST_FIRST, limit)[::-1]


class History:
    """The calls of a stream's gate from `since` on, under any version of its definition."""

    def __init__(self, store: Store, stream: Stream, since: datetime | None) -> None:
        self._store = store
        with queries_of(store).read() as connection:
            start = start_of(connection, stream.gate, since)
        self._where = [*_of_gate(stream), _calls.revision.in_(stream.alike), _calls.at >= start]

    def first(self, limit: int, before: Position) -> list[FirstAttempt]:
        """The first `limit` calls, of those before a position."""
        return _attempts(self._store, self._before(before), [_calls.at, _calls.id], limit)

    def last(self, limit: int, before: Position) -> list[FirstAttempt]:
        """The last `limit` calls before a position, oldest first."""
        return _attempts(self._store, self._before(before), _NEWEST_FIRST, limit)[::-1]

    def _before(self, position: Position) -> list[ColumnElement[bool]]:
        return [*self._where, _calls.at <= position[0], tuple_(_calls.at, _calls.id) < position]


def calls_after(store: Store, stream: Stream, limit: int) -> int:
    """How many calls the gate has had since the stream's last, up to `limit`."""
    later = select(_calls.at).where(*_of_gate(stream))
    later = later.where(_calls.at > to_micros(stream.last_at)).limit(limit)
    with queries_of(store).read() as connection:
        return connection.scalar(select(func.count()).select_from(later.subquery())) or 0


def is_scored(statuses: str) -> bool:
    """Whether an attempt has a score. A judge that `lazy_judge` skipped is no failure to score."""
    return "e" not in statuses and bool(statuses.strip("s"))


def _attempts(store: Store, where: list[Any], order: list[Any], limit: int) -> list[FirstAttempt]:
    # As text, since one call to the JSON parser is many times quicker than one a row.
    values = cast(_calls.first_values, Text)
    query = select(_calls.at, _calls.id, _calls.first_score, _calls.first_statuses, values)
    with queries_of(store).read() as connection:
        rows = connection.execute(query.where(*where).order_by(*order).limit(limit)).all()
    parsed = json.loads(f"[{','.join([row[4] for row in rows])}]")
    return [
        FirstAttempt(at, id, score if is_scored(statuses) else None, values)
        for (at, id, score, statuses, _), values in zip(rows, parsed, strict=True)
    ]


def groups(store: Store, stream: Stream) -> list[Group]:
    """Sums over all the stream's first attempts."""
    # Less a half and rounded, since SQLite may lack floor() and PostgreSQL's cast rounds.
    tenth = cast(func.round(_calls.first_score * BINS - 0.499999999), Integer).label("tenth")
    keys = [_calls.tool, _calls.action, _calls.shadow, _calls.first_statuses, tenth]
    values = [_calls.first_values[index].as_float() for index in range(len(stream.criteria))]
    sums = [func.sum(term) for v in [_calls.first_score, *values] for term in (v, v * v)]
    retried = func.sum(case((_calls.attempt_count > 1, 1), else_=0))
    query = select(*keys, func.count(), retried, func.sum(_calls.first_vetoed), *sums)
    with queries_of(store).read() as connection:
        rows = connection.execute(query.where(*in_stream(stream)).group_by(*keys)).all()
    return [_group(*row) for row in rows]


def _group(
    tool: str | None, action: str, shadow: int, statuses: str, tenth: int, *numbers: Any
) -> Group:
    calls, retried, vetoed = map(int, numbers[:3])
    totals = [float(total or 0) for total in numbers[3:]]
    sums = list(zip(totals[::2], totals[1::2], strict=True))
    return Group(
        tool, action, bool(shadow), statuses, min(tenth, BINS - 1), calls, retried, vetoed, sums
    )


def in_stream(stream: Stream) -> list[ColumnElement[bool]]:
    """The conditions that pick a stream's calls."""
    span = _calls.at.between(to_micros(stream.first_at), to_micros(stream.last_at))
    return [*_of_gate(stream), _calls.revision == stream.revision, span]


def _of_gate(stream: Stream) -> list[ColumnElement[bool]]:
    return [_calls.gate == stream.gate, _calls.stage == stream.stage]
