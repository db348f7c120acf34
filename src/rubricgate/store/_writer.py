"""Holds records until a background thread has written them."""

import sys
import threading
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import accumulate
from multiprocessing.util import Finalize
from typing import Any

from .._gating import warn
from ._database import LOCK_TIMEOUT
from ._errors import Unavailable, Unstorable, warn_unavailable
from ._rows import Entry, Record
from ._saving import Writer, prepare_texts
from ._sqlite import reset_in_children
from ._threads import Repeater, fail, succeed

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
        prepare_texts(batch)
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


COMMIT_TIMEOUT = LOCK_TIMEOUT + 2.0
"""Seconds without progress after which callers stop waiting. No driver setting bounds the wait
for a server that is connected but frozen."""

_GROUP = 256


@dataclass(eq=False)
class Commit:
    """A record that a caller waits for.

    Attributes:
        result: Gives the future's result after the commit, from whether the id was new.
        may_be_stored: A COMMIT was sent for it, so it may be there even if the future failed.
    """

    record: Record
    result: Callable[[bool], Any]
    future: Future[Any] = field(default_factory=Future)
    submitted: float = field(default_factory=time.monotonic)
    is_abandoned: bool = False
    may_be_stored: bool = False


class _CallerGaveUp(Exception):
    """Rolls a group back, to be written again without those whose callers have been told no."""


class GroupCommitter:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self.reset()
        reset_in_children(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._queued: deque[Commit] = deque()
        self._group: list[Commit] = []
        self._progress_at = 0.0
        self._committer = Repeater("rubricgate-store-commits", self._commit_next_group)
        self._timer = Repeater("rubricgate-store-timeouts", self._fail_overdue)

    def submit(self, commit: Commit) -> None:
        with self._lock:
            self._queued.append(commit)
        try:
            self._timer.start()
            self._committer.start()
        except RuntimeError:  # The interpreter is shutting down, or is out of threads.
            self._commit_next_group()

    def _commit_next_group(self) -> float | None:
        with self._lock:
            count = min(_GROUP, len(self._queued))
            self._group = group = [self._queued.popleft() for _ in range(count)]
        if not group:
            return None
        for commit in group:
            prepare_texts([commit.record])
        self._commit(group)
        return 0

    def _commit(self, group: list[Commit]) -> None:
        if not (group := [commit for commit in group if not commit.is_abandoned]):
            return
        try:
            records = [commit.record for commit in group]
            stored = set(self._writer.write(records, lambda: self._confirm(group)))
        except _CallerGaveUp:
            self._commit(group)
        except Exception as error:
            if isinstance(error, Unstorable) and len(group) > 1:
                self._commit(group[: len(group) // 2])
                self._commit(group[len(group) // 2 :])
            else:
                for commit in group:
                    fail(commit.future, error)
        else:
            for commit in group:
                self._finish(commit, isinstance(commit.record, Entry) and commit.record in stored)

    def _confirm(self, group: list[Commit]) -> None:
        with self._lock:
            if any(commit.is_abandoned for commit in group):
                raise _CallerGaveUp
            for commit in group:
                commit.may_be_stored = True

    def _finish(self, commit: Commit, is_new: bool) -> None:
        self._progress_at = time.monotonic()
        try:
            succeed(commit.future, commit.result(is_new))
        except Exception as error:
            fail(commit.future, error)

    def _fail_overdue(self) -> float | None:
        """Time spent queueing behind commits that succeed does not count."""
        limit = time.monotonic() - COMMIT_TIMEOUT
        with self._lock:
            waiting = [commit for commit in self._group if not commit.future.done()]
            overdue = []
            if self._progress_at < limit:
                overdue = [commit for commit in waiting if commit.submitted < limit]
                while self._queued and self._queued[0].submitted < limit:
                    overdue.append(self._queued.popleft())
            for commit in overdue:
                commit.is_abandoned = True
            is_idle = not waiting and not self._queued
        for commit in overdue:
            fail(commit.future, Unavailable(f"no commit within {COMMIT_TIMEOUT:g} seconds"))
        return None if is_idle else 0.1
