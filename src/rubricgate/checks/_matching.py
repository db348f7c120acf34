"""Checks that match an output against terms, a pattern or a reference value."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from enum import Enum
from typing import Any

from .._base.concurrency import delaying_forks
from .._base.errors import RubricError, Unscorable, counted, is_number, require_fraction
from .._base.values import fields_of, to_plain
from .._scoring.criterion import Check, Outcome
from ._detectors import Detection, search
from ._factory import (
    Ref,
    Texts,
    as_count,
    as_list,
    as_text,
    as_texts,
    factory,
    failure,
    known,
    quoted,
    require_some,
)
from ._text.outputs import answer_of, parsed_json, prose_of, strings_in, text_of, unescaped
from ._text.words import CASED, FOLDED, PLAIN, Form, Span, is_mark, is_wordlike, lazy

_WRAPPING = "*_`\"'#> \t\r\n"


@factory
def not_blank() -> Check:
    """The text has a visible character."""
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
    """
    return _Exclusion(TermDetector(as_texts("terms", terms), whole_words, ignore_case)).check


@factory
def starts_with(text: Texts, *, whole_words: bool = True, ignore_case: bool = True) -> Check:
    """The text starts with this, or with one of these, after any quotes or Markdown.

    Args:
        text: A text, or a list of which one must match.
        whole_words: Whether a match must not be part of a longer word.
        ignore_case: Whether upper and lower case count as the same.
    """
    return _at_edge(text, whole_words, ignore_case, "start")


@factory
def ends_with(text: Texts, *, whole_words: bool = True, ignore_case: bool = True) -> Check:
    """The text ends with this, or with one of these, before any quotes or Markdown.

    Args:
        text: A text, or a list of which one must match.
        whole_words: Whether a match must not be part of a longer word.
        ignore_case: Whether upper and lower case count as the same.
    """
    return _at_edge(text, whole_words, ignore_case, "end")


@factory
def matches(
    pattern: str | re.Pattern[str] | Ref, *, ignore_case: bool = False, timeout: float = 1.0
) -> Check:
    """This regular expression matches somewhere in the text, within `timeout` seconds.

    Args:
        pattern: A regular expression, in the syntax of the `regex` package.
        ignore_case: Whether upper and lower case count as the same.
        timeout: The seconds after which the search stops, and counts as an error.
    """
    if not is_number(timeout) or timeout <= 0:
        raise RubricError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    timed = TimedPattern(known(pattern), timeout, ignore_case=ignore_case)
    unmatched = Outcome(False, f"must match the pattern {timed.source}")
    return lambda output, context: timed.is_in(text_of(output)) or unmatched


class _Exclusion:
    """A check that no forbidden term occurs."""

    def __init__(self, detector: "TermDetector") -> None:
        self.detector = detector

    def check(self, output: object, context: object) -> bool | Outcome:
        text = "\0".join(map(unescaped, strings_in(output)))
        if not (found := self.detector.found_in(self.detector.form.of(text))):
            return True
        spans = search(self.detector, output) if isinstance(output, str) else []
        return failure(
            f"do not use {quoted(found)}",
            f"uses {counted(len(found), 'excluded term')}",
            spans=[span[:2] for span in spans],
        )


def _at_edge(options: object, whole_words: bool, ignore_case: bool, edge: str) -> Check:
    is_at_edge = Phrase.opens if edge == "start" else Phrase.closes
    strip = str.lstrip if edge == "start" else str.rstrip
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


# Edit distance costs the product of the two lengths.
_MAX_COMPARISONS = 10**10


@factory
def equals(value: Any, *, ignore_case: bool = True) -> Check:
    """The output is this value, apart from white space around a text.

    Args:
        value: A text, a number or a structure. JSON text equals the structure that it spells out.
        ignore_case: Whether upper and lower case count as the same.
    """
    return _among([known(value)], ignore_case, "must be exactly")


