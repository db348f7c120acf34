"""Reads the figures of a text: numbers, amounts of money, dates, times and codes.

Each is read by its value, so that "1,200.50" equals "1.200,50" and "7 PM" equals "19:00:00". The
digits of a code, a date or a time are not numbers. Texts are given in the plain form.
"""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from .markdown import blank
from .words import NUMBER_WORDS, PLAIN, lazy

Value = Decimal | str
"""A numeral too long for `Decimal` to hold exactly stays text."""

_MAX_NUMBER_LENGTH = 28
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
_LETTER_POWERS = {"k": 3, "mil": 3, "m": 6, "mm": 6, "b": 9, "t": 12}
_LETTER_POWERS |= dict.fromkeys(("%", "percent", "per cent"), -2)
_CJK_BY_POWER = {1: "十", 2: "百백", 3: "千천", 4: "万萬만", 8: "亿億억", 12: "兆조"}
_CJK_POWERS = {char: power for power, chars in _CJK_BY_POWER.items() for char in chars}
_CJK = f"[{''.join(_CJK_POWERS)}]"
_SCALES = "|".join(sorted([*POWERS, *_LETTER_POWERS], key=len, reverse=True))

NUMERAL = lazy(
    # "1億2000万" is one number.
    rf"(?=[\d.])(?:(?P<compound>(?:\d{{1,4}}+{_CJK}{{1,2}}+){{1,4}}\d{{1,4}}+"
    rf"(?![.,]\d){_CJK}{{0,2}})"
    r"|(?P<exponent>\d{1,3}(?:\.\d{1,20})?[eE][-+]?\d{1,2}(?!\w))"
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


_CURRENCY = r"usd|eur|gbp|chf|jpy|cny|inr|cad|aud|rs"
_CURRENCY_BEFORE = lazy(rf"(?i)(?:[$€£¥₹₩₽]|(?<![a-z])(?:{_CURRENCY})\.?)[ *]{{0,3}}\Z")
_CURRENCY_AFTER = lazy(
    rf"(?i) ?(?:[$€£₽](?! ?\d)|[元円원]|(?:{_CURRENCY}|dollars?|euros?|yen|rupees?)(?![a-z]))"
)

_MONTH_NAMES = (
    "january jan januar janvier enero janeiro gennaio",
    "february feb februar février febrero fevereiro febbraio",
    "march mar märz mars marzo março",
    "april apr avril abril aprile",
    "may mai mayo maio maggio",
    "june jun juni juin junio junho giugno",
    "july jul juli juillet julio julho luglio",
    "august aug août agosto",
    "september sep sept septembre septiembre setembro settembre",
    "october oct oktober octobre octubre outubro ottobre",
    "november nov novembre noviembre novembro",
    "december dec dezember décembre diciembre dezembro dicembre",
)
MONTHS = {name: month for month, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
"""The number of each month, by its names in lower case."""
_MONTH = rf"(?:{'|'.join(sorted(MONTHS, key=len, reverse=True))})\b"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])(?!\d)"
_ORDINAL = r"(?:st|nd|rd|th|er)?\b"
_YEAR = r"(?:1[5-9]|20)\d\d(?![\d%]|[.,]\d)"
_THROUGH = r"(?: ?[-&] ?| (?:to|and|or|through|until) )"
_MERIDIEM = r"[ap](?:m\b|\.m\b\.?)"
_NOT_A_DAY = rf"(?![:%]\d|[.,]\d{{1,3}}\b|%| ?{_MERIDIEM})"
_CLOCK = r"(?:2[0-4]|[01]?\d)"
# One pattern for each spelling. `other` is the second day of "May 19-21", or hour of "7-9 PM".
_DATES = [
    lazy(rf"(?i){spelling}")
    for spelling in (
        r"(?=[12]\d{3})(?<![\d.])(?<![A-Z\d][_-])(?<![A-Z])(?P<year>(?:1[5-9]|20)\d\d)(?:[-/.]"
        r"|[年년] ?)"
        rf"(?P<month>1[0-2]|0?[1-9])(?:[-/.]|[月월] ?)(?P<day>{_DAY})(?!-\d{{3}})(?:T(?=\d\d:))?",
        rf"(?=\d)(?<![\w./-])(?P<either>{_DAY})(?P<joint>[-/.])(?P<day>{_DAY})(?P=joint)"
        rf"(?P<year>{_YEAR}|(?<=/)\d\d\b)",
        rf"(?=\d)(?<![\w.,$€£])(?:(?P<other>{_DAY}){_ORDINAL}\.?{_THROUGH}(?:the )?)?"
        rf"(?P<day>{_DAY})"
        rf"{_ORDINAL}(?:\.? | of | de |-)(?P<name>{_MONTH})(?! {_DAY}{_ORDINAL}{_NOT_A_DAY})"
        rf"(?:\.?(?:,? | de |-)(?P<year>{_YEAR}))?",
        rf"\b(?=\w{{3,10}}+\.? [\dt])(?P<name>{_MONTH})\.? (?:the )?"
        rf"(?P<day>{_DAY}){_ORDINAL}{_NOT_A_DAY}"
        rf"(?:{_THROUGH}(?P<other>{_DAY}){_ORDINAL}{_NOT_A_DAY}(?! (?:{_MONTH}|[a-z]+s\b)))?"
        rf"(?: ?,? (?P<year>{_YEAR}))?",
        rf"(?=\d)(?<!\d)(?P<month>1[0-2]|0?[1-9])[月월] ?(?P<day>{_DAY})[日일号]",
    )
]
# Quick tests for what each of those spellings needs.
_DATE_HINTS = [
    lazy(hint)
    for hint in (
        r"\d{4}[-/.年년]",
        r"\d[-/.]\d\d?[-/.]\d\d",
        r"\d[a-zA-Z.]{0,2}[ -][^\W\d]",
        r"[A-Za-z.] \d",
        "[月월]",
    )
]
_TIME = lazy(
    rf"(?i)(?=\d)(?<![\w.,$€£])(?<!\d:)(?:(?P<other>{_CLOCK})(?::(?P<other_minute>[0-5]\d))?"
    rf"{_THROUGH}(?={_CLOCK}(?:[:.][0-5]\d)? ?{_MERIDIEM}))?(?P<hour>{_CLOCK})"
    rf"(?:(?::|(?<=\d\d)h(?=\d\d\b)|\.(?=\d\d ?(?:{_MERIDIEM}|uhr)))(?P<minute>[0-5]\d|0)(?!\d)"
    rf"(?::(?P<second>[0-5]\d)(?:\.\d++)?(?:Z|[+-](?:0\d|1[0-4]):?[03]0(?!:)|\+\d\b)?)?"
    rf"|(?= ?(?:{_MERIDIEM}|o'clock|uhr\b)))(?: ?(?P<meridiem>{_MERIDIEM}))?"
)

