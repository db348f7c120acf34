"""Finds what a model left for someone else to fill in."""

import re

from .._text import Place, blank_inline_code, lazy

_BLANKS = (
    r"name|date|address|company|email|phone|number|title|position|city|link|url|amount|product"
    r"|recipient|customer|client|location|time|signature|placeholder|details|here|id"
)
# These are placeholders only between square brackets.
_MORE_BLANKS = (
    r"manager|recruiter|employer|sender|organi[sz]ation|department|role|industry|university|school"
    r"|country|state|zip(?: code)?|postcode|year|month|deadline|price|topic|skill|reason|website"
    r"|information|percentage|duration|venue"
)
_FOREIGN_BLANKS = (
    r"nombre|apellidos?|fecha|empresa|direcci[oó]n|ciudad|tel[eé]fono|correo|cargo|destinatario"
    r"|nom|pr[eé]nom|adresse|entreprise|ville|poste|t[eé]l[eé]phone|vorname|nachname|datum|firma"
    r"|unternehmen|ort|nome|cognome|azienda|indirizzo|endereço|naam|имя|фамилия|дата|название"
)
_CJK_BLANKS = r"姓名|名字|名称|日期|地址|公司|名前|氏名|会社名|日付|이름|날짜"
_IN_BRACKETS = (
    r"(?:your|insert|enter|add|name of|votre|vos|ihre?|deine?|tu|su|seu|sua"
    r"|ваше?)[ _'][^\[\]\n]{1,60}"
    rf"|(?!redacted)(?:[a-z'/]{{1,20}},?[ _]){{0,3}}(?:{_BLANKS}|{_MORE_BLANKS})(?:[ _]#?\d)?"
    rf"|(?:{_FOREIGN_BLANKS})(?: [^\[\]\n]{{1,40}})?|\w{{0,6}}(?:{_CJK_BLANKS})|insert"
)
_PLACEHOLDER = lazy(
    rf"\[(?<![A-Za-z0-9_\]]\[)(?P<bracketed>(?i:{_IN_BRACKETS})|X{{2,6}}|X(?=\]%|\] (?:years"
    r"|days|months)))"
    r"\](?![(\[]|: ?http)"
    r"|(?:Dear|Hi|Hello|Mr\.|Ms\.|Mrs\.) \[[^\W\d][^\[\]\n]{1,40}\](?![(\[])"
    r"|\{\{ ?[A-Za-z_][\w. ]{0,40}\}\}|(?<![\w\\^}/])\$?\{[A-Za-z_][\w.]{2,40}\}"
    r"|<(?i:(?:your|insert|enter)[ _-][\w -]{1,40}"
    rf"|(?:[a-z]{{1,20}}[ _]){{1,3}}(?:{_BLANKS})|name|date|company|email|placeholder)>"
    r"|(?i:lorem ipsum)|\b(?P<marker>TODO|TBD|FIXME)\b|\bXX/XX\b|[$€£]X{1,6}\b"
    r"|\b(?:XX+(?:[.,]X+)? ?%|20XX\b|XX+ (?:years|months|days|hours)\b|XXX\)?[ -]XXX-XXXX\b)"
)
_CONTROL_BEFORE = lazy(
    r"(?i)\b(?:press|hit|click|tap|select|choose|pulsa|appuyez)\w{0,3}(?: on| the"
    r"| sur){0,2} [*_]{0,2}\Z"
)
_CONTROL_AFTER = lazy(r"(?i)[*_]{0,2} (?:key|button|tab|menu)\b")
_FILE_OR_NOUN = lazy(r"\.[a-z]{1,4}\b|/[a-z]|[ -](?i:lists?|apps?|comments?|items?|files?)\b")
_PATH_BEFORE = lazy(r"\w[/\\]\Z")
_SHOUTED_AFTER = lazy(r" [A-ZÁÉÍÓÚÑ]{2,}\b| A \d")
_SHOUTED_BEFORE = lazy(r"(?:¡|¿|\b[A-ZÁÉÍÓÚÑ]{2,} )\Z")


def placeholders_in(text: str) -> list[Place]:
    """Where the placeholders are, in a text in the plain form."""
    if text.isascii() and not _may_hold_one(text):
        return []
    found = _PLACEHOLDER.finditer(blank_inline_code(text))
    return [each.span() for each in found if not _is_prose(each)]


def _may_hold_one(text: str) -> bool:
    signs = ("[", "{", "<", "X", "TODO", "TBD")
    return any(map(text.__contains__, signs)) or "lorem" in text.lower()


def _is_prose(found: re.Match[str]) -> bool:
    text, (start, end) = found.string, found.span()
    before = text[max(start - 30, 0) : start]
    if found["bracketed"]:  # The name of a key or a button, unless it is a link to fill in.
        is_control = _CONTROL_BEFORE.search(before) or _CONTROL_AFTER.match(text, end)
        return bool(is_control) and not found[0].lower().endswith(("link]", "url]", "here]"))
    if found["marker"] and (_FILE_OR_NOUN.match(text, end) or _PATH_BEFORE.search(before)):
        return True
    # Among other capitals, "TODO" is the Spanish for "all".
    is_shouted = _SHOUTED_AFTER.match(text, end) or _SHOUTED_BEFORE.search(before)
    return found["marker"] == "TODO" and bool(is_shouted) and not text.startswith(":", end)
