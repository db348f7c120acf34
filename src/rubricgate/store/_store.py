"""The public `Store`, and the internal interfaces for gates (`StoreRecorder`) and `Queries`."""

import functools
import inspect
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar, get_args

from sqlalchemy import ColumnElement, Connection

from .._base.errors import flag
from .._base.process import ForkSafeLock
from .._base.values import to_plain
from .._gating.decision import ActionName, Decision, KeyTaken, Review, Stage, Ticket
from .._gating.escalation import binding_fault
from .._gating.settings import GateSettings, Recorder
from .._scoring.rubric import Rubric
from . import _schema as schema
from ._database import Database, NotFound, Unavailable, locate, require_choice, warn_unavailable
from ._history import (
    LIVE,
    Decisions,
    Reader,
    StoredDecision,
    has_tags,
    in_conversation,
    scored_by,
    within,
)
from ._rows import Collection, Entry, Escalation, KeepText, Record, RowBuilder, output_digest
from ._schema import as_key, from_micros, now, to_micros
from ._texts import Scrubber
from ._threads import ApplicationThreads, GateThreads, fail, succeed
from ._tickets import Follower, Queue, TicketEvent, Watcher
from ._upkeep import Backfill, Backfiller, Progress, prune
from ._writer import Commit, Writer


class StoreRecorder:
    """Implements `rubricgate._gating.Recorder`."""

    def __init__(self, gate: str, rows: RowBuilder, parts: "Parts") -> None:
        self._gate, self._rows, self._parts = gate, rows, parts
        self._lock = ForkSafeLock()
        self._failed: dict[str, list[Commit]] = {}  # Tickets, until their calls are recorded.

    def record(self, decision: Decision) -> Future[None] | None:
        if decision.ticket is not None:
            return self._write(self._rows.ending(decision))
        if self._failed and (failed := self._take_failed(decision.id)) is not None:
            return self._record_rejection(decision, failed)
        return self._write(self._rows.entry(decision, now()))

    def _write(self, record: Record) -> Future[None] | None:
        parts = self._parts
        if not parts.is_unbuffered:
            return parts.writer.add(record)
        commit, done = Commit(record, lambda is_new: None), Future[None]()

        def finish(committed: Future[None]) -> None:
            if committed.exception() is not None:  # In an outage, buffer it and let the call go on.
                parts.writer.add(record)
            succeed(done, None)

        commit.future.add_done_callback(finish)
        parts.writer.commit(commit)
        return done

    def _record_rejection(self, decision: Decision, failed: Commit) -> Future[None] | None:
        """Record a call whose ticket failed. The caller does not wait for the database twice."""
        assert isinstance(failed.record, Entry)
        entry = self._rows.entry(decision, failed.record.at, ticket_failed=True)
        entry.undoes = failed.record.nonce if failed.may_be_stored else None
        return self._parts.writer.add(entry)

    def open_ticket(
        self, decision: Decision, *, wait: float, schema: dict[str, Any] | None
    ) -> Future[tuple[Ticket, bool]]:
        at = now() if decision.ticket is None else to_micros(decision.ticket.created_at)
        entry = self._rows.entry(decision, at, Escalation(wait, schema))
        commit, opened = Commit(entry, partial(self._opened, decision)), Future[Any]()

        def finish(committed: Future[Any]) -> None:
            if (error := committed.exception()) is None:
                succeed(opened, committed.result())
                return
            with self._lock:
                self._failed.setdefault(decision.id, []).append(commit)
            fail(opened, error)

        commit.future.add_done_callback(finish)
        self._parts.writer.commit(commit)
        return opened

    def _take_failed(self, id: str) -> Commit | None:
        with self._lock:
            commits = self._failed.pop(id, [])
            if commits[1:]:  # Repeats of a call share its id.
                self._failed[id] = commits[1:]
        return commits[0] if commits else None

    def _opened(self, decision: Decision, is_new: bool) -> tuple[Ticket, bool]:
        if is_new and decision.ticket is not None:
            return decision.ticket, True
        if (ticket := self._stored_ticket(decision)) is None:
            raise KeyTaken("this id was decided before without a ticket; give the call a new id")
        return ticket, is_new

    def recall(self, decision: Decision) -> Future[Ticket | None]:
        return self._parts.gate_threads.submit(self._stored_escalation, decision)

    def _stored_escalation(self, decision: Decision) -> Ticket | None:
        ticket = self._stored_ticket(decision)
        return ticket if ticket is not None and ticket.kind == "escalation" else None

    def _stored_ticket(self, decision: Decision) -> Ticket | None:
        """The ticket with the decision's id. A digest recognises a scrubbed or dropped output."""
        queue = self._parts.queue
        if (ticket := queue.find(decision.id)) is None:
            return None
        digest = output_digest(decision)
        if digest is not None and digest == queue.row(ticket.id).output_digest:
            return replace(ticket, output=to_plain(decision.result.response))
        return ticket

    def watch(self, id: str) -> Future[Ticket]:
        return self._parts.watcher.watch(id)

    def ticket(self, id: str) -> Future[Ticket]:
        return self._parts.gate_threads.submit(self._parts.queue.get, id)

    def find(self, stage: Stage, key: str) -> Future[Ticket | None]:
        return self._parts.gate_threads.submit(self._parts.queue.with_key, self._gate, stage, key)

    def resolve(self, id: str, review: Review) -> Future[Ticket]:
        return self._parts.gate_threads.submit(self._parts.resolve, id, review)

    def claim(self, id: str) -> Future[bool]:
        return self._parts.gate_threads.submit(self._parts.queue.claim, id)

    def withdraw(self, id: str) -> Future[Ticket]:
        return self._parts.gate_threads.submit(self._parts.withdraw, id)

    def pending(self, conversation: Any) -> Future[list[Ticket]]:
        return self._parts.gate_threads.submit(self._parts.queue.pending, self._gate, conversation)

    def reopen(self, id: str, cursor: int | None, reason: str) -> Future[Ticket]:
        return self._parts.gate_threads.submit(self._parts.reopen, id, cursor, reason)

    def collected(self, id: str) -> None:
        self._parts.writer.add(Collection(id, now()))


