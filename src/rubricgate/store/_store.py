"""The store's public face."""

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar, get_args
from weakref import WeakKeyDictionary

from sqlalchemy import Connection

from .._gating.actions import ActionName
from .._gating.decision import Decision
from .._gating.gate import Gate
from .._gating.review import Review, Ticket
from .._scoring.modes import SYNC, finish
from .._scoring.rubric import Rubric
from . import _schema as schema
from ._backfill import Backfill, Backfiller, Progress, scored_by
from ._buffer import Buffer, warn_unavailable
from ._database import LOCK_TIMEOUT, Database, Unavailable
from ._encoding import to_micros
from ._history import LIVE, Decisions, Reader, has_tags, within
from ._inserts import Inserter, now
from ._location import locate
from ._prune import prune
from ._queue import NotFound, Queue, as_key, require_choice
from ._records import StoredDecision
from ._rows import Entry, KeepText, Setup, entry_for, flawless_entry

P = ParamSpec("P")
R = TypeVar("R")

_TICKET_TIMEOUT = LOCK_TIMEOUT + 2


def _twin(
    method: Callable[Concatenate["Store", P], R],
) -> Callable[Concatenate["Store", P], Coroutine[Any, Any, R]]:
    async def twin(self: "Store", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.to_thread(method, self, *args, **kwargs)

    functools.update_wrapper(twin, method, assigned=())  # So that help() shows the arguments.
    twin.__doc__ = f"Like `{method.__name__}`, without blocking the event loop."
    return twin


class Store:
    """Keeps decisions and tickets, for any number of gates, threads and processes.

    Args:
        url_or_path: A SQLite file, or a `postgresql://` URL.
        keep_text: Which calls' outputs, context and rationales to keep: those with `"tickets"`
            (audits too), `"all"` or `"none"`. Scores are always kept.
        buffer: How many decisions may wait in memory to be written.
        create: `False` refuses a location that holds no store yet.
    """

    def __init__(
        self,
        url_or_path: str | os.PathLike[str],
        *,
        keep_text: KeepText = "tickets",
        buffer: int = 20_000,
        create: bool = True,
    ) -> None:
        require_choice("keep_text", keep_text, get_args(KeepText))
        if type(buffer) is not int or buffer < 1:
            raise ValueError(f"buffer must be a whole number, 1 or more, not {buffer!r}")
        self._keep_text = keep_text
        self._database = Database(locate(url_or_path), create=create)
        self._reader = Reader(self._database)
        self._queue = Queue(self._reader)
        self._inserter = Inserter(self._database)
        self._buffer = Buffer(self._inserter.write, buffer)
        self._setups: WeakKeyDictionary[Gate, Setup] = WeakKeyDictionary()
        try:
            self._database.prepare()
        except Unavailable as error:
            if self._database.is_sqlite or not create:
                raise
            warn_unavailable(error)  # A service must be able to start during an outage.

    @property
    def pending(self) -> int:
        """How many of this process's decisions are waiting to be written."""
        return self._buffer.pending

    @property
    def dropped(self) -> int:
        """How many of this process's decisions could not be written, and never will be."""
        return self._buffer.dropped

    def decisions(
        self,
        *,
        gate: str | None = None,
        action: ActionName | None = None,
        tags: Mapping[str, Any] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        backfilled: bool = False,
    ) -> Sequence[StoredDecision]:
        """Decisions from `since` to just before `until`, oldest first, read as they are used.

        `backfilled` gives the scores that backfills made, instead of the live ones.
        """
        table = schema.backfills if backfilled else schema.decisions
        conditions = [*within(table, gate, since, until), *has_tags(tags)]
        if action is not None:
            require_choice("action", action, get_args(ActionName))
            conditions.append(schema.decisions.c.action == action)
        self.flush()
        return Decisions(self._reader, conditions, backfilled=backfilled)

    def decision(self, id: str) -> StoredDecision:
        """The decision with this id, or `KeyError`."""
        self.flush()
        for found in self._reader.fetch(LIVE.where(schema.decisions.c.id == as_key(id))):
            return found
        raise NotFound("decision", id)

    def tickets(
        self,
        status: Literal["open", "resolved"] = "open",
        *,
        after: int | str | None = None,
        gate: str | None = None,
        kind: Literal["escalation", "audit"] | None = None,
        tags: Mapping[str, Any] | None = None,
        limit: int | None = None,
    ) -> list[Ticket]:
        """Open tickets, oldest first, or resolved ones in order of resolution.

        `after` is the `id` of the last ticket seen or, among resolved tickets, its `cursor`.
        """
        if status == "open":
            self.flush()  # Audits wait in the buffer.
        return self._queue.page(status, after, gate, kind, tags, limit)

    def ticket(self, id: str) -> Ticket:
        """The ticket with this id, or `KeyError`."""
        return self._once_written(lambda: self._queue.get(id))

    def resolve(self, id: str, review: Review) -> Ticket:
        """Give a ticket its review, and return it resolved.

        Raises `AlreadyResolved` if another review came first. Scores that are not the rubric's,
        or an edit that does not fit the output's type, raise `ValueError` and leave it open.
        """
        return self._once_written(lambda: self._queue.resolve(id, review))

    def backfill(
        self,
        rubric: Rubric,
        *,
        gate: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        concurrency: int = 4,
        progress: Progress | None = None,
    ) -> Backfill:
        """Score stored outputs with `rubric`, beside their original scores. No action is run.

        It covers the decisions of `gate`, or else of any rubric with this one's name. A rerun
        does only what is left. `concurrency` bounds a judge's requests, and `progress` is called
        with the number done and the number to do.
        """
        wanted = within(schema.decisions, gate, since, until)
        if gate is None:
            wanted.append(scored_by(rubric.name))
        backfiller = Backfiller(self._reader, rubric, keep_rationales=self._keep_text != "none")
        self.flush()
        return backfiller.run(wanted, concurrency, progress)

    def prune(self, before: datetime, *, text_only: bool = True, dry_run: bool = False) -> int:
        """Drop the text of older calls, or the calls altogether, and return how many.

        Tickets that are open, or were resolved since `before`, are spared.
        """
        self.flush()
        return prune(self._database, to_micros(before), text_only=text_only, dry_run=dry_run)

    def flush(self) -> bool:
        """Write buffered decisions. If the database is down, keep them and return `False`."""
        return self._buffer.flush()

    def close(self) -> None:
        """Flush, count what cannot be written as dropped, and disconnect. Later use reconnects."""
        self._buffer.close()
        self._database.close()

    adecision = _twin(decision)
    atickets = _twin(tickets)
    aticket = _twin(ticket)
    aresolve = _twin(resolve)
    abackfill = _twin(backfill)
    aprune = _twin(prune)
    aflush = _twin(flush)
    aclose = _twin(close)

    async def adecisions(self, **filters: Any) -> list[StoredDecision]:
        """Like `decisions`, but all read at once; on a large store, narrow it with filters."""
        return await asyncio.to_thread(lambda: list(self.decisions(**filters)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"Store({self._database.name!r}, keep_text={self._keep_text!r})"

    def _record(
        self, decision: Decision, gate: Gate, at: datetime | None = None
    ) -> Awaitable[None] | None:
        return self._buffer.add(self._entry(decision, gate, at))

    def _recorder(
        self, gate: Gate, reason: str
    ) -> Callable[[str, float], Awaitable[None] | None] | None:
        if self._keep_text == "all":
            return None
        setup, add = Setup(gate), self._buffer.add
        return lambda id, seconds: add(flawless_entry(setup, reason, id, now(), seconds))

    def _enqueue(self, decision: Decision, gate: Gate, at: datetime | None = None) -> None:
        assert decision.ticket is not None
        entry = self._entry(decision, gate, at or decision.ticket.created_at)
        # No driver setting bounds the wait for a server that is connected but frozen.
        finish(SYNC.call(self._inserter.write, [entry], timeout=_TICKET_TIMEOUT))

    def _entry(self, decision: Decision, gate: Gate, at: datetime | None) -> Entry:
        if (setup := self._setups.get(gate)) is None:
            setup = self._setups[gate] = Setup(gate)
        micros = now() if at is None else to_micros(at)
        return entry_for(decision, gate, setup, self._keep_text, micros)

    def _read(self) -> AbstractContextManager[Connection]:
        """A connection for queries, which see this process's buffered decisions too."""
        self.flush()
        return self._database.read()

    def _once_written(self, use: Callable[[], Ticket]) -> Ticket:
        """Only a miss waits for the buffer, where an audit may still be."""
        with suppress(NotFound):
            return use()
        self.flush()
        return use()
