"""The names of a store's gates, and how a backfill moved their scores."""

from datetime import datetime

from sqlalchemy import func, select

from ..._scoring import Rubric, scorer_of
from .._encoding import key_of
from .._schema import backfills, decisions, policies
from .._store import Store, queries_of
from .history import scored_by, within

_calls = decisions.c


def gate_names(store: Store) -> list[str]:
    """Every gate that has recorded a call, even one that has since been pruned."""
    with queries_of(store).read() as connection:
        return sorted(connection.scalars(select(policies.c.gate).distinct()))


def backfill_means(
    store: Store, rubric: Rubric, gate: str | None, since: datetime | None, until: datetime | None
) -> tuple[int, float, float]:
    """How many calls were scored in full both live and by `rubric`, and the old and new mean."""
    new = backfills.c
    query = (
        select(func.count(), func.avg(_calls.first_score), func.avg(new.first_score))
        .join_from(decisions, backfills, new.id == _calls.id)
        .where(new.revision == key_of(*scorer_of(rubric).stamp))
        .where(new.first_complete == 1, _calls.first_complete == 1)
        .where(*within(decisions, gate, since, until))
        .where(*([scored_by(rubric.name)] if gate is None else []))
    )
    with queries_of(store).read() as connection:
        calls, before, after = connection.execute(query).one()
    return calls, before or 0.0, after or 0.0
