"""The counts, means and costs on the dashboards. No result grows with the number of calls."""

from collections import Counter, defaultdict
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import case, func, select

from ..._scoring.rubric import Rubric, scorer_of
from .._schema import MICROSECOND, MODELS, backfills, decisions, from_micros, key_of
from .._store import Store, read
from .deployments import Revision, gate_revisions
from .filters import CALL, CallFilter, Deployment, conditions, has_score, matching, within
from .summaries import after_prune, count_calls, pruned_before, totals

_MAX_SHORT_SLOTS = 32
_MAX_SLOTS = 120
_MAX_CALLS_READ = 20_000  # For slots under an hour, which the summaries cannot give.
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


def timeline_of(
    store: Store, gate: str, first_call: datetime, asked: datetime | None, until: datetime
) -> Timeline:
    """The timeline from the time that was asked for, or from the first call, up to `until`."""
    with read(store) as connection:
        known_from = max(first_call, pruned_before(connection).get(gate, first_call))
        start = min(max(asked or first_call, first_call), until)
        since = min(max(start, known_from), until)
        calls = count_calls(connection, CallFilter(gate=gate, since=since, until=until))
    for step in _STEPS:
        most = _MAX_SHORT_SLOTS if step < timedelta(days=1) else _MAX_SLOTS
        is_too_slow = calls > _MAX_CALLS_READ and step < timedelta(hours=1)
        if until - start <= step * most and not is_too_slow:
            break
    return Timeline(start, since, until, step, known_from)


class CallGroup(NamedTuple):
    """Calls that are alike, in one slot of time.

    Attributes:
        scored: The attempt that was acted on has a score. `first_scored` is about the first.
        partly_skipped: A criterion of the first attempt was skipped.
        score: The sum of the calls' scores, as `first_score` is of their first attempts'. A vetoed
            attempt counts 0.
    """

    slot: datetime
    revision: int
    action: str
    retried: int
    scored: int
    first_scored: int
    partly_skipped: int
    vetoed: int
    calls: int
    score: float
    first_score: float


