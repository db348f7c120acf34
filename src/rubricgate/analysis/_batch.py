"""Moved to `._batches`."""

from ._batches import FORMAT as FORMAT
from ._batches import Batch as Batch
from ._batches import Options as Options
from ._batches import ScoredRow as ScoredRow
from ._score import score as score
