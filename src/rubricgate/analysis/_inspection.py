"""Moved to `._batches`."""

from ._batches import UNIT as UNIT
from ._batches import Definition as Definition
from ._batches import Scale as Scale
from ._batches import borrowed_scale as borrowed_scale
from ._batches import leaf_checks as leaf_checks
from ._batches import levels_of as levels_of
