"""The one thread that writes a store's records, and the transaction that it writes them in.

Most records are buffered, and written in batches. A full buffer makes callers wait if the database
is keeping up, and drops records if it is not. A record that a caller waits for, such as a ticket,
goes ahead of the buffer, and all that arrive during one commit share the next.
"""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Connection, Text, and_, bindparam, case, delete, literal, or_, select, update

from .._base.concurrency import Repeater, fail, reset_in_children, succeed
from .._base.shutdown import finish_before_exit
from .._gating.publishing import warn
from ._database import (
    LOCK_TIMEOUT,
    Database,
    StoreError,
    Unavailable,
    Unstorable,
    in_chunks,
    insert,
    warn_unavailable,
)
from ._rows import Collection, Ending, Entry, Record, add_policy, missing_policies
from ._schema import backfills, decisions, events, now, open_tags, texts, tickets
from ._search import IndexedCall, add_to_index, remove_from_index, words_in
from ._texts import delete_lists, write_lists
from ._tickets import IS_TOOL_CALL

T = TypeVar("T")

COMMIT_TIMEOUT = LOCK_TIMEOUT + 2.0
"""Seconds without progress after which callers stop waiting. No driver setting bounds the wait
for a server that is connected but frozen."""

_OUTAGE_AFTER = 5.0
"""Seconds after which a write that has not returned counts as an outage."""

_GROUP_SIZE = 256
_BATCH_SIZE = 4096
_BATCH_CHARACTERS = 1_000_000
"""Text is indexed as it is written, and a slow write would look like an outage."""
_MAX_CHARACTERS = 64_000_000
_BATCH_DELAY = 0.1
_RETRY_DELAY = 1.0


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
    """Rolls a group back, to be written again without those whose callers have timed out."""


