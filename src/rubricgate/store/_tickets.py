"""The review queue: listing, resolving, closing and claiming tickets."""

from collections.abc import Mapping, Sequence
from typing import Any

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

from .._base import suggest
from .._gating import AlreadyResolved, Review, Ticket, require_usable
from ._database import MOST_IDS, in_chunks, insert
from ._edits import fitted_edit
from ._encoding import as_key, now, tag_key
from ._errors import NotFound, require_choice
from ._history import Reader, has_tags, in_conversation, select_calls
from ._schema import decisions, open_tags, resolutions, tickets

STATUSES = ("open", "resolved", "expired", "withdrawn")
KINDS = ("escalation", "audit")

_WITH_CALL = tickets.join(decisions, decisions.c.id == tickets.c.id)
_TICKETS = select_calls(_WITH_CALL)
IS_OPEN = tickets.c.resolution.is_(None)
IS_REVIEWED = and_(tickets.c.review_action.is_not(None), tickets.c.closed_as.is_(None))

_call = decisions.alias("call")
_IS_TOOL_CALL = exists().where(_call.c.id == tickets.c.id, _call.c.stage == "tool_call")
# An answer is used when a caller collects it, and a tool call only when it is claimed.
_IS_UNUSED_APPROVAL = and_(
    tickets.c.review_action.in_(["approve", "edit"]),
    tickets.c.claimed_at.is_(None),
    or_(_IS_TOOL_CALL, tickets.c.collected_at.is_(None)),
)
_IS_PENDING = and_(
    tickets.c.kind == "escalation", tickets.c.closed_as.is_(None), or_(IS_OPEN, _IS_UNUSED_APPROVAL)
)
_REVIEW = ("resolution", "resolved_at", "review_action", "reviewer", "scores", "note", "edit")


