"""Finds personal data that has a recognisable form.

Every pattern is bounded and starts only where its own surroundings allow. So the search is linear,
and finds the same in a window of a stream as in the whole text.
"""

import ipaddress
import re
from collections.abc import Callable, Collection, Iterator

from .._reading import UNSPACED, lazy
from .._window import Span

Places = Iterator[tuple[int, int]]

# Not `\b`, which finds no edge next to Chinese. An escape such as "\n" in JSON is an edge too.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_END = r"(?![A-Za-z0-9])"
_NUMBER_START = rf"{_START}(?<!\d[.-])"
_NUMBER_END = rf"{_END}(?![.-]\d)"
_CUE_REACH = 48

_LETTER = rf"(?:[^\W_{UNSPACED}]|[\u0300-\u036f])"
_MAILBOX_REVERSED = lazy(rf"(?:{_LETTER}|[._%+-]|'(?=\w)){{1,64}}")
_AT_DOMAIN = lazy(
    rf"@(?<!\bgit@)(?!\dx\.)(?:(?>(?:{_LETTER}|-){{1,63}})\.){{1,5}}[^\W\d_{UNSPACED}]{{2,24}}"
)

_CARD = lazy(
    rf"{_START}(?<!\d\.)(?=(\d{{12,19}}{_END}"
    rf"|\d{{4}}(?:[ .-]{{1,3}}\d{{4,6}}){{2,3}}(?:[ .-]\d{{1,3}})?{_END}))"
)
_ISSUED = lazy(
    r"4\d{12}(?:\d{3}){0,2}"  # Visa
    r"|(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}"  # Mastercard
    r"|3[47]\d{13}"  # American Express
    r"|3(?:0[0-59]|[689]\d)\d{11,16}"  # Diners Club
    r"|35\d{14,17}|(?:2131|1800)\d{11}"  # JCB
    r"|(?:6\d{3}|8[12]\d\d|220[0-4])\d{12,15}"  # Discover, UnionPay, RuPay, Mir
    r"|(?:50\d\d|5[6-8]\d\d|6304|6390|67\d\d|0604)\d{8,15}"  # Maestro
)
_IBAN = lazy(rf"{_START}(?=([A-Za-z]{{2}}\d\d(?:[ -]?[A-Za-z0-9]){{11,30}}{_END}))")
_GROUP = lazy(r"[A-Za-z0-9]+")

_SSN = lazy(rf"{_NUMBER_START}(?!000|666)\d{{3}}([ .-]?)(?!00)\d\d\1(?!0000)\d{{4}}{_NUMBER_END}")
_SSN_CUE = lazy(r"(?i)(?<![a-z])(?:ssn|itin|social.security|tax.?(?:payer.)?id)")

_IPV4 = lazy(rf"{_START}(?<!\d\.)(?:\d{{1,3}}\.){{3}}\d{{1,3}}{_END}(?!\.\d)")
_IPV6 = lazy(rf"{_START}(?<![0-9A-Fa-f:]:)(?:[0-9A-Fa-f]{{0,4}}:){{2,7}}[0-9A-Fa-f]{{0,4}}{_END}")
_NOT_AN_ADDRESS = lazy(r"(?i)(?:\b(?:version|ver|v|release|build|section|firmware)|==)\W{0,4}\Z")

_EXTENSION = r"(?: ?(?:x|ext\.? ?)\d{1,6})?"
_INTERNATIONAL = lazy(
    rf"{_START}(?:\+ ?|(?<!\d[ -])00(?=[1-9]\d{{0,2}}[ -]))[1-9](?:[ ().-]{{0,3}}\d){{6,16}}"
)
_NORTH_AMERICAN = lazy(
    rf"{_NUMBER_START}(?:(?:00)?1[ .-]?)?(?:\(\d{{3}}\)[ -]?\d{{3}}[ .-]?|\d{{3}}[ .-]\d{{3}}[.-]"
    r"|(?<!\d )[2-9]\d\d [2-9]\d\d )"
    rf"\d{{4}}{_EXTENSION}{_NUMBER_END}"
)
_NATIONAL = lazy(
    rf"{_NUMBER_START}(?<!\d[ ,:/])(?<![$€£¥+)])(?=[\d(])"
    rf"(?P<number>(?:\(\d{{1,5}}\)[ -]?)?\d{{1,13}}+(?>(?:[ .-]\d{{2,8}}+){{0,5}}))"
    rf"{_EXTENSION}{_NUMBER_END}(?![,:/]\d|%)"
)
# A trunk prefix or an area code in brackets, then groups: few other numbers look like that.
_DIALLED = lazy(r"0[1-9]\d{0,3}(?:[ .-]\d{2,8})+|\(\d{2,5}\)[ -]?\d{3,5}(?:[ -]\d{2,5})+")
_NOT_A_PHONE = lazy(
    r"\d\d?([ .-])\d\d?\1(?:19|20)\d\d(?: \d+)?|(?:19|20)\d\d([ .-])\d\d\2\d\d(?: \d+)?"  # A date
    r"|(?:19|20)\d\d[ -](?:19|20)\d\d|\d+00-\d+00|\d{4,6}000"
    r"|\d+\.\d+|\d{1,3}(?:[ .]\d{3})*[ .]000"
    r"|\d{5}-\d{4}|\d{3}-\d\d-\d{4}|(?:\d{1,3}\.){3}\d{1,3}"
)
_PHONE_WORDS = r"(?:tele|cell)?phone(?:s|number)?|tel|mobile|cell|fax"
_PHONE_CUE = lazy(
    rf"(?i)(?:(?<![a-z])(?<!redacted )(?:{_PHONE_WORDS}|call(?:ed|ing|s)?|dial|ring|whatsapp|sms"
    r"|(?:hot|help|land)line|(?:text|reach|contact|message)\w{0,3} (?:me|us|him|her|them|at|on)"
    r"|(?:my|his|her|your|our|their|contact) number|t[eé]l[eé](?:fono?|phone))(?![a-z])"
    r"|电话|電話|手机|手機|携帯|致电|拨打|전화)\D{0,32}\Z"
)
_PHONE_LABEL = lazy(rf"(?i) ?[ (-](?:{_PHONE_WORDS}|office|home|work)(?![a-z]| [a-z])")
_OTHER_NUMBER = lazy(
    r"(?i)(?:(?<![a-z])(?:order|invoice|ticket|case|ref|reference|id|account|isbn|sku|serial|part"
    r"|tracking|code|model|licen[cs]e)(?:[\W_]{1,2}(?:number|no|is)){0,2}\W{0,3}|(?<!phone )#)\Z"
)
_ENOUGH_DIGITS = lazy(r"\d(?:[ ().-]{0,3}\d){3}")


