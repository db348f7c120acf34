"""Reads a numeral by its value, so that "1,200.50", "1.200,50" and "1.2005k" are the same."""

import re
from collections.abc import Iterator
from decimal import Decimal

from .unicode import PLAIN, lazy

Value = Decimal | str
"""A numeral too long for `Decimal` to hold exactly stays text."""

_LONGEST = 28
_WORDS_BY_POWER = {
    2: "hundred",
    3: "thousand tausend tsd mille тыс тысяч тысячи тысяча ألف",
    5: "lakh lakhs",
    6: "million millions millionen millón millones milhão milhões milione milioni miljoen "
    "mio mn mln млн миллион миллиона миллионов مليون",
    7: "crore crores",
    9: "billion billions milliard milliards milliarde milliarden miliardo miliardi miljard bilhão "
    "bilhões mrd bn bln млрд миллиард миллиарда миллиардов مليار",
    12: "trillion trillions tn trn трлн",
}
POWERS = {word: power for power, words in _WORDS_BY_POWER.items() for word in words.split()}
"""The power of ten of each word that can only be a magnitude."""
POWERS["mil millones"] = 9
# These may be something else: "5 m" is also metres, and "12B" a seat.
_LETTER_POWERS = {
    "k": 3,
    "mil": 3,
    "m": 6,
    "mm": 6,
    "b": 9,
    "t": 12,
    "%": -2,
    "percent": -2,
    "per cent": -2,
}
_CJK_POWERS = {
    "十": 1,
    "百": 2,
    "千": 3,
    "万": 4,
    "萬": 4,
    "亿": 8,
    "億": 8,
    "兆": 12,
    "백": 2,
    "천": 3,
    "만": 4,
    "억": 8,
    "조": 12,
}
_CJK = f"[{''.join(_CJK_POWERS)}]"
_SCALES = "|".join(sorted([*POWERS, *_LETTER_POWERS], key=len, reverse=True))

NUMERAL = lazy(
    # "1億2000万" is one number.
    rf"(?=[\d.])(?:(?P<compound>(?:\d{{1,4}}+{_CJK}{{1,2}}+){{1,4}}\d{{1,4}}+(?![.,]\d){_CJK}{{0,2}})"
    # Groups of three may be set off by a space, with or without their comma.
    r"|(?P<digits>\d{1,3}(?:(?: ?, |[ '])\d{3}(?!\d)){1,6}(?:[.,]\d++)?"
    r"|\d++ ?\. \d++|\d++(?>(?:[.,]\d++)*)|(?<![\w.])\.\d++)"
    rf"(?: ?(?P<cjk>{_CJK}{{1,2}})|(?P<gap>[ -]?)(?P<scale>(?i:{_SCALES}))(?![A-Za-zÀ-ÿа-я]))?)"
)
_COMPOUND_PART = lazy(r"(\d+)(\D*)")
# Thousands, in the English, Indian and continental ways.
_ENGLISH = lazy(r"(?:\d*|[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+)(?:\.\d+)?")
_CONTINENTAL = lazy(
    r"\d+,(?:\d\d?|\d{4,})|0,\d+|[1-9]\d{0,2}(?:\.\d{3})+,\d+|\d{1,3}(?:\.\d{3}){2,}"
)
_POINT_OR_THOUSANDS = lazy(r"[1-9]\d{0,2}\.\d{3}")
_LOOSE_JOINT = lazy(r" ?[.,] |[ ']")
_RANGE_JOINT = lazy(r" ?(?:[-~至到]|to|and|or|bis) ?[$€£¥]?")
_BARE_NUMBER = lazy(r"[-+]?(?=\.?\d)(?:\d{1,3}(?:,\d{3})+|\d*+)(?:\.\d++)?(?:[eE][-+]?\d++)?")
_DECIMAL_COMMA = lazy(r"[-+]?(?:\d+|\d{1,3}(?:\.\d{3})+),\d\d?")


def number_from_text(text: str) -> float | None:
    """The value of a text that is one number in English notation, and nothing else."""
    text = PLAIN.of(text).strip()
    return float(text.replace(",", "")) if _BARE_NUMBER.fullmatch(text) else None


def limit_from_text(text: str) -> float | str:
    """The number in a table's cell, which may have a decimal comma. Other text stays as it is."""
    is_continental = _DECIMAL_COMMA.fullmatch(text.strip())
    number = number_from_text(text.replace(".", "").replace(",", ".") if is_continental else text)
    if number is None:
        return text
    return int(number) if number.is_integer() else number


def readings(numeral: re.Match[str]) -> Iterator[list[Value]]:
    """Each way to read a match of `NUMERAL`: "5, 250" is one number or two."""
    if numeral["compound"]:
        yield [_compound_value(numeral["compound"])]
        return
    digits = numeral["digits"]
    ways = [_values(digits.replace(" ", "").replace("'", ""))]
    if not digits.isdigit():
        if _POINT_OR_THOUSANDS.fullmatch(digits) and not _follows(numeral, "$£"):
            ways.append([Decimal(digits.replace(".", ""))])
        if len(parts := _LOOSE_JOINT.split(digits)) > 1:
            ways.append([value for part in parts for value in _values(part)])
    for power in _powers(numeral):
        if not power:
            yield from ways
            continue
        for *others, last in ways:
            yield [*others, last.scaleb(power) if isinstance(last, Decimal) else last]


def _powers(numeral: re.Match[str]) -> list[int]:
    """The powers of ten that the digits may be multiplied by."""
    if powers := _own_powers(numeral):
        return powers
    # In "3 to 5 million", the first number takes the magnitude of the second.
    joint = _RANGE_JOINT.match(numeral.string, numeral.end())
    upper = joint and NUMERAL.match(numeral.string, joint.end())
    return [0, *_own_powers(upper)] if upper else [0]


def _own_powers(numeral: re.Match[str]) -> list[int]:
    if cjk := numeral["cjk"]:
        power = sum(_CJK_POWERS[char] for char in cjk)
        # "5千克" is five kilograms, and "3조" may be the third article.
        return [power] if 3 < power < 12 or len(cjk) > 1 else [power, 0]
    if not (scale := numeral["scale"]):
        return []
    if scale.lower() in POWERS:
        return [POWERS[scale.lower()]]
    power = _LETTER_POWERS.get(scale.lower(), 0)
    is_certain = _follows(numeral, "$€£¥₹") or (scale in ("k", "K", "M") and not numeral["gap"])
    if is_certain and power > 0:
        return [power]
    return [0] if scale in ("mm", "t") else [power, 0]


def _follows(numeral: re.Match[str], signs: str) -> bool:
    before = numeral.string[max(numeral.start() - 2, 0) : numeral.start()].rstrip()
    return bool(before) and before[-1] in signs


def _compound_value(text: str) -> Decimal:
    total = group = 0
    for digits, units in _COMPOUND_PART.findall(text):
        powers = [_CJK_POWERS[unit] for unit in units]
        group += int(digits) * 10 ** sum(power for power in powers if power < 4)
        if large := sum(power for power in powers if power >= 4):
            total, group = total + group * 10**large, 0
    return Decimal(total + group)


def _values(digits: str) -> list[Value]:
    if len(digits) > _LONGEST:
        return list(digits.split(","))
    if digits.isdecimal() or _ENGLISH.fullmatch(digits):
        return [Decimal(digits.replace(",", ""))]
    if _CONTINENTAL.fullmatch(digits):
        return [Decimal(digits.replace(".", "").replace(",", "."))]
    # A list without spaces, or else a version or a date.
    parts = digits.split("," if "," in digits else ".")
    return [value for part in parts for value in _values(part)]
