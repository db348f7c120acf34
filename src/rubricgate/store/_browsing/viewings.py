"""Who is looking at which ticket, so that two reviewers are not sent to the same one.

This is a courtesy and no lock: anyone may still review any ticket, and the first review stands.
"""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, delete, exists, or_, select
from sqlalchemy.dialects import postgresql, sqlite

from .._dashboard_schema import viewings
from .._encoding import to_micros
from .._schema import tickets
from .._store import Store, queries_of
from .filters import CallFilter, Condition
from .ticket_list import after_open_ticket, open_tickets

_HELD_FOR = timedelta(minutes=10)
_viewing = viewings.c


def view_ticket(store: Store, id: str, viewer: str) -> bool:
    """Note that `viewer` now has this ticket open, and no other. `False` if someone else has."""
    now = datetime.now(UTC)
    with queries_of(store).write() as connection:
        _release(connection, or_(_viewing.viewer == viewer, _viewing.until < to_micros(now)))
        dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
        row = {"id": id, "viewer": viewer, "until": to_micros(now + _HELD_FOR)}
        connection.execute(dialect.insert(viewings).values(row).on_conflict_do_nothing())
        return bool(connection.scalar(select(_viewing.viewer).where(_viewing.id == id)) == viewer)


def leave_ticket(store: Store, viewer: str) -> None:
    """Note that `viewer` has no ticket open."""
    with queries_of(store).read() as connection:
        has_one = connection.scalar(select(exists().where(_viewing.viewer == viewer)))
    if has_one:
        with queries_of(store).write() as connection:
            _release(connection, _viewing.viewer == viewer)


def viewed_by_others(store: Store, ids: Collection[str], viewer: str) -> set[str]:
    """Those of these tickets that someone else has open."""
    query = select(_viewing.id).where(_viewing.id.in_(ids), _is_anothers(viewer))
    with queries_of(store).read() as connection:
        return set(connection.scalars(query))


def next_free_ticket(
    store: Store, wanted: CallFilter, *, kind: str | None, after: str | None, viewer: str
) -> str | None:
    """Give `viewer` the first open ticket after this id that nobody else has open."""
    while True:
        with queries_of(store).read() as connection:
            is_taken = exists().where(_viewing.id == tickets.c.id, _is_anothers(viewer))
            free = open_tickets(connection, wanted, kind).where(~is_taken)
            id: str | None = connection.scalar(after_open_ticket(connection, free, after).limit(1))
        if id is None or view_ticket(store, id, viewer):
            return id
        after = id  # Someone else took it just now.


def _is_anothers(viewer: str) -> Condition:
    return (_viewing.viewer != viewer) & (_viewing.until >= to_micros(datetime.now(UTC)))


def _release(connection: Connection, condition: Condition) -> None:
    # Rows that another transaction is changing are left to it, so that the two cannot deadlock.
    ids = select(_viewing.id).where(condition).with_for_update(skip_locked=True)
    connection.execute(delete(viewings).where(_viewing.id.in_(ids)))
