"""What a `Store` is made of, and the queries that other packages may put to it."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from typing import Any, TypeVar

from sqlalchemy import Connection

from .._gating import GateSettings, Review, Ticket
from ._database import Database
from ._encoding import from_micros, now
from ._errors import NotFound, Unavailable, warn_unavailable
from ._location import locate
from ._reading.history import Reader
from ._review.events import Follower
from ._review.queue import Queue
from ._review.watcher import Watcher
from ._threads import ApplicationThreads, GateThreads
from ._writing.buffer import Buffer
from ._writing.commits import GroupCommitter
from ._writing.recorder import Channels, StoreRecorder
from ._writing.rows import KeepText, RowBuilder
from ._writing.texts import Scrub
from ._writing.writer import Writer

T = TypeVar("T")

USUAL_BUFFER = 20_000


class Parts:
    """One store's database, readers, writers and threads, wired together."""

    def __init__(
        self,
        location: str | os.PathLike[str],
        keep_text: KeepText,
        buffer: int,
        create: bool,
        scrub: Scrub | None,
    ) -> None:
        self.keep_text, self.scrub = keep_text, scrub
        self.database = Database(locate(location), create=create)
        self.reader = Reader(self.database)
        self.queue = Queue(self.reader)
        self.writer = Writer(self.database)
        # With `buffer=0` it holds only what an outage has kept from being committed.
        self.buffer = Buffer(self.writer.write, buffer or USUAL_BUFFER)
        self.watcher = Watcher(self.database, self.queue)
        self.threads = ApplicationThreads()
        self._channels = Channels(
            self.buffer,
            GroupCommitter(self.writer),
            self.queue,
            self.watcher,
            GateThreads(),
            self.resolve,
            is_unbuffered=buffer == 0,
        )
        try:
            self.database.prepare()
        except Unavailable as error:
            if self.database.is_sqlite or not create:
                raise
            warn_unavailable(error)  # A service must be able to start during an outage.

    def rows_for(self, settings: GateSettings) -> RowBuilder:
        return RowBuilder(settings, self.keep_text, self.scrub)

    def recorder_for(self, settings: GateSettings) -> StoreRecorder:
        return StoreRecorder(str(settings.name), self.rows_for(settings), self._channels)

    def follower(self, name: str, timeout: float | None) -> Follower:
        return Follower(self.database, self.queue, self.buffer.flush, name, timeout)

    def resolve(self, id: str, review: Review) -> Ticket:
        ticket = self.once_written(lambda: self.queue.resolve(id, review))
        self.watcher.tell(ticket)
        return ticket

    def once_written(self, use: Callable[[], T]) -> T:
        """Use a ticket. Only a miss waits for the buffer, where an audit may still be."""
        with suppress(NotFound):
            return use()
        self.buffer.flush()
        return use()


class Queries:
    """A store as the dashboard and the analyses need it."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self.reader = parts.reader
        self.name = parts.database.name

    def read(self) -> AbstractContextManager[Connection]:
        """A connection for queries, which see this process's buffered decisions too."""
        self._parts.buffer.flush()
        return self._parts.database.read()

    def write(self) -> AbstractContextManager[Connection]:
        """A transaction, committed unless the block raises."""
        return self._parts.database.write()

    def definition(self, ticket_id: str) -> dict[str, Any]:
        """The rubric that scored a ticket."""
        return self._parts.queue.definition(ticket_id)

    def edit_schema(self, ticket_id: str) -> dict[str, Any] | None:
        """The JSON Schema that an edit of a ticket must fit."""
        schema: dict[str, Any] | None = self._parts.queue.row(ticket_id).output_schema
        return schema

    def waits_until(self, ticket_id: str) -> datetime | None:
        """When the ticket's caller will stop waiting; `None` if none is waiting."""
        until = self._parts.queue.row(ticket_id).waits_until
        return from_micros(until) if until is not None and until > now() else None

    def check_review(self, ticket_id: str, review: Review) -> None:
        """Raise what `Store.resolve` would, and save nothing."""
        self._parts.once_written(lambda: self._parts.queue.check(ticket_id, review))
