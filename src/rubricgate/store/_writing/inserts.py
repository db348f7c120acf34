"""Writes rows in bulk. A row that is there already is left alone, so a write can be repeated.

SQLAlchemy's handling of each value would cost more than the gated call itself, so the rows come
ready-made and go straight to the driver.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from sqlite3 import SQLITE_LIMIT_VARIABLE_NUMBER
from typing import Any, TypeAlias

from sqlalchemy import Connection, Table
from sqlalchemy.exc import DBAPIError

from .._sqlite import driver_of

Row: TypeAlias = tuple[Any, ...]
"""Values in their table's column order, spelled as they are stored."""

_MOST_ROWS = 512
_WORTH_COPYING = 8


def insert_each(connection: Connection, rows: Iterable[tuple[Table, Row]]) -> None:
    by_table = defaultdict(list)
    for table, row in rows:
        by_table[table].append(row)
    for table, listed in by_table.items():
        insert(connection, table, listed)


def insert(connection: Connection, table: Table, rows: Sequence[Row]) -> int:
    """Returns how many rows were new. They may stop short of the last columns, which are null."""
    if not rows:
        return 0
    width = len(rows[0])
    target = f"{table.name} ({', '.join(table.columns.keys()[:width])})"
    is_sqlite = connection.dialect.name == "sqlite"
    if not is_sqlite and len(rows) >= _WORTH_COPYING and _copy(connection, target, rows):
        return len(rows)
    # Many rows a statement, since executemany queues for the GIL after every row, with the write
    # lock held. Powers of two keep the driver's cache of compiled statements small.
    slots = f"({','.join(['?' if is_sqlite else '%s'] * width)})"
    most = _MOST_ROWS
    if is_sqlite:
        most = min(most, driver_of(connection).getlimit(SQLITE_LIMIT_VARIABLE_NUMBER) // width)
    start = added = 0
    while left := len(rows) - start:
        count = 1 << min(most, left).bit_length() - 1
        added += connection.exec_driver_sql(
            f"INSERT INTO {target} VALUES {','.join([slots] * count)} ON CONFLICT DO NOTHING",
            tuple(chain.from_iterable(rows[start : start + count])),
            execution_options={"preserve_rowcount": True},
        ).rowcount
        start += count
    return added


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
