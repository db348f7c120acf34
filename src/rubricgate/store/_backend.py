"""A store's database, writer and review queue wired together, and a gate's way into them."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeVar

from .._base.concurrency import ForkSafeLock, fail, in_thread, succeed
from .._base.values import to_plain
from .._gating.decision import Decision, KeyTaken, Review, Stage, Ticket
from .._gating.escalation import UnusableReview, binding_fault
from .._gating.gate import Gate, settings_of
from .._gating.settings import GateSettings
from ._database import Database, Unavailable, locate, warn_unavailable
from ._edits import stored_binding_fault
from ._reader import CallReader
from ._rows import Collection, Entry, Escalation, KeepText, Record, RowBuilder, output_digest
from ._schema import now, to_micros
from ._texts import Scrubber
from ._tickets import Follower, TicketQueue, Watcher
from ._writer import Commit, Writer

T = TypeVar("T")

DEFAULT_BUFFER = 20_000


class StoreBackend:
    """What a `Store` and its gates share. The arguments are those of `Store`."""

    def __init__(
        self,
        location: str | os.PathLike[str],
        keep_text: KeepText,
        buffer: int,
        create: bool,
        scrub: Callable[[str], str] | None,
    ) -> None:
        self.keep_text, self.scrubber = keep_text, None if scrub is None else Scrubber(scrub)
        self.is_unbuffered = buffer == 0
        self.database = Database(locate(location), create=create)
        self.reader = CallReader(self.database)
        # With `buffer=0` it holds only what an outage has kept from being committed.
        self.writer = Writer(self.database, buffer or DEFAULT_BUFFER)
        self.queue = TicketQueue(self.reader, self.writer.flush)
        self.watcher = Watcher(self.queue)
        self._binding_gates: dict[str, GateSettings] = {}
        # Describing a rubric costs far more than a row, and a replay asks for every call.
        self.rows_for = lru_cache(32)(
            partial(RowBuilder, keep_text=keep_text, scrubber=self.scrubber)
        )
        try:
            self.database.prepare()
        except Unavailable as error:
            if self.database.is_sqlite or not create:
                raise
            warn_unavailable(error)  # A service must be able to start during an outage.

    def recorder_for(self, settings: GateSettings) -> "StoreRecorder":
        if not settings.shadow and any(part.binding for part in settings.rubric.criteria):
            self._binding_gates[str(settings.name)] = settings
        return StoreRecorder(str(settings.name), self.rows_for(settings), self)

    def record_replayed(
        self, decision: Decision, gate: Gate, transcript: Mapping[str, Any] | None = None
    ) -> None:
        """Store a replayed decision, waiting for room. Raises `StoreError` if it would be dropped.

        `transcript` is the whole conversation's `messages` and `tool_history`, for its last call.
        """
        dropped = self.writer.dropped
        if transcript is not None:  # What the rubric does not share is not stored.
            transcript = {key: part for key, part in transcript.items() if key in decision.context}
        entry = self.rows_for(settings_of(gate)).entry(decision, now(), transcript=transcript)
        if room := self.writer.add(entry):
            room.result()
        if self.writer.dropped > dropped:
            raise Unavailable(f"cannot write to the store at {self.database.name}")

    def follower(self, name: str, timeout: float | None) -> Follower:
        return Follower(self.queue, name, timeout, self.deliverable)

    def resolve(self, id: str, review: Review) -> Ticket:
        self.watcher.notify(ticket := self.queue.resolve(id, review))
        return ticket

    def withdraw(self, id: str) -> Ticket:
        if (ticket := self.queue.withdraw(id)).is_void:
            self.watcher.notify(ticket)
        return ticket

    def reopen(self, id: str, cursor: int | None, reason: str) -> Ticket:
        return self.queue.reopen(id, cursor, reason, partial(self.storable, id))

    def storable(self, id: str, plain: Any) -> Any:
        """What `keep_text` and `scrub` let the store keep of some text about a call."""
        if self.keep_text == "none":
            return None
        return plain if self.scrubber is None else self.scrubber.apply(plain, id)

    def check_binding(self, id: str, review: Review) -> bool:
        """Refuse an edit that fails a binding criterion. `True` if it is known to pass them all."""
        if not (isinstance(review, Review) and review.action == "edit"):
            return False
        ticket = replace(self.queue.get(id), review=review)
        if not self._needs_binding_check(ticket):
            return False
        ticket = replace(ticket, review=replace(review, output=self.queue.check(id, review)))
        if self._keeps_context:
            fault = self._binding_fault(ticket)
        else:  # What is left of the context could fail a good edit, so no rule may read it.
            definition = self.reader.definition(ticket.attempt.result)
            fault = stored_binding_fault(replace(ticket, context={}), definition)
        if fault is not None and fault.is_failure:
            raise ValueError(f"the edit cannot be saved. {fault.detail}")
        return fault is None and self._keeps_context

    def deliverable(self, ticket: Ticket) -> Ticket:
        """A ticket for the application, which may deliver its `final_output` with no claim.

        The process that took an edit may have lacked the application's own binding checks. So an
        edit that fails one here opens the ticket again, and one that cannot be checked is marked.
        """
        if not self._needs_binding_check(ticket):
            return ticket
        self.writer.flush()  # The record that a caller has used the edit may be in the buffer.
        # Read again, since another reader may have reopened it.
        if (unused := self.queue.find_unused(ticket.id)) is None:
            return self.queue.find(ticket.id) or ticket
        if not self._needs_binding_check(unused) or (fault := self._binding_fault(unused)) is None:
            return unused
        gate = self._binding_gates.get(unused.gate)
        # A later rubric must not undo the reviews of an earlier one.
        is_same = gate is not None and gate.rubric.fingerprint == unused.attempt.result.fingerprint
        if fault.is_failure and is_same and self._keeps_context:
            return self.deliverable(self.reopen(unused.id, unused.cursor, fault.detail))
        return replace(unused, unchecked=str(fault))

    def claim(self, id: str) -> bool:
        """The application runs what it claims by itself, so binding criteria are enforced here."""
        if self._needs_binding_check(ticket := self.queue.get(id)):
            if (gate := self._binding_gates.get(ticket.gate)) is None:
                self.deliverable(ticket).final_output  # noqa: B018 (it raises if unchecked)
            elif fault := binding_fault(gate, ticket):
                self.reopen(id, ticket.cursor, fault.detail)
                return False
        return self.queue.claim(id)

    def _needs_binding_check(self, ticket: Ticket) -> bool:
        """Whether its review delivers an edit, or an output that a binding check did not score."""
        if ticket.kind != "escalation" or ticket.review is None or ticket.is_void:
            return False
        results = ticket.attempt.result.criteria.values()
        statuses = {each.status for each in results if each.binding} - {"not_applicable"}
        if ticket.review.action == "approve":
            return bool(statuses - {"passed"})
        # The gate may have gained a binding criterion since the ticket was opened.
        is_bound = bool(statuses) or ticket.gate in self._binding_gates
        return ticket.review.action == "edit" and is_bound

    @property
    def _keeps_context(self) -> bool:
        return self.keep_text != "none" and self.scrubber is None

    def _binding_fault(self, ticket: Ticket) -> UnusableReview | None:
        if gate := self._binding_gates.get(ticket.gate):
            return binding_fault(gate, ticket)
        return stored_binding_fault(ticket, self.reader.definition(ticket.attempt.result))


def in_gate_thread(fn: Callable[..., T], /, *args: Any) -> Future[T]:
    """Run a gated call's query. It must not queue behind readers who are waiting for a flush."""
    return in_thread(fn, *args, limit=4, pool_of=in_gate_thread)


