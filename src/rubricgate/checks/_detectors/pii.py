"""Finds personal data that has a recognisable form.

Every pattern is bounded and starts only where its own surroundings allow. So the search is linear,
and finds the same in a window of a stream as in the whole text.
"""

import ipaddress
import re
from collections.abc import Callable, Collection, Iterator
from types import ModuleType

from ..._base import load_once
from .._text import UNSPACED, lazy
from .edges import END, GROUP, NUMBER_END, NUMBER_START, START, Places, cue_before
from .phones import PHONE_COLUMN, phones
from .search import Span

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
_COPY_BEFORE = lazy(r"\b(?:scp|rsync) [^\n]*\Z")
_REMOTE_PATH = lazy(r"(?a):(?:[/~]|[\w.-]{1,40}/)")
_NOT_A_DOMAIN = lazy(
    r"@[\w-]+\.(?:service|socket|timer|target|mount|slice|png|jpe?g|gif|svg|webp|js|json|css|txt)"
)
_LOGIN_REACH = 90

_CARD = lazy(
    rf"{START}(?<!\d\.)(?=(\d{{12,19}}{END}"
    rf"|\d{{4}}(?:[ .-]{{1,3}}\d{{4,6}}){{2,3}}(?:[ .-]\d{{1,3}})?{END}))"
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
_IBAN = lazy(rf"{START}(?=([A-Za-z]{{2}}\d\d(?:[ -]?[A-Za-z0-9]){{11,30}}{END}))")

_SSN = lazy(rf"{NUMBER_START}(?!000|666)\d{{3}}([ .-]?| - )(?!00)\d\d\1(?!0000)\d{{4}}{NUMBER_END}")
_SSN_CUE = lazy(r"(?i)(?<![a-z])(?:ssn|ss ?#|itin|soc(?:ial|\.)?.?sec|tax.?(?:payer.)?id)")

_IPV4 = lazy(rf"{START}(?<!\d\.)(?:\d{{1,3}}\.){{3}}\d{{1,3}}{END}(?!\.\d)")
_IPV6 = lazy(rf"{START}(?<![0-9A-Fa-f:]:)(?:[0-9A-Fa-f]{{0,4}}:){{2,7}}[0-9A-Fa-f]{{0,4}}{END}")
_SUBSCRIPT = lazy(r"[\w\])]\[[^\[\]\n]*\Z")
_NOT_AN_ADDRESS = lazy(r"(?i)(?:\b(?:version|ver|v|release|build|section|firmware)|==)\W{0,4}\Z")

_ENOUGH_DIGITS = lazy(r"\d(?:[ ().-]{0,3}\d){3}")


def _emails(text: str) -> Places:
    for domain in _AT_DOMAIN.finditer(text):
        at = domain.start()
        if mailbox := _MAILBOX_REVERSED.match(text[max(at - 65, 0) : at][::-1]):
            start = at - mailbox.end()
            if not _is_login_or_file(start, domain):
                yield start, domain.end()


def _is_login_or_file(start: int, domain: re.Match[str]) -> bool:
    text, end = domain.string, domain.end()
    before = text[max(start - _LOGIN_REACH, 0) : start]
    if _NOT_A_DOMAIN.fullmatch(domain[0]) or _LOGIN_BEFORE.search(before):
        return True
    return text.startswith(":", end) and bool(
        _REMOTE_PATH.match(text, end) or _COPY_BEFORE.search(before)
    )


def _cards(text: str) -> Places:
    for found in _CARD.finditer(text):
        yield from _longest(found, _is_card)


def _ibans(text: str) -> Places:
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


def _longest(found: re.Match[str], is_valid: Callable[[str], bool]) -> Places:
    """The most groups from the start that are valid together: an expiry date may follow a card."""
    groups = list(GROUP.finditer(found[1]))
    for count in range(len(groups), 0, -1):
        if is_valid("".join(group[0] for group in groups[:count])):
            yield found.start(), found.start() + groups[count - 1].end()
            return


def _ssns(text: str) -> Places:
    for found in _SSN.finditer(text):
        if found[1] == "-" or cue_before(_SSN_CUE, found):
            yield found.span()


def _ips(text: str) -> Places:
    for pattern in (_IPV4, _IPV6) if text.count(":") > 1 else (_IPV4,):
        for found in pattern.finditer(text):
            if (
                _is_address(found[0])
                and not cue_before(_NOT_AN_ADDRESS, found)
                and not _is_slice(found)
            ):
                yield found.span()


def _is_slice(found: re.Match[str]) -> bool:
    """As in `items[::100]` or `grid[0, 100::200]`."""
    return found[0].count(":") == 2 and (found[0][0] == ":" or bool(cue_before(_SUBSCRIPT, found)))


def _is_address(text: str) -> bool:
    # Short ones, such as "a::b" and the slice "1::2", are far more often code.
    if ":" in text and not any(len(group) > 2 and not group.isalpha() for group in text.split(":")):
        return False
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified or text.startswith("255."))


KINDS: dict[str, tuple[str, Callable[[str], Places]]] = {
    "email": ("email address", _emails),
    "phone": ("phone number", phones),
    "card": ("card number", _cards),
    "iban": ("IBAN", _ibans),
    "ssn": ("US Social Security number", _ssns),
    "ip": ("IP address", _ips),
}


def column_label(name: str) -> str | None:
    """The cue that the cells of a table's column get from its name."""
    return "ssn" if _SSN_CUE.search(name) else "phone" if PHONE_COLUMN.search(name) else None


def personal_data(text: str, kinds: Collection[str]) -> Iterator[Span]:
    """The personal data of these kinds, in a text in the plain form."""
    has_numbers = "::" in text or _ENOUGH_DIGITS.search(text) is not None
    for kind in kinds:
        if "@" in text if kind == "email" else has_numbers:
            for start, end in KINDS[kind][1](text):
                yield Span(start, end, kind)
