"""The scores that `drift` watches, in order, and the copy of their start that outlasts a prune.

A drop is measured from a gate's first calls. If a prune took those, a lasting fault would look
normal, so their scores are copied to the `baselines` table first, with no text and no id.
"""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

from sqlalchemy import Connection, Text, cast, select, tuple_

from .._schema import baselines, decisions, from_micros, tickets
from .filters import CALL, IS_AUDITED, IS_DELIVERED, CallFilter, Condition, Deployment, matching
from .summaries import after_prune, totals

_call = decisions.c
_BASELINE_SIZE = 5000

Series: TypeAlias = Literal["calls", "rulings"]
"""The scores of first attempts, or whether reviewers approved the audits of delivered answers."""
Position: TypeAlias = tuple[int, str]
"""A place in the order of calls: a time in microseconds, and an id."""


class Observation(NamedTuple):
    """One call in a series. `score` is `None` if it could not be scored, and 0 if it was vetoed."""

    at: int
    id: str
    score: float | None
    values: Sequence[float | None]


def observations(
    connection: Connection,
    series: Series,
    wanted: CallFilter,
    limit: int,
    *,
    latest: bool,
    before: Position | None = None,
) -> list[Observation]:
    """The first or the latest `limit` calls that pass a filter, oldest first."""
    keys = _call["at", "id"]
    query = select(*keys).order_by(*(key.desc() if latest else key for key in keys)).limit(limit)
    if before is not None:
        query, wanted = query.where(tuple_(*keys) < before), wanted.clipped(end=before[0] + 1)
    query, order = query.where(*matching(wanted)), -1 if latest else 1
    if series == "rulings":
        ruling = tickets.c.review_action
        query = query.add_columns(ruling).join(tickets, tickets.c.id == _call.id)
        query = query.where(
            IS_AUDITED, IS_DELIVERED, tickets.c.kind == "audit", ruling.is_not(None)
        )
        audits = connection.execute(query).all()[::order]
        return [Observation(at, id, float(action == "approve"), ()) for at, id, action in audits]
    # The values come as text, so that the many calls with the same ones share one parsed list.
    scores = CALL["first_score"], CALL["first_scored"], cast(_call.first_values, Text)
    rows, parse = connection.execute(query.add_columns(*scores)), cache(json.loads)
    return [
        Observation(at, id, score if is_scored else None, parse(values))
        for at, id, score, is_scored, values in rows
    ][::order]


def pruned_observations(
    connection: Connection, series: Series, deployment: Deployment, revisions: Sequence[int]
) -> list[Observation]:
    """What prunes have kept of a series, oldest first."""
    stored = connection.scalars(select(baselines.c[series]).where(*_of(deployment, revisions)))
    kept = sorted((call for calls in stored for call in calls or ()), key=lambda call: call[0])
    return [Observation(at, "pruned", score, values) for at, score, values in kept]


def _of(deployment: Deployment, revisions: Sequence[int]) -> list[Condition]:
    named = (baselines.c[key] == name for key, name in deployment._asdict().items())
    return [*named, baselines.c.revision.in_(revisions)]


def keep_baselines(connection: Connection, before: int) -> None:
    """Copy the start of each series, since the calls before this time are about to be deleted."""
    old = CallFilter(until=from_micros(before))
    for *names, revision in totals(connection, old, *Deployment._fields, "revision"):
        deployment = Deployment(*names)
        wanted = after_prune(connection, deployment.calls(revision=revision, until=old.until))
        row: dict[str, Any] = {**deployment._asdict(), "revision": revision}
        for series in ("calls", "rulings"):
            kept = pruned_observations(connection, series, deployment, [revision])
            rest, room = wanted.clipped(kept[-1].at + 1 if kept else 0), _BASELINE_SIZE - len(kept)
            kept += observations(connection, series, rest, room, latest=False)
            row[series] = [[call.at, call.score, call.values] for call in kept]
        connection.execute(baselines.delete().where(*_of(deployment, [revision])))
        connection.execute(baselines.insert().values(row))
