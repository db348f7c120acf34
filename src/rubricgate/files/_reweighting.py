"""Moved to `_saving`. This stays until `fit` imports that."""

from ._saving import save_reweighted

__all__ = ["save_reweighted"]