def _emails(text: str) -> Places:
    for domain in _AT_DOMAIN.finditer(text):
        at = domain.start()
        if mailbox := _MAILBOX_REVERSED.match(text[max(at - 65, 0) : at][::-1]):
            yield at - mailbox.end(), domain.end()


def _cards(text: str) -> Places:
    for found in _CARD.finditer(text):
        from stdnum import luhn

        yield from _longest(found, lambda n: bool(_ISSUED.fullmatch(n)) and luhn.is_valid(n))


def _ibans(text: str) -> Places:
    for found in _IBAN.finditer(text):
        from stdnum import iban

        yield from _longest(found, lambda n: len(n) > 14 and iban.is_valid(n, check_country=False))


def _longest(found: re.Match[str], is_valid: Callable[[str], bool]) -> Places:
    """The most groups from the start that are valid together: an expiry date may follow a card."""
    groups = list(_GROUP.finditer(found[1]))
    for count in range(len(groups), 0, -1):
        if is_valid("".join(group[0] for group in groups[:count])):
            yield found.start(), found.start() + groups[count - 1].end()
            return


def _ssns(text: str) -> Places:
    for found in _SSN.finditer(text):
        if found[1] == "-" or _before(_SSN_CUE, found):
            yield found.span()


def _ips(text: str) -> Places:
    for pattern in (_IPV4, _IPV6) if text.count(":") > 1 else (_IPV4,):
        for found in pattern.finditer(text):
            if _is_address(found[0]) and not _before(_NOT_AN_ADDRESS, found):
                yield found.span()


def _is_address(text: str) -> bool:
    # Short ones, such as "a::b" and the slice "1::2", are far more often code.
    if ":" in text and not any(len(group) > 2 and not group.isalpha() for group in text.split(":")):
        return False
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified or text.startswith("255."))


def _phones(text: str) -> Places:
    for found in _INTERNATIONAL.finditer(text):
        if end := _dialable_length(found[0]):
            yield found.start(), found.start() + end
    for found in _NORTH_AMERICAN.finditer(text):
        if not _before(_OTHER_NUMBER, found) or _before(_PHONE_CUE, found):
            yield found.span()
    for found in _NATIONAL.finditer(text):
        if len(found["number"]) > 6 and _is_national(found):
            yield found.span()


def _dialable_length(number: str) -> int:
    """How much of it, in whole groups, has a length that its country's numbers have."""
    import phonenumbers

    for group in reversed(list(_GROUP.finditer(number))):
        digits = "".join(_GROUP.findall(number[: group.end()])).removeprefix("00")
        if len(digits) > 7 and phonenumbers.is_possible_number_string(f"+{digits}", "ZZ"):
            return group.end()
    return 0


def _is_national(found: re.Match[str]) -> bool:
    """Without a country code, digits are a phone number only by their layout or the words near."""
    number = found["number"]
    digits = sum(map(str.isdigit, number))
    if not 7 <= digits <= 13 or _NOT_A_PHONE.fullmatch(number) or _before(_OTHER_NUMBER, found):
        return False
    if 9 <= digits <= 11 and _DIALLED.fullmatch(number):
        return True
    return bool(_before(_PHONE_CUE, found) or _PHONE_LABEL.match(found.string, found.end()))


def _before(cue: re.Pattern[str], found: re.Match[str]) -> re.Match[str] | None:
    return cue.search(found.string, max(found.start() - _CUE_REACH, 0), found.start())


KINDS: dict[str, tuple[str, Callable[[str], Places]]] = {
    "email": ("email address", _emails),
    "phone": ("phone number", _phones),
    "card": ("card number", _cards),
    "iban": ("IBAN", _ibans),
    "ssn": ("US Social Security number", _ssns),
    "ip": ("IP address", _ips),
}


def personal_data(text: str, kinds: Collection[str]) -> Iterator[Span]:
    has_numbers = "::" in text or _ENOUGH_DIGITS.search(text) is not None
    for kind in kinds:
        if "@" in text if kind == "email" else has_numbers:
            for start, end in KINDS[kind][1](text):
                yield Span(start, end, kind)
