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
    Select,
    Table,
    Text,
    case,
    cast,
    func,
    or_,
    select,
    true,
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
    values: Sequence[float | None]


def in_deployment(deployment: Deployment, row: Any = _calls) -> list[ColumnElement[bool]]:
    """The conditions that pick its calls, from the decisions or from the columns of `facts`."""
    gate, stage, mode = deployment
    if row is not _calls:
        in_mode = row.mode == mode
    else:  # PostgreSQL guesses that few rows match a CASE, and then reads the whole table.
        in_mode = _calls.shadow == 0 if mode == "live" else mode == MODE
    return [row.gate == gate, row.stage == stage, in_mode]


def skip_jit(connection: Connection) -> None:
    """For this transaction. Compiling a look-up of each ticket's call costs more than it saves."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL jit = off")


def with_tickets(connection: Connection, calls: Select[Any]) -> Select[Any]:
    """A query on calls, joined to their tickets so that each ticket's call is looked up once."""
    is_its_call = _calls.id == tickets.c.id
    if connection.dialect.name == "sqlite":
        return calls.join_from(tickets, decisions, is_its_call)
    skip_jit(connection)
    # Given a plain join, or no limit, PostgreSQL would read every call.
    call = calls.where(is_its_call).correlate(tickets).limit(1).lateral()
    return select(call).join_from(tickets, call, true())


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
    span: tuple[int, int],
    limit: int,
    *,
    latest: bool,
) -> list[Observation]:
    """The deployment's first or latest `limit` calls that meet the conditions, oldest first.

    `span` has the earliest and latest time allowed. A ticket has the time of its call.
    """

    def read(table: Table, query: Select[Any]) -> Sequence[Any]:
        keys = [table.c.at, table.c.id]
        order = [key.desc() if latest else key.asc() for key in keys]
        query = query.add_columns(*keys).where(table.c.at.between(*span)).order_by(*order)
        return connection.execute(query.limit(limit)).all()[:: -1 if latest else 1]

    own, ticket = [*in_deployment(deployment), *where], tickets.c
    if series == "rulings":
        query = with_tickets(connection, select(ticket.review_action).where(*own, IS_DELIVERED))
        query = query.where(
            ticket.gate == deployment.gate,
            ticket.kind == "audit",
            ticket.review_action.is_not(None),
        )
        rulings = read(tickets, query)
        return [Observation(at, id, float(ruling == "approve"), ()) for ruling, at, id in rulings]
    # As text, so that one call to the JSON parser does them all, and equal rows share a list.
    scores = select(cast(_calls.first_values, Text), first_score(), _calls.first_statuses)
    rows = read(decisions, scores.where(*own))
    texts = list({row[0] for row in rows})
    parsed = dict(zip(texts, json.loads(f"[{','.join(texts)}]"), strict=True))
    return [
        Observation(at, id, score if is_scored(statuses) else None, parsed[values])
        for values, score, statuses, at, id in rows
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
        where = [_calls.revision.in_(self._revisions), tuple_(_calls.at, _calls.id) < before]
        span = self._start, before[0]
        with self._read() as connection:
            return observations(
                connection, self._series, self._deployment, where, span, limit, latest=latest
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
        own = [_calls.revision == revision]
        kept: dict[Series, list[Any]] = {"calls": [], "rulings": []}
        for series, calls in kept.items():
            calls += (old and old[series]) or []
            span = max(start, calls[-1][0] + 1 if calls else 0), before - 1
            room = _BASELINE_SIZE - len(calls)
            found = observations(connection, series, deployment, own, span, room, latest=False)
            calls += [[call.at, call.score, call.values] for call in found]
        connection.execute(baselines.delete().where(*is_its_row))
        key = {**deployment._asdict(), "revision": revision}
        connection.execute(
            baselines.insert().values(**key, calls=kept["calls"], rulings=kept["rulings"])
        )
