"""Moved to `rubricgate._base`."""

from .._base import ASYNC, SYNC, Mode, is_kind
from .._base import run_sync as finish

__all__ = ["ASYNC", "SYNC", "Mode", "finish", "is_kind"]
