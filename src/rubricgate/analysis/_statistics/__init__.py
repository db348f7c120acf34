"""The statistics beneath the commands.

What is exported here needs only the standard library. The modules that say "Needs scipy" are
imported where they are used, so that the other commands run without the `stats` extra.
"""

import importlib
from typing import Any

from .estimates import Interval, Tally, gap_between, require_probability, tidy, unlike_the_rest

__all__ = [
    "Interval",
    "Tally",
    "gap_between",
    "require_probability",
    "require_scipy",
    "tidy",
    "unlike_the_rest",
]


def require_scipy() -> None:
    """Report a missing `stats` extra now, before any judge is paid."""
    importlib.import_module(f"{__name__}.binomial")


def __getattr__(name: str) -> Any:
    if name in ("paired_test", "unpaired_test"):
        return getattr(importlib.import_module(f"{__name__}.significance"), name)
    raise AttributeError(name)
