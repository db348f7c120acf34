"""Read-only aggregates for the dashboard. No result grows with the number of calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Table,
    and_,
    case,
    cast,
    func,
    select,
    tuple_,
)

from .._scoring.result import DIGITS
from ._encoding import from_micros
from ._history import within
from ._queue import as_key
from ._schema import backfills, decisions, policies, revisions, tickets
from ._store import Store

BINS = 20
"""Scores fall in this many equal bins, and full marks in one more."""

_MOST_SLOTS = 60
_STEPS = [
    *(timedelta(seconds=count) for count in (0.01, 0.05, 0.2, 1, 5, 15)),
    *(timedelta(minutes=count) for count in (1, 5, 15)),
    *(timedelta(hours=count) for count in (1, 3, 6)),
    *(timedelta(days=count) for count in (1, 7, 30, 365)),
]
_MICROSECOND = timedelta(microseconds=1)

Conditions = Sequence[ColumnElement[bool]]


class Revision(NamedTuple):
    id: int
    version: int | str
    label: str
    fingerprint: str
    criteria: list[dict[str, Any]]
    live_since: datetime | None
    """When the gate first used it; `None` if only a backfill has."""


class Point(NamedTuple):
    """One revision's calls in one slot of time. Means leave out incomplete scores."""

    slot: datetime
    revision: int
    at: datetime
    calls: int
    scored: int
    mean: float | None
    first_mean: float | None


class ActionCount(NamedTuple):
    slot: datetime
    action: str
    shadow: bool
    calls: int
    retried: int


class CriterionCount(NamedTuple):
    """How a criterion went on first attempts."""

    name: str
    passed: int
    failed: int
    errors: int
    skipped: int


@dataclass(frozen=True)
class Trends:
    """A gate's calls over a period. From `revision` on, the fields cover that revision alone."""

    step: timedelta
    live: list[Point]
    backfilled: list[Point]
    actions: list[ActionCount]
    revisions: dict[int, Revision]
    revision: Revision
    bands: list[dict[str, Any]]
    histogram: dict[tuple[int, int], int]
    """Fully scored calls, by their band's position and their bin."""
    criteria: list[CriterionCount]


class CallSummary(NamedTuple):
    id: str
    at: datetime
    action: str
    reason: str
    score: float
    complete: bool
    attempts: int
    shadow: bool
    is_open_audit: bool


def gate_names(store: Store) -> list[str]:
    with store._read() as connection:
        return sorted(connection.scalars(select(policies.c.gate).distinct()))


def open_ticket_count(store: Store) -> int:
    with store._read() as connection:
        return connection.scalar(select(func.count()).where(tickets.c.resolution.is_(None))) or 0


def gate_revisions(store: Store, gate: str) -> list[Revision]:
    """The revisions that the gate has used, oldest first."""
    with store._read() as connection:
        return list(_revisions(connection, gate, set()).values())


def trends(store: Store, gate: str, since: datetime | None, revision: int | None) -> Trends | None:
    """`None` if there is no call. A `revision` with no call gives way to the latest one."""
    with store._read() as connection:
        wanted = within(decisions, gate, since, None)
        if (last := _latest(connection, wanted)) is None:
            return None
        start = connection.scalar(select(func.min(decisions.c.at)).where(*wanted)) or last.at
        span = (last.at - start) * _MICROSECOND
        step = next((step for step in _STEPS if span < step * _MOST_SLOTS), _STEPS[-1])
        live = _points(connection, decisions, wanted, step)
        backfilled = _points(connection, backfills, within(backfills, gate, since, None), step)
        known = _revisions(connection, gate, {point.revision for point in backfilled})
        if any(point.revision == revision for point in live):
            last = _latest(connection, [*wanted, decisions.c.revision == revision]) or last
        policy = select(policies.c.description).where(policies.c.id == last.policy)
        bands = connection.execute(policy).scalar_one()["bands"]
        narrowed = [*wanted, decisions.c.revision == last.revision]
        return Trends(
            step=step,
            live=live,
            backfilled=backfilled,
            actions=_actions(connection, wanted, step),
            revisions=known,
            revision=known[last.revision],
            bands=bands,
            histogram=_histogram(connection, narrowed, [band["floor"] for band in bands]),
            criteria=_criteria(connection, narrowed, known[last.revision]),
        )


