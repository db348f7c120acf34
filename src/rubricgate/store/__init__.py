"""The review queue and the score history, in SQLite or PostgreSQL."""

from ._backfill import Backfill
from ._database import StoreError
from ._export import calibration_set
from ._records import StoredDecision
from ._store import Store

__all__ = ["Backfill", "Store", "StoreError", "StoredDecision", "calibration_set"]
