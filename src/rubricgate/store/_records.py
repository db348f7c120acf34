"""A former module name, until its importers have moved."""

from ._reading.records import StoredDecision as StoredDecision
