"""Checks that the numbers, codes and quotations of an output are in its sources."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

from .._base import counted
from .._scoring import Check, Outcome, Unscorable
from ._catalogue import as_keys, factory, failure, look_up, quoted
from ._text import (
    FOLDED,
    IDEOGRAPHS,
    NUMERAL,
    PLAIN,
    POWERS,
    Passage,
    Place,
    Value,
    answer_of,
    blank,
    blank_code,
    blank_references,
    lazy,
    passages_in,
    readings,
    source_texts,
    source_values,
    text_of,
)

_DIGIT = lazy(r"\d")
# Each quotation is sought in the whole of the sources.
_MOST_COMPARISONS = 2 * 10**9


@factory
def numbers_grounded(key: str | Sequence[str]) -> Check:
    """Every number in the text is also under this context key, or under one of these keys.

    Args:
        key: A context key, a path such as `"order.total"`, or a list of them.

    Raises:
        RubricError: An argument is not valid.
    """
    keys = as_keys(key)

    def check(output: object, context: Mapping[str, Any]) -> bool | Outcome:
        answer = answer_of(output)
        values = [look_up(context, key) for key in keys]
        passage = Passage(answer, len(text_of(output)) - len(answer))
        text = PLAIN.of(passage.text)
        if not (
            _DIGIT.search(text) and (places := ungrounded_numbers(text, source_values(values)))
        ):
            return True
        missing = [text[start:end] for start, end in places]
        return _ungrounded(missing, "number", keys, passage.locate(places, PLAIN))

    return check


@factory
def quotes_grounded(key: str | Sequence[str]) -> Check:
    """Every quotation in the text is, word for word, under this context key or one of these.

    Args:
        key: A context key, a path such as `"order.total"`, or a list of them.

    Raises:
        RubricError: An argument is not valid.
    """
    keys = as_keys(key)

    def check(output: object, context: Mapping[str, Any]) -> bool | Outcome:
        values = [look_up(context, key) for key in keys]
        found = [
            (passage, places)
            for passage in passages_in(text_of(output))
            if (places := quotations_in(passage.text))
        ]
        if not found:
            return True
        quotations = dict.fromkeys(
            p.text[start:end] for p, places in found for start, end in places
        )
        sources = QuotedSources(source_texts(values))
        if len(quotations) * len(sources) > _MOST_COMPARISONS:
            raise Unscorable("there are too many quotations to look up in sources of this size")
        if not (missing := dict.fromkeys(each for each in quotations if each not in sources)):
            return True
        spans: list[Place] = []
        for passage, places in found:
            spans += passage.locate([(a, b) for a, b in places if passage.text[a:b] in missing])
        return _ungrounded(list(missing), "quotation", keys, spans)

    return check


def _ungrounded(missing: list[str], noun: str, keys: list[str], spans: list[Place]) -> Outcome:
    missing = list(dict.fromkeys(missing))
    count = f"{counted(len(missing), noun)} not found in {', '.join(keys)}"
    return failure(f"{count}: {quoted(missing)}; use only those given there", count, spans=spans)


_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORD_VALUES = {
    **{word: value for value, word in enumerate(_UNITS.split())},
    **{word: value for value, word in enumerate(_ORDINALS.split(), 1)},
    **{word: 10 * value for value, word in enumerate(_TENS.split(), 2)},
    "dozen": 12,
}
_SPELLED = "|".join([*_WORD_VALUES, "hundred", "thousand", "million", "billion", "trillion"])
_IN_WORDS = lazy(rf"\b(?:half a )?(?:{_SPELLED})\b(?:(?:[ -]| and )(?:{_SPELLED})\b){{0,12}}")
# A magnitude that stands for a whole table or field: "in millions", "revenue_bn", "($m)".
_STATED_SCALE = lazy(
    r"(?<![a-z])(thousand|million|billion|trillion|mio|mrd|mn|bn|lakh|crore)s?(?![a-z]| of)"
    r"|(?:[$€£_]|usd ?|eur ?)([kmb])(?![a-z0-9_])|(万|百万|亿|億)[元円]"
)
_STATED_POWERS = POWERS | {"k": 3, "m": 6, "b": 9, "万": 4, "百万": 6, "亿": 8, "億": 8}
# A UUID, or a code such as "call_x7Q" in which letters and digits alternate.
_IDENTIFIER = lazy(
    r"(?a)\b(?=\w{8})(?:[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
    r"|(?=\w{0,64}?[A-Za-z]\d{1,12}+[A-Za-z])(?!\d{1,4}[a-z]\d{1,4}[a-z]{1,3}\b)\w++)"
)
_PAIR = lazy(r"(\d\d?)-(\d\d?)(?!\d)")
# How far, as a multiple of a round figure, the true amount may lie.
_HEDGES = {
    **dict.fromkeys(("more than", "over"), ("1", "1.25")),
    **dict.fromkeys(("nearly", "almost"), ("0.9", "1")),
    **dict.fromkeys(("about", "around", "roughly", "approximately"), ("0.95", "1.05")),
}
_HEDGE = lazy(rf"(?ai)\b({'|'.join(_HEDGES)}) [$£€]? ?\Z")
_ROUND = lazy(r"[1-9]00|[1-9]\d00+")


def numbers_missing(text: str, sources: Sequence[str | float]) -> list[str]:
    """The numerals of `text` whose value is in none of the sources, each once."""
    plain = PLAIN.of(text)
    return list(dict.fromkeys(plain[a:b] for a, b in ungrounded_numbers(plain, sources)))


def ungrounded_numbers(text: str, sources: Sequence[str | float]) -> list[Place]:
    """Where those numerals are, in a text that is in the plain form."""
    if not NUMERAL.search(text):
        return []
    source = PLAIN.of("\0".join(part for part in sources if isinstance(part, str)))
    # The digits of an identifier ground nothing but that identifier.
    if identifiers := {code.lower() for code in _IDENTIFIER.findall(source)}:
        source = _IDENTIFIER.sub("\0", source)
        text = _IDENTIFIER.sub(
            lambda m: " " * len(m[0]) if m[0].lower() in identifiers else m[0], text
        )
    given: set[Value] = {Decimal(str(n)).copy_abs() for n in sources if not isinstance(n, str)}
    for numeral in {_setting(m): m for m in NUMERAL.finditer(source)}.values():
        for reading in readings(numeral):
            given.update(reading)
    if not (missing := _not_among(list(NUMERAL.finditer(blank_references(text))), given)):
        return []
    # Magnitudes that belong to a numeral are left out: "4 million" does not say "a million".
    words = NUMERAL.sub("\0", source).lower()
    amounts = sorted(value for value in given if isinstance(value, Decimal))
    scaled = {value.scaleb(power) for power in _stated_powers(words) for value in amounts}
    unspelled = set(_not_among(missing, given.union(scaled, _spelled_values(words))))
    return [
        claim.span("digits" if claim["scale"] == "%" else 0)
        for claim in missing
        if (claim in unspelled or _is_score(claim)) and not _is_rounded(claim, amounts)
    ]


def _setting(numeral: re.Match[str]) -> tuple[str, str, str]:
    """A numeral with the neighbours that decide its value, so that each is read once."""
    text, (start, end) = numeral.string, numeral.span()
    return text[max(start - 2, 0) : start], numeral[0], text[end : end + 24]


def _not_among(numerals: list[re.Match[str]], given: set[Value]) -> list[re.Match[str]]:
    verdicts: dict[tuple[str, str, str], bool] = {}
    missing = []
    for numeral in numerals:
        if (setting := _setting(numeral)) not in verdicts:
            verdicts[setting] = any(map(given.issuperset, readings(numeral)))
        if not verdicts[setting]:
            missing.append(numeral)
    return missing


def _stated_powers(words: str) -> set[int]:
    return {_STATED_POWERS["".join(groups)] for groups in _STATED_SCALE.findall(words)}


def _is_score(numeral: re.Match[str]) -> bool:
    """As in "3-1", which a stray "three" does not support. A range such as "3-5" rises."""
    pair = _PAIR.match(numeral.string, numeral.start())
    return pair is not None and int(pair[1]) > int(pair[2])


def _is_rounded(numeral: re.Match[str], amounts: list[Decimal]) -> bool:
    """Whether a round figure is hedged, as in "more than 100", and an amount bears it out."""
    hedge = _HEDGE.search(numeral.string, max(numeral.start() - 20, 0), numeral.start())
    if hedge is None:
        return False
    low, high = map(Decimal, _HEDGES[hedge[1].lower()])
    for value, *others in readings(numeral):
        if isinstance(value, Decimal) and not others and _ROUND.fullmatch(f"{value:f}"):
            nearest = bisect_left(amounts, value * low)
            if nearest < len(amounts) and amounts[nearest] <= value * high:
                return True
    return False


def _spelled_values(text: str) -> Iterator[Value]:
    """Values of English number words. Each step counts: "two and three" is not only five."""
    for phrase in set(_IN_WORDS.findall(text)):
        total = group = 0
        divisor = 2 if phrase.startswith("half a ") else 1
        for word in phrase.removeprefix("half a ").replace("-", " ").replace(" and ", " ").split():
            if word == "hundred":
                group = (group or 1) * 100
            elif word in POWERS:
                total, group = total + (group or 1) * 10 ** POWERS[word], 0
            else:
                value = _WORD_VALUES[word]
                continues = group % (10 if value < 10 else 100) == 0
                group = group + value if continues else value
                yield Decimal(value)
            yield Decimal(total + group) / divisor


_WRAPPED_LINE = r"\n(?![^\S\n]*+\n)"
_IN_MARKS = lazy(
    r"“([^“”]++)”|„([^„“”]++)[“”]|«([^«»]++)»|»(?!\s)([^«»]++)«|‹([^‹›]++)›|「([^「」]++)」"
    r"|『([^『』]++)』"
    # A straight quote right after a digit is an inch mark.
    r'|"(?<![0-9]")([^"\n]*+)"'
    rf'|"(?<!\w")(?=\w)((?>(?:[^"\n]++|{_WRAPPED_LINE})+))(?<!\s)"(?!\w)'
    rf"|‘(?<!\w‘)((?>(?:[^‘’\n]|’(?=\w)|{_WRAPPED_LINE})+))’|‚([^‚‘\n]++)‘"
    r"|”(?<!\S”)(?=\w)([^“”\n]++)”"
)
_BLOCK = lazy(r"(?m)(?>(?:^ {0,3}>.*+\n?)+)")
# A line that ends in the middle of a word takes the next one with it.
_BLOCK_LINE = lazy(r"(?m)^[ >]++(?:[-*+] |\d\d?\. )?((?>(?:.*\w[-\u00ad]\r?\n)*).*+)")
_ATTRIBUTION_LINE = lazy(r"(?i)[*_(]{0,3}(?:[—–―~]|--|(?:source|from|quelle|fuente)[*_]{0,2}:)")
_ATTRIBUTION_AFTER = lazy(
    r"(?<=[.!?。*_])\s{1,3}(?:(?:[—–―]|--?) ?[*_\[]{0,2}[A-Z][^.!?\n]{0,80}"
    r"|\([^()\n]{1,80}\))\s{0,3}\Z"
)
_SIGNED_LINE = lazy(r"- [*_\[]{0,2}[A-Z][^.!?\n]{0,60}\s*\Z")
_ALERT = lazy(r"[ >]*+\[![A-Za-z]+\]")
_OMISSION = lazy(r"\.\.\.|…|\[[^\[\]]{0,80}\](?:\([^()\s]{0,300}\))?|【[^【】]{0,80}】")
_WORD = lazy(rf"[{IDEOGRAPHS}]|(?:[^\W_{IDEOGRAPHS}]|[\u0300-\u036f])+")
_HYPHEN = lazy(r"[-‐‑\u00ad](?<=[^\W\d_].)(?:[ \t\r]{0,3}\n[ \t>]{0,40}| )?(?=[^\W\d_])")


def quotations_in(text: str) -> list[Place]:
    """Where the text between quotation marks and the lines of block quotes are, outside code."""
    text = blank_code(text)
    lines = (
        [line for block in _BLOCK.finditer(text) for line in _quoted_lines(block)]
        if ">" in text
        else []
    )
    marked = _IN_MARKS.finditer(blank(text, lines) if lines else text)
    return sorted([*lines, *(found.span(found.lastindex or 0) for found in marked)])


class QuotedSources:
    """Texts in which to look up quotations, word for word."""

    def __init__(self, sources: list[str]) -> None:
        self._sources = sources
        self._words = "\0".join(map(_words, sources))

    def __len__(self) -> int:
        return len(self._words)

    def __contains__(self, quotation: str) -> bool:
        # A hyphen at the end of a line may be part of the word or not, so both are tried.
        return _is_in(quotation, self._words) or _is_in(
            _HYPHEN.sub("", quotation), self._joined_words
        )

    @cached_property
    def _joined_words(self) -> str:
        return "\0".join(_words(_HYPHEN.sub("", source)) for source in self._sources)


def _quoted_lines(block: re.Match[str]) -> Iterator[Place]:
    """The lines of a block quote, less attributions and lines with quotation marks of their own."""
    text = block.string
    if _ALERT.match(block[0]):
        return
    lines = list(_BLOCK_LINE.finditer(text, *block.span()))
    if (
        len(lines) > 1
        and _SIGNED_LINE.match(lines[-1][0].lstrip("> "))
        and "- " not in lines[0][0][:5]
    ):
        lines.pop()
    marked = (found.span() for found in _IN_MARKS.finditer(block[0]))
    unmarked = blank(block[0], marked)
    for line in lines:
        start, end = line.span(1)
        outside = unmarked[start - block.start() : end - block.start()]
        is_attribution = line is not lines[0] and _ATTRIBUTION_LINE.match(line[1])
        if not is_attribution and not _has_own_marks(line[1], outside):
            after = _ATTRIBUTION_AFTER.search(text, max(start, end - 100), end)
            yield start, after.start() if after else end


def _has_own_marks(line: str, outside: str) -> bool:
    """Whether the marks hold the quotation and the rest only introduces or attributes it."""
    if line == outside:
        return False
    first = next(index for index, char in enumerate(line) if char != outside[index])
    lead = line[:first].strip(" *_")
    return not lead or lead.endswith((":", ",")) or len(outside.split()) * 2 <= len(line.split())


def _words(text: str) -> str:
    return f" {' '.join(_WORD.findall(FOLDED.of(text).replace('ı', 'i')))} "


def _is_in(quotation: str, source: str) -> bool:
    """Whether its parts, around any omissions and [insertions], are in the source in order."""
    position = 0
    for part in map(_words, _OMISSION.split(quotation)):
        if not part.isspace():
            if (position := source.find(part, position)) < 0:
                return False
            position += len(part) - 1
    return True
