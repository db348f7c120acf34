"""A former module name, until its importers have moved."""

from ._upkeep.export import calibration_row as calibration_row
from ._upkeep.export import reviewed_tickets as reviewed_tickets
