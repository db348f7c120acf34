"""One gate's way into a store. Nothing here blocks: waiting is left to the caller."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from .._base import ForkSafeLock, to_plain
from .._gating import Decision, KeyTaken, Review, Stage, Ticket
from ._encoding import now, to_micros
from ._rows import Collection, Entry, Escalation, Record, RowBuilder, output_digest
from ._threads import Pool, fail, succeed
from ._tickets import Queue
from ._watching import Watcher
from ._writer import Commit, Writer


class Channels(NamedTuple):
    """The parts of a store that all its gates share."""

    writer: Writer
    queue: Queue
    watcher: Watcher
    threads: Pool
    resolve: Callable[[str, Review], Ticket]
    withdraw: Callable[[str], Ticket]
    is_unbuffered: bool


class StoreRecorder:
    """Implements `rubricgate._gating.Recorder`."""

    def __init__(self, gate: str, rows: RowBuilder, channels: Channels) -> None:
        self._gate, self._rows, self._channels = gate, rows, channels
        self._lock = ForkSafeLock()
        self._failed: dict[str, list[Commit]] = {}  # Tickets, until their calls are recorded.

    def record(self, decision: Decision) -> Future[None] | None:
        if decision.ticket is not None:
            return self._keep(self._rows.ending(decision))
        if self._failed and (failed := self._take_failed(decision.id)) is not None:
            return self._record_rejection(decision, failed)
        return self._keep(self._rows.entry(decision, now()))

    def _keep(self, record: Record) -> Future[None] | None:
        channels = self._channels
        if not channels.is_unbuffered:
            return channels.writer.add(record)
        commit, done = Commit(record, lambda is_new: None), Future[None]()

        def finish(committed: Future[None]) -> None:
            if committed.exception() is not None:  # An outage costs the caller no answer.
                channels.writer.add(record)
            succeed(done, None)

        commit.future.add_done_callback(finish)
        channels.writer.commit(commit)
        return done

    def _record_rejection(self, decision: Decision, failed: Commit) -> Future[None] | None:
        """Record a call whose ticket failed. The caller does not wait for the database twice."""
        assert isinstance(failed.record, Entry)
        entry = self._rows.entry(decision, failed.record.at, ticket_failed=True)
        entry.undoes = failed.record.nonce if failed.may_be_stored else None
        return self._channels.writer.add(entry)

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
        self._channels.writer.commit(commit)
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
        return self._channels.threads.submit(self._stored_escalation, decision)

    def _stored_escalation(self, decision: Decision) -> Ticket | None:
        ticket = self._stored_ticket(decision)
        return ticket if ticket is not None and ticket.kind == "escalation" else None

    def _stored_ticket(self, decision: Decision) -> Ticket | None:
        """The ticket with the decision's id. With no text kept, a digest recognises its output."""
        queue = self._channels.queue
        if (ticket := queue.find(decision.id)) is None or ticket.output is not None:
            return ticket
        digest = output_digest(decision)
        if digest is not None and digest == queue.row(ticket.id).output_digest:
            return replace(ticket, output=to_plain(decision.result.response))
        return ticket

    def watch(self, id: str) -> Future[Ticket]:
        return self._channels.watcher.watch(id)

    def ticket(self, id: str) -> Future[Ticket]:
        return self._channels.threads.submit(self._channels.queue.get, id)

    def find(self, stage: Stage, key: str) -> Future[Ticket | None]:
        return self._channels.threads.submit(self._channels.queue.with_key, self._gate, stage, key)

    def resolve(self, id: str, review: Review) -> Future[Ticket]:
        return self._channels.threads.submit(self._channels.resolve, id, review)

    def claim(self, id: str) -> Future[bool]:
        return self._channels.threads.submit(self._channels.queue.claim, id)

    def withdraw(self, id: str) -> Future[Ticket]:
        return self._channels.threads.submit(self._channels.withdraw, id)

    def pending(self, conversation: Any) -> Future[list[Ticket]]:
        return self._channels.threads.submit(self._channels.queue.pending, self._gate, conversation)

    def reopen(self, id: str, cursor: int | None, reason: str) -> Future[Ticket]:
        return self._channels.threads.submit(self._channels.queue.reopen, id, cursor, reason)

    def collected(self, id: str) -> None:
        self._channels.writer.add(Collection(id, now()))
