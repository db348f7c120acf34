"""Moved to `._batches`."""

from ._batches import SHOWN as SHOWN
from ._batches import CriterionSummary as CriterionSummary
from ._batches import RowNote as RowNote
from ._batches import Summary as Summary
from ._batches import faults as faults
