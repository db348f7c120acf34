"""Finds the numbers in a text whose value is in none of its sources."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from decimal import Decimal

from .._text import NUMERAL, PLAIN, POWERS, Place, Value, blank_references, lazy, readings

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
