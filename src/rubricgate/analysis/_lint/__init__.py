"""Is the rubric well written? No judge or model is called."""

from .command import Flaw, lint

__all__ = ["Flaw", "lint"]