T = TypeVar("T")

DEFAULT_BUFFER = 20_000


class Parts:
    """One store's database, readers, writers and threads, wired together."""

    def __init__(
        self,
        location: str | os.PathLike[str],
        keep_text: KeepText,
        buffer: int,
        create: bool,
        scrub: Callable[[str], str] | None,
    ) -> None:
        self.keep_text, self.scrubber = keep_text, None if scrub is None else Scrubber(scrub)
        self.database = Database(locate(location), create=create)
        self.reader = Reader(self.database)
        self.queue = Queue(self.reader)
        # With `buffer=0` it holds only what an outage has kept from being committed.
        self.writer = Writer(self.database, buffer or DEFAULT_BUFFER)
        self.watcher = Watcher(self.database, self.queue)
        self.threads, self.gate_threads = ApplicationThreads(), GateThreads()
        self._gates: dict[str, GateSettings] = {}  # Those with binding criteria, by name.
        # Describing a rubric costs far more than a row, and a replay asks for every call.
        self.rows_for = functools.lru_cache(32)(
            functools.partial(RowBuilder, keep_text=keep_text, scrubber=self.scrubber)
        )
        self.is_unbuffered = buffer == 0
        try:
            self.database.prepare()
        except Unavailable as error:
            if self.database.is_sqlite or not create:
                raise
            warn_unavailable(error)  # A service must be able to start during an outage.

    def recorder_for(self, settings: GateSettings) -> StoreRecorder:
        if not settings.shadow and any(part.binding for part in settings.rubric.criteria):
            self._gates[str(settings.name)] = settings
        return StoreRecorder(str(settings.name), self.rows_for(settings), self)

    def follower(self, name: str, timeout: float | None) -> Follower:
        return Follower(self.database, self.queue, self.writer.flush, name, timeout)

    def ticket(self, id: str) -> Ticket:
        return self.retry_after_flush(lambda: self.queue.get(id))

    def resolve(self, id: str, review: Review) -> Ticket:
        ticket = self.retry_after_flush(lambda: self.queue.resolve(id, review))
        self.watcher.notify(ticket)
        return ticket

    def withdraw(self, id: str) -> Ticket:
        ticket = self.retry_after_flush(lambda: self.queue.withdraw(id))
        if ticket.is_void:
            self.watcher.notify(ticket)
        return ticket

    def reopen(self, id: str, cursor: int | None, reason: str) -> Ticket:
        return self.queue.reopen(id, cursor, reason, partial(self._storable, id))

    def _storable(self, id: str, plain: Any) -> Any:
        if self.keep_text == "none":
            return None
        return plain if self.scrubber is None else self.scrubber.apply(plain, id)

    def check_binding(self, id: str, review: Review) -> None:
        """Refuse at once an edit that the gate would refuse later, if it is in this process."""
        has_whole_context = self.keep_text != "none" and self.scrubber is None
        if not (self._gates and has_whole_context and isinstance(review, Review)):
            return
        ticket = self.ticket(id)
        if review.action == "edit" and ticket.kind == "escalation" and ticket.gate in self._gates:
            edited = replace(review, output=self.queue.check(id, review))
            settings, ticket = self._gates[ticket.gate], replace(ticket, review=edited)
            # A criterion that could not be checked here may be checked by the waiting call.
            if fault := binding_fault(settings, ticket, failures_only=True):
                raise ValueError(f"the edit cannot be used. {fault}")

    def claim(self, id: str) -> bool:
        """The application runs what it claims by itself, so binding criteria are enforced here."""
        if self._gates:
            ticket = self.ticket(id)
            settings = self._gates.get(ticket.gate)
            is_edit = (
                ticket.status == "resolved" and ticket.review and ticket.review.action == "edit"
            )
            if is_edit and settings and (fault := binding_fault(settings, ticket)):
                self.reopen(id, ticket.cursor, fault)
                return False
        return self.retry_after_flush(lambda: self.queue.claim(id))

    def retry_after_flush(self, use: Callable[[], T]) -> T:
        """Call `use`. If its ticket is not found, it may be a buffered audit: flush and retry."""
        with suppress(NotFound):
            return use()
        self.writer.flush()
        return use()


