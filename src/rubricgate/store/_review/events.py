"""Follows the log of tickets opened and resolved, from where a named consumer stopped."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import exists, func, select, update

from ..._base import is_number
from ..._gating import Ticket
from .._database import Database
from .._encoding import escape
from .._errors import StoreError, warn_unavailable
from .._schema import events, followers
from .._threads import Pool
from .._writing.inserts import insert
from .queue import Queue

_PAGE = 100
_POLL = 0.2


@dataclass(frozen=True)
class TicketEvent:
    """Something that happened to a ticket, as `Store.follow` yields it.

    Attributes:
        kind: Whether the ticket was `opened` or `resolved`.
        ticket: The ticket as it was when read, so an `opened` one may have its review already.
    """

    kind: Literal["opened", "resolved"]
    ticket: Ticket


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
            return _POLL
        left = self._idle_since + self._timeout - time.monotonic()
        return min(left, _POLL) if left > 0 else None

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
            if ticket is not None:
                return TicketEvent(self._handed_out.kind, ticket)

    def _read_page(self) -> list[tuple[Any, Ticket | None]]:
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
