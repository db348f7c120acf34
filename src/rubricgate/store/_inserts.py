"""A former module name, until its importers have moved."""

from ._encoding import now as now