class Queries:
    """A store as the dashboard and the analyses need it."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self.reader = parts.reader
        self.name = parts.database.name

    def read(self) -> AbstractContextManager[Connection]:
        """A connection for queries, which see this process's buffered decisions too."""
        self._parts.writer.flush()
        self._parts.queue.expire()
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

    def reopenings(self, ticket_id: str) -> list[dict[str, Any]]:
        """The reviews that could not be used, oldest first: `at`, `reason` and `review`."""
        refused = self._parts.queue.row(ticket_id).reopenings or ()
        return [{**each, "at": from_micros(each["at"])} for each in refused]

    def conversation(self, tag: Any, *conditions: ColumnElement[bool]) -> list[StoredDecision]:
        """The calls of all gates in a conversation, in order. Their contexts share their items."""
        self._parts.writer.flush()
        self._parts.queue.expire()
        query = LIVE.where(in_conversation(tag), *conditions)
        return self.reader.fetch(query.order_by(*schema.decisions.c["at", "id"]))

    def check_review(self, ticket_id: str, review: Review) -> None:
        """Raise what `Store.resolve` would, and save nothing."""
        self._parts.retry_after_flush(lambda: self._parts.queue.check(ticket_id, review))
        self._parts.check_binding(ticket_id, review)


P = ParamSpec("P")
R = TypeVar("R")


