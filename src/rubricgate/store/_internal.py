"""What other packages of rubricgate use of the store, beyond its public names."""

from datetime import datetime

from .._gating import Decision, Gate, settings_of
from ._encoding import as_key, from_micros, tag_text, to_micros
from ._errors import NotFound, require_choice
from ._notifying.notifier import Notifier
from ._parts import Queries
from ._reading.gates import backfill_means, gate_names
from ._reading.history import has_tags, scored_by, within
from ._review.queue import KINDS
from ._review.scales import scales_of
from ._store import Store, parts_of, queries_of
from ._ticket_data import as_data, as_text
from ._upkeep.export import calibration_row, reviewed_tickets
from ._upkeep.export_file import export_format, export_reviews
from ._upkeep.migrate import migrate_store
from ._writing.rows import Escalation

__all__ = [
    "KINDS",
    "NotFound",
    "Notifier",
    "Queries",
    "as_data",
    "as_key",
    "as_text",
    "backfill_means",
    "calibration_row",
    "export_format",
    "export_reviews",
    "from_micros",
    "gate_names",
    "has_tags",
    "migrate_store",
    "queries_of",
    "record_at",
    "require_choice",
    "reviewed_tickets",
    "scales_of",
    "scored_by",
    "tag_text",
    "to_micros",
    "within",
]


def record_at(store: Store, decision: Decision, gate: Gate, at: datetime) -> None:
    """Store a decision, and any ticket, as if made at another time. For sample histories."""
    parts = parts_of(store)
    rows = parts.rows_for(settings_of(gate))
    if decision.ticket is not None:
        parts.buffer.add(rows.entry(decision, to_micros(at), Escalation()))
    record = rows.ending(decision) if decision.ticket else rows.entry(decision, to_micros(at))
    if room := parts.buffer.add(record):
        room.result()
