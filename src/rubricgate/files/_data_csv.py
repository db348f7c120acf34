"""Moved to `.._datasets`."""

from .._datasets import fold as fold
