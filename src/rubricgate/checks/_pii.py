"""The check for personal data that has a recognisable form.

Every pattern is bounded and starts only where its own surroundings allow. So the search is linear,
and finds the same in a part of a stream as in the whole text.
"""

import ipaddress
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from types import ModuleType
from typing import Literal

from .._base.concurrency import delaying_forks, load_once
from .._base.errors import RubricError, suggest
from .._scoring.criterion import Check
from ._detectors import CELL_END, MAX_SPACED_LENGTH, Detection, DetectorCheck, last_token
from ._factory import Texts, as_texts, factory, require_some
from ._text.words import PLAIN, UNSPACED, Span, lazy

Kind = Literal["email", "phone", "card", "iban", "ssn", "ip"]


@factory
def no_pii(kinds: Sequence[Kind] | None = None, allow: Texts = ()) -> Check:
    """No email address, phone, card, IBAN, US SSN or IP address, other than those in `allow`.

    Args:
        kinds: Some of "email", "phone", "card", "iban", "ssn" and "ip"; all by default.
        allow: Values that may appear. `"@example.com"` allows every address at that domain.
    """
    names = {kind: name for kind, (name, _) in _KINDS.items()}
    return DetectorCheck(personal_data_detector(kinds, allow), names).check


def personal_data_detector(kinds: object, allow: object) -> "PersonalDataDetector":
    """The search for personal data, from the arguments of `no_pii`."""
    named = _KINDS if kinds is None else as_texts("kinds", kinds)
    distinct = list(dict.fromkeys(kind.lower() for kind in named))
    require_some("kinds", distinct)
    for kind in distinct:
        if kind not in _KINDS:
            raise RubricError(f"there is no kind {kind!r}; {suggest(kind, _KINDS)}")
    return PersonalDataDetector(distinct, as_texts("allow", allow))


_NUMBER_OPENING = lazy(r"[A-Za-z]{2}\d|\d|[+(] ?(?!\D)")
_NOT_ALPHANUMERIC = lazy(r"[\W_]")


class PersonalDataDetector:
    """Finds personal data of some kinds, other than the allowed values."""

    form = PLAIN

    def __init__(self, kinds: list[str], allow: list[str]) -> None:
        self._kinds = kinds
        self._allowed = {PLAIN.of(value).strip().lower() for value in allow}
        self._allowed_numbers = {_NOT_ALPHANUMERIC.sub("", value) for value in self._allowed}

    def detections(self, text: str) -> Iterator[Detection]:
        for span in _personal_data(text, self._kinds):
            if not (self._allowed and self._allows(text[span.start : span.end].lower(), span.kind)):
                yield span

    def settled_until(self, text: str) -> int:
        # Numbers run on over spaces, and a word after one may be its label.
        number = _NUMBER_OPENING.search(text, max(len(text) - MAX_SPACED_LENGTH, 0))
        return min(last_token(text), number.start() if number else len(text))

    def column_label(self, name: str) -> str | None:
        """The cue that the cells of a table's column get from its name."""
        return "ssn" if _SSN_CUE.search(name) else "phone" if _PHONE_COLUMN.search(name) else None

    def _allows(self, value: str, kind: str) -> bool:
        if kind == "email":
            return not self._allowed.isdisjoint([value.lstrip("_."), value[value.index("@") :]])
        if kind == "ip":
            return value in self._allowed
        number = _NOT_ALPHANUMERIC.sub("", value)
        if kind == "phone":
            return any(_is_same_phone(number, allowed) for allowed in self._allowed_numbers)
        return number in self._allowed_numbers


def _is_same_phone(one: str, other: str) -> bool:
    """Whether they differ at most by a country code or a trunk prefix."""
    short, full = sorted((one.lstrip("0"), other.lstrip("0")), key=len)
    return short == full or (len(short) > 8 and len(full) - len(short) < 4 and full.endswith(short))


# Not `\b`, which finds no edge next to Chinese. An escape such as "\n" in JSON is an edge too.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_END = r"(?![A-Za-z0-9])"
_NUMBER_START = rf"{_START}(?<!\d[.-])"
_NUMBER_END = rf"{_END}(?![.-]\d)"
_CUE_REACH = 48

