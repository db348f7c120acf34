"""Backfilled scores over time, beside the live scores of the very same calls."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import func, select

from .._encoding import from_micros
from .._schema import backfills, decisions
from .._store import Store, queries_of
from .filters import CallFilter, is_scored, within
from .timeline import MICROSECOND, Timeline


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
