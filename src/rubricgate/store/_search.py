"""Keeps the search index in step with the stored tags and text.

Only what the store keeps is indexed, so text that `keep_text` or `scrub` withholds never gets here.
The databases' own parsers disagree about hyphens, accents and scripts without spaces, so both are
given words that need no further parsing.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from sqlalchemy import Connection, Text, bindparam, delete, func, select, type_coerce, update

from ._schema import decisions, key_of, load, search, search_words, tag_text

_LONGEST_WORD = 64
_SHORTEST_PREFIX = 3
_CODE = re.compile("[a-z0-9]+(?:[-_][a-z0-9]+)*")
_CODE_PART = re.compile("[a-z]+|[0-9]+")
_LETTER_BY_DIGIT = re.compile("[0-9](?:[-_]?[a-z]|(?<=[a-z].)|(?<=[a-z][-_].))")
_HISTORY = ("messages", "tool_history", "user_messages", "results", "instructions")
_ASCII_WORD = re.compile("[a-z0-9]+")
# Thai, Lao, Myanmar, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_RUN = re.compile(f"([{_UNSPACED}]+)|([^ {_UNSPACED}]+)")


class Term(NamedTuple):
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
        if len(code) <= _LONGEST_WORD and _LETTER_BY_DIGIT.search(code):
            yield from (parts := _CODE_PART.findall(code))
            yield "".join(parts)


def terms_in(query: str) -> list[Term]:
    """What a call must have in the index to match the text that a person typed."""
    terms: list[Term] = []
    for run, is_unspaced in _runs(query):
        if is_unspaced:
            terms += map(Term, _pairs(run) or [run])
        else:
            terms.append(Term(run, len(run) >= _SHORTEST_PREFIX))
    return list(dict.fromkeys(terms))


def tag_word(name: str, value: Any) -> str:
    """A word that stands for exactly this tag. No word of a text has an underscore."""
    return f"_{key_of(str(name), tag_text(value)):x}"


def _runs(text: str) -> list[tuple[str, bool]]:
    """Each run of letters and digits, and whether its script is written without spaces."""
    if text.isascii():
        return [(word[:_LONGEST_WORD], False) for word in _ASCII_WORD.findall(text.lower())]
    folded = "".join(map(_searchable, unicodedata.normalize("NFKD", text).casefold()))
    return [(run or word[:_LONGEST_WORD], bool(run)) for run, word in _RUN.findall(folded)]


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
_MOST_BYTES = 200_000  # Of distinct words in one call. PostgreSQL refuses a vector of 1 MB.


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
    """The words by which to find a call. Without its history, a hit is the turn that said it."""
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
    return " ".join(dict.fromkeys(words)).encode()[:_MOST_BYTES].decode(errors="ignore")
