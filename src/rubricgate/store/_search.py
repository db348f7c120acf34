"""The search index: keeping it in step with the stored tags and text, and asking it.

Only what the store keeps is indexed, so text that `keep_text` or `scrub` withholds never gets here.
The databases' own parsers disagree about hyphens, accents and scripts without spaces, so both are
given words that need no further parsing.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Text,
    and_,
    bindparam,
    cast,
    delete,
    false,
    func,
    literal,
    select,
    type_coerce,
    update,
)
from sqlalchemy.dialects.postgresql import TSQUERY

from ._schema import decisions, load, search, search_words, tag_key

_MAX_WORD_LENGTH = 64
_MIN_PREFIX_LENGTH = 3
_CODE = re.compile("[a-z0-9]+(?:[-_][a-z0-9]+)*")
_CODE_PART = re.compile("[a-z]+|[0-9]+")
_LETTER_BY_DIGIT = re.compile("[0-9](?:[-_]?[a-z]|(?<=[a-z].)|(?<=[a-z][-_].))")
_HISTORY = ("messages", "tool_history", "user_messages", "results", "instructions")
_ASCII_WORD = re.compile("[a-z0-9]+")
# Thai, Lao, Myanmar, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_RUN = re.compile(f"([{_UNSPACED}]+)|([^ {_UNSPACED}]+)")


class SearchTerm(NamedTuple):
    """A word to look for. A prefix also finds the longer words that start with it."""

    word: str
    is_prefix: bool = False


def words_in(value: Any) -> Iterator[str]:
    """The words to index for plain data: those of its strings and numbers, and not its keys."""
    pending = [value]
    while pending:
        part = pending.pop()
        if isinstance(part, dict | list):
            pending += reversed(part.values() if isinstance(part, dict) else part)
        elif part is not None:
            for run, is_unspaced in _runs(str(part)):
                yield from [*run, *_pairs(run)] if is_unspaced else [run]
            yield from _spellings_of_codes(str(part))


def _spellings_of_codes(text: str) -> Iterator[str]:
    """People type a code with or without its hyphen: ORD-17 is also ord17, and ORD17 ord and 17."""
    if not _LETTER_BY_DIGIT.search(text := text.lower()):
        return
    for code in _CODE.findall(text):
        if len(code) <= _MAX_WORD_LENGTH and _LETTER_BY_DIGIT.search(code):
            yield from (parts := _CODE_PART.findall(code))
            yield "".join(parts)


def terms_in(query: str) -> list[SearchTerm]:
    """What a call must have in the index to match the text that a person typed."""
    terms: list[SearchTerm] = []
    for run, is_unspaced in _runs(query):
        if is_unspaced:
            terms += map(SearchTerm, _pairs(run) or [run])
        else:
            terms.append(SearchTerm(run, len(run) >= _MIN_PREFIX_LENGTH))
    return list(dict.fromkeys(terms))


def tag_word(name: str, value: Any) -> str:
    """A word that stands for exactly this tag. No word of a text has an underscore."""
    return f"_{tag_key(name, value):x}"


def _runs(text: str) -> list[tuple[str, bool]]:
    """Each run of letters and digits, and whether its script is written without spaces."""
    if text.isascii():
        return [(word[:_MAX_WORD_LENGTH], False) for word in _ASCII_WORD.findall(text.lower())]
    folded = "".join(map(_searchable, unicodedata.normalize("NFKD", text).casefold()))
    return [(run or word[:_MAX_WORD_LENGTH], bool(run)) for run, word in _RUN.findall(folded)]


@lru_cache(maxsize=8192)
def _searchable(character: str) -> str:
    """Drops accents and invisible marks, and turns punctuation into a space."""
    category = unicodedata.category(character)
    if category in ("Mn", "Cf"):
        return ""
    return character if category[0] in "LNM" else " "


def _pairs(run: str) -> list[str]:
    return [first + second for first, second in pairwise(run)]


_ROWS_PER_STATEMENT = 128  # Older builds of SQLite allow 999 parameters.
_PAGES_PER_STEP = 300
_MAX_BYTES = 200_000  # Of distinct words in one call. PostgreSQL refuses a vector of 1 MB.


class IndexedCall(NamedTuple):
    """A call's columns, encoded as they are stored, and the words of its text."""

    id: str
    at: int
    gate: str
    tags: str
    words: Sequence[str]


