"""The counts and means on the dashboards. No result grows with the number of calls.

Each takes a `CallFilter` that names a deployment and a period, as the lists that they open do.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, select

from .._drift_history import skip_jit
from .._monitoring import Deployment, deployments
from .._schema import backfills, decisions, from_micros, pruned_days, tickets
from .._store import Store, queries_of
from .._summaries import CALL_COLUMNS, DAY
from .call_filters import (
    CallFilter,
    Condition,
    Revision,
    conditions,
    is_scored,
    read_revisions,
    summed,
    within,
)

_MICROSECOND = timedelta(microseconds=1)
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
    """A period of one deployment.

    Attributes:
        start: Where the charts begin: the period's start, or else the deployment's first call.
        since: Where the figures begin. It is later than `start` if calls have been pruned.
        until: The first moment past the period.
        step: The width of a slot. Slots start at multiples of it since 1970.
        known_from: The deployment's first call, or the end of what was pruned if that is later.
    """

    start: datetime
    since: datetime
    until: datetime
    step: timedelta
    known_from: datetime

    def bounds(self, slot: datetime) -> tuple[datetime, datetime]:
        """The part of a slot that lies in the period."""
        return max(slot, self.since), min(slot + self.step, self.until)


def timeline_of(store: Store, scope: CallFilter, first_call: datetime, until: datetime) -> Timeline:
    """The timeline from `scope.since`, or from the first call, to just before `until`."""
    with queries_of(store).read() as connection:
        known_from = max(first_call, _pruned_before(connection, scope.gate) or first_call)
        start = min(max(scope.since or first_call, first_call), until)
        since = min(max(start, known_from), until)
        rows = summed(connection, CallFilter(gate=scope.gate, since=since, until=until)).c
        is_busy = (connection.scalar(select(func.sum(rows.calls))) or 0) > _MOST_CALLS_READ
    for step in _STEPS:
        most = _MOST_SHORT_SLOTS if step < timedelta(days=1) else _MOST_SLOTS
        if until - start <= step * most and not (is_busy and step < timedelta(hours=1)):
            break
    return Timeline(start, since, until, step, known_from)


def _pruned_before(connection: Connection, gate: str | None) -> datetime | None:
    cut = select(func.max(pruned_days.c.pruned_before)).where(pruned_days.c.gate == gate)
    return None if (at := connection.scalar(cut)) is None else from_micros(at)


def deployment_revisions(store: Store, deployment: Deployment) -> list[Revision]:
    """The revisions that a deployment has used, oldest first, with only its own policies."""
    scope, call = CallFilter(**deployment._asdict()), CALL_COLUMNS
    with queries_of(store).read() as connection:
        row, pruned = summed(connection, scope).c, _pruned_before(connection, scope.gate)
        days = select(row.policy, func.min(row.at)).where(row.calls > 0).group_by(row.policy)
        first_days = dict(connection.execute(days).all())
        times = select(call["at"]).where(*within(scope, call), *conditions(scope, call, ()))
        found = []
        for revision in read_revisions(connection, scope.gate):
            own = []
            for policy in (each for each in revision.policies if each.id in first_days):
                query = times.where(
                    call["policy"] == policy.id, call["at"] >= first_days[policy.id]
                )
                first = connection.scalar(query.order_by(call["at"]).limit(1))
                is_kept = first is not None and not (pruned and policy.since < pruned)
                own.append(policy._replace(since=from_micros(first)) if is_kept else policy)
            if own:
                found.append(revision._replace(policies=sorted(own, key=lambda each: each.since)))
    return sorted(found, key=lambda revision: revision.policies[0].since)


class CallGroup(NamedTuple):
    """Calls that are alike, in one slot of time.

    Attributes:
        scored: Scoring gave a verdict on the attempt acted on; `first_scored`, on the first.
        partly_skipped: A criterion of the first attempt was skipped.
        score: The sum of the calls' scores, as `first_score` is of their first attempts'. A vetoed
            attempt counts 0.
    """

    slot: datetime
    revision: int
    action: str
    retried: bool
    scored: bool
    first_scored: bool
    partly_skipped: bool
    vetoed: bool
    calls: int
    score: float
    first_score: float


def call_groups(store: Store, scope: CallFilter, step: timedelta | None = None) -> list[CallGroup]:
    """Calls in slots of `step`, oldest first. With no step they all share one slot."""
    width = DAY if step is None else step // _MICROSECOND
    with queries_of(store).read() as connection:
        row = summed(connection, scope, width).c
        keys = {
            "slot": row.at * 0 if step is None else row.at - row.at % width,
            **{name: row[name] for name in ("revision", "action", "retried")},
            "scored": _flag(is_scored(row.statuses)),
            "first_scored": _flag(is_scored(row.first_statuses)),
            "partly_skipped": _flag(row.first_statuses.contains("s")),
            "vetoed": row.vetoed,
        }
        scores = [row.score * (1 - row.vetoed), row.first_score * (1 - row.first_vetoed)]
        found = _sums(connection, keys, [row.calls, *scores])
    return sorted(
        CallGroup._make([from_micros(slot), revision, action, *map(bool, flags), int(n), a, b])
        for slot, revision, action, *flags, n, a, b in found
    )


class ScoreGroup(NamedTuple):
    """Scored calls that are alike. `vetoes` names the required criteria that they failed."""

    policy: int
    action: str
    bin: int
    vetoes: tuple[str, ...]
    calls: int


def score_groups(store: Store, scope: CallFilter, revision: Revision) -> list[ScoreGroup]:
    """The scored calls under one revision."""
    with queries_of(store).read() as connection:
        row = summed(connection, replace(scope, revision=revision.id, scored=True)).c
        keys = {name: row[name] for name in ("policy", "action", "bin", "statuses")}
        rows = _sums(connection, keys, [row.calls])
    required = {name: revision.places[name] for name in revision.required}
    counts: Counter[tuple[Any, ...]] = Counter()
    for policy, action, bin, statuses, calls in rows:
        vetoes = tuple(name for name, place in required.items() if statuses[place] == "f")
        counts[policy, action, bin, vetoes] += int(calls)
    return [ScoreGroup._make([*key, calls]) for key, calls in sorted(counts.items())]


class Tally:
    """What a deployment did, and the part that each criterion had in it.

    Attributes:
        actions: The number of calls that ended in each action.
        first: For each criterion, the number of first attempts with each status's initial.
        stops: For each criterion, the calls that failed it and were not accepted, by tool.
    """

    def __init__(self) -> None:
        self.actions: Counter[str] = Counter()
        self.first: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.stops: defaultdict[str, Counter[str]] = defaultdict(Counter)

    @property
    def calls(self) -> int:
        """How many calls there were."""
        return self.actions.total()

    @property
    def stopped(self) -> int:
        """How many of them were not accepted."""
        return self.calls - self.actions["accept"]

    def applied(self, criterion: str) -> int:
        """How many calls a criterion applied to."""
        return self.first[criterion].total() - self.first[criterion]["n"]

    def by_stops(self) -> list[str]:
        """The criteria, from the one that stopped the most."""
        return sorted(self.first, key=lambda name: (-self.stops[name].total(), name))


def tallies(store: Store, scope: CallFilter) -> defaultdict[Deployment, Tally]:
    """A tally for each deployment with calls that pass the filter."""
    found: defaultdict[Deployment, Tally] = defaultdict(Tally)
    with queries_of(store).read() as connection:
        names = {each.id: list(each.places) for each in read_revisions(connection, scope.gate)}
        row = summed(connection, scope).c
        keys = (*Deployment._fields, "revision", "tool", "action", "first_statuses", "statuses")
        # A prune spares the calls with open tickets, so what is left from before is no fair sample.
        cuts = select(pruned_days.c.gate, func.max(pruned_days.c.pruned_before))
        pruned = dict(connection.execute(cuts.group_by(pruned_days.c.gate)).all())
        rows = _sums(
            connection, {key: row[key] for key in keys}, [row.calls], row.gate.not_in(pruned)
        )
        for gate, cut in pruned.items():
            if scope.gate in (None, gate):
                since = max(from_micros(cut), scope.since or from_micros(cut))
                row = summed(connection, replace(scope, gate=gate, since=since)).c
                rows += _sums(connection, {key: row[key] for key in keys}, [row.calls])
    for gate, stage, mode, revision, tool, action, first, final, calls in rows:
        tally = found[Deployment(gate, stage, mode)]
        tally.actions[action] += int(calls)
        for name, at_first, at_last in zip(names.get(revision, ()), first, final, strict=False):
            tally.first[name][at_first] += int(calls)
            if at_last == "f" and action != "accept":
                tally.stops[name][tool] += int(calls)
    return found


class Rulings(NamedTuple):
    """The reviews of one kind of ticket, whose calls were made in one slot of time."""

    slot: datetime
    kind: str
    approved: int
    edited: int
    rejected: int

    @property
    def reviewed(self) -> int:
        """How many there are."""
        return self.approved + self.edited + self.rejected


def rulings(store: Store, scope: CallFilter, step: timedelta | None = None) -> list[Rulings]:
    """The reviews of escalations, and of the audits of accepted calls, oldest first."""
    ticket = tickets.c
    slot = ticket.at * 0 if step is None else ticket.at - ticket.at % (step // _MICROSECOND)
    counts = (func.sum(_flag(ticket.review_action == a)) for a in ("approve", "edit", "reject"))
    keys = [slot.label("slot"), ticket.kind]
    is_counted = (ticket.kind == "escalation") | (decisions.c.action == "accept")
    *reviewed, has_call = _reviewed(scope, is_counted)
    known = [CallFilter(**each._asdict()) for each in deployments(store, scope.gate)]
    if known == [replace(scope, since=None, until=None)]:
        # All the gate's escalations count, so only the calls of audits have to be looked up.
        has_call = (ticket.kind == "escalation") | has_call
    query = select(*keys, *counts).where(*reviewed, has_call)
    with queries_of(store).read() as connection:
        skip_jit(connection)
        rows = connection.execute(query.group_by(*keys).order_by(*keys)).all()
    return [Rulings(from_micros(at), kind, *map(int, counts)) for at, kind, *counts in rows]


def start_of_latest_reviews(store: Store, scope: CallFilter, count: int) -> datetime | None:
    """The time from which `count` calls have a review, or `None` if no more than that have one."""
    query = select(tickets.c.at).where(*_reviewed(scope)).order_by(tickets.c.at.desc())
    with queries_of(store).read() as connection:
        times = connection.scalars(query.offset(count - 1).limit(2)).all()
    return from_micros(times[0]) if len(times) == 2 else None


def _reviewed(scope: CallFilter, *of_call: Condition) -> list[Condition]:
    """The conditions on the reviewed tickets whose calls pass a filter."""
    # With a join or EXISTS, PostgreSQL reads every decision instead of looking these up.
    own = select(decisions.c.id).where(decisions.c.id == tickets.c.id, *of_call)
    own = own.where(*conditions(scope, CALL_COLUMNS, ())).correlate(tickets)
    has_call = own.scalar_subquery().is_not(None)
    return [*within(scope, tickets.c), tickets.c.review_action.is_not(None), has_call]


class BackfillPoint(NamedTuple):
    """The calls of one slot that `revision` scored again, with their mean then and now.

    `vetoed` of them fail one of its required criteria, and count 0 in the mean.
    """

    revision: int
    slot: datetime
    calls: int
    vetoed: int
    live_mean: float | None
    mean: float


def backfill_points(store: Store, scope: CallFilter, step: timedelta) -> list[BackfillPoint]:
    """Of the first attempts that a backfill could score, by revision and then by time."""
    old, new = decisions.c, backfills.c
    slot = (new.at - new.at % (step // _MICROSECOND)).label("slot")
    scores = (row.first_score * (1 - row.first_vetoed) for row in (old, new))
    old_score, new_score = scores
    live_mean = func.avg(case((is_scored(old.first_statuses), old_score)))
    query = (
        select(new.revision, slot, func.count(), func.sum(new.first_vetoed))
        .add_columns(live_mean, func.avg(new_score))
        .join_from(backfills, decisions, old.id == new.id)
        .where(*within(scope, new), *conditions(scope, CALL_COLUMNS, ()))
        .where(is_scored(new.first_statuses))
        .group_by(new.revision, slot)
        .order_by(new.revision, slot)
    )
    with queries_of(store).read() as connection:
        rows = connection.execute(query).all()
    return [BackfillPoint(revision, from_micros(at), *rest) for revision, at, *rest in rows]


def _flag(condition: Condition) -> ColumnElement[int]:
    return case((condition, 1), else_=0)


def _sums(
    connection: Connection,
    keys: Mapping[str, ColumnElement[Any]],
    totals: Sequence[ColumnElement[Any]],
    *where: Condition,
) -> list[Sequence[Any]]:
    """The first of `totals` is the number of calls. Groups that have none left are dropped."""
    labelled = [key.label(f"by_{name}") for name, key in keys.items()]
    query = select(*labelled, *map(func.sum, totals)).where(*where).group_by(*labelled)
    return list(connection.execute(query.having(func.sum(totals[0]) > 0)))