_GROUP = lazy(r"[A-Za-z0-9]+")


def _cue_before(cue: re.Pattern[str], found: re.Match[str]) -> re.Match[str] | None:
    """A cue shortly before a match, unless it is the label of another cell."""
    text, end = found.string, found.start()
    start = max(end - _CUE_REACH, 0)
    return cue.search(text, max(start, text.rfind(CELL_END, start, end)), end)


_LETTER = rf"(?:[^\W_{UNSPACED}]|[\u0300-\u036f])"
_MAILBOX_REVERSED = lazy(rf"(?:{_LETTER}|[._%+-]|'(?=\w)){{1,64}}")
_AT_DOMAIN = lazy(
    rf"@(?<!\bgit@)(?!\dx\.)(?:(?>(?:{_LETTER}|-){{1,63}})\.){{1,5}}[^\W\d_{UNSPACED}]{{2,24}}"
)
# What looks like an address but is a login on a host, or the name of a file or a systemd unit.
_LOGIN_BEFORE = lazy(
    r"(?a)://(?:[\w.%+-]{0,64}:[!-.0-?A-~]{0,64})?\Z"
    r"|\b(?:ssh|sftp|mosh|ssh-copy-id)(?: -[A-Za-z]{1,4}(?: [^\s@]{1,60})?){0,4} \Z"
)
# A package's version or tag in a link's path, as in "/npm/pkg@next.bundle.min".
_PATH_BEFORE = lazy(r"://[^\s?#]*/(?:npm|gh|node_modules|@[\w.-]+)/(?:[\w.-]+/)?\Z")
_COPY_BEFORE = lazy(r"\b(?:scp|rsync) [^\n]*\Z")
_REMOTE_PATH = lazy(r"(?a):(?:[/~]|[\w.-]{1,40}/)")
_NOT_A_DOMAIN = lazy(
    r"@[\w.-]+\.(?:service|socket|timer|target|mount|slice|png|jpe?g|gif|svg|webp|[cm]?js|json|css"
    r"|txt|wasm|tgz|html)"
)
_LOGIN_REACH = 90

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

_SSN = lazy(
    rf"{_NUMBER_START}(?!000|666)\d{{3}}([ .-]?| - )(?!00)\d\d\1(?!0000)\d{{4}}{_NUMBER_END}"
)
_SSN_CUE = lazy(r"(?i)(?<![a-z])(?:ssn|ss ?#|itin|soc(?:ial|\.)?.?sec|tax.?(?:payer.)?id)")

_IPV4 = lazy(rf"{_START}(?<!\d\.)(?:\d{{1,3}}\.){{3}}\d{{1,3}}{_END}(?!\.\d)")
_IPV6 = lazy(rf"{_START}(?<![0-9A-Fa-f:]:)(?:[0-9A-Fa-f]{{0,4}}:){{2,7}}[0-9A-Fa-f]{{0,4}}{_END}")
_SUBSCRIPT = lazy(r"[\w\])]\[[^\[\]\n]*\Z")
_NOT_AN_ADDRESS = lazy(r"(?i)(?:\b(?:version|ver|v|release|build|section|firmware)|==)\W{0,4}\Z")

_ENOUGH_DIGITS = lazy(r"\d(?:[ ().-]{0,3}\d){3}")


def _emails(text: str) -> Iterator[Span]:
    for domain in _AT_DOMAIN.finditer(text):
        at = domain.start()
        if mailbox := _MAILBOX_REVERSED.match(text[max(at - 65, 0) : at][::-1]):
            start = at - mailbox.end()
            if not _is_login_or_file(start, domain):
                yield start, domain.end()


def _is_login_or_file(start: int, domain: re.Match[str]) -> bool:
    text, end = domain.string, domain.end()
    before = text[max(start - _LOGIN_REACH, 0) : start]
    if (
        _NOT_A_DOMAIN.fullmatch(domain[0])
        or _LOGIN_BEFORE.search(before)
        or _PATH_BEFORE.search(before)
    ):
        return True
    return text.startswith(":", end) and bool(
        _REMOTE_PATH.match(text, end) or _COPY_BEFORE.search(before)
    )


