"""The review queue and the score history, in SQLite or PostgreSQL."""

from ._errors import StoreError
from ._reading.records import StoredDecision
from ._review.events import TicketEvent
from ._store import Store
from ._upkeep.backfill import Backfill
from ._upkeep.export import calibration_set

__all__ = ["Backfill", "Store", "StoreError", "StoredDecision", "TicketEvent", "calibration_set"]