def latest_calls(
    store: Store, gate: str, *, only: str | None = None, before: str | None = None, limit: int
) -> list[CallSummary]:
    """Newest first. `only` is an action or `unscored`, and `before` the last id seen."""
    c = decisions.c
    is_open_audit = and_(tickets.c.kind == "audit", tickets.c.resolution.is_(None))
    flag = case((is_open_audit, 1), else_=0)
    shown = c["id", "at", "action", "reason", "score", "complete", "attempt_count", "shadow"]
    query = select(*shown, flag).outerjoin_from(decisions, tickets, tickets.c.id == c.id)
    query = query.where(c.gate == gate).order_by(c.at.desc(), c.id.desc()).limit(limit)
    if only is not None:
        # Matching the filter would tell an auditor what the machine thought.
        query = query.where(c.complete == 0 if only == "unscored" else c.action == only, flag == 0)
    with store._read() as connection:
        if before is not None:
            at = connection.scalar(select(c.at).where(c.id == as_key(before))) or 0
            query = query.where(c.at <= at, tuple_(c.at, c.id) < (at, as_key(before)))
        rows = connection.execute(query).all()
    return [CallSummary(id, from_micros(at), *rest) for id, at, *rest in rows]


def _latest(connection: Connection, wanted: Conditions) -> Any:
    query = select(*decisions.c["at", "revision", "policy"]).where(*wanted)
    return connection.execute(query.order_by(decisions.c.at.desc()).limit(1)).first()


def _revisions(connection: Connection, gate: str, others: set[int]) -> dict[int, Revision]:
    began = func.min(policies.c.first_seen)
    used = select(policies.c.revision, began).where(policies.c.gate == gate)
    used = used.group_by(policies.c.revision).order_by(began)
    starts = {id: from_micros(at) for id, at in connection.execute(used)}
    ids = [*starts, *sorted(others - starts.keys())]
    rows = {r.id: r for r in connection.execute(select(revisions).where(revisions.c.id.in_(ids)))}
    versions = [row.version for row in rows.values()]
    found = {}
    for row in map(rows.__getitem__, ids):
        label = f"v{row.version}" if isinstance(row.version, int) else row.version
        if versions.count(row.version) > 1:  # The rubric changed, and its version did not.
            label += f" ({row.fingerprint[:6]})"
        criteria, start = row.definition["criteria"], starts.get(row.id)
        found[row.id] = Revision(row.id, row.version, label, row.fingerprint, criteria, start)
    return found


def _slot(table: Table, step: timedelta) -> ColumnElement[int]:
    width = step // _MICROSECOND
    return (table.c.at - table.c.at % width).label("slot")


def _points(
    connection: Connection, table: Table, wanted: Conditions, step: timedelta
) -> list[Point]:
    c, slot = table.c, _slot(table, step)
    query = select(
        slot,
        c.revision,
        (func.min(c.at) + func.max(c.at)) // 2,
        func.count(),
        func.sum(c.complete),
        func.avg(case((c.complete == 1, c.score))),
        func.avg(case((c.first_complete == 1, c.first_score))),
    )
    query = query.where(*wanted).group_by(slot, c.revision).order_by(c.revision, slot)
    return [
        Point(from_micros(start), revision, from_micros(int(middle)), *figures)
        for start, revision, middle, *figures in connection.execute(query)
    ]


def _actions(connection: Connection, wanted: Conditions, step: timedelta) -> list[ActionCount]:
    c = decisions.c
    keys = (_slot(decisions, step), c.action, c.shadow)
    query = select(*keys, func.count(), func.count(case((c.attempt_count > 1, 1))))
    rows = connection.execute(query.where(*wanted).group_by(*keys).order_by(*keys))
    return [ActionCount._make([from_micros(start), *rest]) for start, *rest in rows]


def _histogram(
    connection: Connection, wanted: Conditions, floors: list[float]
) -> dict[tuple[int, int], int]:
    score, whole = decisions.c.score, 10**DIGITS
    band = case(*((score >= floor, place) for place, floor in enumerate(floors))).label("band")
    # In whole numbers, so that a score on an edge is in the same bin in both databases.
    bin = (cast(func.round(score * whole), BigInteger) // (whole // BINS)).label("bin")
    query = select(band, bin, func.count()).where(*wanted, decisions.c.complete == 1)
    return {(band, bin): n for band, bin, n in connection.execute(query.group_by(band, bin))}


def _criteria(
    connection: Connection, wanted: Conditions, revision: Revision
) -> list[CriterionCount]:
    statuses = decisions.c.first_statuses
    # Few patterns recur, so counting them first spares a pass over the calls for each criterion.
    patterns = select(statuses, func.count().label("calls")).where(*wanted).group_by(statuses)
    pattern, calls = patterns.subquery().c
    names = [criterion["name"] for criterion in revision.criteria]
    places = {name: place for place, name in enumerate(sorted(names), 1)}
    sums = [
        func.sum(case((func.substr(pattern, places[name], 1) == initial, calls), else_=0))
        for name in names
        for initial in "pfes"
    ]
    totals = [int(total or 0) for total in connection.execute(select(*sums)).one()]
    return [CriterionCount(name, *totals[4 * i : 4 * i + 4]) for i, name in enumerate(names)]