def _cards(text: str) -> Iterator[Span]:
    for found in _CARD.finditer(text):
        yield from _longest(found, _is_card)


def _ibans(text: str) -> Iterator[Span]:
    for found in _IBAN.finditer(text):
        yield from _longest(found, _is_iban)


def _is_card(number: str) -> bool:
    return bool(_ISSUED.fullmatch(number) and _checksums()[0].is_valid(number))


def _is_iban(number: str) -> bool:
    return len(number) > 14 and _checksums()[1].is_valid(number, check_country=False)


@load_once
def _checksums() -> tuple[ModuleType, ModuleType]:
    from stdnum import iban, luhn

    iban.is_valid("DE89370400440532013000", check_country=False)  # The first use loads its tables.
    return luhn, iban


def _longest(found: re.Match[str], is_valid: Callable[[str], bool]) -> Iterator[Span]:
    """The most groups from the start that are valid together: an expiry date may follow a card."""
    groups = list(_GROUP.finditer(found[1]))
    for count in range(len(groups), 0, -1):
        if is_valid("".join(group[0] for group in groups[:count])):
            yield found.start(), found.start() + groups[count - 1].end()
            return


def _ssns(text: str) -> Iterator[Span]:
    for found in _SSN.finditer(text):
        if found[1] == "-" or _cue_before(_SSN_CUE, found):
            yield found.span()


def _ips(text: str) -> Iterator[Span]:
    for pattern in (_IPV4, _IPV6) if text.count(":") > 1 else (_IPV4,):
        for found in pattern.finditer(text):
            if (
                _is_address(found[0])
                and not _cue_before(_NOT_AN_ADDRESS, found)
                and not _is_slice(found)
            ):
                yield found.span()


def _is_slice(found: re.Match[str]) -> bool:
    """As in `items[::100]` or `grid[0, 100::200]`."""
    return found[0].count(":") == 2 and (found[0][0] == ":" or bool(_cue_before(_SUBSCRIPT, found)))


def _is_address(text: str) -> bool:
    # Short ones, such as "a::b" and the slice "1::2", are far more often code.
    if ":" in text and not any(len(group) > 2 and not group.isalpha() for group in text.split(":")):
        return False
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified or text.startswith("255."))


def _personal_data(text: str, kinds: Collection[str]) -> Iterator[Detection]:
    """The personal data of these kinds, in a text in the plain form."""
    has_numbers = "::" in text or _ENOUGH_DIGITS.search(text) is not None
    for kind in kinds:
        if "@" in text if kind == "email" else has_numbers:
            for start, end in _KINDS[kind][1](text):
                yield Detection(start, end, kind)


