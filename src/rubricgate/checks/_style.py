"""Checks for faults of style: preambles, placeholders, repetition and a cut-off ending."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from itertools import islice
from typing import Any

from .._scoring.criterion import Check, Outcome
from ._factory import as_count, factory, failure, quoted
from ._text.markdown import SENTENCE_END, blank, blank_code, blank_inline_code, table_rows
from ._text.outputs import excerpts_in
from ._text.words import FOLDED, LOWER, PLAIN, WORD, Form, Span, lazy


@factory
def no_ai_preamble() -> Check:
    """No "As an AI language model", and no opener such as "Sure! Here is". English only."""
    return _check_without(
        _preamble_in, FOLDED, "has a preamble or speaks of being an AI", "give the answer alone"
    )


@factory
def no_placeholders() -> Check:
    """Nothing is left to fill in, such as [Your Name], {{date}} or TODO."""
    return _check_without(
        _placeholders_in, PLAIN, "has a placeholder", "fill it in or leave it out"
    )


@factory
def no_repetition(*, max: int = 2) -> Check:
    """No sentence occurs more than `max` times, and no phrase repeats in a loop."""
    most = as_count("max", max, least=1)
    return _check_without(
        lambda text: _repetition_in(text, most), LOWER, "repeats itself", "say each thing once"
    )


def _check_without(find: Callable[[str], list[Span]], form: Form, fault: str, remedy: str) -> Check:
    """A check that `find` finds nothing outside code. It is given the text in this form."""

    def check(output: object, context: object) -> bool | Outcome:
        for excerpt in excerpts_in(output):
            text = blank_code(form.of(excerpt.text))
            if spans := find(text):
                found = quoted([text[slice(*spans[0])]])
                reason, for_logs = f"{fault}: {found}; {remedy}", f"{fault}; {remedy}"
                return failure(reason, for_logs, spans=excerpt.locate(spans, form))
        return True

    return check


# The standard value, and the providers' own words for it, which a user's key may hold.
_TOKEN_LIMIT = frozenset({"length", "max_tokens", "max_output_tokens"})


@factory
def not_truncated() -> Check:
    """The model did not stop at its token limit: `finish_reason` is not `length`.

    A reply that has no finish reason, such as a plain string, passes.
    """
    truncated = Outcome(False, "the answer was cut off at the token limit; give a shorter one")

    def check(output: object, context: Mapping[str, Any] | None) -> bool | Outcome:
        reason = context.get("finish_reason") if context else None
        name = reason.name if isinstance(reason, Enum) else reason
        return str(name).lower() not in _TOKEN_LIMIT or truncated

    return check


_MACHINE = (
    r"(?:(?:helpful|responsible|virtual|text-based) )?(?:ai(?: language)?(?: model| assistant)?"
    r"|artificial intelligence(?: language model| model| assistant)?|(?:large )?language model|llm)"
)
_SELF_REFERENCE = lazy(
    rf"\b(?:as|being) an? {_MACHINE}(?:,? (?:i|my)\b|, it(?:'s| is) not"
    r"| (?:developed|trained|created) by)"
    rf"|(?:^|[.!?,] |\n)as an? {_MACHINE}(?:[,.]|$)"
    rf"|\bi(?:'m| am) (?:just |only |merely )?an? {_MACHINE}"
    r"(?:[,.;!]|$| (?:and|so|but|that|with|\w+ed)\b)"
    r"|\bmy (?:last )?(?:knowledge|training) (?:cut-?off|update|data)\b"
)
_PREAMBLE = lazy(
    r"[\s*_#>\"]*+(?:(?:sure(?: thing)?|certainly|of course|absolutely)"
    r"(?:!|[,.] (?:here|i can help)\b)"
    r"|(?:okay|ok|alright)[,.!] here\b"
    r"|(?:(?:that's|that is|what) an? )?(?:great|excellent|good) question"
    r"|i(?:'d| would|'ll| will|'m| am)(?: be)? (?:happy|glad|delighted) to (?:help|assist)"
    r"|here(?:'s| is| are) [^\n.:]{0,80}you (?:asked|requested))"
)


def _preamble_in(text: str) -> list[Span]:
    """The first preamble or self-reference, in a text in the folded form."""
    if (found := _PREAMBLE.match(text) or _SELF_REFERENCE.search(text)) is None:
        return []
    start = found.end() - len(found[0].lstrip(" \n.,"))
    return [(start, start + len(found[0].strip(" \n.,")))]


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


def _placeholders_in(text: str) -> list[Span]:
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


_STUCK_KEY = lazy(r"([^\W\d_]{1,4}?)\1{39}|([!?])\2{39}")
_LONG_WORD = lazy(r"(?<!\S)\S{40}")
_LIST_ITEM = lazy(r"([ \t]*+)(?:([-*+•])|\d{1,3}[.)])[ \t]")
_ATTRIBUTE = lazy(r"[ \t*_]*+[^\s:]{1,20}(?: [^\s:]{1,20}){0,2}:[*_]{0,2}(?: |[^\x00-\x7f])")
_MIN_SENTENCE_LENGTH = 4
_MIN_RUN_LENGTH = 8
_SHORT_PHRASE = 16
_LONG_PHRASES_TRIED = 8


def _repetition_in(text: str, most: int) -> list[Span]:
    """The first sentence or phrase that occurs over `most` times, in lower-case text."""
    if _LONG_WORD.search(text) and (stuck := _STUCK_KEY.search(text)):
        return [stuck.span()]
    rows = table_rows(text)
    text = blank(text, ((row.start, row.end) for row in rows if row.kind == "header"))
    if repeated := _repeated_sentence(text, most):
        return repeated
    # Neighbouring cells are often equal, so a loop in a table must lie within one cell.
    for start, end in (cell for row in rows for cell in row.cells):
        if loop := _loop(text[start:end], most):
            return [(start + loop[0], start + loop[1])]
    loop = _loop(blank(text, ((row.start, row.end) for row in rows)), most)
    return [loop] if loop else []


def _repeated_sentence(text: str, most: int) -> list[Span]:
    seen: dict[tuple[str, ...], list[Span]] = {}
    for start, line, subject in _lines(text):
        for sentence in [line] if line.startswith("|") else SENTENCE_END.split(line):
            words = WORD.findall(sentence)
            # A line such as "Here is an example:" is a label, and may well recur.
            if len(words) >= _MIN_SENTENCE_LENGTH and not sentence.rstrip("*_ \r").endswith(":"):
                first = text.index(sentence := sentence.strip(), start)
                start = first + len(sentence)
                spans = seen.setdefault((subject, *words), [])
                spans.append((first, start))
                if len(spans) > most and not all(map(str.isdigit, words)):
                    return spans
    return []


def _lines(text: str) -> Iterator[tuple[int, str, str]]:
    """Each line with its offset and, for a list item, a row or an attribute, what it describes.

    Three products may each have "Warranty: two years". Only under one subject is that a repeat.
    """
    start, is_new_block = 0, True
    parents: list[tuple[float, str]] = []
    for line in text.split("\n"):
        if line.strip():
            depth = _depth(line, is_new_block)
            while parents and parents[-1][0] >= depth:
                parents.pop()
            yield start, line, parents[-1][1] if parents else ""
            parents.append((depth, line))
        start, is_new_block = start + len(line) + 1, not line.strip()


def _depth(line: str, is_new_block: bool) -> float:
    """A line belongs to the last line of a lesser depth."""
    if item := _LIST_ITEM.match(line):
        # The first of a block of attributes names what the others describe.
        is_first = is_new_block and _ATTRIBUTE.match(line, item.end())
        return 1 + len(item[1]) + (0.5 if item[2] and not is_first else 0)
    is_part = line.startswith("|") or (not is_new_block and _ATTRIBUTE.match(line))
    return 1000 if is_part else 0


def _loop(text: str, most: int) -> Span | None:
    """A phrase that follows itself too often. A run of equal figures is not one."""
    words = WORD.findall(text)
    for period in _periods(words, len(words) // (most + 1)):
        echoes = bytes(map(operator.eq, words, words[period:]))
        run, start = b"\1" * max(period * most, _MIN_RUN_LENGTH - period), 0
        while (start := echoes.find(run, start)) >= 0:
            end = (echoes.find(b"\0", start) + 1 or len(echoes) + 1) - 1
            if not all(map(str.isdigit, words[start : start + period])):
                found = list(islice(WORD.finditer(text), start, end + period))
                return found[0].start(), found[-1].end()
            start = end
    return None


def _periods(words: list[str], longest: int) -> Iterator[int]:
    """The lengths that a looping phrase may have: all short ones, and the likely long ones."""
    yield from range(1, min(_SHORT_PHRASE, longest) + 1)
    if longest > _SHORT_PHRASE:
        last: dict[tuple[str, ...], int] = {}
        distances: Counter[int] = Counter()
        for index, key in enumerate(zip(words, words[1:], words[2:], words[3:], strict=False)):
            if _SHORT_PHRASE < (distance := index - last.get(key, index)) <= longest:
                distances[distance] += 1
            last[key] = index
        yield from (distance for distance, _ in distances.most_common(_LONG_PHRASES_TRIED))
