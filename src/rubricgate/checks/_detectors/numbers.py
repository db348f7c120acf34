"""Reads the numbers in a text by value, so that "1,200.50" and 1200.5 are the same."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from decimal import Decimal

from .._reading import FOLDED, lazy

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
_POWERS = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SUFFIXES = {**_POWERS, "k": 3, "m": 6, "bn": 9, "万": 4, "亿": 8, "%": -2, "percent": -2}

_NUMERAL = lazy(
    # Groups of three may be set off by a space, with or without their comma.
    r"(?P<digits>\d{1,3}(?:(?: ?, |[ '])\d{3}(?!\d)){1,6}(?:[.,]\d++)?"
    r"|\d++ ?\. \d++|\d++(?>(?:[.,]\d++)*)|(?<![\w.])\.\d++)"
    rf"(?: ?(?P<suffix>{'|'.join(_SUFFIXES)})(?![a-z]))?"
)
_SPELLED = "|".join([*_WORD_VALUES, *_POWERS])
_IN_WORDS = lazy(rf"\b(?:{_SPELLED})\b(?:(?:[ -]| and )(?:{_SPELLED})\b){{0,12}}")
# Thousands, in the English, Indian and continental ways.
_ENGLISH = lazy(r"(?:\d*|[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+)(?:\.\d+)?")
_CONTINENTAL = lazy(
    r"\d+,(?:\d\d?|\d{4,})|0,\d+|[1-9]\d{0,2}(?:\.\d{3})+,\d+|\d{1,3}(?:\.\d{3}){2,}"
)
_LOOSE_JOINT = lazy(r" ?[.,] |[ ']")
_NOT_A_CLAIM = lazy(r"(?m)^[ \t#*>]*+\d{1,3}[.)](?=[ *])|\[\^?\d{1,3}(?:, ?\d{1,3}){0,9}\]")
_PAIR = lazy(r"(\d\d?)-(\d\d?)(?!\d)")
# How far, as a multiple of a round figure, the true amount may lie.
_HEDGES = {
    **dict.fromkeys(("more than", "over"), ("1", "1.25")),
    **dict.fromkeys(("nearly", "almost"), ("0.9", "1")),
    **dict.fromkeys(("about", "around", "roughly", "approximately"), ("0.95", "1.05")),
}
_HEDGE = lazy(rf"\b({'|'.join(_HEDGES)}) [$£€]? ?\Z")
_ROUND = lazy(r"[1-9]00|[1-9]\d00+")
_LONGEST = 28  # What Decimal holds exactly. Longer numerals are compared as text.

Value = Decimal | str


def numbers_missing(text: str, sources: list[str]) -> list[str]:
    """The numerals of `text` whose value is in none of the sources."""
    claims = list(_NUMERAL.finditer(_NOT_A_CLAIM.sub(" ", FOLDED.of(text))))
    if not claims:
        return []
    source = FOLDED.of("\0".join(sources))
    given: set[Value] = set()
    for numeral in {m[0]: m for m in _NUMERAL.finditer(source)}.values():
        for reading in _readings(numeral):
            given.update(reading)
    is_given = {key: _is_among(m, given) for key, m in {m[0]: m for m in claims}.items()}
    missing = [claim for claim in claims if not is_given[claim[0]]]
    if not missing:
        return []
    spelled = given.union(_spelled_values(source))
    amounts = sorted(value for value in given if isinstance(value, Decimal))
    unsupported = (
        claim["digits"]
        for claim in missing
        if (_is_score(claim) or not _is_among(claim, spelled)) and not _is_rounded(claim, amounts)
    )
    return list(dict.fromkeys(unsupported))


def _is_score(numeral: re.Match[str]) -> bool:
    """As in "3-1", which a stray "three" does not support. A range such as "3-5" rises."""
    pair = _PAIR.match(numeral.string, numeral.start())
    return pair is not None and int(pair[1]) > int(pair[2])


def _is_rounded(numeral: re.Match[str], amounts: list[Decimal]) -> bool:
    """Whether a round figure is hedged, as in "more than 100", and an amount bears it out."""
    hedge = _HEDGE.search(numeral.string, max(numeral.start() - 20, 0), numeral.start())
    if hedge is None:
        return False
    low, high = map(Decimal, _HEDGES[hedge[1]])
    for value, *others in _readings(numeral):
        if isinstance(value, Decimal) and not others and _ROUND.fullmatch(f"{value:f}"):
            nearest = bisect_left(amounts, value * low)
            if nearest < len(amounts) and amounts[nearest] <= value * high:
                return True
    return False


def _is_among(numeral: re.Match[str], given: set[Value]) -> bool:
    return any(given.issuperset(reading) for reading in _readings(numeral))


def _readings(numeral: re.Match[str]) -> Iterator[list[Value]]:
    """Each way to read it: "5, 250" is one number or two, and "2 million" is also 2000000."""
    digits, power = numeral["digits"], _SUFFIXES.get(numeral["suffix"])
    joined = _values(digits.replace(" ", "").replace("'", ""))
    yield joined
    if power and isinstance(last := joined[-1], Decimal):
        yield [*joined[:-1], last.scaleb(power)]
    if len(parts := _LOOSE_JOINT.split(digits)) > 1:
        yield [value for part in parts for value in _values(part)]


def _values(digits: str) -> list[Value]:
    if len(digits) > _LONGEST:
        return list(digits.split(","))
    if _ENGLISH.fullmatch(digits):
        return [Decimal(digits.replace(",", ""))]
    if _CONTINENTAL.fullmatch(digits):
        return [Decimal(digits.replace(".", "").replace(",", "."))]
    # A list without spaces, or else a version or a date.
    parts = digits.split("," if "," in digits else ".")
    return [value for part in parts for value in _values(part)]


def _spelled_values(text: str) -> Iterator[Value]:
    """Values of English number words. Each step counts: "two and three" is not only five."""
    for phrase in set(_IN_WORDS.findall(text)):
        total = group = 0
        for word in phrase.replace("-", " ").replace(" and ", " ").split():
            if word == "hundred":
                group = (group or 1) * 100
            elif word in _POWERS:
                total, group = total + (group or 1) * 10 ** _POWERS[word], 0
            else:
                value = _WORD_VALUES[word]
                continues = group % (10 if value < 10 else 100) == 0
                group = group + value if continues else value
                yield Decimal(value)
            yield Decimal(total + group)
