"""Writes a batch of calls in one transaction. A batch can safely be written again."""

from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Connection, Text, bindparam, delete, exists, or_, select, update

from ._database import Database, in_chunks, insert
from ._encoding import now
from ._errors import StoreError, Unstorable
from ._rows import Collection, Ending, Entry, Record, add_policy, missing_policies
from ._schema import backfills, decisions, events, open_tags, texts, tickets
from ._search import IndexedCall, add_to_index, remove_from_index, words_in
from ._texts import delete_lists, write_lists

_STORED_ROWS = select(*decisions.c["id", "nonce", "interrupted", "ticket_failed"]).where(
    decisions.c.id.in_(bindparam("ids", expanding=True))
)


def save(
    database: Database, records: Sequence[Record], before_commit: Callable[[], None] | None = None
) -> list[Entry]:
    """Write all of the records or none, and return the entries whose id was new."""
    entries = [record for record in records if isinstance(record, Entry)]
    # Reversed, so that each policy ends up with the time of its first call.
    first_seen = {entry.policy: entry.at for entry in reversed(entries)}
    while True:
        with database.write() as connection:
            if not (missing := missing_policies(connection, first_seen)):
                stored = _write_refusing_bad_values(connection, records, entries)
                if before_commit is not None:
                    before_commit()
                return stored
        # A transaction each, since two writers could deadlock over two new policies.
        for policy in sorted(missing, key=first_seen.__getitem__):
            with database.write() as connection:
                add_policy(connection, policy, first_seen[policy])


def _write_refusing_bad_values(
    connection: Connection, records: Sequence[Record], entries: list[Entry]
) -> list[Entry]:
    try:
        stored = _write_decisions(connection, entries)
        _write_details(connection, stored)
        _write_endings(connection, [record for record in records if isinstance(record, Ending)])
        _write_collections(connection, [r for r in records if isinstance(r, Collection)])
    except (ArithmeticError, TypeError, ValueError) as error:  # From a driver, such as 2**70.
        raise Unstorable(f"a value cannot be stored: {type(error).__name__}") from None
    return stored


def _write_decisions(connection: Connection, entries: list[Entry]) -> list[Entry]:
    # In the order of ids, so that two writers of the same keys cannot deadlock.
    contested = sorted((e for e in entries if e.nonce is not None), key=lambda entry: entry.id)
    stored = [entry for entry in entries if entry.nonce is None]
    added = insert(connection, decisions, [entry.decision for entry in (*stored, *contested)])
    if added == len(entries):
        return entries
    for chunk in in_chunks(contested):
        rows = connection.execute(_STORED_ROWS, {"ids": [entry.id for entry in chunk]})
        found = {row.id: row for row in rows}
        for entry in chunk:
            if (row := found.get(entry.id)) is None:
                raise StoreError("a decision was deleted while it was being written")
            if row.nonce == entry.nonce or _replace(connection, entry, row):
                stored.append(entry)
            elif entry.waits_until is not None:
                _extend_wait(connection, entry)
    return stored


def _replace(connection: Connection, entry: Entry, row: Any) -> bool:
    """Put the entry in place of a row of the same id, in the two cases where that is right.

    An escalation that was committed after its caller had been rejected gives way to the rejection.
    A call that was cut short before it had a ticket gives way to its repeat's escalation.
    """
    is_undoing = entry.undoes is not None and row.nonce == entry.undoes
    if not is_undoing and not (entry.is_escalation and (row.interrupted or row.ticket_failed)):
        return False
    same_row = (decisions.c.id == entry.id, decisions.c.nonce == row.nonce)
    of_call = select(*tickets.c["kind", "resolution"]).where(tickets.c.id == entry.id)
    ticket = connection.execute(of_call.with_for_update()).first()
    if ticket is not None and is_undoing and ticket.resolution is not None:
        # A person's review is never thrown away.
        rejection = {"action": "reject", "delivered": 0, "ticket_failed": 1}
        connection.execute(update(decisions).where(*same_row).values(rejection))
        return False
    if ticket is not None and not is_undoing and (ticket.kind != "audit" or ticket.resolution):
        return False
    if not connection.execute(delete(decisions).where(*same_row)).rowcount:
        return False
    delete_details(connection, [entry.id])
    insert(connection, decisions, [entry.decision])
    return True