_ADDRESS = lazy(
    r"(?i)(?<![\w.%+@/-])(?:[\w.%+-]{1,64}+@[a-z\d-]++(?>(?:\.[a-z\d-]++)+)"
    r"|(?:https?://|www\.)(?:[^\s\0<>\"'`*|()\[\]，。]|\([\w.,%-]*+\))++"
    r"|(?:[a-z\d-]{1,63}+\.){1,8}(?:com|org|(?<!asp\.)net|gov|edu|io|dev|app|xyz|info|[a-z]{2}"
    r"(?=/\w))"
    r"(?![\w(-]|\.\w)(?:/[^\s\0<>\"'`*|()\[\]，。]*+)?)"
)
_MAY_HOLD_ADDRESS = lazy(r"@|://|[A-Za-z\d]\.[A-Za-z]{2}")
_TOKEN = lazy(
    r"(?a)(?<![A-Za-z\d])(?!(?<=\d[.,])\d++[A-Za-z]{0,3}\b)"
    r"(?:[A-Z]{2}\d\d(?: (?=[A-Z]{0,3}\d|[A-Z]{4} \d)[A-Z\d]{4}){2,7}"
    r"(?: \d{1,3})?\b"
    r"|(?=[A-Za-z_-]{0,40}+\d|[A-Z]{5})[A-Za-z\d]++(?>(?:[_-][A-Za-z\d]++)*))"
)
# Numbers with their units, and the words that hang on them: "5kg", "3-year-old", "USD100", "1e5".
_QUANTITY = lazy(
    rf"(?:(?i:{_CURRENCY}|x{{3,}}-?)?\d++(?:(?:[xhme]|ft|min)\d{{1,4}}+)?"
    rf"(?:[a-z]++|[A-Za-z][A-Za-z]?[a-z]{{1,2}}|kWh|(?i:{_CURRENCY})|E\d\d?)?)"
    r"(?>(?:-(?:\d++[a-z]*+|[A-Z]?[a-z]++))*)"
)
_SUFFIX_WORDS = lazy(r"(?<=[A-Z\d])(?:-[a-z]{2,}+){1,4}\Z")
# Shapes that a name, a unit or a word may have too: "COVID-19", "H2O", "12B", "mid-2020", "URGENT".
_NAME_LIKE = lazy(
    r"[A-Z]++|\d++[A-Z]{1,3}|[A-Za-z\d]{1,3}|[A-Z]-?\d\d|(?:[A-Za-z]++-){1,4}\d\d?[a-z]?"
    r"|(?:[A-Z]?[a-z]++-){1,4}\d{1,4}s?|[A-Za-z][a-z]++\d{1,3}|[A-Za-z]{3,}+\d|[\d-]++|[\d_]++"
)


