"""Commits what callers are waiting for. All that arrive during one commit share the next."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from .._database import LOCK_TIMEOUT
from .._errors import Unavailable, Unstorable
from .._forks import reset_in_children
from .._threads import Repeater, fail, succeed
from .rows import Entry
from .writer import Record, Writer, apply_scrub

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
            apply_scrub([commit.record])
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
