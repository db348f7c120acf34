"""Moved to `_batches`."""

from ._batches import Baseline as Baseline
from ._batches import SavedRow as SavedRow
from ._batches import saved_records as saved_records