class Figure(NamedTuple):
    """A figure and its place.

    Attributes:
        kind: An `amount` is a number beside a currency.
        readings: The ways to read it, each a list of values that must all hold. A date's value
            is its year or `None`, month and day; a time's its hour, minute and second; a code's
            its `code_key`.
    """

    kind: Literal["number", "amount", "date", "time", "code"]
    start: int
    end: int
    readings: list[list[Any]]


def figures_in(text: str, is_code: Callable[[re.Match[str]], bool] | None = None) -> list[Figure]:
    """The figures of a text, in order.

    Args:
        text: A text in the plain form.
        is_code: Whether an ambiguous token, such as "A-17", "12B", "1042" or "ZFAOYW", is a code.
            By default it is not, and its digits are a number.
    """
    text, figures = _take(text, _addresses(text))
    for hint, spelling in zip(_DATE_HINTS, _DATES, strict=True):
        if hint.search(text):
            text, dates = _take(text, map(_date, spelling.finditer(text)))
            figures += dates
    text, times = _take(text, map(_time, _TIME.finditer(text)))
    text, codes = _take(text, _codes(text, is_code))
    figures += [*times, *codes, *_numbers(text)]
    return sorted(figures, key=lambda figure: figure.start)


def code_key(code: str) -> str:
    """A code's canonical spelling. Case counts only in a mixed-case code."""
    if "@" in code and "/" not in code:
        return code.lower()
    if "." in code or "/" in code:
        link = re.sub(r"(?i)^(?:https?://)?(?:www\.)?", "", code)
        host, slash, path = link.partition("/")
        return f"{host.lower()}{slash}{path}".removesuffix("/")
    code = code.replace(" ", "")
    return code.lower() if code.isupper() or code[1:] == code[1:].lower() else code


def _take(text: str, found: Iterator[Figure | None]) -> tuple[str, list[Figure]]:
    """The text with these figures masked, so that later passes skip them, and the figures."""
    figures = [figure for figure in found if figure]
    return blank(text, [each[1:3] for each in figures], "\0") if figures else text, figures


def _addresses(text: str) -> Iterator[Figure]:
    for found in _ADDRESS.finditer(text) if _MAY_HOLD_ADDRESS.search(text) else ():
        address = found[0].rstrip(".,;:!?_")
        start = found.end() - len(found[0].lstrip("_"))
        yield Figure("code", start, found.start() + len(address), [[code_key(address.lstrip("_"))]])


def _date(found: re.Match[str]) -> Figure | None:
    parts = found.groupdict()
    year = int(parts["year"]) + 2000 * (len(parts["year"]) == 2) if parts.get("year") else None
    day = int(parts["day"])
    if either := parts.get("either"):  # Day and month come in either order.
        orders = [(int(either), day), (day, int(either))]
        ways = [[(year, *order)] for order in orders if order[0] <= 12]
    elif parts.get("name") in ("may", "mar", "march") and not (year or " of " in found[0]):
        if found.start("name") > found.start("day"):
            return None  # A verb, as in "up to 5 may apply".
        ways = [[(None, MONTHS[parts["name"]], day)]]
    elif month := int(parts.get("month") or MONTHS.get(parts["name"].lower(), 0)):
        ways = [[(year, month, int(each)) for each in (day, parts.get("other")) if each]]
    else:
        return None
    return Figure("date", *found.span(), ways) if ways else None


