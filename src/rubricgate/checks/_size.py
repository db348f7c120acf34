"""Checks that count or measure."""

import math
import string
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from numbers import Real

from .._scoring.criterion import Check, Outcome
from .._scoring.errors import Unscorable
from ._arguments import as_bounds, as_text, counted, quoted
from ._catalogue import Ref, factory
from ._detectors.terms import Term, form_for
from ._reading import IDEOGRAPHS, PLAIN, lazy, sentence_spans, text_of, without_code

_PUNCTUATION = string.punctuation.encode()
_WORD = lazy(rf"(?=\w)[{IDEOGRAPHS}]|[^\W_][^\s—…、。，{IDEOGRAPHS}]*")
_LETTER = lazy(r"[^\W_]")
_RULE = r"[ \t]*+(?>(?:[-*_][ \t]*+){3,})\r?$"
_NOT_PROSE = lazy(rf"(?m)^(?:{_RULE}|#{{1,6}} .*)")
_BLANK_LINE = lazy(r"\n[^\S\n]*+\n|\u2029")
_ITEM = lazy(rf"(?m)^(?!{_RULE})[ \t]*+(?:([-*+–][ \t]|[•◦▪‣●・])|\d{{1,3}}[.)][ \t])[ \t]*+\S")
# Normalising sorts each run of accents in quadratic time, so it is given bounded pieces.
_PIECE = lazy(r"(?s).{1,256}[\u0300-\u036f\u1160-\u11ff\u3099\u309a]{0,8}")
_NUMBER = lazy(r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d*+)(?:\.\d++)?(?:[eE][-+]?\d++)?")


@factory
def length(*, min: int | Ref | None = None, max: int | Ref | None = None) -> Check:
    """The number of characters is within these limits."""
    return _counting(_count_characters, "character", min, max)


@factory
def word_count(*, min: int | Ref | None = None, max: int | Ref | None = None) -> Check:
    """The number of words is within these limits."""
    return _counting(_count_words, "word", min, max)


@factory
def sentence_count(*, min: int | Ref | None = None, max: int | Ref | None = None) -> Check:
    """The number of sentences is within these limits."""
    return _counting(lambda text: len(sentence_spans(text)), "sentence", min, max)


@factory
def paragraph_count(*, min: int | Ref | None = None, max: int | Ref | None = None) -> Check:
    """The number of paragraphs is within these limits."""
    return _counting(_count_paragraphs, "paragraph", min, max)


@factory
def bullet_count(*, min: int | Ref | None = None, max: int | Ref | None = None) -> Check:
    """The number of list items is within these limits."""
    return _counting(_count_bullets, "bullet point", min, max)


@factory
def occurrences(
    term: str | Ref,
    *,
    min: int | Ref | None = None,
    max: int | Ref | None = None,
    whole_words: bool = True,
    ignore_case: bool = True,
) -> Check:
    """The number of times that a term occurs is within these limits."""
    low, high = as_bounds(min, max)
    form = form_for(ignore_case)
    sought = Term(as_text("term", term), form, whole_words)

    def check(output: object, context: object) -> bool | Outcome:
        count = sum(1 for _ in sought.find_all(form.of(text_of(output))))
        return low <= count <= high or outside(
            f"{quoted([sought.written])} occurs {counted(count, 'time')}", low, high
        )

    return check


@factory
def in_range(*, min: float | Ref | None = None, max: float | Ref | None = None) -> Check:
    """The output is a number, or the text of one, within these limits."""
    low, high = as_bounds(min, max, counts=False)

    def check(output: object, context: object) -> bool | Outcome:
        if (number := _number_in(output)) is None:
            return outside("must be a number and nothing else", low, high)
        return low <= number <= high or outside(
            "too low" if number < low else "too high", low, high
        )

    return check


def outside(found: str, low: float, high: float) -> Outcome:
    if low == high:
        return Outcome(False, f"{found}; exactly {low}")
    if low == -math.inf:
        return Outcome(False, f"{found}; at most {high}")
    if high == math.inf:
        return Outcome(False, f"{found}; at least {low}")
    return Outcome(False, f"{found}; at least {low} and at most {high}")


def _counting(count_in: Callable[[str], int], noun: str, least: object, most: object) -> Check:
    low, high = as_bounds(least, most)

    def check(output: object, context: object) -> bool | Outcome:
        count = count_in(output if type(output) is str else text_of(output))
        return low <= count <= high or outside(counted(count, noun), low, high)

    return check


def _count_characters(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(len(unicodedata.normalize("NFC", piece)) for piece in _PIECE.findall(text))


def _count_words(text: str) -> int:
    if text.isascii():
        return len(text.encode().translate(None, _PUNCTUATION).split())
    return len(_WORD.findall(text))


def _count_paragraphs(text: str) -> int:
    prose = _NOT_PROSE.sub("", without_code(text, "code"))
    return sum(1 for block in _BLANK_LINE.split(prose) if _LETTER.search(block))


def _count_bullets(text: str) -> int:
    bullets = _ITEM.findall(without_code(text))  # A numbered item gives "".
    # Beside bullets, numbered lines are headings or steps. Alone, they are the list.
    return sum(map(bool, bullets)) or len(bullets)


def _number_in(output: object) -> float | None:
    if isinstance(output, str):
        text = PLAIN.of(output).strip()
        is_numeral = _NUMBER.fullmatch(text) and text.lstrip("+-")[:1] not in ("", "e", "E")
        number = float(text.replace(",", "")) if is_numeral else math.nan
    elif isinstance(output, bool) or not isinstance(output, Real | Decimal):
        raise Unscorable(
            f"in_range reads a number, not {type(output).__name__}; pick one with field="
        )
    elif isinstance(output, int):
        return output
    else:
        number = float(output)
    return number if math.isfinite(number) else None
