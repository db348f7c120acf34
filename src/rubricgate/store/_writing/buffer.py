"""Holds records until a background thread has written them.

A full buffer makes callers wait if the database is keeping up, and drops records if it is not.
"""

import sys
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import accumulate
from multiprocessing.util import Finalize

from ..._gating import warn
from .._database import LOCK_TIMEOUT
from .._errors import Unstorable, warn_unavailable
from .._forks import reset_in_children
from .._threads import Repeater, succeed
from .rows import Entry
from .writer import Record, apply_scrub

_BATCH = 4096
_BATCH_CHARACTERS = 1_000_000
"""Text is indexed as it is written, and a write that took long would pass for an outage."""
_MOST_CHARACTERS = 64_000_000
_GATHER = 0.1
_RETRY = 1.0
_CALLER_PATIENCE = 5.0
"""Seconds after which a write that has not returned counts as an outage."""
_FLUSH_PATIENCE = LOCK_TIMEOUT + 2.0


class Buffer:
    def __init__(self, write: Callable[[Sequence[Record]], object], capacity: int) -> None:
        self._write = write
        self._capacity = capacity
        self.reset()
        reset_in_children(self)

    def reset(self) -> None:
        """A forked child starts empty: what its parent buffered is the parent's to write."""
        self._lock = threading.RLock()
        self._progress = threading.Condition(self._lock)
        self._hurry = threading.Event()
        self._records: list[Record] = []
        self._characters = 0
        self._settled = self._failures = 0
        self.dropped = self._reported = 0
        self._is_down = False
        self._writing_since: float | None = None
        self._at_exit: Finalize | None = None  # Set while the writer's thread runs.
        self._waiting_for_room: list[Future[None]] = []
        self._room_timer = Repeater("rubricgate-store-room", self._release_callers)

    def add(self, record: Record) -> Future[None] | None:
        """Returns a future if the buffer is full and the caller should wait for room."""
        with self._lock:
            is_full = self._is_full()
            # A withdrawal is never dropped, or a ticket would stay open for a rejected call.
            is_withdrawal = is_full and isinstance(record, Entry) and record.withdraws is not None
            if is_full and not is_withdrawal and not self._is_keeping_up():
                self.dropped += _count_decisions([record])
                # A stuck writer cannot report, so the 1st, 2nd, 4th... are reported from here.
                if self.dropped.bit_count() == 1:
                    self._report_drops()
                return None
            self._records.append(record)
            self._characters += record.size
            if self._at_exit is None:
                self._start()
            return self._wait_for_room() if is_full else None

    @property
    def pending(self) -> int:
        with self._lock:
            return _count_decisions(self._records)

    def flush(self) -> bool:
        """Wait for what is buffered now. Gives up once a fresh try has failed, or is stuck."""
        with self._lock:
            goal = self._settled + len(self._records)
            last_try = self._failures + 1 + (self._writing_since is not None)
            while self._settled < goal:
                if self._failures >= last_try or self._has_written_for(_FLUSH_PATIENCE):
                    return False
                self._hurry.set()
                self._progress.wait(_GATHER)
            return True

    def close(self, **_signal_arguments: object) -> None:
        """Flush, and count what could not be written as dropped."""
        if self.flush():
            with self._lock:
                self._report_drops()
        else:
            self._drop_all()

    def _is_full(self) -> bool:
        return len(self._records) >= self._capacity or self._characters >= _MOST_CHARACTERS

    def _is_keeping_up(self) -> bool:
        return not self._is_down and not self._has_written_for(_CALLER_PATIENCE)

    def _has_written_for(self, seconds: float) -> bool:
        since = self._writing_since
        return since is not None and time.monotonic() - since > seconds

    def _wait_for_room(self) -> Future[None] | None:
        self._hurry.set()
        try:
            self._room_timer.start()
        except RuntimeError:
            return None
        self._waiting_for_room.append(Future())
        return self._waiting_for_room[-1]

    def _release_callers(self) -> float | None:
        with self._lock:
            if self._is_full() and self._is_keeping_up():
                return _GATHER
            released, self._waiting_for_room = self._waiting_for_room, []
        for future in released:
            succeed(future, None)
        return None

    def _start(self) -> None:
        try:
            # A daemon, so that a database that hangs cannot keep the process alive.
            threading.Thread(target=self._run, name="rubricgate-store", daemon=True).start()
        except RuntimeError:  # The interpreter is shutting down, or is out of threads.
            self._write_batch()
            self._drop_all()
            return
        # Unlike atexit, this also runs when a multiprocessing worker ends.
        self._at_exit = Finalize(None, self.close, exitpriority=0)
        # A Celery worker process ends with os._exit, and gives only this signal first.
        if signal := getattr(sys.modules.get("celery.signals"), "worker_process_shutdown", None):
            signal.connect(self.close, dispatch_uid=f"rubricgate-{id(self)}")

    def _run(self) -> None:
        while True:
            if self._is_down or not (self._has_whole_batch() or self._is_full()):
                self._hurry.wait(_RETRY if self._is_down else _GATHER)
            self._hurry.clear()
            with self._lock:
                if not self._records and self._at_exit is not None:
                    self._at_exit.cancel()
                    self._at_exit = None
                    return
            self._write_batch()

    def _next_batch(self) -> list[Record]:
        batch = self._records[:_BATCH]
        sizes = list(accumulate(record.size for record in batch))
        return batch[: bisect_left(sizes, _BATCH_CHARACTERS) + 1]

    def _has_whole_batch(self) -> bool:
        return len(self._records) >= _BATCH or self._characters >= _BATCH_CHARACTERS

    def _write_batch(self) -> None:
        with self._lock:
            batch, start = self._next_batch(), self._settled
        apply_scrub(batch)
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
                self.dropped -= _count_decisions(batch) - refused
            self._report_drops()
            self._progress.notify_all()
        self._room_timer.hurry()

    def _write_storable(self, batch: Sequence[Record]) -> int:
        """Returns how many decisions were refused. One such must not hold up the rest for ever."""
        try:
            self._write(batch)
        except Unstorable:
            if len(batch) <= 1:
                return _count_decisions(batch)
            half = len(batch) // 2
            return self._write_storable(batch[:half]) + self._write_storable(batch[half:])
        return 0

    def _drop_all(self) -> None:
        with self._lock:
            self.dropped += _count_decisions(self._records)
            self._settle(len(self._records))
            self._report_drops()

    def _settle(self, count: int) -> None:
        self._characters -= sum([record.size for record in self._records[:count]])
        del self._records[:count]
        self._settled += count

    def _report_drops(self) -> None:
        if self.dropped != self._reported:
            count, self._reported = self.dropped - self._reported, self.dropped
            warn("rubricgate.records_dropped", count=count, total=self.dropped)


def _count_decisions(records: Sequence[Record]) -> int:
    """An `Ending` only adds to a decision that is stored already."""
    return sum(isinstance(record, Entry) for record in records)
