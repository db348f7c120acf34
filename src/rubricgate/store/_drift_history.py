"""The series that `drift` watches, and the start of each, which a prune keeps.

A drop is measured from a gate's first calls. If a prune took those, a lasting fault would become
what is usual, so their scores are copied to the `baselines` table first, with no text and no id.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

from sqlalchemy import (
    ColumnElement,
    Connection,
    ScalarSelect,
    Table,
    Text,
    case,
    cast,
    func,
    or_,
    select,
    tuple_,
)

from ._schema import MODE, baselines, decisions, pruned_days, summaries, tickets, to_micros
from ._summaries import DAY

_calls = decisions.c
_BASELINE_SIZE = 5000

Series: TypeAlias = Literal["calls", "rulings"]
"""The scores of first attempts, or whether reviewers approved the audits of delivered answers."""
Position: TypeAlias = tuple[int, str]
"""A place in the order of calls: a time in microseconds, and an id."""

IS_DELIVERED = or_(
    _calls.action == "accept", _calls.from_fallback == 1, tickets.c.about == "fallback"
)
"""The ticket shows an output that the gate let through with no person's review."""


class Deployment(NamedTuple):
    """One gate at one stage, in the mode `live`, `shadow` or `replayed`."""

    gate: str
    stage: str
    mode: str

    def __str__(self) -> str:
        notes = [part for part in (self.stage, self.mode) if part not in ("output", "live")]
        return f"{self.gate} ({', '.join(notes)})" if notes else self.gate


class Observation(NamedTuple):
    """One call in a series. `score` is `None` if it could not be scored, and 0 if it was vetoed."""

    at: int
    id: str
    score: float | None
    values: list[float | None]


def in_deployment(deployment: Deployment, row: Any = _calls) -> list[ColumnElement[bool]]:
    """The conditions that pick its calls, from the decisions or from the columns of `facts`."""
    gate, stage, mode = deployment
    if row is not _calls:
        in_mode = row.mode == mode
    else:  # PostgreSQL guesses that few rows match a CASE, and then reads the whole table.
        in_mode = _calls.shadow == 0 if mode == "live" else mode == MODE
    return [row.gate == gate, row.stage == stage, in_mode]


def of_its_call(value: Any, *where: ColumnElement[bool]) -> ScalarSelect[Any]:
    """For a query on tickets: a value from each one's call, or null unless it meets `where`.

    A join would let PostgreSQL read every call, where this looks up a few by their key.
    """
    query = select(value).select_from(decisions).where(_calls.id == tickets.c.id, *where)
    return query.correlate(tickets).scalar_subquery()


def first_score(row: Any = _calls) -> ColumnElement[Any]:
    """A first attempt's score as the gate treats it, which is 0 after a veto."""
    return case((row.first_vetoed == 1, 0.0), else_=row.first_score)


def is_scored(statuses: str) -> bool:
    """Whether an attempt has a score. A judge that `lazy_judge` skipped is no failure to score."""
    return "e" not in statuses and ("s" not in statuses or bool(statuses.strip("sn")))


def start_of(connection: Connection, gate: str, since: datetime | None) -> int:
    """`since`, or where a prune ended if that is later.

    A prune spares the calls with open tickets, so what is left from before is no fair sample.
    """
    pruned = select(func.max(pruned_days.c.pruned_before)).where(pruned_days.c.gate == gate)
    return max(connection.scalar(pruned) or 0, 0 if since is None else to_micros(since))


