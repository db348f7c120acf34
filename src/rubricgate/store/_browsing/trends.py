"""The counts and means on a gate's dashboard. No result grows with the number of calls."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, select

from .._encoding import from_micros, to_micros
from .._store import Store, queries_of
from .._summaries import DAY, facts
from .filters import STATUSES, Condition, is_scored, is_vetoed
from .revisions import Revision, read_revisions
from .timeline import MICROSECOND


class CallGroup(NamedTuple):
    """Calls that are alike, in one slot of time.

    Attributes:
        scored: Scoring gave a verdict on the attempt acted on; `first_scored`, on the first.
        partly_skipped: A criterion of the first attempt was skipped.
        score: The sum of the calls' scores, as `first_score` is of their first attempts'.
    """

    slot: datetime
    revision: int
    action: str
    shadow: bool
    retried: bool
    scored: bool
    first_scored: bool
    partly_skipped: bool
    vetoed: bool
    calls: int
    score: float
    first_score: float


class ScoreGroup(NamedTuple):
    """Scored calls that are alike. `vetoes` names the required criteria that they failed."""

    policy: int
    action: str
    shadow: bool
    bin: int
    vetoes: tuple[str, ...]
    calls: int


class CriterionCount(NamedTuple):
    """How a criterion went on first attempts."""

    name: str
    passed: int
    failed: int
    error: int
    skipped: int


class Breakdown(NamedTuple):
    """One revision's calls in a period, by score and by criterion."""

    scores: list[ScoreGroup]
    criteria: list[CriterionCount]


def call_groups(
    store: Store, gate: str, since: datetime, until: datetime, step: timedelta | None = None
) -> list[CallGroup]:
    """A gate's calls in slots of `step`, oldest first. With no step they all share one slot."""
    width = DAY if step is None else step // MICROSECOND
    with queries_of(store).read() as connection:
        row = facts(connection, gate, to_micros(since), to_micros(until), step=width).c
        keys = {
            "slot": row.at * 0 if step is None else row.at - row.at % width,
            **{name: row[name] for name in ("revision", "action", "shadow", "retried")},
            "scored": _flag(is_scored(row.statuses)),
            "first_scored": _flag(is_scored(row.first_statuses)),
            "partly_skipped": _flag(row.first_statuses.contains("s")),
            "vetoed": _flag(
                is_vetoed(row.revision, row.statuses, read_revisions(connection, gate))
            ),
        }
        found = _sums(connection, keys, [row.calls, row.score, row.first_score])
    return sorted(
        CallGroup._make([from_micros(slot), revision, action, *map(bool, flags), int(n), a, b])
        for slot, revision, action, *flags, n, a, b in found
    )


def breakdown(
    store: Store, gate: str, since: datetime, until: datetime, revision: Revision
) -> Breakdown:
    """The calls that a gate made under one revision."""
    with queries_of(store).read() as connection:
        row = facts(connection, gate, to_micros(since), to_micros(until)).c
        is_revision = row.revision == revision.id
        keys = {name: row[name] for name in ("policy", "action", "shadow", "bin", "statuses")}
        by_score = _sums(connection, keys, [row.calls], is_revision, is_scored(row.statuses))
        by_statuses = _sums(connection, {"first": row.first_statuses}, [row.calls], is_revision)
    return Breakdown(_score_groups(by_score, revision), list(_criteria(by_statuses, revision)))


def _flag(condition: Condition) -> ColumnElement[int]:
    return case((condition, 1), else_=0)


def _sums(
    connection: Connection,
    keys: Mapping[str, ColumnElement[Any]],
    summed: list[ColumnElement[Any]],
    *conditions: Condition,
) -> list[Sequence[Any]]:
    """The first of `summed` is the number of calls. Groups that have none left are dropped."""
    labelled = [key.label(f"by_{name}") for name, key in keys.items()]
    query = select(*labelled, *map(func.sum, summed)).where(*conditions).group_by(*labelled)
    return list(connection.execute(query.having(func.sum(summed[0]) > 0)))


def _score_groups(rows: list[Sequence[Any]], revision: Revision) -> list[ScoreGroup]:
    required = {name: revision.places[name] for name in revision.required}
    counts: Counter[tuple[Any, ...]] = Counter()
    for policy, action, shadow, bin, statuses, calls in rows:
        vetoes = tuple(name for name, place in required.items() if statuses[place] == "f")
        counts[policy, action, bool(shadow), bin, vetoes] += int(calls)
    return [ScoreGroup._make([*key, calls]) for key, calls in sorted(counts.items())]


def _criteria(rows: list[Sequence[Any]], revision: Revision) -> Iterator[CriterionCount]:
    places = revision.places
    for name in (criterion["name"] for criterion in revision.criteria):
        counts: Counter[str] = Counter()
        for statuses, calls in rows:
            counts[statuses[places[name]]] += int(calls)
        yield CriterionCount(name, *(counts[status[0]] for status in STATUSES))
