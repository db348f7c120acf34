"""Waiting, threads and background loops, for sync and async callers alike."""

from .adaptive import Adaptive, Started
from .loops import BackgroundLoop, discard, spawn
from .modes import ASYNC, SYNC, Mode, is_kind, run_sync, seconds_until, threads_can_wake_loop
from .threads import MOST_THREADS, in_thread

__all__ = [
    "ASYNC",
    "MOST_THREADS",
    "SYNC",
    "Adaptive",
    "BackgroundLoop",
    "Mode",
    "Started",
    "discard",
    "in_thread",
    "is_kind",
    "run_sync",
    "seconds_until",
    "spawn",
    "threads_can_wake_loop",
]