def observations(
    connection: Connection,
    series: Series,
    deployment: Deployment,
    where: Sequence[ColumnElement[bool]],
    limit: int,
    *,
    latest: bool,
) -> list[Observation]:
    """The deployment's first or latest `limit` calls that meet the conditions, oldest first."""

    def read(table: Table, *columns: Any, where: Sequence[Any]) -> Sequence[Any]:
        keys = [table.c.at, table.c.id]
        order = [key.desc() if latest else key.asc() for key in keys]
        query = select(*keys, *columns).where(*where).order_by(*order).limit(limit)
        return connection.execute(query).all()[:: -1 if latest else 1]

    own, ticket = [*in_deployment(deployment), *where], tickets.c
    if series == "rulings":
        reviewed = (
            ticket.gate == deployment.gate,
            ticket.kind == "audit",
            ticket.review_action.is_not(None),
        )
        is_own = of_its_call(_calls.id, *own, IS_DELIVERED).is_not(None)
        rulings = read(tickets, ticket.review_action, where=[*reviewed, is_own])
        return [Observation(at, id, float(ruling == "approve"), []) for at, id, ruling in rulings]
    # As text, since one call to the JSON parser is many times quicker than one a row.
    rows = read(
        decisions, first_score(), _calls.first_statuses, cast(_calls.first_values, Text), where=own
    )
    parsed = json.loads(f"[{','.join([row[4] for row in rows])}]")
    return [
        Observation(at, id, score if is_scored(statuses) else None, values)
        for (at, id, score, statuses, _), values in zip(rows, parsed, strict=True)
    ]


class History:
    """One series of a deployment from `since` on, under any of some revisions."""

    def __init__(
        self,
        read: Callable[[], AbstractContextManager[Connection]],
        series: Series,
        deployment: Deployment,
        revisions: Sequence[int],
        since: datetime | None,
    ) -> None:
        self._read, self._series = read, series
        self._deployment, self._revisions = deployment, revisions
        self._since = 0 if since is None else to_micros(since)
        with read() as connection:
            self._start = start_of(connection, deployment.gate, since)

    def first(self, limit: int, before: Position) -> list[Observation]:
        """The first `limit` calls, of those before a position."""
        return [*self._pruned, *self._stored(limit, before, latest=False)][:limit]

    def last(self, limit: int, before: Position) -> list[Observation]:
        """The last `limit` calls before a position, oldest first."""
        pruned = [call for call in self._pruned if call.at < before[0]]
        return [*pruned, *self._stored(limit, before, latest=True)][-limit:]

    def _stored(self, limit: int, before: Position, *, latest: bool) -> list[Observation]:
        where = [
            _calls.revision.in_(self._revisions),
            _calls.at.between(self._start, before[0]),
            tuple_(_calls.at, _calls.id) < before,
        ]
        with self._read() as connection:
            return observations(
                connection, self._series, self._deployment, where, limit, latest=latest
            )

    @cached_property
    def _pruned(self) -> list[Observation]:
        if self._since >= self._start:
            return []
        query = select(baselines.c[self._series]).where(
            *in_deployment(self._deployment, baselines.c), baselines.c.revision.in_(self._revisions)
        )
        with self._read() as connection:
            kept = [call for calls in connection.scalars(query) for call in calls or ()]
        return [
            Observation(at, "pruned", score, values)
            for at, score, values in sorted(kept, key=lambda call: call[0])
            if self._since <= at < self._start
        ]


def keep_baselines(connection: Connection, before: int) -> None:
    """Copy the start of each series, since the calls before this time are about to be deleted."""
    row = summaries.c
    used = select(row.gate, row.stage, row.mode, row.revision).distinct()
    for *names, revision in connection.execute(used.where(row.span == DAY, row.at < before)).all():
        deployment = Deployment(*names)
        is_its_row = [*in_deployment(deployment, baselines.c), baselines.c.revision == revision]
        old = connection.execute(select(baselines).where(*is_its_row)).mappings().first()
        start = start_of(connection, deployment.gate, None)
        own = [_calls.revision == revision, _calls.at < before]
        kept: dict[Series, list[Any]] = {"calls": [], "rulings": []}
        for series, calls in kept.items():
            calls += (old and old[series]) or []
            later = _calls.at >= max(start, calls[-1][0] + 1 if calls else 0)
            room = _BASELINE_SIZE - len(calls)
            found = observations(connection, series, deployment, [*own, later], room, latest=False)
            calls += [[call.at, call.score, call.values] for call in found]
        connection.execute(baselines.delete().where(*is_its_row))
        key = {**deployment._asdict(), "revision": revision}
        connection.execute(
            baselines.insert().values(**key, calls=kept["calls"], rulings=kept["rulings"])
        )
