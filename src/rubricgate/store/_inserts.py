"""Writes rows in bulk. A row that is there already is left alone, so a write can be repeated.

SQLAlchemy's handling of each value would cost more than the gated call itself, so the rows come
ready-made and go straight to the driver.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from sqlalchemy import Connection, Table, select
from sqlalchemy.exc import DBAPIError

from .._gating.log import warn
from . import _schema as schema
from ._database import Database
from ._rows import Entry, Revision, Row

_MOST_ROWS = 512
_WORTH_COPYING = 8


class Inserter:
    """Writes calls, each rubric and policy along with the first call that used it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: set[int] = set()

    def write(self, entries: Sequence[Entry]) -> None:
        """All of the entries, or none."""
        # Reversed, so that each setup ends up with the time of its first call.
        first_seen = {entry.setup: entry.decision[1] for entry in reversed(entries)}
        new = {setup: at for setup, at in first_seen.items() if setup.id not in self._known}
        for setup in sorted(new, key=new.__getitem__):
            with self._database.write() as connection:
                add_revision(connection, setup.revision, new[setup])
                insert(connection, schema.policies, [(*setup.row, new[setup])])
            self._known.add(setup.id)
        with self._database.write() as connection:
            insert(connection, schema.decisions, [entry.decision for entry in entries])
            insert_each(connection, chain.from_iterable(entry.others for entry in entries))


def now() -> int:
    return time.time_ns() // 1000


def add_revision(connection: Connection, revision: Revision, at: int) -> None:
    name, version, fingerprint = revision.stamp
    column = schema.revisions.c
    namesakes = select(column.fingerprint).where(column.name == name, column.version == version)
    known = connection.scalars(namesakes).all()
    if fingerprint in known:
        return
    insert(connection, schema.revisions, [(*revision.row, at)])
    if known:
        warn(
            "rubricgate.rubric_changed",
            rubric=name,
            rubric_version=version,
            fingerprint=fingerprint,
            remedy="recorded as its own revision; raise the version whenever a rubric changes",
        )


def insert_each(connection: Connection, rows: Iterable[tuple[Table, Row]]) -> None:
    by_table = defaultdict(list)
    for table, row in rows:
        by_table[table].append(row)
    for table, listed in by_table.items():
        insert(connection, table, listed)


def insert(connection: Connection, table: Table, rows: Sequence[Row]) -> None:
    """Rows may stop short of the table's last columns, which are then null."""
    width = len(rows[0])
    target = f"{table.name} ({', '.join(table.columns.keys()[:width])})"
    is_sqlite = connection.dialect.name == "sqlite"
    if not is_sqlite and len(rows) >= _WORTH_COPYING and _copy(connection, target, rows):
        return
    # Many rows a statement, since executemany queues for the GIL after every row, with the write
    # lock held. Powers of two keep the driver's cache of compiled statements small.
    slots = f"({','.join(['?' if is_sqlite else '%s'] * width)})"
    start = 0
    while left := len(rows) - start:
        count = min(_MOST_ROWS, 1 << left.bit_length() - 1)
        connection.exec_driver_sql(
            f"INSERT INTO {target} VALUES {','.join([slots] * count)} ON CONFLICT DO NOTHING",
            tuple(chain.from_iterable(rows[start : start + count])),
        )
        start += count


def _copy(connection: Connection, target: str, rows: Sequence[Row]) -> bool:
    """PostgreSQL's fast way in. It cannot skip a duplicate, so then it writes nothing."""
    import psycopg

    driver: Any = connection.connection.driver_connection
    try:
        with driver.transaction(), driver.cursor().copy(f"COPY {target} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    except psycopg.errors.UniqueViolation:
        return False
    except psycopg.Error as error:
        if driver.broken:
            connection.invalidate()
        raise DBAPIError.instance(None, None, error, psycopg.Error) from None
    return True