def add_to_index(connection: Connection, calls: Iterable[IndexedCall]) -> None:
    """Index calls. A known id is left as it is."""
    rows = ((call.id, call.at, call.gate, words) for call in calls if (words := _words_of(call)))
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
    tagged = {id: words for id, tags in stored if (words := _words_of_tags(tags))}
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
    words = _words_of_tags(call.tags)
    return _joined(chain(words.split(), call.words)) if call.words else words


def words_of_content(content: dict[str, Any], *, with_history: bool) -> list[str]:
    """The words by which to find a call. Without its history, only the call's own turn matches."""
    # Retrieved documents would make every call match whatever the knowledge base mentions.
    context = content["context"] | {"sources": None}
    if not with_history and "prompt" in context:
        context |= dict.fromkeys(_HISTORY)
    return list(dict.fromkeys(words_in([content["outputs"], content.get("fallback"), context])))


@lru_cache(maxsize=1024)
def _words_of_tags(stored: str) -> str:
    try:
        tags = load(stored)
        exact = [tag_word(name, value) for name, value in tags.items()]
    except (ValueError, AttributeError, RecursionError):  # A damaged row must not stop the others.
        return ""
    return _joined(chain(exact, words_in([list(tags), tags])))


def _joined(words: Iterable[str]) -> str:
    return " ".join(dict.fromkeys(words)).encode()[:_MAX_BYTES].decode(errors="ignore")


_ID_PREFIX = re.compile("[0-9a-f]{8,32}")
_TAG = re.compile(r"(?<!\S)([\w.-]+)=(\S+)")
_MAX_TERMS = 64


def search_for(
    connection: Connection, text: str | None, tags: Mapping[str, Any]
) -> tuple[list[ColumnElement[bool]], list[SearchTerm]]:
    """Read what a person typed as an id if some call has it, and otherwise as tags and words.

    Returns:
        Conditions on the decisions table, and the terms that the call must have in the index.
    """

    def any_row(source: FromClause, condition: ColumnElement[bool]) -> bool:
        return connection.scalar(select(1).select_from(source).where(condition).limit(1)) == 1

    tagged = [SearchTerm(tag_word(name, value)) for name, value in tags.items()]
    if not (text := (text or "").strip()):
        return [], tagged
    id, prefix = decisions.c.id, text.lower()
    is_id = and_(id >= prefix, id < f"{prefix}g") if _ID_PREFIX.fullmatch(prefix) else false()
    for condition in (decisions.c.call_key == text, is_id):
        if any_row(decisions, condition):
            return [condition], tagged
    if "=" in text:  # A tag's value may have spaces in it.
        found = matches(connection, whole := [SearchTerm(tag_word(*text.split("=", 1)))])
        if any_row(found.source, found.condition):
            return [], tagged + whole
    typed = [SearchTerm(tag_word(name, value)) for name, value in _TAG.findall(text)]
    typed = [*typed, *terms_in(_TAG.sub(" ", text))][:_MAX_TERMS]
    return [] if typed else [false()], tagged + typed


class Matches(NamedTuple):
    """The rows of `search` that hold some terms.

    Attributes:
        source: What to select from, with `condition`, to go through the matches.
        number: Orders the matches without a sort.
        of_one_row: The test of a row of `search` that a query has reached some other way.
    """

    source: FromClause
    condition: ColumnElement[bool]
    number: ColumnElement[Any]
    of_one_row: ColumnElement[bool]


def matches(connection: Connection, terms: list[SearchTerm]) -> Matches:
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