@factory
def one_of(values: Sequence[str | float | bool | Ref] | Ref, *, ignore_case: bool = True) -> Check:
    """The output is one of these values, apart from white space around a text.

    Args:
        values: The values that pass.
        ignore_case: Whether upper and lower case count as the same.
    """
    if isinstance(values, str):
        raise RubricError('values must be a list, such as ["yes", "no"]')
    allowed = list(values) if isinstance(values, dict) else as_list(values)
    require_some("values", allowed)
    return _among(allowed, ignore_case, "must be, with nothing added, one of")


@factory
def fuzzy_contains(
    keyword: str | Ref, threshold: float = 0.8, *, ignore_case: bool = True
) -> Check:
    """Some stretch of the text has a similarity to the keyword of at least `threshold`.

    Args:
        keyword: The word or phrase to look for.
        threshold: The similarity that is needed, from 0 to 1.
        ignore_case: Whether upper and lower case count as the same.
    """
    with delaying_forks():
        from rapidfuzz import fuzz

    cutoff = round(100 * require_fraction("threshold", threshold), 6) - 1e-6
    form = form_for(ignore_case)
    written = as_text("keyword", keyword)
    squeezed = _squeezer(written, form)
    wanted = squeezed(written)
    absent = Outcome(False, f"mention {quoted([written])}")

    def check(output: object, context: object) -> bool | Outcome:
        text = squeezed(prose_of(output))
        _require_comparable(len(text) * len(wanted) ** 2 // 16)
        # partial_ratio looks for the shorter in the longer, so "o" would contain "Oslo".
        compare = fuzz.partial_ratio if len(text) > len(wanted) else fuzz.ratio
        return compare(wanted, text, score_cutoff=max(cutoff, 0)) >= cutoff or absent

    return check


@factory
def similar_to(text: str | Ref, *, ignore_case: bool = True) -> Check:
    """Scores from 0 to 1 how few characters must be added or removed to reach this text.

    Args:
        text: The text to compare with. JSON is compared without its layout and key order.
        ignore_case: Whether upper and lower case count as the same.
    """
    with delaying_forks():
        from rapidfuzz.distance import Indel
        from rapidfuzz.process import extractOne

    form = form_for(ignore_case)
    structure = _structure_in(known(text))
    is_data = structure is not None
    written = _as_json(structure) if is_data else as_text("text", text)
    squeezed = _squeezer(written, form)
    reference = squeezed(written)

    def check(output: object, context: object) -> bool | Outcome:
        data = _structure_in(output) if is_data else None
        given = squeezed(answer_of(output) if data is None else _as_json(data))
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
    written = [str(value) for value in plain if isinstance(value, str | int | float)]
    texts = {form.of(text).strip() for text in written}
    dotless = {dotted(form.of(text)).strip() for text in written if may_be_dotless(text, form)}
    structures = [data for data in map(_structure_in, plain) if data is not None]
    others = [value for value in plain if not isinstance(value, str)] + structures
    differs = Outcome(False, f"{demand} {quoted(plain, limit=100)}")

    def check(output: object, context: object) -> bool | Outcome:
        if not others or isinstance(output := _comparable(output), str):
            text = form.of(answer_of(output)).strip()
            if text in texts or (dotless and dotted(text) in dotless):
                return True
            return bool(structures and _structure_in(output) in structures) or differs
        is_bool = isinstance(output, bool)  # To Python, True equals 1.
        return any(output == v and isinstance(v, bool) == is_bool for v in others) or differs

    return check


def _structure_in(value: object) -> Any:
    """The plain data of a structure or of its JSON text, as in a table's cell; else `None`."""
    if isinstance(value, str):
        return parsed_json(answer_of(value))
    is_structure = isinstance(value, list | tuple) or fields_of(value) is not None
    return to_plain(value) if is_structure else None


def _as_json(data: object) -> str:
    return json.dumps(data, ensure_ascii=False, sort_keys=True)


def _comparable(value: object) -> Any:
    value = value.value if isinstance(value, Enum) else value
    return float(value) if isinstance(value, Decimal) else to_plain(value)


def _squeezer(reference: str, form: Form) -> Callable[[str], str]:
    """A function that prepares a text for a comparison with `reference`."""
    if may_be_dotless(reference, form):
        return lambda text: " ".join(dotted(form.of(text)).split())
    return lambda text: " ".join(form.of(text).split())


def _require_comparable(comparisons: int) -> None:
    if comparisons > _MAX_COMPARISONS:
        raise Unscorable("the two texts are too long to compare; compare a part, with field=")


_MAX_GAP_LENGTH = 40
_SPACE = lazy(rf"\s{{1,{_MAX_GAP_LENGTH}}}")
_SPACE_OR_EMPHASIS = lazy(rf"[\s*]{{1,{_MAX_GAP_LENGTH}}}")
_EDGE = 4  # Enough to see past the underscores of ___emphasis___.
_HEAD = 8


def form_for(ignore_case: bool) -> Form:
    """The form in which to compare texts."""
    return FOLDED if ignore_case else CASED


def may_be_dotless(written: str, form: Form) -> bool:
    """Whether to take the Turkish dotless i for a dotted one when comparing with this text.

    "I" may be the capital of either. A text with only dotted ones keeps the two letters apart.
    """
    return form is FOLDED and ("ı" in written or "I" in written)


def dotted(text: str) -> str:
    """The text with a dot on each dotless i."""
    return text.replace("ı", "i")


class Phrase:
    """A word or phrase to search for. Its methods take text that is already in the same `Form`."""

    def __init__(self, written: str, form: Form, whole_words: bool) -> None:
        self._is_dotless = may_be_dotless(written, form)
        if not (words := self._alike(form.of(written)).split()):
            raise RubricError("a term must not be blank")
        self.written, self.text = written, " ".join(words)
        self._first, *self._rest = words
        self._gap = _SPACE if "*" in self.text else _SPACE_OR_EMPHASIS
        # An edge such as the end of "C++" is a boundary in itself.
        self._guards_start = whole_words and is_wordlike(self.text[0])
        self._guards_end = whole_words and is_wordlike(self.text[-1])

    def find(self, text: str) -> Span | None:
        """The first match."""
        return self._find(self._alike(text), 0)

    def find_all(self, text: str, *, overlapping: bool = False) -> Iterator[Span]:
        """Every match."""
        text, start = self._alike(text), 0
        while found := self._find(text, start):
            yield found
            start = found[0] + 1 if overlapping else found[1]

    def opens(self, text: str) -> bool:
        """Whether the text starts with the term."""
        text = self._alike(text)
        return text.startswith(self._first) and self._end_from(text, 0) > 0

    def closes(self, text: str) -> bool:
        """Whether the text ends with the term."""
        text = self._alike(text)
        if not self._rest:
            start = len(text) - len(self._first)
            return text.endswith(self._first) and self._end_from(text, start) > 0
        tail = text[-self._reach :]
        return any(end == len(tail) for _, end in self.find_all(tail, overlapping=True))

    def _end_from(self, text: str, start: int) -> int:
        """Where the term ends if its first word is at `start`; 0 if it does not match."""
        end = start + len(self._first)
        for word in self._rest:
            gap = self._gap.match(text, end)
            if gap is None or not text.startswith(word, gap.end()):
                return 0
            end = gap.end() + len(word)
        if start and self._guards_start and text[start - 1] != " ":
            before = text[max(start - _EDGE, 0) : start].rstrip("_")
            if is_wordlike(before[-1:]):
                return 0
        if end == len(text) or text[end] == " ":
            return end
        after = text[end : end + _EDGE].lstrip("_")[:1]
        return 0 if is_mark(text[end]) or (self._guards_end and is_wordlike(after)) else end

    def settled_until(self, text: str) -> int:
        """The earliest index at which an unfinished match may start, if `text` continues."""
        text, head = self._alike(text), self._first[:_HEAD]
        start = max(len(text) - self._reach, 0)
        while (start := text.find(head, start)) >= 0:
            tail = self._gap.sub(" ", text[start:])
            if len(tail) <= len(self.text) + _EDGE and self.text.startswith(tail[: len(self.text)]):
                return min(start, len(text) - len(head))
            start += 1
        return len(text) - len(head)

    def _alike(self, text: str) -> str:
        return dotted(text) if self._is_dotless else text

    def _find(self, text: str, start: int) -> Span | None:
        while (start := text.find(self._first, start)) >= 0:
            if end := self._end_from(text, start):
                return start, end
            start += 1
        return None

    @property
    def _reach(self) -> int:
        return len(self.text) + len(self._rest) * _MAX_GAP_LENGTH + 2 * _EDGE


def terms_for(written: Iterable[str], form: Form, whole_words: bool) -> list[Phrase]:
    """The terms, without duplicates."""
    terms = (Phrase(text, form, whole_words) for text in written)
    return list({term.text: term for term in terms}.values())


class TermDetector:
    """Finds excluded terms."""

    def __init__(self, written: Iterable[str], whole_words: bool, ignore_case: bool) -> None:
        self.form = form_for(ignore_case)
        self._terms = terms_for(written, self.form, whole_words)

    def found_in(self, text: str) -> list[str]:
        """The terms that occur, as they were written."""
        return [term.written for term in self._terms if term.find(text)]

    def column_label(self, name: str) -> None:
        """A term means the same in any column."""

    def detections(self, text: str) -> Iterator[Detection]:
        for term in self._terms:
            for start, end in term.find_all(text, overlapping=True):
                yield Detection(start, end, "term")

    def settled_until(self, text: str) -> int:
        return min((term.settled_until(text) for term in self._terms), default=len(text))


_REPEAT = lazy(r"(\)?)\{(\d{1,12})(?:,\d*)?\}")
_MAX_REPEATS = 100_000


class TimedPattern:
    """A regular expression whose search is stopped after `timeout` seconds."""

    @delaying_forks()
    def __init__(self, pattern: object, timeout: float, *, ignore_case: bool = False) -> None:
        import regex

        flags = regex.IGNORECASE if ignore_case else 0
        if isinstance(pattern, re.Pattern):
            # By name: the two modules number their flags differently.
            flags |= sum(getattr(regex, str(flag.name)) for flag in re.RegexFlag(pattern.flags))
            pattern = pattern.pattern
        elif isinstance(pattern, regex.Pattern):
            flags, pattern = flags | pattern.flags, pattern.pattern
        if not isinstance(pattern, str) or not pattern:
            raise RubricError(f"pattern must be a regular expression as text, not {pattern!r}")
        if _unrolled_size(pattern) > _MAX_REPEATS:
            raise RubricError(
                f"the pattern's counted repeats multiply to over {_MAX_REPEATS:,}; "
                "use + or *, and length() for the size"
            )
        try:
            self._compiled = regex.compile(pattern, flags)
        except (regex.error, ValueError, RecursionError) as error:
            raise RubricError(f"{pattern!r} is not a regular expression: {error}") from None
        self.source, self._timeout = pattern, timeout

    def is_in(self, text: str) -> bool:
        """Whether it matches somewhere. Raises `Unscorable` past the time limit."""
        try:
            return self._compiled.search(text, timeout=self._timeout) is not None
        except TimeoutError:
            raise Unscorable(
                f"the pattern ran past its time limit of {self._timeout:g} s; "
                "simplify it, or raise timeout="
            ) from None


def _unrolled_size(pattern: str) -> int:
    """An estimate from above. Compiling writes out each counted repeat, and has no time limit."""
    repeats = [(bool(group), max(int(count), 1)) for group, count in _REPEAT.findall(pattern)]
    of_groups = math.prod(count for is_group, count in repeats if is_group)
    return of_groups * max((count for is_group, count in repeats if not is_group), default=1)
