"""The review queue: listing, resolving, closing and claiming tickets."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Select, delete, select, tuple_, update

from .._base import suggest
from .._gating import AlreadyResolved, Review, Ticket, require_usable
from ._database import in_chunks
from ._edits import fitted_edit
from ._encoding import as_key, now, tag_key
from ._errors import NotFound, require_choice
from ._history import Reader, has_tags, select_calls
from ._schema import decisions, open_tags, resolutions, tickets

KINDS = ("escalation", "audit")

_WITH_CALL = tickets.join(decisions, decisions.c.id == tickets.c.id)
_TICKETS = select_calls(_WITH_CALL)
_IS_OPEN = tickets.c.resolution.is_(None)


class Queue:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def find(self, id: str) -> Ticket | None:
        decision = self._reader.first(_TICKETS.where(tickets.c.id == as_key(id)))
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
        decision = self._reader.first(query.limit(1))
        return None if decision is None else decision.ticket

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
        require_choice("status", status, ("open", "resolved"))
        if limit is not None and limit < 0:
            raise ValueError(f"limit must be 0 or more, not {limit}")
        if isinstance(after, str) and after.isdecimal() and len(after) < 19:
            after = int(after)  # A cursor that was kept as text.
        after = None if after == "" else after  # An empty cursor file.
        tagged = has_tags(tags)
        query = self._open(after, tags) if status == "open" else self._resolved(after)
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
        query, order = _TICKETS.where(_IS_OPEN), tickets.c["at", "id"]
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
        if ticket.review is not None:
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
        with self._reader.database.write() as connection:
            connection.execute(update(resolutions).values(latest=resolutions.c.latest + 1))
            resolve = update(tickets).where(tickets.c.id == id, _IS_OPEN)
            resolve = resolve.values(
                resolution=select(resolutions.c.latest).scalar_subquery(),
                resolved_at=now(),
                review_action=review.action,
                reviewer=review.reviewer,
                scores=review.scores,
                note=review.note,
                edit=edit,
            )
            if not connection.execute(resolve).rowcount:
                connection.rollback()
                return False
            connection.execute(delete(open_tags).where(open_tags.c.id == id))
        return True

    def claim(self, id: str) -> bool:
        unclaimed = update(tickets).where(
            tickets.c.id == as_key(id), tickets.c.claimed_at.is_(None)
        )
        with self._reader.database.write() as connection:
            is_won = connection.execute(unclaimed.values(claimed_at=now())).rowcount == 1
        if not is_won:
            self.row(id)  # Raises if there is no such ticket.
        return is_won

    def row(self, id: str) -> Any:
        """What is stored of a ticket besides what a `Ticket` shows."""
        columns = tickets.c["at", "resolution", "output_schema", "waits_until", "output_digest"]
        query = select(*columns, decisions.c.revision)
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
