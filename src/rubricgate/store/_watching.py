"""Polls for changes to tickets, for callers who wait and for consumers of `Store.follow`."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from sqlalchemy import exists, func, select, update

from .._base import is_number
from .._gating import Ticket, warn
from ._database import Database, in_chunks, insert
from ._encoding import escape
from ._errors import StoreError, warn_unavailable
from ._history import HEARTBEAT
from ._schema import events, followers, resolutions, tickets
from ._sqlite import reset_in_children
from ._threads import Pool, Repeater, succeed
from ._tickets import Queue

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
        self._heartbeat_at = time.monotonic()
        self._is_failing = False
        self._poller = Repeater("rubricgate-store-watcher", self._poll)

    def watch(self, id: str) -> Future[Ticket]:
        """Done when the ticket is no longer open. Cancel it to stop."""
        future: Future[Ticket] = Future()
        with self._lock:
            self._waiters.setdefault(id, set()).add(future)
            self._unchecked.add(id)
        future.add_done_callback(partial(self._forget, id))
        self._poller.start()
        return future

    def tell(self, ticket: Ticket) -> None:
        """Hand a ticket that is no longer open to those who wait for it."""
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
            self._queue.expire()
            for ids in in_chunks(self._newly_resolved(unchecked)):
                for ticket in self._queue.get_many(ids).values():
                    if ticket.status != "open":
                        self.tell(ticket)
            self._show_signs_of_life()
        except Exception as error:  # The database may be back before the callers give up.
            if not self._is_failing:
                warn("rubricgate.poll_failed", id=an_id, error=type(error).__name__)
            self._cursor, self._is_failing = None, True
            return 5 * _POLL
        self._is_failing = False
        return _POLL

    def _show_signs_of_life(self) -> None:
        if time.monotonic() - self._heartbeat_at > HEARTBEAT:
            self._heartbeat_at = time.monotonic()
            with self._lock:
                waiting = list(self._waiters)
            self._queue.note_waiting(waiting)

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


EVENTS = ("opened", "resolved", "expired", "withdrawn")

_PAGE = 100
_FOLLOW_POLL = 0.2


@dataclass(frozen=True)
class TicketEvent:
    """Something that happened to a ticket, as `Store.follow` yields it.

    Attributes:
        kind: The ticket was `opened` (again, if its review could not be used), `resolved` by a
            review, `expired` or `withdrawn`.
        ticket: The ticket as it was when read, so an `opened` one may have its review already.
        position: The event's place in the store's log.
    """

    kind: Literal["opened", "resolved", "expired", "withdrawn"]
    ticket: Ticket
    position: int = field(default=0, repr=False, compare=False)


class Follower:
    """One consumer's place in the log. An event counts as handled when the next is asked for."""

    def __init__(
        self,
        database: Database,
        queue: Queue,
        flush: Callable[[], object],
        name: str,
        timeout: float | None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ValueError('a follower needs a name to resume under, as in follow("mailer")')
        if timeout is not None and not (is_number(timeout) and timeout >= 0):
            raise ValueError(f"timeout must be seconds, 0 or more, or None, not {timeout!r}")
        self._database, self._queue, self._name, self._timeout = database, queue, name, timeout
        self._flush: Callable[[], object] | None = flush
        self._page: deque[tuple[Any, Ticket | None]] = deque()
        self._handed_out: Any = None
        self._idle_since: float | None = None
        self._is_down = False

    def skip_backlog(self) -> None:
        """If the name is new, start it at the end of the log."""
        with self._database.write() as connection:
            end = connection.scalar(select(func.max(events.c.position))) or 0
            insert(connection, followers, [(escape(self._name), end)])

    def events(self) -> Iterator[TicketEvent]:
        while True:
            if (event := self._poll()) is not None:
                yield event
            elif (pause := self._pause()) is not None:
                time.sleep(pause)
            else:
                return

    async def aevents(self, threads: Pool) -> AsyncIterator[TicketEvent]:
        while True:
            if (event := await threads.call(self._poll)) is not None:
                yield event
            elif (pause := self._pause()) is not None:
                await asyncio.sleep(pause)
            else:
                return

    def _poll(self) -> TicketEvent | None:
        """The next event; `None` if there is none yet. An outage lasting the timeout raises."""
        if self._flush is not None:  # This process's audits may still be in its buffer.
            self._flush()
            self._flush = None
        try:
            event = self._advance()
        except StoreError as error:
            if self._pause() is None:
                raise
            if not self._is_down:
                warn_unavailable(error)
            self._is_down = True
            return None
        self._is_down = False
        if event is not None:
            self._idle_since = None
        return event

    def _pause(self) -> float | None:
        """Seconds to wait before the next poll; `None` once the timeout has passed."""
        if self._idle_since is None:
            self._idle_since = time.monotonic()
        if self._timeout is None:
            return _FOLLOW_POLL
        left = self._idle_since + self._timeout - time.monotonic()
        return min(left, _FOLLOW_POLL) if left > 0 else None

    def _advance(self) -> TicketEvent | None:
        while True:
            if self._handed_out is not None:
                self._save_position(self._handed_out)
                self._handed_out = None
            if not self._page:
                self._page.extend(self._read_page())
            if not self._page:
                return None
            self._handed_out, ticket = self._page.popleft()
            # A review that has been taken back is no news: the ticket's next event says so.
            if ticket is not None and (self._handed_out.kind != "resolved" or ticket.review):
                return TicketEvent(self._handed_out.kind, ticket, self._handed_out.position)

    def _read_page(self) -> list[tuple[Any, Ticket | None]]:
        self._queue.expire()
        saved = select(followers.c.position).where(followers.c.name == self._name)
        later = select(events).where(events.c.position > func.coalesce(saved.scalar_subquery(), 0))
        with self._database.read() as connection:
            rows = connection.execute(later.order_by(events.c.position).limit(_PAGE)).all()
        found = self._queue.get_many([row.id for row in rows])
        return [(row, found.get(row.id)) for row in rows]

    def _save_position(self, event: Any) -> None:
        # After a backup is restored the position may belong to another event, or to none yet.
        is_logged = exists().where(*(column == getattr(event, column.name) for column in events.c))
        behind = update(followers).where(
            followers.c.name == self._name, followers.c.position < event.position, is_logged
        )
        with self._database.write() as connection:
            insert(connection, followers, [(escape(self._name), 0)])
            if not connection.execute(behind.values(position=event.position)).rowcount:
                self._page.clear()
