"""The review queue and the score history, in SQLite or PostgreSQL."""

from ._database import StoreError
from ._export import calibration_set
from ._reader import StoredDecision
from ._store import Store
from ._tickets import TicketEvent
from ._upkeep import Backfill

__all__ = ["Backfill", "Store", "StoreError", "StoredDecision", "TicketEvent", "calibration_set"]
