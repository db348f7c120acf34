"""The review queue and the score history, in SQLite or PostgreSQL."""

from ._errors import StoreError
from ._export import calibration_set
from ._history import StoredDecision
from ._store import Store
from ._upkeep import Backfill
from ._watching import TicketEvent

__all__ = ["Backfill", "Store", "StoreError", "StoredDecision", "TicketEvent", "calibration_set"]
