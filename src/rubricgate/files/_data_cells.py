"""Moved to `.._datasets`."""

from .._datasets import as_number as as_number
