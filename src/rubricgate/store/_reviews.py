"""A former module name, until its importers have moved."""

from ._review.scales import scales_of as scales_of
