"""Keeps the search index in step with the stored tags and text.

Only what the store keeps is indexed, so text that `keep_text` or `scrub` withholds never gets here.
"""

from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

from sqlalchemy import Connection, Text, bindparam, delete, func, select, type_coerce, update

from ._dashboard_schema import search, search_words
from ._encoding import load
from ._schema import decisions
from ._search_words import tag_word, words_in

_ROWS_PER_STATEMENT = 128  # Older builds of SQLite allow 999 parameters.
_PAGES_PER_STEP = 300
_MOST_BYTES = 200_000  # Of distinct words in one call. PostgreSQL refuses a vector of 1 MB.


class IndexedCall(NamedTuple):
    """A call's cells, spelled as they are stored."""

    id: str
    at: int
    gate: str
    tags: str
    content: str | None


def add_to_index(connection: Connection, calls: Iterable[Iterable[Any]]) -> None:
    """Index calls, each given as the fields of `IndexedCall`. A known id is left as it is."""
    rows = (
        (call.id, call.at, call.gate, words)
        for call in map(IndexedCall._make, calls)
        if (words := _words_of(call))
    )
    is_sqlite = connection.dialect.name == "sqlite"
    slots = "(?,?,?,?)" if is_sqlite else "(%s,%s,%s,%s::tsvector)"
    while batch := list(islice(rows, _ROWS_PER_STATEMENT)):
        connection.exec_driver_sql(
            f"INSERT INTO {search.name} (id, at, gate, words) "
            f"VALUES {','.join([slots] * len(batch))} ON CONFLICT DO NOTHING",
            tuple(chain.from_iterable(batch)),
        )


def remove_text_from_index(connection: Connection, ids: Collection[str]) -> None:
    """Leave only the tags of these calls searchable."""
    query = select(decisions.c.id, type_coerce(decisions.c.tags, Text))
    stored = connection.execute(query.where(decisions.c.id.in_(ids)))
    tagged = {id: words for id, tags in stored if (words := _words_of_stored_tags(tags))}
    remove_from_index(connection, set(ids) - tagged.keys())
    if tagged:
        change = update(search).where(search.c.id == bindparam("call"))
        connection.execute(change, [{"call": id, "words": words} for id, words in tagged.items()])


def remove_from_index(connection: Connection, ids: Collection[str]) -> None:
    """Make these calls unsearchable."""
    connection.execute(delete(search).where(search.c.id.in_(ids)))


def compact_index(connection: Connection, first: bool = True) -> bool:
    """Take one short step in erasing removed words, and return whether more are needed.

    SQLite's index only marks words as deleted, until all its parts have been merged into one.
    """
    if connection.dialect.name != "sqlite":
        return False
    name, changes = search_words.name, select(func.total_changes())
    before = connection.execute(changes).scalar_one()
    pages = -_PAGES_PER_STEP if first else _PAGES_PER_STEP  # The sign starts a full merge.
    connection.exec_driver_sql(f"INSERT INTO {name} ({name}, rank) VALUES ('merge', {pages})")
    return bool(connection.execute(changes).scalar_one() - before >= 2)


def _words_of(call: IndexedCall) -> str:
    words = _words_of_stored_tags(call.tags)
    if call.content is None:
        return words
    content = _loaded(call.content)
    # Retrieved documents would make every call match whatever the knowledge base mentions.
    context = content.get("context")
    inputs = context | {"sources": None} if isinstance(context, dict) else None
    texts = [content.get("outputs"), content.get("fallback"), inputs]
    return _joined(chain(words.split(), words_in(texts)))


@lru_cache(maxsize=1024)
def _words_of_stored_tags(stored: str) -> str:
    return _words_of_tags(_loaded(stored))


def _loaded(stored: str) -> dict[str, Any]:
    """A damaged row goes unindexed, and must not stop the others."""
    try:
        value = load(stored)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _words_of_tags(tags: dict[str, Any]) -> str:
    exact = [tag_word(name, value) for name, value in tags.items()]
    return _joined(chain(exact, words_in([list(tags), tags])))


def _joined(words: Iterable[str]) -> str:
    return " ".join(dict.fromkeys(words)).encode()[:_MOST_BYTES].decode(errors="ignore")
