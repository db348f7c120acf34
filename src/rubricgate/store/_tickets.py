"""The review queue: listing, resolving, closing, claiming, watching and following tickets."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from sqlalchemy import (
    ColumnElement,
    Select,
    and_,
    bindparam,
    case,
    delete,
    exists,
    func,
    or_,
    select,
    tuple_,
    update,
)

from .._base.concurrency import Repeater, reset_in_children, succeed
from .._base.errors import is_number, suggest
from .._gating.decision import AlreadyResolved, Review, Ticket, require_usable
from .._gating.publishing import warn
from ._database import (
    MAX_IDS,
    NotFound,
    StoreError,
    in_application_thread,
    in_chunks,
    insert,
    require_choice,
    warn_unavailable,
)
from ._edits import validated_edit
from ._reader import HEARTBEAT, CallReader, has_tags, select_calls
from ._schema import (
    as_key,
    decisions,
    escape,
    events,
    followers,
    now,
    open_tags,
    resolutions,
    tag_key,
    tickets,
)

STATUSES = ("open", "resolved", "expired", "withdrawn")
KINDS = ("escalation", "audit")

_TICKETS = select_calls(tickets.join(decisions, decisions.c.id == tickets.c.id))
IS_OPEN = tickets.c.resolution.is_(None)

_call = decisions.alias("call")
IS_TOOL_CALL = exists().where(_call.c.id == tickets.c.id, _call.c.stage == "tool_call")
# An answer is used when a caller collects it, and a tool call only when it is claimed.
_IS_UNUSED_APPROVAL = and_(
    tickets.c.review_action.in_(["approve", "edit"]),
    tickets.c.claimed_at.is_(None),
    or_(IS_TOOL_CALL, tickets.c.collected_at.is_(None)),
)
_IS_PENDING = and_(
    tickets.c.kind == "escalation", tickets.c.closed_as.is_(None), or_(IS_OPEN, _IS_UNUSED_APPROVAL)
)
_REVIEW = ("resolution", "resolved_at", "review_action", "reviewer", "scores", "note", "edit")


class TicketQueue:
    """Reads and changes tickets. Each change is a conditional UPDATE, so only one racer wins.

    `flush` writes this process's buffer, where new audits wait.
    """

    def __init__(self, reader: CallReader, flush: Callable[[], object]) -> None:
        self._reader, self.database, self.flush = reader, reader.database, flush

    def find(self, id: str) -> Ticket | None:
        return self._first(_TICKETS.where(tickets.c.id == as_key(id)))

    def _first(self, query: Select[Any]) -> Ticket | None:
        self.expire()
        decision = self._reader.first(query)
        return None if decision is None else decision.ticket

    def get(self, id: str) -> Ticket:
        if (ticket := self.find(id)) is None:
            self.flush()
            if (ticket := self.find(id)) is None:
                raise NotFound("ticket", id)
        return ticket

    def with_key(self, gate: str, stage: str, key: str) -> Ticket | None:
        """A gate's newest escalation under a caller's key."""
        call = decisions.c
        query = _TICKETS.where(call.gate == gate, call.stage == stage, call.call_key == key)
        query = query.where(tickets.c.kind == "escalation").order_by(tickets.c.at.desc())
        return self._first(query.limit(1))

    def find_unused(self, id: str) -> Ticket | None:
        """The escalation with this id, if it is open, or approved and not yet used."""
        return self._first(_TICKETS.where(tickets.c.id == as_key(id), _IS_PENDING))

    def get_many(self, ids: Sequence[str]) -> dict[str, Ticket]:
        """The tickets with these ids, without any that are gone or cannot be read."""
        return {call.id: call.ticket for call in self._reader.by_ids(ids) if call.ticket}

    def page(
        self,
        status: str,
        after: int | str | None,
        gate: str | None,
        kind: str | None,
        tags: Mapping[str, Any] | None,
        limit: int | None,
    ) -> list[Ticket]:
        require_choice("status", status, STATUSES)
        if limit is not None and limit < 0:
            raise ValueError(f"limit must be 0 or more, not {limit}")
        if isinstance(after, str) and after.isdecimal() and len(after) < 19:
            after = int(after)  # A cursor that was kept as text.
        after = None if after == "" else after  # An empty cursor file.
        tagged = has_tags(tags)
        self.expire()
        query = self._open(after, tags) if status == "open" else self._resolved(after)
        if status != "open":
            query = query.where(tickets.c.closed_as == (None if status == "resolved" else status))
        if gate is not None:
            query = query.where(tickets.c.gate == gate)
        if kind is not None:
            require_choice("kind", kind, KINDS)
            query = query.where(tickets.c.kind == kind)
        found = self._reader.fetch_up_to(query.where(*tagged), limit)
        return [decision.ticket for decision in found if decision.ticket]

    def _open(self, after: int | str | None, tags: Mapping[str, Any] | None) -> Select[Any]:
        if isinstance(after, int):
            raise ValueError(
                'a cursor is a place among resolved tickets; pass status="resolved", '
                "or page through open tickets with after=ticket.id"
            )
        query, order = _TICKETS.where(IS_OPEN), tickets.c["at", "id"]
        if tags:
            query = query.join(open_tags, open_tags.c.id == tickets.c.id)
            query = query.where(open_tags.c.tag == tag_key(*next(iter(tags.items()))))
            order = open_tags.c["at", "id"]
        if after is not None:
            query = query.where(tuple_(*order) > (self.row(after).at, after))
        return query.order_by(*order)

    def _resolved(self, after: int | str | None) -> Select[Any]:
        cursor = self.row(after).resolution if isinstance(after, str) else after or 0
        if cursor is None:
            raise ValueError(f"ticket {after} is open, so it has no place among the resolved")
        return _TICKETS.where(tickets.c.resolution > cursor).order_by(tickets.c.resolution)

    def check(self, id: str, review: Review) -> Any:
        """Raise if the ticket cannot take the review. Returns any edit as it would be stored."""
        if not isinstance(review, Review):
            raise TypeError("a review is Review.approve(), Review.edit(output) or Review.reject()")
        ticket = self.get(id)
        if ticket.status != "open":
            raise AlreadyResolved(ticket)
        require_usable(review, ticket.attempt)
        if review.scores:
            _require_scores(review.scores, self._reader.definition(ticket.attempt.result))
        if review.output is None:
            return None
        return validated_edit(review.output, self.row(id).output_schema, ticket.output)

    def resolve(self, id: str, review: Review) -> Ticket:
        if not self._save_review(id, review, self.check(id, review)):
            raise AlreadyResolved(self.get(id))
        return self.get(id)

    def _save_review(self, id: str, review: Review, edit: Any) -> bool:
        is_in_time = or_(tickets.c.closes_at.is_(None), tickets.c.closes_at > now())
        # An approved tool call can still expire, until it runs.
        closes_at = None if review.action == "reject" else case((IS_TOOL_CALL, tickets.c.closes_at))
        with self.database.write() as connection:
            connection.execute(update(resolutions).values(latest=resolutions.c.latest + 1))
            resolve = update(tickets).where(tickets.c.id == id, IS_OPEN, is_in_time)
            resolve = resolve.values(
                resolution=select(resolutions.c.latest).scalar_subquery(),
                resolved_at=now(),
                review_action=review.action,
                reviewer=review.reviewer,
                scores=review.scores,
                note=review.note,
                message=review.message,
                edit=edit,
                closes_at=closes_at,
                unscrubbed=None if review.action == "reject" else tickets.c.unscrubbed,
            )
            if not connection.execute(resolve).rowcount:
                connection.rollback()
                return False
            connection.execute(delete(open_tags).where(open_tags.c.id == id))
        return True

    def reopen(
        self, id: str, cursor: int | None, reason: str, storable: Callable[[Any], Any]
    ) -> Ticket:
        """Undo the review at `cursor`, unless it has been used, and keep it on record.

        `storable` gives what may be kept of the reason and the edit, which may quote the call.
        """
        ticket = self.get(id)
        if ticket.review is None or ticket.cursor != cursor:
            return ticket
        review = ticket.review.to_dict()
        refused = {
            "at": now(),
            "reason": storable(reason) or "The application refused it.",
            "review": review | {"output": storable(review["output"])},
        }
        row = self.row(id)
        reopen = update(tickets).where(
            tickets.c.id == id,
            tickets.c.resolution == cursor,
            tickets.c.claimed_at.is_(None),
            tickets.c.closed_as.is_(None),
        )
        reopen = reopen.values(
            **dict.fromkeys([*_REVIEW, "message", "collected_at"]),
            closes_at=tickets.c.expires_at,
            reopenings=[*(row.reopenings or ()), refused],
        )
        tags = {(id, tag_key(name, value), row.at) for name, value in ticket.tags.items()}
        with self.database.write() as connection:
            if connection.execute(reopen).rowcount:
                insert(connection, open_tags, list(tags))
        return self.get(id)

    def withdraw(self, id: str) -> Ticket:
        if not (ticket := self.get(id)).is_void:
            self._close([ticket.id], "withdrawn", _IS_PENDING)
        return self.get(id)

    def expire(self) -> None:
        """Close overdue tickets. There is no background job for this, so every reader does it."""
        is_due = tickets.c.closes_at <= now()
        while True:
            with self.database.read() as connection:
                due = connection.scalars(select(tickets.c.id).where(is_due).limit(MAX_IDS)).all()
            if not due:
                return
            self._close(due, "expired", is_due)

    def _close(self, ids: Sequence[str], closed_as: str, condition: ColumnElement[bool]) -> None:
        """A closed ticket gets a cursor, like a reviewed one, so that watchers see it."""
        latest = select(resolutions.c.latest).scalar_subquery()
        close = update(tickets).where(tickets.c.id == bindparam("ticket"), condition)
        close = close.values(
            resolution=latest - bindparam("place"),
            resolved_at=func.coalesce(tickets.c.resolved_at, now()),
            closed_as=closed_as,
            closed_at=tickets.c.expires_at if closed_as == "expired" else now(),
            closes_at=None,
            unscrubbed=None,
        )
        with self.database.write() as connection:
            connection.execute(update(resolutions).values(latest=resolutions.c.latest + len(ids)))
            for place, id in enumerate(ids):
                connection.execute(close, {"ticket": id, "place": place})
            is_closed = exists().where(tickets.c.id == open_tags.c.id, ~IS_OPEN)
            connection.execute(delete(open_tags).where(open_tags.c.id.in_(ids), is_closed))

    def claim(self, id: str) -> bool:
        """An audit cannot be claimed: its call has had its answer, or has run, already."""
        is_stale = and_(tickets.c.expires_at <= now(), or_(IS_OPEN, IS_TOOL_CALL))
        unclaimed = update(tickets).where(
            tickets.c.id == as_key(id),
            tickets.c.kind == "escalation",
            tickets.c.claimed_at.is_(None),
            tickets.c.closed_as.is_(None),
            or_(tickets.c.expires_at.is_(None), ~is_stale),
            # Whoever claims a reopened ticket is acting on the review that was refused.
            or_(~IS_OPEN, tickets.c.reopenings.is_(None)),
        )
        is_deliverable = or_(IS_OPEN, tickets.c.review_action == "approve")
        claim = unclaimed.values(
            claimed_at=now(),
            closes_at=case((IS_OPEN, tickets.c.closes_at)),
            unscrubbed=case((is_deliverable, tickets.c.unscrubbed)),
        )
        with self.database.write() as connection:
            is_won = connection.execute(claim).rowcount == 1
        if not is_won and self.get(id).expires_at is not None:  # `get` raises if there is none.
            self._close([id], "expired", and_(_IS_PENDING, is_stale))
        return is_won

    def heartbeat(self, ids: Sequence[str]) -> None:
        """Record that the callers of these tickets are still waiting."""
        for chunk in in_chunks(sorted(ids)):
            with self.database.write() as connection:
                # Locked rows are skipped until the next heartbeat, to avoid a deadlock.
                free = select(tickets.c.id).where(tickets.c.id.in_(chunk))
                free = free.with_for_update(skip_locked=True)
                connection.execute(
                    update(tickets).where(tickets.c.id.in_(free)).values(seen_at=now())
                )

    def row(self, id: str) -> Any:
        """What is stored of a ticket besides what a `Ticket` shows."""
        columns = tickets.c["at", "resolution", "output_schema", "output_digest", "reopenings"]
        query = select(*columns).where(tickets.c.id == as_key(id))
        with self.database.read() as connection:
            if (row := connection.execute(query).first()) is None:
                raise NotFound("ticket", id)
        return row


def scales_of(definition: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    """The names that a reviewer may score, each with its lowest and highest mark."""
    scales = {}
    for criterion in definition["criteria"]:
        levels = [int(level) for level in criterion.get("anchors", (0, 1))]
        scales[criterion["name"]] = (min(levels), max(levels))
    return scales | {"overall": scales.get("overall", (0, 1))}


def _require_scores(scores: Mapping[str, float], definition: Mapping[str, Any]) -> None:
    scales = scales_of(definition)
    for name, mark in scores.items():
        if name not in scales:
            raise ValueError(f"the rubric has no criterion {name!r}; {suggest(name, scales)}")
        low, high = scales[name]
        if not low <= mark <= high:
            raise ValueError(f"the score for {name!r} must be from {low} to {high}, not {mark:g}")


_POLL = 0.1
_CHECK_ALL_EVERY = 10.0
"""Seconds between checks of every waiting ticket, since a restored backup reuses cursors."""


class Watcher:
    """Wakes waiting callers. A poll reads only new reviews, however many callers wait."""

    def __init__(self, queue: TicketQueue) -> None:
        self._database, self._queue = queue.database, queue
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

    def notify(self, ticket: Ticket) -> None:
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
            for ticket in self._queue.get_many(self._newly_resolved(unchecked)).values():
                if ticket.status != "open":
                    self.notify(ticket)
            self._send_heartbeat()
        except Exception as error:  # The database may be back before the callers give up.
            if not self._is_failing:
                warn("rubricgate.poll_failed", id=an_id, error=type(error).__name__)
            self._cursor, self._is_failing = None, True
            return 5 * _POLL
        self._is_failing = False
        return _POLL

    def _send_heartbeat(self) -> None:
        if time.monotonic() - self._heartbeat_at > HEARTBEAT:
            self._heartbeat_at = time.monotonic()
            with self._lock:
                waiting = list(self._waiters)
            self._queue.heartbeat(waiting)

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
        queue: TicketQueue,
        name: str,
        timeout: float | None,
        deliverable: Callable[[Ticket], Ticket],
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ValueError('a follower needs a name to resume under, as in follow("mailer")')
        if timeout is not None and not (is_number(timeout) and timeout >= 0):
            raise ValueError(f"timeout must be seconds, 0 or more, or None, not {timeout!r}")
        self._database, self._queue = queue.database, queue
        self._name, self._timeout, self._deliverable = name, timeout, deliverable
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
        self._queue.flush()
        while True:
            if (event := self._poll()) is not None:
                yield event
            elif (pause := self._pause()) is not None:
                time.sleep(pause)
            else:
                return

    async def aevents(self) -> AsyncIterator[TicketEvent]:
        await in_application_thread(self._queue.flush)
        while True:
            if (event := await in_application_thread(self._poll)) is not None:
                yield event
            elif (pause := self._pause()) is not None:
                await asyncio.sleep(pause)
            else:
                return

    def _poll(self) -> TicketEvent | None:
        """The next event; `None` if there is none yet. An outage lasting the timeout raises."""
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
            event, ticket = self._page[0]
            ticket = ticket and self._deliverable(ticket)  # An outage here leaves it on the page.
            self._handed_out, _ = self._page.popleft()
            # Skip a review that was undone. The ticket's next event reports the reopening.
            if ticket is not None and (event.kind != "resolved" or ticket.review):
                return TicketEvent(event.kind, ticket, event.position)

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
