"""Drops old text or old decisions, in short transactions so that live calls write in between."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    case,
    delete,
    exists,
    func,
    or_,
    select,
    update,
)

from .._database import MOST_IDS, Database
from .._encoding import escape
from .._errors import Locked
from .._schema import decisions, pruned_days, texts, tickets
from .._search_index import compact_index, remove_text_from_index
from .._sqlite import let_others_write, waiting_briefly
from .._writing.inserts import insert
from .._writing.writer import delete_details

_DAY = 86_400_000_000
_FIRST_BATCH = 20
_TRANSACTION_SECONDS = 0.1
# Without its digest, a repeat of the call cannot be given a review whose edit is gone.
_REVIEW_TEXT = ("note", "edit", "meanwhile", "output_digest")


def prune(database: Database, before: int, *, text_only: bool, dry_run: bool) -> int:
    """Returns how many calls lost their text, or were deleted."""
    source = texts if text_only else decisions
    if dry_run:
        with database.read() as connection:
            count = select(func.count(source.c.id.distinct())).where(*_is_old(source, before))
            return connection.scalar(count) or 0
    old = select(source.c.id).where(*_is_old(source, before))
    drop = _drop_text if text_only else partial(_drop_calls, before)
    pruned = _in_batches(database, old, source.c.at, drop)
    has_text = or_(*(tickets.c[name].is_not(None) for name in _REVIEW_TEXT))
    reviews = select(tickets.c.id)
    reviews = reviews.where(tickets.c.resolution > 0, tickets.c.resolved_at < before, has_text)
    _in_batches(database, reviews, tickets.c.resolution, _drop_review_text)
    if database.is_sqlite:
        if pruned:
            _erase_indexed_words(database)
        _empty_write_ahead_log(database)
    return pruned


def _is_old(source: Table, before: int) -> list[ColumnElement[bool]]:
    """A ticket ages from its review, so that its answer can still be delivered."""
    is_needed = or_(tickets.c.resolved_at.is_(None), tickets.c.resolved_at >= before)
    return [source.c.at < before, ~exists().where(tickets.c.id == source.c.id, is_needed)]


def _in_batches(
    database: Database,
    query: Select[Any],
    order: ColumnElement[int],
    drop: Callable[[Connection, Sequence[str]], None],
) -> int:
    """Apply `drop` to the ids that `query` finds, in batches sized by how long they take."""
    rest, size, total = query, _FIRST_BATCH, 0
    while True:
        batch = rest.add_columns(order.label("place")).order_by(order).limit(size)
        with database.read() as connection:
            rows = connection.execute(batch).all()
        if not rows:
            return total
        ids = list({row.id for row in rows})
        with database.write() as connection:
            began = time.monotonic()
            drop(connection, ids)
        is_quick = time.monotonic() - began < _TRANSACTION_SECONDS
        size = min(2 * size, MOST_IDS) if is_quick else max(size // 2, 1)
        total += len(ids)
        rest = query.where(order >= rows[-1].place)
        if database.is_sqlite:
            let_others_write()


def _drop_text(connection: Connection, ids: Sequence[str]) -> None:
    connection.execute(delete(texts).where(texts.c.id.in_(ids)))
    remove_text_from_index(connection, ids)


def _drop_review_text(connection: Connection, ids: Sequence[str]) -> None:
    reviews = update(tickets).where(tickets.c.id.in_(ids))
    connection.execute(reviews.values(dict.fromkeys(_REVIEW_TEXT)))


def _drop_calls(before: int, connection: Connection, ids: Sequence[str]) -> None:
    delete_details(connection, ids)
    chosen = decisions.c.id.in_(ids)
    calls = connection.execute(select(decisions.c.gate, decisions.c.at).where(chosen))
    days = Counter((gate, at - at % _DAY) for gate, at in calls)
    connection.execute(delete(decisions).where(chosen))
    column = pruned_days.c
    latest = case((column.pruned_before < before, before), else_=column.pruned_before)
    for (gate, day), count in sorted(days.items()):
        insert(connection, pruned_days, [(escape(gate), day, 0, before)])
        same_day = update(pruned_days).where(column.gate == gate, column.day == day)
        connection.execute(same_day.values(calls=column.calls + count, pruned_before=latest))


def _erase_indexed_words(database: Database) -> None:
    for step in itertools.count():
        with database.write() as connection:
            if not compact_index(connection, first=step == 0):
                return
        let_others_write()


def _empty_write_ahead_log(database: Database) -> None:
    """The log still has copies of the text. Emptying it blocks writers, so it waits for nobody."""
    for _ in range(5):
        with suppress(Locked), database.read() as connection, waiting_briefly(connection):
            connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").close()
            is_blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            if not is_blocked:
                return
        let_others_write()
