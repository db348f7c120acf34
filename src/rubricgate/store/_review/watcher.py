"""Tells waiting callers of their reviews, with one thread however many are waiting."""

import threading
import time
from concurrent.futures import Future
from functools import partial

from sqlalchemy import select

from ..._gating import Ticket, warn
from .._database import Database, in_chunks
from .._forks import reset_in_children
from .._schema import resolutions, tickets
from .._threads import Repeater, succeed
from .queue import Queue

_POLL = 0.1
_CHECK_ALL_EVERY = 10.0
"""Seconds. A restored backup gives out cursors that were seen before, so they alone won't do."""


class Watcher:
    """A poll asks for the reviews since the last one, so its cost is not that of the waiters."""

    def __init__(self, database: Database, queue: Queue) -> None:
        self._database, self._queue = database, queue
        self.reset()
        reset_in_children(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._waiters: dict[str, set[Future[Ticket]]] = {}
        self._unchecked: set[str] = set()
        self._cursor: int | None = None
        self._checked_all_at = 0.0
        self._is_failing = False
        self._poller = Repeater("rubricgate-store-watcher", self._poll)

    def watch(self, id: str) -> Future[Ticket]:
        """Done when the ticket has a review. Cancel it to stop."""
        future: Future[Ticket] = Future()
        with self._lock:
            self._waiters.setdefault(id, set()).add(future)
            self._unchecked.add(id)
        future.add_done_callback(partial(self._forget, id))
        self._poller.start()
        return future

    def tell(self, ticket: Ticket) -> None:
        """Hand a resolved ticket to those who wait for it."""
        with self._lock:
            futures = self._waiters.pop(ticket.id, ())
        for future in futures:
            succeed(future, ticket)

    def _forget(self, id: str, future: Future[Ticket]) -> None:
        with self._lock:
            self._waiters.get(id, set()).discard(future)
            if not self._waiters.get(id):
                self._waiters.pop(id, None)

    def _poll(self) -> float | None:
        with self._lock:
            unchecked, self._unchecked = self._unchecked, set()
            if (an_id := next(iter(self._waiters), None)) is None:
                self._cursor = None
                return None
        try:
            for ids in in_chunks(self._newly_resolved(unchecked)):
                for ticket in self._queue.get_many(ids).values():
                    if ticket.review is not None:
                        self.tell(ticket)
        except Exception as error:  # The database may be back before the callers give up.
            if not self._is_failing:
                warn("rubricgate.poll_failed", id=an_id, error=type(error).__name__)
            self._cursor, self._is_failing = None, True
            return 5 * _POLL
        self._is_failing = False
        return _POLL

    def _newly_resolved(self, unchecked: set[str]) -> list[str]:
        found: set[str] = set()
        with self._database.read() as connection:
            latest = connection.scalar(select(resolutions.c.latest)) or 0
            is_due = time.monotonic() - self._checked_all_at > _CHECK_ALL_EVERY
            if self._cursor is None or latest < self._cursor or is_due:
                self._checked_all_at = time.monotonic()
                with self._lock:
                    unchecked = set(self._waiters)
            elif latest > self._cursor:
                since = select(tickets.c.id).where(tickets.c.resolution > self._cursor)
                found.update(connection.scalars(since))
            resolved = select(tickets.c.id).where(tickets.c.resolved_at.is_not(None))
            for ids in in_chunks(list(unchecked)):
                found.update(connection.scalars(resolved.where(tickets.c.id.in_(ids))))
        self._cursor = latest
        return [id for id in found if id in self._waiters]
