"""A deployment's calls under one revision of its rubric, as `drift` and `report` read them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Integer, cast, func, select

from .._reader import criterion_names
from .._schema import HOUR, MICROSECOND, decisions, from_micros, to_micros
from .._store import Store, read
from .deployments import gate_revisions
from .filters import CALL, CallFilter, Deployment, matching
from .series import Observation, Position, Series, observations, pruned_observations
from .summaries import after_prune, count_up_to, first_and_last, split_by, totals

_call = decisions.c
_TENTHS = 10


class Stream(NamedTuple):
    """A deployment's calls under one revision.

    `alike` holds every revision with its fingerprint: the versions of one definition.
    """

    deployment: Deployment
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
        return criterion_names(self.definition)

    @property
    def calls(self) -> CallFilter:
        until = self.last_at + MICROSECOND
        return self.deployment.calls(revision=self.revision, since=self.first_at, until=until)


def streams(store: Store, chosen: Sequence[Deployment], since: datetime | None) -> list[Stream]:
    """By gate, and then oldest first."""
    spans = []
    with read(store) as connection:
        for deployment in chosen:
            wanted = after_prune(connection, deployment.calls(since=since))
            for id, calls in split_by(connection, wanted, "revision").items():
                if span := first_and_last(connection, calls):
                    spans.append((deployment, id, span))
    known, found = gate_revisions(store, None), []
    for deployment, id, span in spans:
        first, last = map(from_micros, span)
        stamp, definition = known[id].stamp, known[id].definition
        alike = tuple(r.id for r in known.values() if r.stamp.fingerprint == stamp.fingerprint)
        found.append(Stream(deployment, id, *stamp, definition, first, last, alike))
    return sorted(found, key=lambda stream: (stream.deployment.gate, stream.first_at))


def latest(store: Store, series: Series, stream: Stream, limit: int) -> list[Observation]:
    """The stream's last `limit` calls or rulings, oldest first."""
    with read(store) as connection:
        return observations(connection, series, stream.calls, limit, latest=True)


class SeriesHistory:
    """A series from `since` on, under any version of a stream's definition, pruned or not."""

    def __init__(
        self, store: Store, series: Series, stream: Stream, since: datetime | None
    ) -> None:
        self._store, self._series = store, series
        wanted = stream.deployment.calls(revision=stream.alike, since=since)
        with read(store) as connection:
            wanted = after_prune(connection, wanted)
            self._wanted = split_by(connection, wanted, "gate").get(wanted.gate, wanted)
            pruned = pruned_observations(connection, series, stream.deployment, stream.alike)
        start, end = (0 if at is None else to_micros(at) for at in (since, wanted.since))
        self._pruned = [call for call in pruned if start <= call.at < end]

    def first(self, limit: int, before: Position) -> list[Observation]:
        """The first `limit` calls, of those before a position."""
        return [*self._pruned, *self._stored(limit, before, latest=False)][:limit]

    def last(self, limit: int, before: Position) -> list[Observation]:
        """The last `limit` calls before a position, oldest first."""
        pruned = [call for call in self._pruned if call.at < before[0]]
        return [*pruned, *self._stored(limit, before, latest=True)][-limit:]

    def _stored(self, limit: int, before: Position, *, latest: bool) -> list[Observation]:
        with read(self._store) as connection:
            return observations(
                connection, self._series, self._wanted, limit, latest=latest, before=before
            )


def first_id_from(store: Store, stream: Stream, moment: datetime) -> str:
    """The id of the stream's first call from that time on."""
    query = select(_call.id).where(*matching(stream.calls.clipped(to_micros(moment))))
    with read(store) as connection:
        return connection.scalar(query.order_by(_call.at).limit(1)) or "pruned"


def calls_after(store: Store, stream: Stream, limit: int) -> int:
    """How many calls the deployment has had since the stream's last, up to `limit`."""
    with read(store) as connection:
        return count_up_to(connection, limit, stream.deployment.calls(since=stream.calls.until))


class Hour(NamedTuple):
    """The calls of one hour, how many of them were scored, and the sum of those scores."""

    at: int
    calls: int
    scored: int
    total: float


def hours(store: Store, stream: Stream, since: datetime) -> list[Hour]:
    """The stream's first attempts from `since` on, summed by the hour."""
    wanted = stream.calls.clipped(to_micros(since))
    with read(store) as connection:
        rows = totals(connection, wanted, "slot", "first_scored", "calls", "first_score", step=HOUR)
    calls, scored = Counter[int](), {}
    for slot, is_scored, count, total in rows:
        calls[slot] += count
        if is_scored:
            scored[slot] = count, total
    return [Hour(slot, calls[slot], *scored.get(slot, (0, 0))) for slot in sorted(calls)]


class Group(NamedTuple):
    """Calls alike in tool, action, statuses and tenth of the score.

    `sums` has the sum of the values and of their squares: for the score, and then each criterion.
    """

    tool: str | None
    action: str
    statuses: str
    is_scored: bool
    bin: int
    calls: int
    retried: int
    vetoed: int
    sums: list[tuple[float, float]]


def groups(store: Store, stream: Stream) -> list[Group]:
    """Sums over all the stream's first attempts."""
    score = CALL["first_score"]
    # Subtract a half and round, since SQLite may lack floor() and PostgreSQL's cast rounds.
    tenth = cast(func.round(score * _TENTHS - 0.499999999), Integer).label("tenth")
    keys = [_call.tool, _call.action, _call.first_statuses, tenth]
    values = [_call.first_values[index].as_float() for index in range(len(stream.criteria))]
    sums = [func.sum(term) for value in [score, *values] for term in (value, value * value)]
    counts = [func.sum(CALL[name]) for name in ("calls", "retried", "first_vetoed")]
    query = select(*keys, CALL["first_scored"], *counts, *sums).where(*matching(stream.calls))
    with read(store) as connection:
        rows = connection.execute(query.group_by(*keys)).all()
    found = []
    for tool, action, statuses, bin, is_scored, calls, retried, vetoed, *cells in rows:
        cells = [float(cell or 0) for cell in cells]
        key = tool, action, statuses, bool(is_scored), min(bin, _TENTHS - 1)
        pairs = list(zip(cells[::2], cells[1::2], strict=True))
        found.append(Group(*key, int(calls), retried, vetoed, pairs))
    return found


class Timing(NamedTuple):
    """Seconds, summed over the calls that have them. `judge` is part of `total`."""

    delivered: int
    total: float
    first: float
    judge: float


def timing_of(store: Store, stream: Stream) -> Timing:
    """Calls stored in format 1 have no times in their columns, and are left out."""
    sums = (func.sum(CALL[n]) for n in ("delivered", "seconds", "first_seconds", "judge_seconds"))
    query = select(*sums).where(*matching(stream.calls), _call.seconds.is_not(None))
    with read(store) as connection:
        delivered, *seconds = connection.execute(query).one()
    return Timing(int(delivered or 0), *(float(each or 0) for each in seconds))