class Queue:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def find(self, id: str) -> Ticket | None:
        return self._first(_TICKETS.where(tickets.c.id == as_key(id)))

    def _first(self, query: Select[Any]) -> Ticket | None:
        self.expire()
        decision = self._reader.first(query)
        return None if decision is None else decision.ticket

    def get(self, id: str) -> Ticket:
        if (ticket := self.find(id)) is None:
            raise NotFound("ticket", id)
        return ticket

    def with_key(self, gate: str, stage: str, key: str) -> Ticket | None:
        """A gate's newest escalation under a caller's key."""
        call = decisions.c
        query = _TICKETS.where(call.gate == gate, call.stage == stage, call.call_key == key)
        query = query.where(tickets.c.kind == "escalation").order_by(tickets.c.at.desc())
        return self._first(query.limit(1))

    def pending(self, gate: str, conversation: Any) -> list[Ticket]:
        """A gate's escalations in a conversation that are open, or approved and not yet used."""
        query = _TICKETS.where(in_conversation(conversation), decisions.c.gate == gate, _IS_PENDING)
        return [found.ticket for found in self._reader.fetch(query) if found.ticket]

    def get_many(self, ids: Sequence[str]) -> dict[str, Ticket]:
        """The tickets with these ids, without any that are gone or cannot be read."""
        return {
            decision.id: decision.ticket
            for chunk in in_chunks(ids)
            for decision in self._reader.fetch(_TICKETS.where(tickets.c.id.in_(chunk)))
            if decision.ticket
        }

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

    def definition(self, id: str) -> dict[str, Any]:
        """The rubric that scored a ticket."""
        revision = self.row(id).revision
        with self._reader.database.read() as connection:
            return self._reader.rubrics.get(connection, revision).definition

    def check(self, id: str, review: Review) -> Any:
        """Raise if the ticket cannot take the review. Returns any edit as it would be stored."""
        if not isinstance(review, Review):
            raise TypeError("a review is Review.approve(), Review.edit(output) or Review.reject()")
        ticket = self.get(id)
        if ticket.status != "open":
            raise AlreadyResolved(ticket)
        require_usable(review, ticket.attempt)
        if review.scores:
            require_scores(review.scores, self.definition(id))
        if review.output is None:
            return None
        return fitted_edit(review.output, self.row(id).output_schema, ticket.output)

    def resolve(self, id: str, review: Review) -> Ticket:
        if not self._save_review(id, review, self.check(id, review)):
            raise AlreadyResolved(self.get(id))
        return self.get(id)

    def _save_review(self, id: str, review: Review, edit: Any) -> bool:
        is_in_time = or_(tickets.c.closes_at.is_(None), tickets.c.closes_at > now())
        # An approved tool call goes stale like an open one, until it runs.
        closes_at = (
            None if review.action == "reject" else case((_IS_TOOL_CALL, tickets.c.closes_at))
        )
        with self._reader.database.write() as connection:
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
            )
            if not connection.execute(resolve).rowcount:
                connection.rollback()
                return False
            connection.execute(delete(open_tags).where(open_tags.c.id == id))
        return True

    def reopen(self, id: str, cursor: int | None, reason: str) -> Ticket:
        """Take back the review at `cursor`, unless it has been used, and keep it on record."""
        ticket = self.get(id)
        if ticket.review is None or ticket.cursor != cursor:
            return ticket
        refused = {"at": now(), "reason": reason, "review": ticket.review.to_dict()}
        reopen = update(tickets).where(
            tickets.c.id == id,
            tickets.c.resolution == cursor,
            tickets.c.claimed_at.is_(None),
            tickets.c.closed_as.is_(None),
        )
        reopen = reopen.values(
            **dict.fromkeys([*_REVIEW, "message", "collected_at"]),
            closes_at=tickets.c.expires_at,
            reopenings=[*((row := self.row(id)).reopenings or ()), refused],
        )
        tags = {(id, tag_key(name, value), row.at) for name, value in ticket.tags.items()}
        with self._reader.database.write() as connection:
            if connection.execute(reopen).rowcount:
                insert(connection, open_tags, list(tags))
        return self.get(id)

    def withdraw(self, id: str) -> Ticket:
        if not (ticket := self.get(id)).is_void:
            self._close([ticket.id], "withdrawn", _IS_PENDING)
        return self.get(id)

    def expire(self) -> None:
        """Close the tickets whose time has come. No process is in charge, so every reader does."""
        is_due = tickets.c.closes_at <= now()
        while True:
            with self._reader.database.read() as connection:
                due = connection.scalars(select(tickets.c.id).where(is_due).limit(MOST_IDS)).all()
            if not due:
                return
            self._close(due, "expired", is_due)

    def _close(self, ids: Sequence[str], closed_as: str, condition: ColumnElement[bool]) -> None:
        """Closing takes a cursor as a review does, so those who watch for reviews see it too."""
        latest = select(resolutions.c.latest).scalar_subquery()
        close = update(tickets).where(tickets.c.id == bindparam("ticket"), condition)
        close = close.values(
            resolution=latest - bindparam("place"),
            resolved_at=func.coalesce(tickets.c.resolved_at, now()),
            closed_as=closed_as,
            closed_at=tickets.c.expires_at if closed_as == "expired" else now(),
            closes_at=None,
        )
        with self._reader.database.write() as connection:
            connection.execute(update(resolutions).values(latest=resolutions.c.latest + len(ids)))
            for place, id in enumerate(ids):
                connection.execute(close, {"ticket": id, "place": place})
            is_closed = exists().where(tickets.c.id == open_tags.c.id, ~IS_OPEN)
            connection.execute(delete(open_tags).where(open_tags.c.id.in_(ids), is_closed))

    def claim(self, id: str) -> bool:
        """An audit cannot be claimed: its call has had its answer, or has run, already."""
        is_stale = and_(tickets.c.expires_at <= now(), or_(IS_OPEN, _IS_TOOL_CALL))
        unclaimed = update(tickets).where(
            tickets.c.id == as_key(id),
            tickets.c.kind == "escalation",
            tickets.c.claimed_at.is_(None),
            tickets.c.closed_as.is_(None),
            or_(tickets.c.expires_at.is_(None), ~is_stale),
        )
        claim = unclaimed.values(claimed_at=now(), closes_at=case((IS_OPEN, tickets.c.closes_at)))
        with self._reader.database.write() as connection:
            is_won = connection.execute(claim).rowcount == 1
        if not is_won and self.row(id).expires_at is not None:  # `row` raises if there is none.
            self._close([id], "expired", and_(_IS_PENDING, is_stale))
        return is_won

    def note_waiting(self, ids: Sequence[str]) -> None:
        """Show that the callers of these tickets are still there."""
        for chunk in in_chunks(sorted(ids)):
            with self._reader.database.write() as connection:
                # Rows that others are changing are left for the next time, lest the two deadlock.
                free = select(tickets.c.id).where(tickets.c.id.in_(chunk))
                free = free.with_for_update(skip_locked=True)
                connection.execute(
                    update(tickets).where(tickets.c.id.in_(free)).values(seen_at=now())
                )

    def row(self, id: str) -> Any:
        """What is stored of a ticket besides what a `Ticket` shows."""
        columns = tickets.c["at", "resolution", "output_schema", "output_digest", "expires_at"]
        query = select(*columns, tickets.c.reopenings, decisions.c.revision)
        query = query.select_from(_WITH_CALL).where(tickets.c.id == as_key(id))
        with self._reader.database.read() as connection:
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


def require_scores(scores: Mapping[str, float], definition: Mapping[str, Any]) -> None:
    scales = scales_of(definition)
    for name, mark in scores.items():
        if name not in scales:
            raise ValueError(f"the rubric has no criterion {name!r}; {suggest(name, scales)}")
        low, high = scales[name]
        if not low <= mark <= high:
            raise ValueError(f"the score for {name!r} must be from {low} to {high}, not {mark:g}")
