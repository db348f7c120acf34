"""Checks of what a text says."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from enum import Enum
from typing import Any

from .._scoring.criterion import Check, Outcome
from .._scoring.errors import RubricError, Unscorable, is_number, require_fraction
from .._scoring.values import to_plain
from ._arguments import Texts, as_count, as_list, as_text, as_texts, known, quoted, require_some
from ._catalogue import Ref, factory
from ._detectors.patterns import TimedPattern
from ._detectors.terms import Forbidden, Term, form_for, terms_for
from ._reading import PLAIN, Form, text_of

_WRAPPING = "*_`\"'#> \t\r\n"
# Edit distance costs the product of the two lengths.
_MOST_COMPARISONS = 10**10


@factory
def not_blank() -> Check:
    """The text has something to see in it."""
    blank = Outcome(False, "the answer is blank; write one")

    def check(output: object, context: object) -> bool | Outcome:
        return bool(PLAIN.of(text_of(output)).strip()) or blank

    return check


@factory
def equals(value: Any, *, ignore_case: bool = True) -> Check:
    """The output is this value, apart from white space around a text."""
    return _among([known(value)], ignore_case, "must be exactly")


@factory
def one_of(values: Sequence[str | float | bool | Ref] | Ref, *, ignore_case: bool = True) -> Check:
    """The output is one of these values, apart from white space around a text."""
    if isinstance(values, str):
        raise RubricError('values must be a list, such as ["yes", "no"]')
    allowed = list(values) if isinstance(values, dict) else as_list(values)
    require_some("values", allowed)
    return _among(allowed, ignore_case, "must be, with nothing added, one of")


@factory
def contains(
    terms: Texts,
    at_least: int | None = None,
    partial: bool = False,
    *,
    whole_words: bool = True,
    ignore_case: bool = True,
) -> Check:
    """The text has all these terms, or `at_least` so many; `partial` scores the share found."""
    least = None if at_least is None else as_count("at_least", at_least, least=1)
    form = form_for(ignore_case)
    wanted = terms_for(as_texts("terms", terms), form, whole_words)
    require_some("terms", wanted)
    needed = least or len(wanted)
    if needed > len(wanted):
        raise RubricError(f"at_least is {needed}, but only {len(wanted)} terms differ")
    spare = len(wanted) - needed

    def check(output: object, context: object) -> bool | Outcome:
        text = form.of(text_of(output))
        missing = [term.written for term in wanted if not term.find(text)]
        if (short := len(missing) - spare) <= 0:
            return True
        reason = f"mention {short} more of" if spare else "mention"
        return Outcome(partial and 1 - short / needed, f"{reason} {quoted(missing)}")

    return check


@factory
def excludes(terms: Texts, *, whole_words: bool = True, ignore_case: bool = True) -> Check:
    """None of these terms is anywhere in the output."""
    return Forbidden(as_texts("terms", terms), whole_words, ignore_case).check


@factory
def starts_with(text: Texts, *, whole_words: bool = True, ignore_case: bool = True) -> Check:
    """The text starts with this, or with one of these, after any quotes or Markdown."""
    return _at_edge(text, whole_words, ignore_case, "start", Term.opens, str.lstrip)


@factory
def ends_with(text: Texts, *, whole_words: bool = True, ignore_case: bool = True) -> Check:
    """The text ends with this, or with one of these, before any quotes or Markdown."""
    return _at_edge(text, whole_words, ignore_case, "end", Term.closes, str.rstrip)


@factory
def matches(
    pattern: str | re.Pattern[str] | Ref, *, ignore_case: bool = False, timeout: float = 1.0
) -> Check:
    """This regular expression matches somewhere in the text, within `timeout` seconds."""
    if not is_number(timeout) or timeout <= 0:
        raise RubricError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    timed = TimedPattern(known(pattern), timeout, ignore_case=ignore_case)
    unmatched = Outcome(False, f"must match the pattern {timed.source}")
    return lambda output, context: timed.is_in(text_of(output)) or unmatched


@factory
def fuzzy_contains(
    keyword: str | Ref, threshold: float = 0.8, *, ignore_case: bool = True
) -> Check:
    """Some stretch of the text is at least `threshold` alike to the keyword."""
    from rapidfuzz import fuzz

    cutoff = round(100 * require_fraction("threshold", threshold), 6) - 1e-6
    form = form_for(ignore_case)
    written = as_text("keyword", keyword)
    wanted = _squeezed(written, form)
    absent = Outcome(False, f"mention {quoted([written])}")

    def check(output: object, context: object) -> bool | Outcome:
        text = _squeezed(text_of(output), form)
        _require_comparable(len(text) * len(wanted) ** 2 // 16)
        # partial_ratio looks for the shorter in the longer, so "o" would contain "Oslo".
        compare = fuzz.partial_ratio if len(text) > len(wanted) else fuzz.ratio
        return compare(wanted, text, score_cutoff=max(cutoff, 0)) >= cutoff or absent

    return check


@factory
def similar_to(text: str | Ref, *, ignore_case: bool = True) -> Check:
    """Scores from 0 to 1 how few characters must be added or removed to reach this text."""
    from rapidfuzz.distance import Indel
    from rapidfuzz.process import extractOne

    form = form_for(ignore_case)
    written = as_text("text", text)
    reference = _squeezed(written, form)

    def check(output: object, context: object) -> bool | Outcome:
        given = _squeezed(text_of(output), form)
        _require_comparable(len(given) * len(reference))
        # This indexes the shorter text. A direct call indexes the longer, and outgrows the cache.
        shorter, longer = sorted((reference, given), key=len)
        _, share, _ = extractOne(shorter, [longer], scorer=Indel.normalized_similarity)
        return share == 1 or Outcome(
            share, f"{int(share * 100)}% alike; keep closer to {quoted([written])}"
        )

    return check


def _among(values: list[Any], ignore_case: bool, demand: str) -> Check:
    form = form_for(ignore_case)
    plain = [_comparable(value) for value in values]
    texts = {form.of(str(value)).strip() for value in plain if isinstance(value, str | int | float)}
    others = [value for value in plain if not isinstance(value, str)]
    differs = Outcome(False, f"{demand} {quoted(plain, limit=100)}")

    def check(output: object, context: object) -> bool | Outcome:
        if not others or isinstance(output := _comparable(output), str):
            return form.of(text_of(output)).strip() in texts or differs
        is_bool = isinstance(output, bool)  # To Python, True equals 1.
        return any(output == v and isinstance(v, bool) == is_bool for v in others) or differs

    return check


def _comparable(value: object) -> Any:
    value = value.value if isinstance(value, Enum) else value
    return float(value) if isinstance(value, Decimal) else to_plain(value)


def _at_edge(
    options: object,
    whole_words: bool,
    ignore_case: bool,
    edge: str,
    is_at_edge: Callable[[Term, str], bool],
    strip: Callable[[str, str | None], str],
) -> Check:
    form = form_for(ignore_case)
    written = as_texts("text", options)
    require_some("text", written)
    terms = terms_for(written, form, whole_words)
    choice = "one of " if len(terms) > 1 else ""
    absent = Outcome(False, f"must {edge} with {choice}{quoted(written)}")

    def check(output: object, context: object) -> bool | Outcome:
        text = strip(form.of(text_of(output)), None)
        for term in terms:
            if is_at_edge(term, text) or is_at_edge(term, strip(text, _WRAPPING)):
                return True
        return absent

    return check


def _squeezed(text: str, form: Form) -> str:
    return " ".join(form.of(text).split())


def _require_comparable(comparisons: int) -> None:
    if comparisons > _MOST_COMPARISONS:
        raise Unscorable("the two texts are too long to compare; compare a part, with field=")