class StoreRecorder:
    """One gate's way into a store. The `Recorder` protocol describes each method."""

    def __init__(self, gate: str, rows: RowBuilder, backend: StoreBackend) -> None:
        self._gate, self._rows, self._backend = gate, rows, backend
        self._lock = ForkSafeLock()
        self._failed: dict[str, list[Commit]] = {}  # Tickets, until their calls are recorded.

    def record(self, decision: Decision) -> Future[None] | None:
        if decision.ticket is not None:
            return self._write(self._rows.ending(decision))
        if self._failed and (failed := self._take_failed(decision.id)) is not None:
            return self._record_rejection(decision, failed)
        return self._write(self._rows.entry(decision, now()))

    def _write(self, record: Record) -> Future[None] | None:
        writer = self._backend.writer
        if not self._backend.is_unbuffered:
            return writer.add(record)
        commit, done = Commit(record, lambda is_new: None), Future[None]()

        def finish(committed: Future[None]) -> None:
            if committed.exception() is not None:  # In an outage, buffer it and let the call go on.
                writer.add(record)
            succeed(done, None)

        commit.future.add_done_callback(finish)
        writer.commit(commit)
        return done

    def _record_rejection(self, decision: Decision, failed: Commit) -> Future[None] | None:
        """Record a call whose ticket failed. The caller does not wait for the database twice."""
        assert isinstance(failed.record, Entry)
        entry = self._rows.entry(decision, failed.record.at, ticket_failed=True)
        entry.undoes = failed.record.nonce if failed.may_be_stored else None
        return self._backend.writer.add(entry)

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
        self._backend.writer.commit(commit)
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
        return in_gate_thread(self._stored_escalation, decision)

    def _stored_escalation(self, decision: Decision) -> Ticket | None:
        ticket = self._stored_ticket(decision)
        return ticket if ticket is not None and ticket.kind == "escalation" else None

    def _stored_ticket(self, decision: Decision) -> Ticket | None:
        """The ticket with the decision's id. A digest recognises a scrubbed or dropped output."""
        queue = self._backend.queue
        if (ticket := queue.find(decision.id)) is None:
            return None
        digest = output_digest(decision)
        if digest is not None and digest == queue.row(ticket.id).output_digest:
            return replace(ticket, output=to_plain(decision.result.response))
        return ticket

    def watch(self, id: str) -> Future[Ticket]:
        return self._backend.watcher.watch(id)

    def ticket(self, id: str) -> Future[Ticket]:
        return in_gate_thread(self._backend.queue.get, id)

    def find(self, stage: Stage, key: str) -> Future[Ticket | None]:
        return in_gate_thread(self._backend.queue.with_key, self._gate, stage, key)

    def resolve(self, id: str, review: Review) -> Future[Ticket]:
        return in_gate_thread(self._backend.resolve, id, review)

    def claim(self, id: str) -> Future[bool]:
        return in_gate_thread(self._backend.queue.claim, id)

    def withdraw(self, id: str) -> Future[Ticket]:
        return in_gate_thread(self._backend.withdraw, id)

    def reopen(self, id: str, cursor: int | None, reason: str) -> Future[Ticket]:
        return in_gate_thread(self._backend.reopen, id, cursor, reason)

    def collected(self, id: str) -> None:
        self._backend.writer.add(Collection(id, now()))
