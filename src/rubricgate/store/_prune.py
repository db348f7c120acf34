"""Drops old text or old decisions. Nothing else ever deletes or changes history."""

from collections.abc import Iterator

from sqlalchemy import ColumnElement, Table, delete, exists, func, or_, select, update

from ._database import Database
from ._schema import backfills, decisions, texts, tickets

_BATCH = 1000


def prune(database: Database, before: int, *, text_only: bool, dry_run: bool) -> int:
    """Returns how many calls lost their text, or were deleted."""
    source = texts if text_only else decisions
    if dry_run:
        with database.read() as connection:
            count = select(func.count(source.c.id.distinct())).where(*_is_old(source, before))
            return connection.scalar(count) or 0
    pruned = 0
    # Many short transactions, so that live calls can write in between.
    for ids in _batches(database, source, before):
        with database.write() as connection:
            for table in [texts] if text_only else [texts, backfills, tickets, decisions]:
                connection.execute(delete(table).where(table.c.id.in_(ids)))
        pruned += len(ids)
    with database.write() as connection:
        has_text = or_(tickets.c.note.is_not(None), tickets.c.edit.is_not(None))
        old_reviews = update(tickets).where(tickets.c.resolved_at < before, has_text)
        connection.execute(old_reviews.values(note=None, edit=None))
    if database.is_sqlite:
        with database.read() as connection:  # The write-ahead log still has copies.
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close()
    return pruned


def _is_old(source: Table, before: int) -> list[ColumnElement[bool]]:
    """A ticket ages from its review, so that its answer can still be delivered."""
    is_needed = or_(tickets.c.resolved_at.is_(None), tickets.c.resolved_at >= before)
    return [source.c.at < before, ~exists().where(tickets.c.id == source.c.id, is_needed)]


def _batches(database: Database, source: Table, before: int) -> Iterator[set[str]]:
    rest = query = (
        select(source.c.id, source.c.at)
        .where(*_is_old(source, before))
        .order_by(source.c.at)
        .limit(_BATCH)
    )
    while True:
        with database.read() as connection:
            rows = connection.execute(rest).all()
        if not rows:
            return
        yield {row.id for row in rows}
        rest = query.where(source.c.at >= rows[-1].at)
