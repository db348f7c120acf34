"""Moved to `_facts`. This stays until the checks of meaning import that."""

from .._facts import numbers_missing

__all__ = ["numbers_missing"]
