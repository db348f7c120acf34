"""Finds phone numbers, by their country code, their layout or the words near them."""

import re

from ..._base import delaying_forks
from .._text import lazy
from .edges import GROUP, NUMBER_END, NUMBER_START, START, Places, cue_before

_EXTENSION = r"(?: ?(?:x|ext\.? ?)\d{1,6})?"
_INTERNATIONAL = lazy(
    rf"{START}(?:\+ ?|(?<!\d[ -])00(?=[1-9]\d{{0,2}}[ -]))[1-9](?:[ ().-]{{0,3}}\d){{6,16}}"
)
_NORTH_AMERICAN = lazy(
    rf"{NUMBER_START}(?:(?:00)?1[ .-]?)?(?:\(\d{{3}}\)[ -]?\d{{3}}[ .-]?|\d{{3}}[ .-]\d{{3}}[.-]"
    r"|(?<!\d )[2-9]\d\d [2-9]\d\d )"
    rf"\d{{4}}{_EXTENSION}{NUMBER_END}"
)
_NATIONAL = lazy(
    rf"{NUMBER_START}(?<!\d[ ,:/])(?<![$€£¥+)])(?=[\d(])"
    rf"(?P<number>(?:\(\d{{1,5}}\)[ -]?)?\d{{1,13}}+(?>(?:[ .-]\d{{2,8}}+){{0,5}}))"
    rf"{_EXTENSION}{NUMBER_END}(?![,:/]\d|%)"
)
# A trunk prefix or an area code in brackets, then groups: few other numbers look like that.
_DIALLED = lazy(r"0[1-9]\d{0,3}(?:[ .-]\d{2,8})+|\(\d{2,5}\)[ -]?\d{3,5}(?:[ -]\d{2,5})+")
_NOT_A_PHONE = lazy(
    r"\d\d?([ .-])\d\d?\1(?:19|20)\d\d(?: \d+)?|(?:19|20)\d\d([ .-])\d\d\2\d\d(?: \d+)?"  # A date
    r"|(?:19|20)\d\d[ -](?:19|20)\d\d|\d+00-\d+00|\d{4,6}000"
    r"|\d+\.\d+|\d{1,3}(?:[ .]\d{3})*[ .]000"
    r"|\d{5}-\d{4}|\d{3}-\d\d-\d{4}|(?:\d{1,3}\.){3}\d{1,3}"
)
_LOOSE = lazy(
    rf"(?=[\d(]){NUMBER_START}(?<!\d[ ,:/])\(?\d(?:[ ()./-]{{0,3}}\d){{6,12}}(?![\d%]|[,:]\d)"
)
_LOOSE_JOINT = lazy(r"[/(]| -")
_THREE_THREE_FOUR = lazy(r"\d{3}[ /-]{1,3}\d{3}[ /-]{1,3}\d{4}")
_DATE_OR_RANGE = lazy(
    r"(?<!\d)(?:\d\d?([./-])\d\d?\1(?:19|20)?\d\d|(?:19|20)\d\d([./-])\d\d\2\d\d)(?![\d./-])"
    r"|\A(?:\d+00 ?[/-] ?\d+00|(?:19|20)\d\d ?[/-] ?(?:19|20)\d\d)\Z|\d\.\d\d ?[/-]|\A\d+ \(\d+\Z"
)
_PHONE_WORDS = (
    r"(?:tele|cell)?phone(?:s|number)?|tel|mobile?|cell|fax|t[eé]l(?:[eé]phone)?|tlf|ph(?=[.:])"
    r"|tel[eé]fo{1,2}n(?:[oeu]|numm?er|numarası)?|(?:handy|ruf|mobil|fax)nummer|handy(?=:)|m[oó]vil"
    r"|celular|cellulare|portable(?= ?:)|телефон\w{0,2}|тел(?![а-я])|моб(?:ильный)?(?![а-я])"
    r"|هاتف|फ़?ोन"
)
_CJK_PHONE_WORDS = r"电话|電話|手机|手機|携帯|전화|휴대폰|연락처"
_PHONE_NAME = (
    rf"(?<![a-z])(?<!redacted )(?:{_PHONE_WORDS}|whatsapp|contact n(?:o|umber))(?![a-z])"
    rf"|{_CJK_PHONE_WORDS}"
)
PHONE_COLUMN = lazy(
    rf"(?i)(?:{_PHONE_NAME})(?:[\W_]{{0,2}}(?:number|no|nr|num|号码|番号|\d|\(\w+\)))?\W?\Z"
)
_PHONE_NAMED = lazy(
    rf"(?i)(?:{_PHONE_NAME})(?:[\W_](?:number|no|is|ist|es|est)){{0,2}}\W{{0,12}}\Z"
)
_PHONE_CUE = lazy(
    rf"(?i)(?:(?<![a-z])(?<!redacted )(?:{_PHONE_WORDS}|call(?:ed|ing|s)?|dial|ring|whatsapp|sms"
    r"|anrufen|rufen sie|ll[aá]m[ae]\w{0,3}|appele[rz]|(?:по)?звоните"
    r"|(?:hot|help|land)line|(?:text|reach|contact|message)\w{0,3} (?:me|us|him|her|them|at|on)"
    r"|(?:my|his|her|your|our|their|contact) number)(?![a-z])"
    rf"|{_CJK_PHONE_WORDS}|致电|拨打)(?:(?!\|\r?\n)\D){{0,32}}\Z"
)
_PHONE_LABEL = lazy(rf"(?i) ?[ (-](?:{_PHONE_WORDS}|office|home|work)(?![a-z]| [a-z])")
_OTHER_NUMBER = lazy(
    r"(?i)(?:(?<![a-z])(?:order|invoice|ticket|case|ref|reference|id|account|isbn|sku|serial|part"
    r"|tracking|code|model|licen[cs]e)(?:[\W_]{1,2}(?:number|no|is)){0,2}\W{0,3}|(?<!phone )#)\Z"
)