class Writer:
    """No method but `flush` and `close` blocks: a caller that must wait is given a future."""

    def __init__(self, database: Database, capacity: int) -> None:
        self._save = partial(save, database)
        self._capacity = capacity
        self.reset()
        reset_in_children(self)

    def reset(self) -> None:
        """A forked child starts empty: what its parent buffered is the parent's to write."""
        self._lock = threading.RLock()
        self._progress = threading.Condition(self._lock)
        self._wake = threading.Event()
        self._records: list[Record] = []
        self._characters = 0
        self._commits: deque[Commit] = deque()
        self._group: list[Commit] = []
        self._waiting_for_room: list[Future[None]] = []
        self._settled = self._failures = 0
        self.dropped = self._reported = 0
        self._is_down = False
        self._batch_due_at = self._committed_at = 0.0
        self._writing_since: float | None = None
        self._release_exit: Callable[[], object] | None = None  # Set while the thread runs.
        self._timer = Repeater("rubricgate-store-timer", self._release_callers)

    @property
    def pending(self) -> int:
        with self._lock:
            return _count_decisions(self._records)

    def add(self, record: Record) -> Future[None] | None:
        """Buffer a record. Returns a future if the buffer is full and the caller should wait."""
        with self._lock:
            is_full = self._is_full()
            # A rejection that undoes a ticket is never dropped, or the ticket would stay open.
            undoes = is_full and isinstance(record, Entry) and record.undoes is not None
            if is_full and not undoes and not self._is_keeping_up():
                self.dropped += _count_decisions([record])
                # A stuck thread cannot report, so the 1st, 2nd, 4th... are reported from here.
                if self.dropped.bit_count() == 1:
                    self._report_drops()
                return None
            if not self._records:
                self._batch_due_at = time.monotonic() + _BATCH_DELAY
            self._records.append(record)
            self._characters += record.size
            if not self._start():
                self._write_batch()
                self._drop_all()
            elif is_full and self._timer.start():
                self._wake.set()
                self._waiting_for_room.append(Future())
                return self._waiting_for_room[-1]
            return None

    def commit(self, commit: Commit) -> None:
        """Write a record ahead of the buffer, and settle its future."""
        with self._lock:
            self._commits.append(commit)
            is_running = self._start()
        self._timer.start()
        self._wake.set()
        if not is_running:
            self._write_commits()

    def flush(self) -> bool:
        """Wait for what is buffered now. Gives up once a fresh try has failed, or is stuck."""
        with self._lock:
            goal = self._settled + len(self._records)
            last_try = self._failures + 1 + (self._writing_since is not None)
            while self._settled < goal:
                if self._failures >= last_try or self._has_written_for(LOCK_TIMEOUT + 2):
                    return False
                self._batch_due_at = 0.0
                self._wake.set()
                self._progress.wait(_BATCH_DELAY)
            return True

    def close(self) -> None:
        """Flush, and count what could not be written as dropped."""
        if self.flush():
            with self._lock:
                self._report_drops()
        else:
            self._drop_all()

    def _is_full(self) -> bool:
        return len(self._records) >= self._capacity or self._characters >= _MAX_CHARACTERS

    def _is_keeping_up(self) -> bool:
        return not self._is_down and not self._has_written_for(_OUTAGE_AFTER)

    def _has_written_for(self, seconds: float) -> bool:
        since = self._writing_since
        return since is not None and time.monotonic() - since > seconds

    def _start(self) -> bool:
        """`False` if the interpreter is shutting down, or is out of threads."""
        if self._release_exit is None:
            try:
                # A daemon, so that a database that hangs cannot keep the process alive.
                threading.Thread(target=self._run, name="rubricgate-store", daemon=True).start()
            except RuntimeError:
                return False
            self._release_exit = finish_before_exit(self.close)
        return True

    def _run(self) -> None:
        while True:
            self._wake.clear()
            self._write_commits()
            with self._lock:
                if not self._records and not self._commits and self._release_exit is not None:
                    self._release_exit()
                    self._release_exit = None
                    return
                pause = self._seconds_until_batch()
            if pause <= 0:
                self._write_batch()
            elif not self._commits:
                self._wake.wait(pause)

    def _seconds_until_batch(self) -> float:
        if not self._records:
            return _BATCH_DELAY
        is_whole = len(self._records) >= _BATCH_SIZE or self._characters >= _BATCH_CHARACTERS
        if (is_whole or self._is_full()) and not self._is_down:
            return 0
        return self._batch_due_at - time.monotonic()

    def _write(
        self, records: Sequence[Record], before_commit: Callable[[], None] | None = None
    ) -> list[Entry]:
        self._writing_since = time.monotonic()
        try:
            return self._save(records, before_commit)
        finally:
            self._writing_since = None

    def _write_batch(self) -> None:
        with self._lock:
            most = (
                _GROUP_SIZE if self._commits else _BATCH_SIZE
            )  # Callers are waiting behind this batch.
            waiting, start = self._records[:most], self._settled
        batch, characters = [], 0
        for record in waiting:
            batch.append(record)
            if record.size:
                _prepare(record)
                characters += record.size
                if characters >= _BATCH_CHARACTERS or self._commits:  # `scrub` may be slow.
                    break
        try:
            refused = _count_decisions([each for each, _ in _write_storable(batch, self._write)])
        except Exception as error:
            if not self._is_down:
                warn_unavailable(error)
            refused = None
        with self._lock:
            self._is_down = refused is None
            if refused is None:
                self._failures += 1
            elif self._settled == start:
                self.dropped += refused
                self._settle(len(batch))
            else:  # `close` gave up on the batch too soon.
                self.dropped -= _count_decisions(batch) - refused
            self._batch_due_at = time.monotonic() + (
                _RETRY_DELAY if self._is_down else _BATCH_DELAY
            )
            self._report_drops()
            self._progress.notify_all()
        self._timer.hurry()

    def _write_commits(self) -> None:
        with self._lock:
            count = min(_GROUP_SIZE, len(self._commits))
            self._group = group = [self._commits.popleft() for _ in range(count)]
        for commit in group:
            _prepare(commit.record)
        try:
            for commit, refusal in _write_storable(group, self._commit_group):
                fail(commit.future, refusal)
        except Exception as error:
            for commit in group:
                fail(commit.future, error)

    def _commit_group(self, group: Sequence[Commit]) -> None:
        while group := [commit for commit in group if not commit.is_abandoned]:
            try:
                records = [commit.record for commit in group]
                stored = set(self._write(records, partial(self._confirm, group)))
            except _CallerGaveUp:
                continue
            for commit in group:
                self._finish(commit, isinstance(commit.record, Entry) and commit.record in stored)
            return

    def _confirm(self, group: Sequence[Commit]) -> None:
        with self._lock:
            if any(commit.is_abandoned for commit in group):
                raise _CallerGaveUp
            for commit in group:
                commit.may_be_stored = True

    def _finish(self, commit: Commit, is_new: bool) -> None:
        self._committed_at = time.monotonic()
        try:
            succeed(commit.future, commit.result(is_new))
        except Exception as error:
            fail(commit.future, error)

    def _release_callers(self) -> float | None:
        """Runs on a thread of its own, since the writing one may be stuck."""
        released: list[Future[None]] = []
        with self._lock:
            if not (self._is_full() and self._is_keeping_up()):
                released, self._waiting_for_room = self._waiting_for_room, []
            overdue = self._abandon_overdue()
            is_committing = any(not commit.future.done() for commit in self._group)
            is_needed = is_committing or self._commits or self._waiting_for_room
        for future in released:
            succeed(future, None)
        for commit in overdue:
            fail(commit.future, Unavailable(f"no commit within {COMMIT_TIMEOUT:g} seconds"))
        return _BATCH_DELAY if is_needed else None

    def _abandon_overdue(self) -> list[Commit]:
        """Time spent queueing behind commits that succeed does not count."""
        if self._committed_at >= (limit := time.monotonic() - COMMIT_TIMEOUT):
            return []
        overdue = [c for c in self._group if c.submitted < limit and not c.future.done()]
        while self._commits and self._commits[0].submitted < limit:
            overdue.append(self._commits.popleft())
        for commit in overdue:
            commit.is_abandoned = True
        return overdue

    def _drop_all(self) -> None:
        with self._lock:
            self.dropped += _count_decisions(self._records)
            self._settle(len(self._records))
            self._report_drops()

    def _settle(self, count: int) -> None:
        self._characters -= sum([record.size for record in self._records[:count]])
        del self._records[:count]
        self._settled += count

    def _report_drops(self) -> None:
        if self.dropped != self._reported:
            count, self._reported = self.dropped - self._reported, self.dropped
            warn("rubricgate.records_dropped", count=count, total=self.dropped)