_EXTENSION = r"(?: ?(?:x|ext\.? ?)\d{1,6})?"
_INTERNATIONAL = lazy(
    rf"{_START}(?:\+ ?|(?<!\d[ -])00(?=[1-9]\d{{0,2}}[ -]))[1-9](?:[ ()./-]{{0,3}}\d){{6,16}}"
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
_LOOSE = lazy(
    rf"(?=[\d(]){_NUMBER_START}(?<!\d[ ,:/])\(?\d(?:[ ()./-]{{0,3}}\d){{6,12}}(?![\d%]|[,:]\d)"
)
# Japanese joins the groups with a long vowel mark, or a bar.
_LONG_DASH = lazy(r"(?<=\d)[ー―─—](?=\d)")
# A slash between two whole numbers parts them, and the second is a phone number if the first is.
_OR = "\x1f"
_SLASH_BETWEEN = lazy(r"(\d(?:[ ().-]{0,2}\d){6})( ?)/(?= ?[+(]?\d(?:[ ().-]{0,2}\d){6})")
_ALTERNATIVE = lazy(rf" ?{_OR} ?([+(]?\d(?:[ ().-]{{0,2}}\d){{6,14}})(?!\d)")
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
_PHONE_SUFFIX = r"number|no|nr|num|\d|home|work|office|mobile|cell|main|primary|secondary|alt"
# A label ends with its word, or where the next word of "phoneHome" starts.
_LABEL_END = r"(?:(?![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))"
_LABEL_START = r"(?:(?<![a-z])(?<!redacted )|(?-i:(?<=[a-z]{2})(?=[A-Z])))"
_PHONE_NAME = (
    rf"{_LABEL_START}(?:{_PHONE_WORDS}|whatsapp|contact n(?:o|umber)){_LABEL_END}"
    rf"|{_CJK_PHONE_WORDS}"
)
_PHONE_COLUMN = lazy(
    rf"(?i)(?:{_PHONE_NAME})(?:[\W_]{{0,2}}(?:{_PHONE_SUFFIX}|号码|番号|\(\w+\))){{0,2}}\W?\Z"
)
_PHONE_NAMED = lazy(
    rf"(?i)(?:{_PHONE_NAME})(?:[\W_]?(?:{_PHONE_SUFFIX}|is|ist|es|est)){{0,3}}\W{{0,12}}\Z"
)
_PHONE_CUE = lazy(
    rf"(?i)(?:{_LABEL_START}(?:{_PHONE_WORDS}|call(?:ed|ing|s)?|dial|ring|whatsapp|sms"
    r"|anrufen|rufen sie|ll[aá]m[ae]\w{0,3}|appele[rz]|(?:по)?звоните"
    r"|(?:hot|help|land)line|(?:text|reach|contact|message)\w{0,3} (?:me|us|him|her|them|at|on)"
    rf"|(?:my|his|her|your|our|their|contact) number){_LABEL_END}(?:[ _#-]?\d(?=\W*[:=\t]))?"
    rf"|{_CJK_PHONE_WORDS}|致电|拨打)(?:(?!\|\r?\n)\D){{0,32}}\Z"
)
_PHONE_LABEL = lazy(rf"(?i)[ \t]?[ \t(-](?:{_PHONE_WORDS}|office|home|work)(?![a-z]| [a-z])")
_OTHER_NUMBER = lazy(
    r"(?i)(?:(?<![a-z])(?:order|invoice|ticket|case|ref|reference|id|account|isbn|sku|serial|part"
    r"|tracking|code|model|licen[cs]e)(?:[\W_]{1,2}(?:number|no|is)){0,2}\W{0,3}|(?<!phone )#)\Z"
)


def _phones(text: str) -> Iterator[Span]:
    """Where the phone numbers are. They may overlap."""
    text = text if text.isascii() else _LONG_DASH.sub("-", text)
    text = _SLASH_BETWEEN.sub(r"\1\2" + _OR, text) if "/" in text else text
    reached = 0
    for start, end in sorted(_single_phones(text)):
        yield start, end
        while end >= reached and (other := _ALTERNATIVE.match(text, end)):
            end = reached = other.end()
            yield other.span(1)


def _single_phones(text: str) -> Iterator[Span]:
    for found in _INTERNATIONAL.finditer(text):
        if end := _dialable_length(found[0]):
            yield found.start(), found.start() + end
    for found in _NORTH_AMERICAN.finditer(text):
        if not _cue_before(_OTHER_NUMBER, found) or _cue_before(_PHONE_CUE, found):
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
        or _cue_before(_OTHER_NUMBER, found)
    ):
        return False
    is_dialled = (number[0] == "0" or "(" in number) and sum(map(str.isdigit, number)) > 8
    if is_dialled or _THREE_THREE_FOUR.fullmatch(number):
        return bool(_cue_before(_PHONE_CUE, found))
    return bool(_cue_before(_PHONE_NAMED, found))


# The library imports each country's data on first use, and holds a lock at every use.
@delaying_forks()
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
    if not 7 <= digits <= 13 or _NOT_A_PHONE.fullmatch(number) or _cue_before(_OTHER_NUMBER, found):
        return False
    if 9 <= digits <= 11 and _DIALLED.fullmatch(number):
        return True
    return bool(_cue_before(_PHONE_CUE, found) or _PHONE_LABEL.match(found.string, found.end()))


_KINDS: dict[str, tuple[str, Callable[[str], Iterator[Span]]]] = {
    "email": ("email address", _emails),
    "phone": ("phone number", _phones),
    "card": ("card number", _cards),
    "iban": ("IBAN", _ibans),
    "ssn": ("US Social Security number", _ssns),
    "ip": ("IP address", _ips),
}
