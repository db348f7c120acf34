"""A former module name, until its importers have moved."""

from ._reading.history import scored_by as scored_by
