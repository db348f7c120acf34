"""Lists tickets and resolves them."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Select, delete, select, tuple_, update

from .._gating.review import AlreadyResolved, Review, Ticket, require_usable
from .._scoring.errors import suggest
from ._history import Reader, has_tags, select_calls
from ._inserts import now
from ._reviews import fitted_edit, require_scores
from ._rows import tag_key
from ._schema import decisions, open_tags, resolutions, tickets

KINDS = ("escalation", "audit")

_WITH_CALL = tickets.join(decisions, decisions.c.id == tickets.c.id)
_TICKETS = select_calls(_WITH_CALL)
_IS_OPEN = tickets.c.resolution.is_(None)


class NotFound(KeyError):
    def __str__(self) -> str:
        return f"the store has no {self.args[0]} {self.args[1]!r}"


def require_choice(what: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{what} cannot be {value!r}; {suggest(value, choices)}")


def as_key(id: str) -> str:
    """Text that no id has, such as NUL, would be an error to the database instead of a miss."""
    if not isinstance(id, str):
        raise TypeError(f"an id is text, as in ticket.id, not {type(id).__name__}")
    return id if id.isascii() and id.isprintable() else ""


class Queue:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def get(self, id: str) -> Ticket:
        for ticket in self._fetch(_TICKETS.where(tickets.c.id == as_key(id))):
            return ticket
        raise NotFound("ticket", id)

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
        return self._fetch(query.where(*tagged).limit(limit))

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
            query = query.where(tuple_(*order) > (self._row(after).at, after))
        return query.order_by(*order)

    def _resolved(self, after: int | str | None) -> Select[Any]:
        cursor = self._row(after).resolution if isinstance(after, str) else after or 0
        if cursor is None:
            raise ValueError(f"ticket {after} is open, so it has no place among the resolved")
        return _TICKETS.where(tickets.c.resolution > cursor).order_by(tickets.c.resolution)

    def definition(self, id: str) -> dict[str, Any]:
        """The rubric that scored a ticket."""
        revision = self._row(id).revision
        with self._reader.database.read() as connection:
            return self._reader.rubrics.get(connection, revision).definition

    def resolve(self, id: str, review: Review) -> Ticket:
        if not isinstance(review, Review):
            raise TypeError("a review is Review.approve(), Review.edit(output) or Review.reject()")
        row = self._row(id)
        if row.resolution is None:
            require_usable(review, self.get(id).attempt)
            require_scores(review.scores, self.definition(id))
            edit = None if review.output is None else fitted_edit(review.output, row.output_schema)
            if self._claim(id, review, edit):
                return self.get(id)
        raise AlreadyResolved(self.get(id))

    def _claim(self, id: str, review: Review, edit: Any) -> bool:
        with self._reader.database.write() as connection:
            connection.execute(update(resolutions).values(latest=resolutions.c.latest + 1))
            claim = update(tickets).where(tickets.c.id == id, _IS_OPEN)
            claim = claim.values(
                resolution=select(resolutions.c.latest).scalar_subquery(),
                resolved_at=now(),
                review_action=review.action,
                reviewer=review.reviewer,
                scores=review.scores,
                note=review.note,
                edit=edit,
            )
            if not connection.execute(claim).rowcount:
                connection.rollback()
                return False
            connection.execute(delete(open_tags).where(open_tags.c.id == id))
        return True

    def _row(self, id: str) -> Any:
        query = select(*tickets.c["at", "resolution", "output_schema"], decisions.c.revision)
        query = query.select_from(_WITH_CALL).where(tickets.c.id == as_key(id))
        with self._reader.database.read() as connection:
            if (row := connection.execute(query).first()) is None:
                raise NotFound("ticket", id)
        return row

    def _fetch(self, query: Select[Any]) -> list[Ticket]:
        return [decision.ticket for decision in self._reader.fetch(query) if decision.ticket]
