"""Reads decisions, a page at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, overload

from sqlalchemy import (
    ColumnElement,
    Select,
    Table,
    Text,
    and_,
    func,
    null,
    or_,
    select,
    tuple_,
    type_coerce,
)

from ._database import Database
from ._encoding import key_of, tag_spellings, to_micros
from ._records import Rubrics, StoredDecision, decision_from
from ._schema import backfills, decisions, texts, tickets

PAGE = 200

_CALL = ("id", "at", "gate", "action", "reason", "tags", "shadow", "audited", "attempt")
_TICKET = [column for column in tickets.c if column.name not in (*_CALL, "output_schema")]


def _same_scoring(one: Any, other: Any) -> ColumnElement[bool]:
    return and_(one.c.id == other.c.id, one.c.revision == other.c.revision)


def select_calls(source: Any) -> Select[Any]:
    """The columns that make a `StoredDecision`. `source` joins decisions and tickets."""
    scores = (decisions.c.revision, decisions.c.attempts, null().label("scored_at"))
    return select(
        *decisions.c[_CALL], *scores, *_TICKET, *texts.c["content", "reasons"]
    ).select_from(source.outerjoin(texts, _same_scoring(texts, decisions)))


LIVE = select_calls(decisions.outerjoin(tickets, tickets.c.id == decisions.c.id))

_rescored = texts.alias("rescored")
BACKFILLED = select(
    *decisions.c[_CALL],
    *backfills.c["revision", "attempts", "scored_at"],
    null().label("kind"),
    texts.c.content,
    _rescored.c.reasons,
).select_from(
    backfills.join(decisions, decisions.c.id == backfills.c.id)
    .outerjoin(texts, _same_scoring(texts, decisions))
    .outerjoin(_rescored, _same_scoring(_rescored, backfills))
)


def within(
    table: Table, gate: str | None, since: datetime | None, until: datetime | None
) -> list[ColumnElement[bool]]:
    conditions = [] if gate is None else [table.c.gate == gate]
    if since is not None:
        conditions.append(table.c.at >= to_micros(since))
    if until is not None:
        conditions.append(table.c.at < to_micros(until))
    return conditions


def has_tags(tags: Mapping[str, Any] | None) -> list[ColumnElement[bool]]:
    if not isinstance(tags, Mapping | None):
        raise TypeError('tags must be a mapping, as in tags={"tenant": "acme"}')
    stored = type_coerce(decisions.c.tags, Text)
    # The one substring test that both databases have and that minds letter case.
    return [
        or_(*(func.replace(stored, line, "") != stored for line in tag_spellings(*tag)))
        for tag in (tags or {}).items()
    ]


class Reader:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.rubrics = Rubrics()

    def fetch(self, query: Select[Any]) -> list[StoredDecision]:
        with self.database.read() as connection:
            rows = connection.execute(query).all()
            return [decision_from(row, self.rubrics.get(connection, row.revision)) for row in rows]

    def scalar(self, query: Select[Any]) -> Any:
        with self.database.read() as connection:
            return connection.scalar(query)


class Decisions(Sequence[StoredDecision]):
    """A list of decisions, oldest first, that stays in the database until it is read."""

    def __init__(
        self,
        reader: Reader,
        conditions: Iterable[ColumnElement[bool]],
        *,
        backfilled: bool = False,
    ) -> None:
        self._reader = reader
        self._table = table = backfills if backfilled else decisions
        self._order = table.c["at", "id", "revision"]
        newest = reader.scalar(select(func.max(table.c.at))) or 0
        self._conditions = [*conditions, table.c.at <= newest]
        self._query = (BACKFILLED if backfilled else LIVE).where(*self._conditions)

    def __iter__(self) -> Iterator[StoredDecision]:
        # No connection is held between pages, so a slow reader holds up nobody.
        rest = query = self._query.order_by(*self._order).limit(PAGE)
        while True:
            page = self._reader.fetch(rest)
            yield from page
            if len(page) < PAGE:
                return
            last = page[-1]
            at, revision = to_micros(last.created_at), key_of(*last.result._stamp)
            later = tuple_(*self._order) > (at, last.id, revision)
            rest = query.where(self._table.c.at >= at, later)

    def __len__(self) -> int:
        count = select(func.count()).select_from(self._table).where(*self._conditions)
        if self._table is backfills:
            count = count.join(decisions, decisions.c.id == backfills.c.id)
        return int(self._reader.scalar(count))

    def __bool__(self) -> bool:
        return bool(self[:1])

    @overload
    def __getitem__(self, index: int) -> StoredDecision: ...

    @overload
    def __getitem__(self, index: slice) -> list[StoredDecision]: ...

    def __getitem__(self, index: int | slice) -> StoredDecision | list[StoredDecision]:
        if isinstance(index, slice):
            return self._slice(index)
        order = self._order if index >= 0 else [column.desc() for column in self._order]
        skipped = index if index >= 0 else ~index
        for found in self._reader.fetch(self._query.order_by(*order).offset(skipped).limit(1)):
            return found
        raise IndexError("there are not that many decisions")

    def _slice(self, wanted: slice) -> list[StoredDecision]:
        is_from_start = wanted.step is None and 0 <= (wanted.start or 0) <= (wanted.stop or -1)
        places = range(wanted.stop if is_from_start else len(self))[wanted]
        if not places:
            return []
        low, high = sorted((places[0], places[-1]))
        query = self._query.order_by(*self._order).offset(low).limit(high - low + 1)
        return self._reader.fetch(query)[:: places.step]

    def __eq__(self, other: object) -> bool:
        return list(self) == other if isinstance(other, list) else self is other

    def __repr__(self) -> str:
        return f"<{len(self):,} decisions in {self._reader.database.name}>"