def delete_details(connection: Connection, ids: Sequence[str]) -> None:
    """Delete all that belongs to these calls, but for their rows of `decisions`."""
    for table in (texts, backfills, tickets, open_tags, events):
        connection.execute(delete(table).where(table.c.id.in_(ids)))
    delete_lists(connection, ids)
    remove_from_index(connection, ids)


def _extend_wait(connection: Connection, entry: Entry) -> None:
    is_sooner = or_(tickets.c.waits_until.is_(None), tickets.c.waits_until < entry.waits_until)
    ticket = update(tickets).where(tickets.c.id == entry.id, is_sooner)
    connection.execute(ticket.values(waits_until=entry.waits_until, seen_at=now(), gave_up_at=None))


def _write_details(connection: Connection, entries: list[Entry]) -> None:
    text_rows = [
        (entry.id, entry.policy.revision.id, entry.at, text.reasons, text.content)
        for entry in entries
        if (text := entry.text) is not None and (text.content or text.reasons)
    ]
    insert(connection, texts, text_rows)
    write_lists(connection, {entry.id: entry.text for entry in entries if entry.text})
    insert(connection, tickets, [entry.ticket for entry in entries if entry.ticket])
    insert(connection, open_tags, [(e.id, tag, e.at) for e in entries for tag in e.tag_keys])
    searchable = [entry for entry in entries if entry.text or entry.tags != "{}"]
    add_to_index(connection, map(_indexed, searchable))


def _indexed(entry: Entry) -> IndexedCall:
    words = [*words_in(entry.tool), *entry.text.words] if entry.text else []
    return IndexedCall(entry.id, entry.at, entry.policy.gate, entry.tags, words)


_IS_UNENDED = (decisions.c.id == bindparam("of_id"), decisions.c.delivered.is_(None))
_ENDED = ("action", "reason", "interrupted", "delivered", "meanwhile")


def _write_endings(connection: Connection, endings: list[Ending]) -> None:
    """Only a call's first ending is kept, so that a repeat does not rewrite it."""
    if not endings:
        return
    rows = [
        {f"of_{name}": value for name, value in ending._asdict().items()}
        for ending in sorted(endings, key=lambda ending: ending.id)
    ]
    ticket = update(tickets).where(tickets.c.id == bindparam("of_id"))
    # Once the call has ended, a wait is that of a repeat, and is left to run out.
    first = ticket.where(exists().where(*_IS_UNENDED))
    is_waiting = tickets.c.waits_until.is_not(None)
    connection.execute(
        first.where(is_waiting).values(waits_until=None, gave_up_at=bindparam("of_gave_up_at")),
        rows,
    )
    if substituted := [row for row in rows if row["of_meanwhile_value"] is not None]:
        value = bindparam("of_meanwhile_value", type_=Text)
        connection.execute(first.values(meanwhile=value), substituted)
    ended = {name: bindparam(f"of_{name}", type_=decisions.c[name].type) for name in _ENDED}
    connection.execute(update(decisions).where(*_IS_UNENDED).values(ended), rows)


def _write_collections(connection: Connection, collections: list[Collection]) -> None:
    if collections:
        first = (tickets.c.id == bindparam("of_id"), tickets.c.collected_at.is_(None))
        collect = update(tickets).where(*first, tickets.c.review_action.is_not(None))
        rows = [{"of_id": each.id, "of_at": each.at} for each in sorted(collections)]
        connection.execute(collect.values(collected_at=bindparam("of_at"), closes_at=None), rows)
