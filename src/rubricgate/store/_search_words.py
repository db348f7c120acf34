"""Splits text into the words of the search index.

The databases' own parsers disagree about hyphens, accents and scripts without spaces, so both are
given words that need no further parsing.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from ._encoding import key_of, tag_text

_LONGEST_WORD = 64
_SHORTEST_PREFIX = 3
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