def _write_storable(
    batch: Sequence[T], write: Callable[[Sequence[T]], object]
) -> Iterator[tuple[T, Unstorable]]:
    """Write the batch, bisecting it if the database refuses a value. Yields the refused items."""
    try:
        write(batch)
    except Unstorable as error:
        if len(batch) <= 1:
            yield from [(refused, error) for refused in batch]
        else:
            yield from _write_storable(batch[: len(batch) // 2], write)
            yield from _write_storable(batch[len(batch) // 2 :], write)


def _prepare(record: Record) -> None:
    if isinstance(record, Entry) and record.text is not None:
        record.text.prepare()


def _count_decisions(records: Sequence[Record]) -> int:
    """The other records only add to a decision that is stored already."""
    return sum(isinstance(record, Entry) for record in records)


_STORED_ROWS = select(*decisions.c["id", "nonce", "interrupted", "ticket_failed"]).where(
    decisions.c.id.in_(bindparam("ids", expanding=True))
)


def save(
    database: Database, records: Sequence[Record], before_commit: Callable[[], None] | None = None
) -> list[Entry]:
    """Write all of the records or none, and return the entries whose id was new."""
    entries = [record for record in records if isinstance(record, Entry)]
    # Reversed, so that each policy ends up with the time of its first call.
    first_seen = {entry.policy: entry.at for entry in reversed(entries)}
    while True:
        with database.write() as connection:
            if not (missing := missing_policies(connection, first_seen)):
                stored = _write_records(connection, records, entries)
                if before_commit is not None:
                    before_commit()
                return stored
        # A transaction each, since two writers could deadlock over two new policies.
        for policy in sorted(missing, key=first_seen.__getitem__):
            with database.write() as connection:
                add_policy(connection, policy, first_seen[policy])


def _write_records(
    connection: Connection, records: Sequence[Record], entries: list[Entry]
) -> list[Entry]:
    try:
        stored = _write_decisions(connection, entries)
        _write_details(connection, stored)
        _write_endings(connection, [record for record in records if isinstance(record, Ending)])
        _write_collections(connection, [r for r in records if isinstance(r, Collection)])
    except (ArithmeticError, TypeError, ValueError) as error:  # From a driver, such as 2**70.
        raise Unstorable(f"a value cannot be stored: {type(error).__name__}") from None
    return stored


def _write_decisions(connection: Connection, entries: list[Entry]) -> list[Entry]:
    # In the order of ids, so that two writers of the same keys cannot deadlock.
    contested = sorted((e for e in entries if e.nonce is not None), key=lambda entry: entry.id)
    stored = [entry for entry in entries if entry.nonce is None]
    added = insert(connection, decisions, [entry.decision for entry in (*stored, *contested)])
    if added == len(entries):
        return entries
    for chunk in in_chunks(contested):
        rows = connection.execute(_STORED_ROWS, {"ids": [entry.id for entry in chunk]})
        found = {row.id: row for row in rows}
        for entry in chunk:
            if (row := found.get(entry.id)) is None:
                raise StoreError("a decision was deleted while it was being written")
            if row.nonce == entry.nonce or _replace(connection, entry, row):
                stored.append(entry)
            elif entry.waits_until is not None:
                _extend_wait(connection, entry)
    return stored


def _replace(connection: Connection, entry: Entry, row: Any) -> bool:
    """Put the entry in place of a row of the same id, in the two cases where that is right.

    An escalation committed after its caller was rejected is replaced by the rejection.
    A call that was cut short before it had a ticket is replaced by its repeat's escalation.
    """
    is_undoing = entry.undoes is not None and row.nonce == entry.undoes
    if not is_undoing and not (entry.is_escalation and (row.interrupted or row.ticket_failed)):
        return False
    same_row = (decisions.c.id == entry.id, decisions.c.nonce == row.nonce)
    of_call = select(*tickets.c["kind", "resolution"]).where(tickets.c.id == entry.id)
    ticket = connection.execute(of_call.with_for_update()).first()
    if ticket is not None and is_undoing and ticket.resolution is not None:
        # A person's review is never thrown away.
        rejection = {"action": "reject", "delivered": 0, "ticket_failed": 1}
        connection.execute(update(decisions).where(*same_row).values(rejection))
        return False
    if ticket is not None and not is_undoing and (ticket.kind != "audit" or ticket.resolution):
        return False
    if not connection.execute(delete(decisions).where(*same_row)).rowcount:
        return False
    delete_details(connection, [entry.id])
    insert(connection, decisions, [entry.decision])
    return True


def delete_details(connection: Connection, ids: Sequence[str]) -> None:
    """Delete all that belongs to these calls, except their rows of `decisions`."""
    for table in (texts, backfills, tickets, open_tags, events):
        connection.execute(delete(table).where(table.c.id.in_(ids)))
    delete_lists(connection, ids)
    remove_from_index(connection, ids)


def _extend_wait(connection: Connection, entry: Entry) -> None:
    is_sooner = or_(tickets.c.waits_until.is_(None), tickets.c.waits_until < entry.waits_until)
    ticket = update(tickets).where(tickets.c.id == entry.id, is_sooner)
    connection.execute(ticket.values(waits_until=entry.waits_until, seen_at=now(), gave_up_at=None))


def _write_details(connection: Connection, entries: list[Entry]) -> None:
    text_rows = [
        (entry.id, entry.policy.revision.id, entry.at, text.reasons, text.content)
        for entry in entries
        if (text := entry.text) is not None and (text.content or text.reasons)
    ]
    insert(connection, texts, text_rows)
    write_lists(connection, {entry.id: entry.text for entry in entries if entry.text})
    ticket_rows = [(*e.ticket, e.text and e.text.unscrubbed) for e in entries if e.ticket]
    insert(connection, tickets, ticket_rows)
    insert(connection, open_tags, [(e.id, tag, e.at) for e in entries for tag in e.tag_keys])
    searchable = [entry for entry in entries if entry.text or entry.tags != "{}"]
    add_to_index(connection, map(_indexed, searchable))


def _indexed(entry: Entry) -> IndexedCall:
    words = [*words_in(entry.tool), *entry.text.words] if entry.text else []
    return IndexedCall(entry.id, entry.at, entry.policy.gate, entry.tags, words)


def _write_endings(connection: Connection, endings: list[Ending]) -> None:
    """Only a call's first ending is kept, so that a repeat does not rewrite it."""
    firsts = {ending.id: ending for ending in reversed(endings)}
    for ids in in_chunks(sorted(firsts)):
        # In the order of ids, so that two writers of the same keys cannot deadlock.
        in_order = select(tickets.c.id).where(tickets.c.id.in_(ids)).order_by(tickets.c.id)
        connection.execute(in_order.with_for_update()).close()
        # Calls that ended alike share a statement, since each one must update the summaries.
        alike = defaultdict(list)
        for id in ids:
            alike[firsts[id]._replace(id="")].append(id)
        for ending, same_ids in alike.items():
            _end_calls(connection, same_ids, ending)


def _end_calls(connection: Connection, ids: list[str], ending: Ending) -> None:
    is_unended = (decisions.c.id.in_(ids), decisions.c.delivered.is_(None))
    # After the call has ended, any wait belongs to a repeat of it, and is left alone.
    first = update(tickets).where(tickets.c.id.in_(select(decisions.c.id).where(*is_unended)))
    waited = first.where(tickets.c.waits_until.is_not(None))
    gave_up_at = None if ending.is_reviewed else now()
    connection.execute(waited.values(waits_until=None, gave_up_at=gave_up_at))
    if ending.meanwhile_value is not None:
        connection.execute(first.values(meanwhile=literal(ending.meanwhile_value, Text)))
    names = ("action", "reason", "interrupted", "delivered", "meanwhile")
    ended = {name: getattr(ending, name) for name in names}
    connection.execute(update(decisions).where(*is_unended).values(ended))


def _write_collections(connection: Connection, collections: list[Collection]) -> None:
    if collections:
        first = (tickets.c.id == bindparam("of_id"), tickets.c.collected_at.is_(None))
        collect = update(tickets).where(*first, tickets.c.review_action.is_not(None))
        rows = [{"of_id": each.id, "of_at": each.at} for each in sorted(collections)]
        # A tool call's edit may still be refused, and the original approved, until it is claimed.
        is_replaced = and_(tickets.c.review_action == "edit", ~IS_TOOL_CALL)
        collect = collect.values(
            collected_at=bindparam("of_at"),
            closes_at=None,
            unscrubbed=case((~is_replaced, tickets.c.unscrubbed)),
        )
        connection.execute(collect, rows)
