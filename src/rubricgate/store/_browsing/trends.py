"""The counts and means on the dashboards. No result grows with the number of calls."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, select

from .._encoding import from_micros, to_micros
from .._schema import backfills, decisions, policies, pruned_days
from .._store import Store, queries_of
from .._summaries import DAY, HOUR, facts
from .call_filters import (
    STATUSES,
    CallFilter,
    Condition,
    Revision,
    is_scored,
    is_vetoed,
    read_revisions,
    within,
)

MICROSECOND = timedelta(microseconds=1)

_MOST_SHORT_SLOTS = 32
_MOST_SLOTS = 120
_MOST_CALLS_READ = 20_000  # For slots under an hour, which the summaries cannot give.
_STEPS = [
    *(timedelta(seconds=count) for count in (1, 5, 15)),
    *(timedelta(minutes=count) for count in (1, 5, 15)),
    *(timedelta(hours=count) for count in (1, 3, 6)),
    *(timedelta(days=count) for count in (1, 7, 30, 365)),
]


class Timeline(NamedTuple):
    """A period of one gate.

    Attributes:
        start: Where the charts begin: the period's start, or else the gate's first call.
        since: Where the figures begin. It is later than `start` if calls have been pruned.
        until: The first moment past the period.
        step: The width of a slot. Slots start at multiples of it since 1970.
        pruned_before: Calls older than this have been deleted, apart from some with tickets.
        went_live: When live calls followed calls in shadow mode.
    """

    gate: str
    start: datetime
    since: datetime
    until: datetime
    step: timedelta
    pruned_before: datetime | None
    went_live: list[datetime]

    def bounds(self, slot: datetime) -> tuple[datetime, datetime]:
        """The part of a slot that lies in the period."""
        return max(slot, self.since), min(slot + self.step, self.until)


def timeline_of(store: Store, gate: str, since: datetime | None, until: datetime) -> Timeline:
    """The timeline from `since`, or from the gate's first call, to just before `until`."""
    with queries_of(store).read() as connection:
        cut = select(func.max(pruned_days.c.pruned_before)).where(pruned_days.c.gate == gate)
        pruned = connection.scalar(cut)
        pruned_before = None if pruned is None else from_micros(pruned)
        first = _first_call(connection, gate) or until
        start = min(first if since is None else max(since, first), until)
        since = min(max(start, pruned_before or start), until)
        period = to_micros(since), to_micros(until)
        step = _step(until - start, is_busy=_calls(connection, gate, *period) > _MOST_CALLS_READ)
        went_live = _went_live(connection, gate, *period)
    return Timeline(gate, start, since, until, step, pruned_before, went_live)


def _first_call(connection: Connection, gate: str) -> datetime | None:
    seen = connection.scalar(select(func.min(policies.c.first_seen)).where(policies.c.gate == gate))
    if seen is None:
        return None
    # Another process may have written an earlier call later.
    earlier = facts(connection, gate, None, seen).c
    return from_micros(connection.scalar(select(func.min(earlier.at))) or seen)


def _calls(connection: Connection, gate: str, since: int, until: int) -> int:
    rows = facts(connection, gate, since, until).c
    return int(connection.scalar(select(func.sum(rows.calls))) or 0)


def _step(length: timedelta, *, is_busy: bool) -> timedelta:
    for step in _STEPS:
        most = _MOST_SHORT_SLOTS if step < timedelta(days=1) else _MOST_SLOTS
        if length <= step * most and not (is_busy and step < timedelta(hours=1)):
            break
    return step


def _went_live(connection: Connection, gate: str, since: int, until: int) -> list[datetime]:
    """Each first live call after a spell of shadow calls."""
    days = facts(connection, gate, since, until).c
    if not connection.scalar(select(func.sum(days.calls)).where(days.shadow == 1)):
        return []
    rows = facts(connection, gate, since, until, step=HOUR).c
    hour = (rows.at - rows.at % HOUR).label("hour")
    query = select(hour, func.min(rows.shadow), func.max(rows.shadow)).where(rows.calls > 0)
    found, was_shadow = [], None
    for start, all_shadow, any_shadow in connection.execute(
        query.group_by(hour).order_by(hour)
    ).all():
        if not all_shadow and (was_shadow or (was_shadow is None and any_shadow)):
            period = max(start, since), min(start + HOUR, until)
            live = _first_in_mode(connection, gate, *period, shadow=0)
            if was_shadow or _first_in_mode(connection, gate, *period, shadow=1) < live:
                found.append(from_micros(live))
        was_shadow = bool(all_shadow)
    return found


def _first_in_mode(connection: Connection, gate: str, since: int, until: int, shadow: int) -> int:
    call = decisions.c
    query = select(call.at).where(call.gate == gate, call.shadow == shadow)
    query = query.where(call.at >= since, call.at < until).order_by(call.at).limit(1)
    return connection.scalar(query) or until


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


class BackfillPoint(NamedTuple):
    """The calls of one slot that `revision` scored again, with their mean then and now."""

    revision: int
    slot: datetime
    calls: int
    live_mean: float
    mean: float


def backfill_points(store: Store, timeline: Timeline) -> list[BackfillPoint]:
    """Means of the first attempts that were scored both times, by revision and then by time."""
    old, new = decisions.c, backfills.c
    slot = (new.at - new.at % (timeline.step // MICROSECOND)).label("slot")
    period = CallFilter(gate=timeline.gate, since=timeline.since, until=timeline.until)
    query = (
        select(
            new.revision, slot, func.count(), func.avg(old.first_score), func.avg(new.first_score)
        )
        .join_from(backfills, decisions, old.id == new.id)
        .where(*within(period, new), is_scored(old.first_statuses), is_scored(new.first_statuses))
        .group_by(new.revision, slot)
        .order_by(new.revision, slot)
    )
    with queries_of(store).read() as connection:
        rows = connection.execute(query).all()
    return [BackfillPoint(revision, from_micros(at), *rest) for revision, at, *rest in rows]
