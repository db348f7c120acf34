"""Checks that count or measure."""

import math
import string
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from numbers import Real

from .._base.errors import Unscorable, counted
from .._scoring.criterion import Check, Outcome
from ._factory import Ref, as_bounds, as_text, factory, quoted
from ._matching import Phrase, form_for
from ._text.figures import number_from_text
from ._text.markdown import blocks_in, sentence_spans
from ._text.outputs import answer_excerpt, answer_of, prose_of
from ._text.words import ALPHANUMERIC, IDEOGRAPHS, lazy

_PUNCTUATION = string.punctuation.encode()
_WORD = lazy(rf"(?=\w)[{IDEOGRAPHS}]|[^\W_][^\s—…、。，{IDEOGRAPHS}]*")
_BREAK = lazy(r"\n[^\S\n]*+(?:[-*_][^\S\n]*+)*+\n")  # A blank line or a rule.
# Normalising sorts each run of accents in quadratic time, so it is given bounded pieces.
_PIECE = lazy(r"(?s).{1,256}[\u0300-\u036f\u1160-\u11ff\u3099\u309a]{0,8}")


@factory
def length(*, min: int | Ref | None = None, max: int | Ref | None = None) -> Check:
    """The number of characters is at least `min` and at most `max`. Give either or both."""
    return _counting(_count_characters, "character", min, max, read=answer_of)


@factory
def word_count(*, min: int | Ref | None = None, max: int | Ref | None = None) -> Check:
    """The number of words is at least `min` and at most `max`. Give either or both."""
    return _counting(_count_words, "word", min, max)


@factory
def sentence_count(*, min: int | Ref | None = None, max: int | Ref | None = None) -> Check:
    """The number of sentences is at least `min` and at most `max`. Give either or both."""
    return _counting(lambda text: len(sentence_spans(text)), "sentence", min, max)


@factory
def paragraph_count(*, min: int | Ref | None = None, max: int | Ref | None = None) -> Check:
    """The number of paragraphs is at least `min` and at most `max`. Give either or both."""
    return _counting(_count_paragraphs, "paragraph", min, max)


@factory
def bullet_count(*, min: int | Ref | None = None, max: int | Ref | None = None) -> Check:
    """The number of list items is at least `min` and at most `max`. Give either or both."""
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
    """The number of times that a term occurs is within these limits.

    Args:
        term: The word or phrase to count.
        min: The lowest that passes; no lower limit by default.
        max: The highest that passes; no upper limit by default.
        whole_words: Whether a match must not be part of a longer word.
        ignore_case: Whether upper and lower case count as the same.
    """
    low, high = as_bounds(min, max)
    form = form_for(ignore_case)
    sought = Phrase(as_text("term", term), form, whole_words)

    def check(output: object, context: object) -> bool | Outcome:
        count = sum(1 for _ in sought.find_all(form.of(prose_of(output))))
        if low <= count <= high:
            return True
        outcome = out_of_range(
            f"{quoted([sought.written])} occurs {counted(count, 'time')}", low, high
        )
        if count < low:
            return outcome
        excerpt = answer_excerpt(output)
        spans = list(sought.find_all(form.of(excerpt.text)))
        return replace(outcome, spans=excerpt.locate(spans, form))

    return check


@factory
def in_range(*, min: float | Ref | None = None, max: float | Ref | None = None) -> Check:
    """The output is a number, or the text of one, that is at least `min` and at most `max`."""
    low, high = as_bounds(min, max, counts=False)

    def check(output: object, context: object) -> bool | Outcome:
        if (number := _number_in(output)) is None:
            return out_of_range("must be a number and nothing else", low, high)
        return low <= number <= high or out_of_range(
            "too low" if number < low else "too high", low, high
        )

    return check


def out_of_range(found: str, low: float, high: float) -> Outcome:
    """The failure of something that is outside its limits."""
    if low == high:
        return Outcome(False, f"{found}; exactly {low}")
    if low == -math.inf:
        return Outcome(False, f"{found}; at most {high}")
    if high == math.inf:
        return Outcome(False, f"{found}; at least {low}")
    return Outcome(False, f"{found}; at least {low} and at most {high}")


def _counting(
    count_in: Callable[[str], int],
    noun: str,
    least: object,
    most: object,
    read: Callable[[object], str] = prose_of,
) -> Check:
    low, high = as_bounds(least, most)

    def check(output: object, context: object) -> bool | Outcome:
        count = count_in(read(output))
        return low <= count <= high or out_of_range(counted(count, noun), low, high)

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
    count, end = 0, None
    for block in blocks_in(text):
        if block.kind == "heading":
            end = None
        elif block.kind == "code" or ALPHANUMERIC.search(text, block.start, block.end):
            count += end is None or bool(_BREAK.search(text, end, block.start))
            count += 0 if block.kind == "code" else text.count("\u2029", block.start, block.end)
            end = block.end
    return count


def _count_bullets(text: str) -> int:
    markers = [block.marker for block in blocks_in(text) if block.kind == "item"]
    # Beside bullets, numbered lines are headings or steps. Alone, they are the list.
    return sum(not marker[0].isdigit() for marker in markers) or len(markers)


def _number_in(output: object) -> float | None:
    if isinstance(output, str):
        number = number_from_text(answer_of(output))
    elif isinstance(output, bool) or not isinstance(output, Real | Decimal):
        raise Unscorable(
            f"in_range reads a number, not {type(output).__name__}; pick one with field="
        )
    elif isinstance(output, int):
        return output
    else:
        number = float(output)
    return number if number is not None and math.isfinite(number) else None