def phones(text: str) -> Places:
    """Where the phone numbers are. Places may overlap."""
    for found in _INTERNATIONAL.finditer(text):
        if end := _dialable_length(found[0]):
            yield found.start(), found.start() + end
    for found in _NORTH_AMERICAN.finditer(text):
        if not cue_before(_OTHER_NUMBER, found) or cue_before(_PHONE_CUE, found):
            yield found.span()
    for found in _NATIONAL.finditer(text):
        if len(found["number"]) > 6 and _is_national(found):
            yield found.span()
    for found in _LOOSE.finditer(text) if "/" in text or "(" in text or " -" in text else ():
        if _is_loosely_written(found):
            yield found.span()


def _is_loosely_written(found: re.Match[str]) -> bool:
    """As in "030/23125123" and "(212) 555 - 0142". Sums and dates look alike, so it needs a cue."""
    number = found[0]
    if (
        not _LOOSE_JOINT.search(number)
        or _DATE_OR_RANGE.search(number)
        or cue_before(_OTHER_NUMBER, found)
    ):
        return False
    is_dialled = (number[0] == "0" or "(" in number) and sum(map(str.isdigit, number)) > 8
    if is_dialled or _THREE_THREE_FOUR.fullmatch(number):
        return bool(cue_before(_PHONE_CUE, found))
    return bool(cue_before(_PHONE_NAMED, found))


# The library imports each country's data on first use, and holds a lock at every use.
@delaying_forks()
def _dialable_length(number: str) -> int:
    """How much of it, in whole groups, has a length that its country's numbers have."""
    import phonenumbers

    for group in reversed(list(GROUP.finditer(number))):
        digits = "".join(GROUP.findall(number[: group.end()])).removeprefix("00")
        if len(digits) > 7 and phonenumbers.is_possible_number_string(f"+{digits}", "ZZ"):
            return group.end()
    return 0


def _is_national(found: re.Match[str]) -> bool:
    """Without a country code, digits are a phone number only by their layout or the words near."""
    number = found["number"]
    digits = sum(map(str.isdigit, number))
    if not 7 <= digits <= 13 or _NOT_A_PHONE.fullmatch(number) or cue_before(_OTHER_NUMBER, found):
        return False
    if 9 <= digits <= 11 and _DIALLED.fullmatch(number):
        return True
    return bool(cue_before(_PHONE_CUE, found) or _PHONE_LABEL.match(found.string, found.end()))