def _make_async(
    method: Callable[Concatenate["Store", P], R],
) -> Callable[Concatenate["Store", P], Coroutine[Any, Any, R]]:
    async def call(self: "Store", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await self._parts.threads.call(method, self, *args, **kwargs)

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
        buffer: int = 20_000,
        create: bool = True,
        scrub: Callable[[str], str] | None = None,
    ) -> None:
        require_choice("keep_text", keep_text, get_args(KeepText))
        if type(buffer) is not int or buffer < 0:
            raise ValueError(f"buffer must be a whole number, 0 or more, not {buffer!r}")
        if scrub is not None and (not callable(scrub) or inspect.iscoroutinefunction(scrub)):
            raise ValueError("scrub must be a plain function that takes text and returns text")
        self._parts = Parts(url_or_path, keep_text, buffer, flag("create", create), scrub)

    @property
    def pending(self) -> int:
        """How many of this process's decisions are waiting to be written."""
        return self._parts.writer.pending

    @property
    def dropped(self) -> int:
        """How many of this process's decisions could not be written, and never will be."""
        return self._parts.writer.dropped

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
        table = schema.backfills if backfilled else schema.decisions
        conditions = [*within(table, gate, since, until), *has_tags(tags)]
        if tags and tags.get("conversation") is not None:
            conditions.append(in_conversation(tags["conversation"]))
        if action is not None:
            require_choice("action", action, get_args(ActionName))
            conditions.append(schema.decisions.c.action == action)
        self.flush()
        return Decisions(self._parts.reader, conditions, backfilled=backfilled)

    def decision(self, id: str) -> StoredDecision:
        """The decision with this `id`. Raises `KeyError` if there is none."""
        self.flush()
        if found := self._parts.reader.first(LIVE.where(schema.decisions.c.id == as_key(id))):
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
        return self._parts.queue.page(status, after, gate, kind, tags, limit)

    def ticket(self, id: str) -> Ticket:
        """The ticket with this `id`. Raises `KeyError` if there is none."""
        return self._parts.ticket(id)

    def resolve(self, id: str, review: Review) -> Ticket:
        """Give the ticket with this `id` its `review`, and return it resolved.

        Raises:
            AlreadyResolved: Another review came first, or the ticket is expired or withdrawn.
            ValueError: The scores are not the rubric's, or an edit does not fit the output's
                type, the tool's schema or a binding criterion. The ticket stays open.
            KeyError: There is no such ticket.
        """
        self._parts.check_binding(id, review)
        return self._parts.resolve(id, review)

    def withdraw(self, ticket_id: str) -> Ticket:
        """Close the escalation with this `ticket_id`, so that nothing is delivered or run on it.

        Returns:
            The ticket, `withdrawn` if it was open or its approval was still unused. An audit, or
            a ticket that was rejected, used or closed before, is returned as it is.

        Raises:
            KeyError: There is no such ticket.
        """
        self.flush()  # The record that a caller has collected the approval may be in the buffer.
        return self._parts.withdraw(ticket_id)

    def claim(self, ticket_id: str) -> bool:
        """Take the right to act on the ticket with this `ticket_id`, whatever its review says.

        Returns:
            `True` for the first caller in any process, and `False` ever after. It is always
            `False` for an expired or withdrawn ticket, for a reopened one until its next review,
            and for an audit, whose call is over.

        Raises:
            KeyError: There is no such ticket.
        """
        return self._parts.claim(ticket_id)

    def follow(self, name: str, *, timeout: float | None = None) -> Iterator[TicketEvent]:
        """Yield an event, at least once, when a ticket opens, is resolved or is closed.

        An event counts as handled when the next one is asked for. Outages are waited out.

        Args:
            name: The consumer, which resumes where it stopped. A new one starts at the beginning.
            timeout: End after this many seconds with no event. By default, never end.
        """
        return self._parts.follower(name, timeout).events()

    def afollow(self, name: str, *, timeout: float | None = None) -> AsyncIterator[TicketEvent]:
        """Like `follow`, for `async for`."""
        return self._parts.follower(name, timeout).aevents(self._parts.threads)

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
        wanted, parts = within(schema.decisions, gate, since, until), self._parts
        if gate is None:
            wanted.append(scored_by(rubric.name))
        keeps = parts.keep_text != "none"
        backfiller = Backfiller(
            parts.reader, rubric, keep_rationales=keeps, scrubber=parts.scrubber
        )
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
        return prune(self._parts.database, to_micros(before), text_only=text_only, dry_run=dry_run)

    def flush(self) -> bool:
        """Write buffered decisions. If the database is down, keep them and return `False`."""
        return self._parts.writer.flush()

    def close(self) -> None:
        """Flush, count what cannot be written as dropped, and disconnect. Later use reconnects."""
        self._parts.writer.close()
        self._parts.database.close()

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
        return await self._parts.threads.call(lambda: list(self.decisions(**filters)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"Store({self._parts.database.name!r}, keep_text={self._parts.keep_text!r})"

    def _recorder_for(self, settings: GateSettings) -> Recorder:
        return self._parts.recorder_for(settings)


def parts_of(store: Store) -> Parts:
    return store._parts


def queries_of(store: Store) -> Queries:
    """What the dashboard and the analyses may ask of a store, beyond its public methods."""
    return Queries(parts_of(store))
