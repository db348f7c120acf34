"""Checks of what a text says."""

import re
from collections.abc import Callable

from .._base import (
    RubricError,
    counted,
    is_number,
)
from .._scoring import Check, Outcome
from ._arguments import (
    Texts,
    as_count,
    as_texts,
    known,
    quoted,
    require_some,
)
from ._catalogue import Ref, factory, failure
from ._detectors.patterns import TimedPattern
from ._detectors.search import search
from ._detectors.terms import Forbidden, Term, form_for, terms_for
from ._text import PLAIN, answer_of, prose_of, strings_in, text_of, unescaped

_WRAPPING = "*_`\"'#> \t\r\n"


@factory
def not_blank() -> Check:
    """The text has something to see in it."""
    blank = Outcome(False, "the answer is blank; write one")

    def check(output: object, context: object) -> bool | Outcome:
        return bool(PLAIN.of(answer_of(output)).strip()) or blank

    return check


@factory
def contains(
    terms: Texts,
    at_least: int | None = None,
    partial: bool = False,
    *,
    whole_words: bool = True,
    ignore_case: bool = True,
) -> Check:
    """The text has all these terms, or `at_least` so many; `partial` scores the share found.

    Args:
        terms: A word or phrase, or a list of them. They are literal, not patterns.
        at_least: How many of the terms must occur; all by default.
        partial: Whether a failure gets the share that was found as its mark.
        whole_words: Whether a match must not be part of a longer word.
        ignore_case: Whether upper and lower case count as the same.

    Raises:
        RubricError: An argument is not valid.
    """
    least = None if at_least is None else as_count("at_least", at_least, least=1)
    form = form_for(ignore_case)
    wanted = terms_for(as_texts("terms", terms), form, whole_words)
    require_some("terms", wanted)
    needed = least or len(wanted)
    if needed > len(wanted):
        raise RubricError(f"at_least is {needed}, but only {len(wanted)} terms differ")
    spare = len(wanted) - needed

    def check(output: object, context: object) -> bool | Outcome:
        text = form.of(prose_of(output))
        missing = [term.written for term in wanted if not term.find(text)]
        if (short := len(missing) - spare) <= 0:
            return True
        reason = f"mention {short} more of" if spare else "mention"
        return Outcome(partial and 1 - short / needed, f"{reason} {quoted(missing)}")

    return check


@factory
def excludes(terms: Texts, *, whole_words: bool = True, ignore_case: bool = True) -> Check:
    """None of these terms is anywhere in the output.

    Args:
        terms: A word or phrase, or a list of them. They are literal, not patterns.
        whole_words: Whether a match must not be part of a longer word.
        ignore_case: Whether upper and lower case count as the same.

    Raises:
        RubricError: An argument is not valid.
    """
    return _Exclusion(Forbidden(as_texts("terms", terms), whole_words, ignore_case)).check


@factory
def starts_with(text: Texts, *, whole_words: bool = True, ignore_case: bool = True) -> Check:
    """The text starts with this, or with one of these, after any quotes or Markdown.

    Args:
        text: A text, or a list of which one must match.
        whole_words: Whether a match must not be part of a longer word.
        ignore_case: Whether upper and lower case count as the same.

    Raises:
        RubricError: An argument is not valid.
    """
    return _at_edge(text, whole_words, ignore_case, "start", Term.opens, str.lstrip)


@factory
def ends_with(text: Texts, *, whole_words: bool = True, ignore_case: bool = True) -> Check:
    """The text ends with this, or with one of these, before any quotes or Markdown.

    Args:
        text: A text, or a list of which one must match.
        whole_words: Whether a match must not be part of a longer word.
        ignore_case: Whether upper and lower case count as the same.

    Raises:
        RubricError: An argument is not valid.
    """
    return _at_edge(text, whole_words, ignore_case, "end", Term.closes, str.rstrip)


@factory
def matches(
    pattern: str | re.Pattern[str] | Ref, *, ignore_case: bool = False, timeout: float = 1.0
) -> Check:
    """This regular expression matches somewhere in the text, within `timeout` seconds.

    Args:
        pattern: A regular expression, in the syntax of the `regex` package.
        ignore_case: Whether upper and lower case count as the same.
        timeout: The seconds after which the search stops, and counts as an error.

    Raises:
        RubricError: An argument is not valid.
    """
    if not is_number(timeout) or timeout <= 0:
        raise RubricError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    timed = TimedPattern(known(pattern), timeout, ignore_case=ignore_case)
    unmatched = Outcome(False, f"must match the pattern {timed.source}")
    return lambda output, context: timed.is_in(text_of(output)) or unmatched


class _Exclusion:
    """A check that no forbidden term occurs."""

    def __init__(self, window: Forbidden) -> None:
        self.window = window

    def check(self, output: object, context: object) -> bool | Outcome:
        """Search every string of the output."""
        text = "\0".join(map(unescaped, strings_in(output)))
        if not (found := self.window.found_in(self.window.form.of(text))):
            return True
        spans = search(self.window, output) if isinstance(output, str) else []
        return failure(
            f"do not use {quoted(found)}",
            f"uses {counted(len(found), 'excluded term')}",
            spans=[span[:2] for span in spans],
        )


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
        text = strip(form.of(answer_of(output)), None)
        for term in terms:
            if is_at_edge(term, text) or is_at_edge(term, strip(text, _WRAPPING)):
                return True
        return absent

    return check
