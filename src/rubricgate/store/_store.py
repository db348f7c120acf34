"""The public `Store`."""

import functools
import inspect
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar, get_args

from sqlalchemy import Connection

from .._base.errors import flag
from .._gating.decision import ActionName, Review, Ticket
from .._gating.settings import GateSettings, Recorder
from .._scoring.rubric import Rubric
from ._backend import DEFAULT_BUFFER, StoreBackend
from ._database import NotFound, in_application_thread, require_choice
from ._queries.filters import CallFilter, conditions, matching, within
from ._reader import LIVE, Decisions, StoredDecision, has_tags, in_conversation
from ._rows import KeepText
from ._schema import as_key, backfills, decisions, to_micros
from ._tickets import TicketEvent
from ._upkeep import Backfill, Backfiller, Progress, prune

P = ParamSpec("P")
R = TypeVar("R")


def _make_async(
    method: Callable[Concatenate["Store", P], R],
) -> Callable[Concatenate["Store", P], Coroutine[Any, Any, R]]:
    async def call(self: "Store", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await in_application_thread(method, self, *args, **kwargs)

    functools.update_wrapper(call, method, assigned=())  # So that help() shows the arguments.
    call.__doc__ = f"Like `{method.__name__}`, without blocking the event loop."
    return call


class Store:
    """Keeps decisions and tickets, for any number of gates, threads and processes.

    Args:
        url_or_path: A SQLite file, or a `postgresql://` URL.
        keep_text: Which calls' outputs, context and rationales to keep: those with `"tickets"`
            (audits and replayed calls too), `"all"` or `"none"`.
            Scores are always kept.
        buffer: How many decisions may wait in memory to be written. With 0, each is committed
            before its call returns.
        create: `False` refuses a location that holds no store yet.
        scrub: Takes each text of a call, and returns what to store for it. An escalated output
            is also kept as it is, for as long as an approval can deliver it.

    Raises:
        StoreError: The location cannot be used as a store.
    """

    def __init__(
        self,
        url_or_path: str | os.PathLike[str],
        *,
        keep_text: KeepText = "tickets",
        buffer: int = DEFAULT_BUFFER,
        create: bool = True,
        scrub: Callable[[str], str] | None = None,
    ) -> None:
        require_choice("keep_text", keep_text, get_args(KeepText))
        if type(buffer) is not int or buffer < 0:
            raise ValueError(f"buffer must be a whole number, 0 or more, not {buffer!r}")
        if scrub is not None and (not callable(scrub) or inspect.iscoroutinefunction(scrub)):
            raise ValueError("scrub must be a plain function that takes text and returns text")
        self._backend = StoreBackend(url_or_path, keep_text, buffer, flag("create", create), scrub)

    @property
    def pending(self) -> int:
        """How many of this process's decisions are waiting to be written."""
        return self._backend.writer.pending

    @property
    def dropped(self) -> int:
        """How many of this process's decisions could not be written, and never will be."""
        return self._backend.writer.dropped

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
        """Stored decisions, oldest first, read from the database as they are used.

        Args:
            gate: Only this gate's.
            action: Only those that ended in this action.
            tags: Only those with all of these tags.
            since: Only from this time on.
            until: Only before this time.
            backfilled: Give the scores that backfills made, instead of the live ones.
        """
        backfilled = flag("backfilled", backfilled)
        if action is not None:
            require_choice("action", action, get_args(ActionName))
        wanted = CallFilter(gate=gate, action=action, since=since, until=until)
        table = backfills if backfilled else decisions
        where = [*within(wanted, table.c), *conditions(wanted), *has_tags(tags)]
        if tags and tags.get("conversation") is not None:
            where.append(in_conversation(tags["conversation"]))
        self.flush()
        return Decisions(self._backend.reader, where, backfilled=backfilled)

    def decision(self, id: str) -> StoredDecision:
        """The decision with this `id`. Raises `KeyError` if there is none."""
        self.flush()
        if found := self._backend.reader.first(LIVE.where(decisions.c.id == as_key(id))):
            return found
        raise NotFound("decision", id)

    def tickets(
        self,
        status: Literal["open", "resolved", "expired", "withdrawn"] = "open",
        *,
        after: int | str | None = None,
        gate: str | None = None,
        kind: Literal["escalation", "audit"] | None = None,
        tags: Mapping[str, Any] | None = None,
        limit: int | None = None,
    ) -> list[Ticket]:
        """Open tickets, oldest first, or the others in the order in which they were closed.

        Args:
            status: Which tickets. Only `resolved` ones have a review to act on.
            after: The `id` of the last ticket seen or, among resolved tickets, its `cursor`.
            gate: Only this gate's.
            kind: Only escalations, or only audits.
            tags: Only those with all of these tags.
            limit: At most this many.
        """
        if status == "open":
            self.flush()  # Audits wait in the buffer.
        backend = self._backend
        while True:  # A ticket that is reopened leaves the page, which is then read again.
            stored = backend.queue.page(status, after, gate, kind, tags, limit)
            page = list(map(backend.deliverable, stored))
            if [each.cursor for each in page] == [each.cursor for each in stored]:
                return page

    def ticket(self, id: str) -> Ticket:
        """The ticket with this `id`. Raises `KeyError` if there is none."""
        return self._backend.deliverable(self._backend.queue.get(id))

    def resolve(self, id: str, review: Review) -> Ticket:
        """Give the ticket with this `id` its `review`, and return it resolved.

        Raises:
            AlreadyResolved: Another review came first, or the ticket is expired or withdrawn.
            ValueError: The scores are not the rubric's, or an edit does not fit the output's
                type, the tool's schema or a binding criterion. The ticket stays open.
            KeyError: There is no such ticket.
        """
        has_passed = self._backend.check_binding(id, review)
        ticket = self._backend.resolve(id, review)
        return ticket if has_passed else self._backend.deliverable(ticket)

    def withdraw(self, ticket_id: str) -> Ticket:
        """Close the escalation with this `ticket_id`, so that nothing is delivered or run on it.

        Returns:
            The ticket, `withdrawn` if it was open or its approval was still unused. An audit, or
            a ticket that was rejected, used or closed before, is returned as it is.

        Raises:
            KeyError: There is no such ticket.
        """
        self.flush()  # The record that a caller has collected the approval may be in the buffer.
        return self._backend.withdraw(ticket_id)

    def claim(self, ticket_id: str) -> bool:
        """Take the right to act on the ticket with this `ticket_id`, whatever its review says.

        Returns:
            `True` for the first caller in any process, and `False` ever after. It is always
            `False` for an expired or withdrawn ticket, for a reopened one until its next review,
            and for an audit, whose call is over.

        Raises:
            RubricError: Its output must pass a binding check that only the gate can run.
            KeyError: There is no such ticket.
        """
        return self._backend.claim(ticket_id)

    def follow(self, name: str, *, timeout: float | None = None) -> Iterator[TicketEvent]:
        """Yield an event, at least once, when a ticket opens, is resolved or is closed.

        An event counts as handled when the next one is asked for. Outages are waited out.

        Args:
            name: The consumer, which resumes where it stopped. A new one starts at the beginning.
            timeout: End after this many seconds with no event. By default, never end.
        """
        return self._backend.follower(name, timeout).events()

    def afollow(self, name: str, *, timeout: float | None = None) -> AsyncIterator[TicketEvent]:
        """Like `follow`, for `async for`."""
        return self._backend.follower(name, timeout).aevents()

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
        """Score stored outputs again, beside their original scores. A rerun does what is left.

        Args:
            rubric: The rubric to score with. No action is run.
            gate: The gate whose calls to score. By default, those of any rubric of this name.
            since: Only calls from this time on.
            until: Only calls before this time.
            concurrency: How many requests a judge gets at once.
            progress: Called with the number done and the number to do.
        """
        name = rubric.name if gate is None else None
        wanted = matching(CallFilter(gate=gate, rubric=name, since=since, until=until))
        backfiller = Backfiller(self._backend, rubric)
        self.flush()
        return backfiller.run(wanted, concurrency, progress)

    def prune(self, before: datetime, *, text_only: bool = True, dry_run: bool = False) -> int:
        """Drop the text of older calls, or the calls altogether, and return how many.

        Args:
            before: Prune calls older than this, unless their ticket was open at that time or since.
            text_only: Keep the scores and tags.
            dry_run: Only count.
        """
        text_only, dry_run = flag("text_only", text_only), flag("dry_run", dry_run)
        self.flush()
        return prune(
            self._backend.database, to_micros(before), text_only=text_only, dry_run=dry_run
        )

    def flush(self) -> bool:
        """Write buffered decisions. If the database is down, keep them and return `False`."""
        return self._backend.writer.flush()

    def close(self) -> None:
        """Flush, count what cannot be written as dropped, and disconnect. Later use reconnects."""
        self._backend.writer.close()
        self._backend.database.close()

    adecision = _make_async(decision)
    atickets = _make_async(tickets)
    aticket = _make_async(ticket)
    aresolve = _make_async(resolve)
    awithdraw = _make_async(withdraw)
    aclaim = _make_async(claim)
    abackfill = _make_async(backfill)
    aprune = _make_async(prune)
    aflush = _make_async(flush)
    aclose = _make_async(close)

    async def adecisions(self, **filters: Any) -> list[StoredDecision]:
        """Like `decisions`, but all read at once; on a large store, narrow it with `filters`."""
        return await in_application_thread(lambda: list(self.decisions(**filters)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"Store({self._backend.database.name!r}, keep_text={self._backend.keep_text!r})"

    def _recorder_for(self, settings: GateSettings) -> Recorder:
        return self._backend.recorder_for(settings)


def backend_of(store: Store) -> StoreBackend:
    """What is behind a store's public methods, for the other packages of rubricgate."""
    return store._backend


@contextmanager
def read(store: Store) -> Iterator[Connection]:
    """A connection for reports, which sees this process's buffered decisions too."""
    store.flush()
    with backend_of(store).database.read() as connection:
        if connection.dialect.name == "postgresql":
            # Compiling these queries takes longer than running them.
            connection.exec_driver_sql("SET LOCAL jit = off")
        yield connection
