"""Holds records until a background thread has written them.

A full buffer makes callers wait if the database is keeping up, and drops records if it is not.
"""

import asyncio
import os
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from multiprocessing.util import Finalize
from weakref import WeakSet

from .._gating.log import warn
from ._database import LOCK_TIMEOUT, StoreError, Unstorable
from ._rows import Entry

_BATCH = 4096
_MOST_CHARACTERS = 64_000_000
_GATHER = 0.1
_RETRY = 1.0
_CALLER_PATIENCE = 5.0
"""Seconds after which a write that has not returned counts as an outage."""
_FLUSH_PATIENCE = LOCK_TIMEOUT + 2.0


class Buffer:
    def __init__(self, write: Callable[[Sequence[Entry]], None], capacity: int) -> None:
        self._write = write
        self._capacity = capacity
        self._reset()
        _buffers.add(self)

    def _reset(self) -> None:
        """A forked child starts empty: what its parent buffered is the parent's to write."""
        self._lock = threading.RLock()
        self._progress = threading.Condition(self._lock)
        self._hurry = threading.Event()
        self._entries: list[Entry] = []
        self._characters = 0
        self._settled = self._failures = 0
        self.dropped = self._reported = 0
        self._is_down = False
        self._writing_since: float | None = None
        self._at_exit: Finalize | None = None  # Set while the writer's thread runs.

    def add(self, entry: Entry) -> Awaitable[None] | None:
        """On an event loop, any wait for room is returned instead of being sat out."""
        with self._lock:
            is_full = self._is_full()
            if is_full and not self._is_keeping_up():
                self.dropped += 1
                # A stuck writer cannot report, so the 1st, 2nd, 4th... are reported from here.
                if self.dropped.bit_count() == 1:
                    self._report_drops()
                return None
            self._entries.append(entry)
            self._characters += entry.size
            if self._at_exit is None:
                self._start()
        return self._make_room() if is_full else None

    @property
    def pending(self) -> int:
        return len(self._entries)

    def flush(self) -> bool:
        """Wait for what is buffered now. Gives up once a fresh try has failed, or is stuck."""
        with self._lock:
            goal = self._settled + len(self._entries)
            last_try = self._failures + 1 + (self._writing_since is not None)
            while self._settled < goal:
                if self._failures >= last_try or self._has_written_for(_FLUSH_PATIENCE):
                    return False
                self._hurry.set()
                self._progress.wait(_GATHER)
            return True

    def close(self) -> None:
        """Flush, and count what could not be written as dropped."""
        is_flushed = self.flush()
        with self._lock:
            if not is_flushed:
                self.dropped += len(self._entries)
                self._settle(len(self._entries))
            self._report_drops()

    def _is_full(self) -> bool:
        return len(self._entries) >= self._capacity or self._characters >= _MOST_CHARACTERS

    def _is_keeping_up(self) -> bool:
        return not self._is_down and not self._has_written_for(_CALLER_PATIENCE)

    def _has_written_for(self, seconds: float) -> bool:
        since = self._writing_since
        return since is not None and time.monotonic() - since > seconds

    def _make_room(self) -> Awaitable[None] | None:
        self._hurry.set()
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            return self._await_room()
        with self._lock:
            while self._is_full() and self._is_keeping_up():
                self._progress.wait(_GATHER)
        return None

    async def _await_room(self) -> None:
        while self._is_full() and self._is_keeping_up():
            await asyncio.sleep(0.005)

    def _start(self) -> None:
        try:
            # A daemon, so that a database that hangs cannot keep the process alive.
            threading.Thread(target=self._run, name="rubricgate-store", daemon=True).start()
        except RuntimeError:  # The interpreter is shutting down, or is out of threads.
            self._write_batch()
            self.dropped += len(self._entries)
            self._settle(len(self._entries))
            self._report_drops()
        else:
            # Unlike atexit, this also runs when a multiprocessing worker ends.
            self._at_exit = Finalize(None, self.close, exitpriority=0)

    def _run(self) -> None:
        while True:
            if self._is_down or not (len(self._entries) >= _BATCH or self._is_full()):
                self._hurry.wait(_RETRY if self._is_down else _GATHER)
            self._hurry.clear()
            with self._lock:
                if not self._entries and self._at_exit is not None:
                    self._at_exit.cancel()
                    self._at_exit = None
                    return
            self._write_batch()

    def _write_batch(self) -> None:
        with self._lock:
            batch, start = self._entries[:_BATCH], self._settled
            self._writing_since = time.monotonic()
        try:
            refused = self._write_storable(batch)
        except Exception as error:
            if not self._is_down:
                warn_unavailable(error)
            refused = None
        with self._lock:
            self._writing_since = None
            self._is_down = refused is None
            if refused is None:
                self._failures += 1
            elif self._settled == start:
                self.dropped += refused
                self._settle(len(batch))
            else:  # `close` gave up on the batch too soon.
                self.dropped -= len(batch) - refused
            self._report_drops()
            self._progress.notify_all()

    def _write_storable(self, batch: Sequence[Entry]) -> int:
        """Returns how many entries were refused. One such must not hold up the rest for ever."""
        try:
            self._write(batch)
        except Unstorable:
            if len(batch) == 1:
                return 1
            half = len(batch) // 2
            return self._write_storable(batch[:half]) + self._write_storable(batch[half:])
        return 0

    def _settle(self, count: int) -> None:
        self._characters -= sum([entry.size for entry in self._entries[:count]])
        del self._entries[:count]
        self._settled += count

    def _report_drops(self) -> None:
        if self.dropped != self._reported:
            count, self._reported = self.dropped - self._reported, self.dropped
            warn("rubricgate.records_dropped", count=count, total=self.dropped)


def warn_unavailable(error: Exception) -> None:
    cause = str(error) if isinstance(error, StoreError) else type(error).__name__
    warn("rubricgate.store_unavailable", error=cause)


_buffers: WeakSet[Buffer] = WeakSet()


def _reset_all() -> None:
    for buffer in _buffers:
        buffer._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