def _time(found: re.Match[str]) -> Figure:
    meridiem = (found["meridiem"] or "")[:1].lower()
    rest = int(found["minute"] or 0), int(found["second"] or 0)
    ways = [[(hour, *rest)] for hour in _hours(found["hour"], meridiem, found["second"])]
    if found["other"]:
        firsts = [(hour, int(found["other_minute"] or 0), 0) for hour in _hours(found["other"])]
        ways = [[first, *way] for first in firsts for way in ways]
    return Figure("time", *found.span(), ways)


def _hours(written: str, meridiem: str = "", second: str | None = None) -> list[int]:
    """ "7:00" may be in the evening, but "07:00" and "10:00:00" are on the 24-hour clock."""
    hour = int(written)
    if hour > 12 or (not meridiem and (second or written.startswith("0"))):
        return [hour % 24]
    return [hour % 12 + 12 * (half == "p") for half in meridiem or "ap"]


def _codes(text: str, is_code: Callable[[re.Match[str]], bool] | None) -> Iterator[Figure]:
    for token in _TOKEN.finditer(text):
        code = _SUFFIX_WORDS.sub("", token[0]) if "-" in token[0] else token[0]
        if code != token[0]:
            token = _TOKEN.match(text, token.start(), token.start() + len(code)) or token
        if _NAME_LIKE.fullmatch(code):
            if is_code is None or not is_code(token):
                continue
        elif _QUANTITY.fullmatch(code) or not any(map(str.isdigit, code)):
            continue
        yield Figure("code", token.start(), token.start() + len(code), [[code_key(code)]])


def _numbers(text: str) -> Iterator[Figure]:
    for numeral in NUMERAL.finditer(text):
        start, end = numeral.span()
        before = text[max(start - 7, 0) : start]
        is_money = _CURRENCY_BEFORE.search(before) or _CURRENCY_AFTER.match(text, end)
        end -= numeral["scale"] == "%"
        yield Figure("amount" if is_money else "number", start, end, list(_readings(numeral)))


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


def _readings(numeral: re.Match[str]) -> Iterator[list[Value]]:
    """Each way to read a match of `NUMERAL`: "5, 250" is one number or two."""
    if numeral["compound"]:
        yield [_compound_value(numeral["compound"])]
        return
    if numeral["exponent"]:
        yield [Decimal(numeral["exponent"])]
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
    if len(digits) > _MAX_NUMBER_LENGTH:
        return list(digits.split(","))
    if digits.isdecimal() or _ENGLISH.fullmatch(digits):
        return [Decimal(digits.replace(",", ""))]
    if _CONTINENTAL.fullmatch(digits):
        return [Decimal(digits.replace(".", "").replace(",", "."))]
    # A list without spaces, or else a version or a date.
    parts = digits.split("," if "," in digits else ".")
    return [value for part in parts for value in _values(part)]


_ISO_DATE = lazy(r"(?<![\w-])(\d{4})-(0[1-9]|1[0-2])-([0-3]\d)(?:T|(?![\w-]))")


def with_dates_spelled(text: str) -> str:
    """Text with "March 5, 2026" for "2026-03-05", which language models misread."""
    return _ISO_DATE.sub(_spelled_date, text) if "-" in text else text


def _spelled_date(date: re.Match[str]) -> str:
    month = _MONTH_NAMES[int(date[2]) - 1].split()[0].title()
    return f"{month} {int(date[3])}, {date[1]}{' at ' if date[0].endswith('T') else ''}"


_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORD_VALUES = {
    **NUMBER_WORDS,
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


def spelled_values(text: str) -> Iterator[Value]:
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


def stated_powers(text: str) -> set[int]:
    """The powers of ten that headings such as "in millions" give, in a lower-case text."""
    return {_STATED_POWERS["".join(groups)] for groups in _STATED_SCALE.findall(text)}