def call_groups(store: Store, wanted: CallFilter, step: timedelta) -> list[CallGroup]:
    """Calls in slots of `step`, oldest first."""
    with read(store) as connection:
        rows = totals(connection, wanted, *CallGroup._fields, step=step // MICROSECOND)
    return sorted(CallGroup(from_micros(slot), *rest) for slot, *rest in rows)


class ScoreGroup(NamedTuple):
    """Scored calls that are alike. `vetoes` names the required criteria that they failed."""

    policy: int
    action: str
    bin: int
    vetoes: tuple[str, ...]
    calls: int


def score_groups(store: Store, wanted: CallFilter, revision: Revision) -> list[ScoreGroup]:
    """The scored calls under one revision."""
    wanted = replace(wanted, revision=revision.id, scored=True)
    with read(store) as connection:
        rows = totals(connection, wanted, "policy", "action", "bin", "statuses", "calls")
    required = {name: revision.names.index(name) for name in revision.required}
    counts: Counter[tuple[Any, ...]] = Counter()
    for policy, action, bin, statuses, calls in rows:
        vetoes = tuple(name for name, place in required.items() if statuses[place] == "f")
        counts[policy, action, bin, vetoes] += calls
    return [ScoreGroup._make([*key, calls]) for key, calls in sorted(counts.items())]


class CallTally:
    """How many calls a deployment had and stopped, and the part that each criterion had in it.

    Attributes:
        first: For each criterion, the number of first attempts with each status's initial.
        stops: For each criterion, the calls that failed it and were not accepted, by tool.
    """

    def __init__(self) -> None:
        self.calls = self.stopped = 0
        self.first: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.stops: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def applied(self, criterion: str) -> int:
        """How many calls a criterion applied to."""
        return self.first[criterion].total() - self.first[criterion]["n"]

    def by_stops(self) -> list[str]:
        """The criteria, from the one that stopped the most."""
        return sorted(self.first, key=lambda name: (-self.stops[name].total(), name))


def tallies(store: Store, wanted: CallFilter) -> defaultdict[Deployment, CallTally]:
    """A tally for each deployment with calls that pass the filter."""
    keys = (*Deployment._fields, "revision", "tool", "action", "first_statuses", "statuses")
    with read(store) as connection:
        pruned = pruned_before(connection)
        rows = [row for row in totals(connection, wanted, *keys, "calls") if row.gate not in pruned]
        for gate in pruned:
            if wanted.gate in (None, gate):
                since_prune = after_prune(connection, replace(wanted, gate=gate))
                rows += totals(connection, since_prune, *keys, "calls")
    names = {id: revision.names for id, revision in gate_revisions(store, wanted.gate).items()}
    found: defaultdict[Deployment, CallTally] = defaultdict(CallTally)
    for gate, stage, mode, revision, tool, action, first, final, calls in rows:
        tally, is_stopped = found[Deployment(gate, stage, mode)], action != "accept"
        tally.calls += calls
        tally.stopped += calls if is_stopped else 0
        for name, at_first, at_last in zip(names.get(revision, ()), first, final, strict=False):
            tally.first[name][at_first] += calls
            if at_last == "f" and is_stopped:
                tally.stops[name][tool] += calls
    return found


class Tokens(NamedTuple):
    """`model` is "" if it is unknown, or if a call mixed several. `input` includes the cache's."""

    model: str
    input: int
    output: int
    cache_read: int
    cache_write: int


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


def spending(store: Store, wanted: CallFilter) -> list[Spending]:
    """What a gate's calls spent, by the models that they used."""
    counts = ("calls", "delivered", "attempt_count", "metered_attempts")
    parts = [
        [model, *(model.replace("model", f"{kind}_tokens") for kind in Tokens._fields[1:])]
        for model in MODELS
    ]
    names = ["revision", *counts, *(name for part in parts for name in part)]
    with read(store) as connection:
        rows = totals(connection, after_prune(connection, wanted), *names)
    known, found = gate_revisions(store, wanted.gate), []
    for row in rows:
        is_judged = row.revision in known and "judge" in known[row.revision].definition
        tokens = [Tokens._make(getattr(row, name) for name in part) for part in parts]
        found.append(Spending._make([*(getattr(row, name) for name in counts), is_judged, *tokens]))
    return found


_old, _new = decisions.c, backfills.c
_NEW_SCORE = _new.first_score * (1 - _new.first_vetoed)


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


def backfill_points(store: Store, wanted: CallFilter, step: timedelta) -> list[BackfillPoint]:
    """Of the first attempts that a backfill could score, by revision and then by time."""
    keys = _new.revision, (_new.at - _new.at % (step // MICROSECOND)).label("slot")
    live_mean = func.avg(case((has_score(_old.first_statuses), CALL["first_score"])))
    query = (
        select(*keys, func.count(), func.sum(_new.first_vetoed), live_mean, func.avg(_NEW_SCORE))
        .join_from(backfills, decisions, _old.id == _new.id)
        .where(*within(wanted, _new), *conditions(wanted), has_score(_new.first_statuses))
    )
    with read(store) as connection:
        rows = connection.execute(query.group_by(*keys).order_by(*keys)).all()
    return [BackfillPoint(revision, from_micros(slot), *rest) for revision, slot, *rest in rows]


class BackfillComparison(NamedTuple):
    """The calls that were scored in full both live and by a backfill. A vetoed one scores 0."""

    calls: int
    old_mean: float
    new_mean: float
    old_vetoes: int
    new_vetoes: int


def compare_backfill(
    store: Store, rubric: Rubric, gate: str | None, since: datetime | None, until: datetime | None
) -> BackfillComparison:
    """How the first attempts of stored calls did live, and how under `rubric`."""
    name = rubric.name if gate is None else None
    means = func.avg(CALL["first_score"]), func.avg(_NEW_SCORE)
    query = (
        select(func.count(), *means, func.sum(_old.first_vetoed), func.sum(_new.first_vetoed))
        .join_from(decisions, backfills, _new.id == _old.id)
        .where(*matching(CallFilter(gate=gate, rubric=name, since=since, until=until)))
        .where(_new.revision == key_of(*scorer_of(rubric).stamp))
        .where(_new.first_complete == 1, _old.first_complete == 1)
    )
    with read(store) as connection:
        return BackfillComparison._make(cell or 0 for cell in connection.execute(query).one())
