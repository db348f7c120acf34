"""Moved to `_statistics`."""

from ._statistics import Interval, Tally, require_probability, tidy

__all__ = ["Interval", "Tally", "require_probability", "tidy"]
