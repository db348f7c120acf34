"""What other packages of rubricgate use of the store, beyond its public names."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import func, select

from .._gating.decision import Decision
from .._gating.gate import Gate, settings_of
from .._scoring.rubric import Rubric, scorer_of
from ._database import NotFound, Unavailable, require_choice
from ._edits import UnfitEdit
from ._export import as_data, as_text, calibration_row, export_format, export_reviews, is_blind
from ._history import scored_by, within
from ._monitoring import gate_names
from ._notifications import Notifier
from ._rows import Escalation
from ._schema import as_key, backfills, decisions, from_micros, key_of, now, tag_text, to_micros
from ._store import Store, parts_of, queries_of
from ._tickets import EVENTS, KINDS, STATUSES, scales_of
from ._upkeep import migrate_store

__all__ = [
    "EVENTS",
    "KINDS",
    "STATUSES",
    "NotFound",
    "Notifier",
    "UnfitEdit",
    "as_data",
    "as_key",
    "as_text",
    "calibration_row",
    "compare_backfill",
    "export_format",
    "export_reviews",
    "from_micros",
    "gate_names",
    "is_blind",
    "migrate_store",
    "queries_of",
    "record_at",
    "record_replayed",
    "require_choice",
    "scales_of",
    "scored_by",
    "tag_text",
    "to_micros",
    "within",
]


def record_replayed(
    store: Store, decision: Decision, gate: Gate, transcript: Mapping[str, Any] | None = None
) -> None:
    """Store a replayed decision, waiting for room. Raises `StoreError` if it would be dropped.

    `transcript` is the whole conversation's `messages` and `tool_history`, for its last call.
    """
    parts, dropped = parts_of(store), store.dropped
    if transcript is not None:  # What the rubric does not share is not stored.
        transcript = {key: value for key, value in transcript.items() if key in decision.context}
    entry = parts.rows_for(settings_of(gate)).entry(decision, now(), transcript=transcript)
    if room := parts.writer.add(entry):
        room.result()
    if store.dropped > dropped:
        raise Unavailable(f"cannot write to the store at {parts.database.name}")


def record_at(store: Store, decision: Decision, gate: Gate, at: datetime) -> None:
    """Store a decision, and any ticket, as if made at another time. For sample histories."""
    parts = parts_of(store)
    rows = parts.rows_for(settings_of(gate))
    if decision.ticket is not None:
        parts.writer.add(rows.entry(decision, to_micros(at), Escalation()))
    record = rows.ending(decision) if decision.ticket else rows.entry(decision, to_micros(at))
    if room := parts.writer.add(record):
        room.result()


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
    old, new = decisions.c, backfills.c
    means = [func.avg(row.first_score * (1 - row.first_vetoed)) for row in (old, new)]
    query = (
        select(func.count(), *means, func.sum(old.first_vetoed), func.sum(new.first_vetoed))
        .join_from(decisions, backfills, new.id == old.id)
        .where(new.revision == key_of(*scorer_of(rubric).stamp))
        .where(new.first_complete == 1, old.first_complete == 1)
        .where(*within(decisions, gate, since, until))
        .where(*([scored_by(rubric.name)] if gate is None else []))
    )
    with queries_of(store).read() as connection:
        return BackfillComparison._make(cell or 0 for cell in connection.execute(query).one())
