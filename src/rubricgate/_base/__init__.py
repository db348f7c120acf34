"""What every layer needs: concurrency, fork safety, validation and reading values."""

from .concurrency import (
    ASYNC,
    MOST_THREADS,
    SYNC,
    Adaptive,
    BackgroundLoop,
    Mode,
    Started,
    discard,
    in_thread,
    is_kind,
    run_sync,
    seconds_until,
    spawn,
    threads_can_wake_loop,
)
from .forks import ForkSafeLock, after_fork, delaying_forks, load_once
from .text import counted
from .validation import RubricError, flag, is_number, require_fraction, suggest
from .values import fields_of, leaves, pick, printable, to_plain, to_type

__all__ = [
    "ASYNC",
    "MOST_THREADS",
    "SYNC",
    "Adaptive",
    "BackgroundLoop",
    "ForkSafeLock",
    "Mode",
    "RubricError",
    "Started",
    "after_fork",
    "counted",
    "delaying_forks",
    "discard",
    "fields_of",
    "flag",
    "in_thread",
    "is_kind",
    "is_number",
    "leaves",
    "load_once",
    "pick",
    "printable",
    "require_fraction",
    "run_sync",
    "seconds_until",
    "spawn",
    "suggest",
    "threads_can_wake_loop",
    "to_plain",
    "to_type",
]
