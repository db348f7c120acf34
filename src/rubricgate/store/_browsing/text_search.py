"""Finds calls by id, tag or words, with each database's own full-text index."""

import re
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Text,
    and_,
    cast,
    exists,
    false,
    func,
    literal,
    select,
    type_coerce,
)
from sqlalchemy.dialects.postgresql import TSQUERY

from .._dashboard_schema import search, search_words
from .._encoding import as_key
from .._schema import decisions
from .._search_words import Term, tag_word, terms_in
from .._store import Store, queries_of
from .filters import CallFilter, Condition

_ID_PREFIX = re.compile("[0-9a-f]{8,32}")
_MOST_TERMS = 64


class Search(NamedTuple):
    """A filter's text and tags, as the database is asked for them.

    Attributes:
        on_decisions: Conditions on the decisions table.
        terms: What the call's row in the index must hold. With none, the index is not needed.
    """

    on_decisions: list[Condition]
    terms: list[Term]


class Matches(NamedTuple):
    """The rows of `search` that hold some terms.

    Attributes:
        source: What to select from, with `condition`, to go through the matches.
        number: Orders the matches without a sort.
        of_one_row: The test of a row of `search` that a query has reached some other way.
    """

    source: FromClause
    condition: Condition
    number: ColumnElement[Any]
    of_one_row: Condition


def search_for(connection: Connection, wanted: CallFilter) -> Search:
    """Read the filter's text as an id if some call's id starts so, and otherwise as words."""
    tags = [Term(tag_word(name, value)) for name, value in wanted.tags.items()]
    if not (text := (wanted.text or "").strip().lower()):
        return Search([], tags)
    if _ID_PREFIX.fullmatch(text) and connection.scalar(select(exists().where(_id_starts(text)))):
        return Search([_id_starts(text)], tags)
    words = terms_in(text)[:_MOST_TERMS]
    return Search([] if words else [false()], tags + words)


def gate_of_call(store: Store, id: str) -> str | None:
    """The gate of the call with exactly this id, if there is one."""
    with queries_of(store).read() as connection:
        query = select(decisions.c.gate).where(decisions.c.id == as_key(id.lower()))
        gate: str | None = connection.scalar(query)
    return gate


def _id_starts(prefix: str) -> Condition:
    return and_(decisions.c.id >= prefix, decisions.c.id < f"{prefix}g")


def matches(connection: Connection, terms: list[Term]) -> Matches:
    """Terms hold only letters, digits and underscores, so they need no escaping."""
    if connection.dialect.name == "sqlite":
        query = " ".join(f'"{term.word}"{"*" * term.is_prefix}' for term in terms)
        source = search_words.join(search, search.c.number == search_words.c.rowid)
        condition, number = search_words.c.index.match(query), search_words.c.rowid
        # SQLite's index cannot test one row without listing every match, so its words are read.
        words = literal(" ") + type_coerce(search.c.words, Text) + " "
        spelled = (f" {term.word}{'' if term.is_prefix else ' '}" for term in terms)
        of_one_row = and_(*(func.instr(words, word) > 0 for word in spelled))
        return Matches(source, condition, number, of_one_row)
    query = " & ".join(f"'{term.word}'{':*' * term.is_prefix}" for term in terms)
    condition = search.c.words.bool_op("@@")(cast(query, TSQUERY))
    return Matches(search, condition, search.c.number, condition)
