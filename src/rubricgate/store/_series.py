"""Read-only queries over first attempts, for reports and drift alarms."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import ColumnElement, Integer, Text, case, cast, func, select, tuple_

from .._scoring.rubric import Rubric
from ._backfill import scored_by
from ._encoding import from_micros, key_of, to_micros
from ._history import within
from ._schema import backfills, decisions, policies, revisions
from ._store import Store

_calls = decisions.c
_NEWEST_FIRST = [_calls.at.desc(), _calls.id.desc()]
BINS = 10

Position: TypeAlias = tuple[int, str]
"""A place in the order of calls: a time in microseconds, and an id."""


class Stream(NamedTuple):
    """One gate's calls under one revision of its rubric.

    `alike` holds every revision with its fingerprint: the versions of one definition.
    """

    gate: str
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
    """Calls alike in action, statuses and tenth of the score. `sums` has the score's first."""

    action: str
    shadow: bool
    statuses: str
    bin: int
    calls: int
    retried: int
    vetoed: int
    sums: list[tuple[float, float]]
    """Each is the sum of the values, and of their squares."""


def gates(store: Store) -> list[str]:
    """Every gate that has recorded a call, even one that has since been pruned."""
    with store._read() as connection:
        return sorted(connection.scalars(select(policies.c.gate).distinct()))


def backfill_means(
    store: Store, rubric: Rubric, gate: str | None, since: datetime | None, until: datetime | None
) -> tuple[int, float, float]:
    """How many calls were scored in full both live and by `rubric`, and the old and new mean."""
    new = backfills.c
    query = (
        select(func.count(), func.avg(_calls.first_score), func.avg(new.first_score))
        .join_from(decisions, backfills, new.id == _calls.id)
        .where(new.revision == key_of(*rubric._scorer.stamp))
        .where(new.first_complete == 1, _calls.first_complete == 1)
        .where(*within(decisions, gate, since, until))
        .where(*([scored_by(rubric.name)] if gate is None else []))
    )
    with store._read() as connection:
        calls, before, after = connection.execute(query).one()
    return calls, before or 0.0, after or 0.0


def streams(store: Store, gate: str | None, since: datetime | None) -> list[Stream]:
    """By gate, and then oldest first."""
    span = func.min(_calls.at), func.max(_calls.at)
    query = select(_calls.gate, _calls.revision, *span).group_by(_calls.gate, _calls.revision)
    query = query.where(*_from(since), *([] if gate is None else [_calls.gate == gate]))
    known = revisions.c
    about = select(known.id, known.name, known.version, known.fingerprint, known.definition)
    with store._read() as connection:
        spans = connection.execute(query).all()
        described = {row.id: row for row in connection.execute(about)}

    def stream(name: str, revision: int, first: int, last: int) -> Stream:
        row = described[revision]
        alike = tuple(id for id, other in described.items() if other.fingerprint == row.fingerprint)
        return Stream._make([name, *row, from_micros(first), from_micros(last), alike])

    found = [stream(*row) for row in spans]
    return sorted(found, key=lambda stream: (stream.gate, stream.first_at))


def latest(store: Store, stream: Stream, limit: int) -> list[FirstAttempt]:
    """The stream's last `limit` calls, oldest first."""
    return _attempts(store, _in(stream), _NEWEST_FIRST, limit)[::-1]


class History:
    """The calls of a stream's gate from `since` on, under any version of its definition."""

    def __init__(self, store: Store, stream: Stream, since: datetime | None) -> None:
        self._store = store
        self._where = [_calls.gate == stream.gate, _calls.revision.in_(stream.alike), *_from(since)]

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
    later = select(_calls.at).where(_calls.gate == stream.gate)
    later = later.where(_calls.at > to_micros(stream.last_at)).limit(limit)
    with store._read() as connection:
        return connection.scalar(select(func.count()).select_from(later.subquery())) or 0


def is_scored(statuses: str) -> bool:
    """Whether an attempt has a score. A judge that `lazy_judge` skipped is no failure to score."""
    return "e" not in statuses and bool(statuses.strip("s"))


def _attempts(store: Store, where: list[Any], order: list[Any], limit: int) -> list[FirstAttempt]:
    # As text, since one call to the JSON parser is many times quicker than one a row.
    values = cast(_calls.first_values, Text)
    query = select(_calls.at, _calls.id, _calls.first_score, _calls.first_statuses, values)
    with store._read() as connection:
        rows = connection.execute(query.where(*where).order_by(*order).limit(limit)).all()
    parsed = json.loads(f"[{','.join([row[4] for row in rows])}]")
    return [
        FirstAttempt(at, id, score if is_scored(statuses) else None, values)
        for (at, id, score, statuses, _), values in zip(rows, parsed, strict=True)
    ]


def groups(store: Store, stream: Stream) -> list[Group]:
    # Less a half and rounded, since SQLite may lack floor() and PostgreSQL's cast rounds.
    tenth = cast(func.round(_calls.first_score * BINS - 0.499999999), Integer).label("tenth")
    keys = [_calls.action, _calls.shadow, _calls.first_statuses, tenth]
    values = [_calls.first_values[index].as_float() for index in range(len(stream.criteria))]
    sums = [func.sum(term) for v in [_calls.first_score, *values] for term in (v, v * v)]
    retried = func.sum(case((_calls.attempt_count > 1, 1), else_=0))
    query = select(*keys, func.count(), retried, func.sum(_calls.first_vetoed), *sums)
    with store._read() as connection:
        rows = connection.execute(query.where(*_in(stream)).group_by(*keys)).all()
    return [_group(*row) for row in rows]


def _group(action: str, shadow: int, statuses: str, tenth: int, *numbers: Any) -> Group:
    calls, retried, vetoed = map(int, numbers[:3])
    totals = [float(total or 0) for total in numbers[3:]]
    sums = list(zip(totals[::2], totals[1::2], strict=True))
    return Group(action, bool(shadow), statuses, min(tenth, BINS - 1), calls, retried, vetoed, sums)


def _from(since: datetime | None) -> list[ColumnElement[bool]]:
    return [] if since is None else [_calls.at >= to_micros(since)]


def _in(stream: Stream) -> list[ColumnElement[bool]]:
    span = _calls.at.between(to_micros(stream.first_at), to_micros(stream.last_at))
    return [_calls.gate == stream.gate, _calls.revision == stream.revision, span]
