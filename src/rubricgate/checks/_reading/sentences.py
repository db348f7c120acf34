"""Splits Markdown prose into sentences, by English rules for abbreviations."""

import re
from bisect import bisect_right
from collections.abc import Iterator

from .markdown import TABLE_RULE, blank_code
from .unicode import Place, lazy

# A list item or a table row ends a sentence even without a full stop.
_BLOCK_BREAK = lazy(
    rf"(?m)\n(?:(?=[^\S\n]*+\n)|#{{1,6}} .*|{TABLE_RULE}|(?=[ \t]*+\|)"
    r"|[ \t>]*+(?:[-*+•]|\*{0,2}\d{1,3}[.)]\*{0,2})[ \t](?=[^\n])|(?<=\|\n)|(?<=\|\r\n))"
)
_FULL_STOPS = "。！？｡।॥؟۔։።။។"
_CLOSERS = "\"'”’»)\\]）」』*_"
_ENDING = lazy(
    rf"(?P<stop>[.!?…{_FULL_STOPS}](?>(?:[.!?…{_FULL_STOPS}]| \.(?![\w]))*))[{_CLOSERS}]*+"
    r"(?: ?\[\^?\d{1,3}\](?!\()){0,9}"
)
_NEXT_WORD = lazy(r"(\s*+)[\"'“‘«¿¡(\[*_`]{0,4}(\w{0,12})(\.?)")
_LAST_WORD = lazy(r"[\w.°]*+")
_ENCLOSED = lazy(
    r"(?=[\"“(\[«「（`'‘])"  # Quick to rule out elsewhere.
    r'(?:"(?<!\w")(?=\S)[^"\n]{1,600}+"|“[^“”]{1,600}+”|\([^()]{1,600}+\)|\[[^\[\]]{1,600}+\]'
    r"|«[^«»]{1,600}+»|「[^「」]{1,600}+」|（[^（）]{1,600}+）|`[^`\n]{1,200}+`"
    r"|['‘](?<!\w['‘])(?=\w)(?>(?:[^'‘’\n]|['’](?=\w)){1,300})['’])"
)
_NEXT_ITEM = lazy(r"\s(?:• ?)?(\d{1,3})(?:\.\)|[.)])\s")
_ITEM_NUMBER = lazy(r"(?<![^\s*])(\d{1,3})(?:\.\)|[.)])\**\s++\Z")
_LETTER = lazy(r"[^\W_]")


def _words(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


# These lead on to a name or an example, so they end no sentence.
_LEADING = _words("""
    mr mrs ms mx dr prof rev fr hon messrs mme mlle sra capt col gen lt sgt cpl maj adm cmdr gov
    sen rep pres supt mt vs v cf viz e.g i.e eg ie z.b d.h bzw p.s
""")
# These end a sentence only if a word that usually opens one follows.
_ABBREVIATIONS = _words("""
    st jr sr inc ltd co corp bros dept univ assn ave blvd rd ft approx est etc al ca esp incl
    excl misc jan feb apr jun jul aug sep sept oct nov dec mon tue tues thu thur thurs fri oz lb
    lbs tsp tbsp hr hrs govt calif fla ed eds
""")
_BEFORE_A_NUMBER = _words("""
    no nos nr n° fig figs eq vol ch chap sec art p pp para ref ext tel apt ste mar min max rs op
""")
_OPENERS = _words("""
    A An The This That These Those There Here I It He She We You They My Our Your His Her Its
    Their How What When Where Which Who Why Do Does Did Is Are Was Were Can Could Would Should
    Have Has Please But And So If In On At As For After Before However Then Also Thanks Thank
    Let Yes No Not Some Many Most All Each Both With While Although Because To Call See Try
""")


def sentence_spans(text: str) -> list[Place]:
    """The start and end of each sentence, without list markers or the white space around it.

    Fenced code and headings hold no sentences. A list item or a table row holds at least one.
    """
    text = blank_code(text)
    spans = []
    for offset, block in _blocks(text):
        for start, end in _split(block):
            sentence = block[start:end]
            if _LETTER.search(sentence):
                first = offset + end - len(sentence.lstrip())
                spans.append((first, first + len(sentence.strip())))
    return spans


def _blocks(text: str) -> Iterator[tuple[int, str]]:
    # Every break starts with a line break, which makes the search quick.
    text, position = f"\n{text}", 0
    for found in _BLOCK_BREAK.finditer(text):
        yield position - 1, text[position : found.start()]
        position = found.end()
        if marker := _ITEM_NUMBER.search(found[0]):
            for item in _inline_items(text, position, int(marker[1])):
                yield position - 1, text[position : item.start()]
                position = item.end()
    yield position - 1, text[position:]


def _inline_items(text: str, start: int, number: int) -> Iterator[re.Match[str]]:
    """The markers that count on from `number` in the rest of the line: "1) this 2) that"."""
    end = text.find("\n", start)
    for item in _NEXT_ITEM.finditer(text, start, len(text) if end < 0 else end):
        if int(item[1]) == number + 1:
            number += 1
            yield item


def _split(block: str) -> Iterator[Place]:
    start = 0
    enclosed: list[Place] | None = None
    end = len(block.rstrip())
    for ending in _ENDING.finditer(block):
        if ending.end() < end and _ends_sentence(ending, start):
            if enclosed is None:
                enclosed = [found.span() for found in _ENCLOSED.finditer(block)]
            if not _is_enclosed(ending, enclosed, start):
                yield start, ending.end()
                start = ending.end()
    yield start, len(block)


def _is_enclosed(ending: re.Match[str], enclosed: list[Place], sentence_start: int) -> bool:
    """Whether a stop is inside a quotation or brackets that the sentence goes on after."""
    index = bisect_right(enclosed, (ending.start(), 0)) - 1
    if index < 0 or enclosed[index][1] <= ending.end():
        return False
    # Brackets that open a sentence hold whole sentences of their own.
    opening = enclosed[index][0]
    return not (ending.string[opening] in "([（" and opening <= sentence_start + 2)


def _ends_sentence(ending: re.Match[str], sentence_start: int) -> bool:
    block, stop = ending.string, ending["stop"]
    following = _NEXT_WORD.match(block, ending.end())
    gap, word, dot = following.groups() if following else ("", "", "")
    is_closed = ending.end() > ending.end("stop")
    if stop[-1] in _FULL_STOPS:
        return not (is_closed and word.startswith(("と", "って")))
    if not gap:
        return stop[-1] in "!?" and word[:1] > "\u2e80"
    if word[:1].islower() and (is_closed or stop != ".") and "\n" not in gap:
        return stop[-1] in "!?" and not is_closed and _is_lower_case(block, sentence_start)
    if stop.replace(" ", "") in ("...", "…"):
        is_a_pause = word == "I" or block[ending.start() - 1] in " [("
        return word[:1].isupper() and (ending[0][-2:] in ('."', ".”", '…"', "…”") or not is_a_pause)
    if stop != ".":
        return True
    backwards = _LAST_WORD.match(block[max(ending.start() - 12, 0) : ending.start()][::-1])
    last = backwards[0][::-1] if backwards else ""
    if last.isdigit() and len(last) < 4 and ending.start() - len(last) <= sentence_start + 1:
        return False  # The number of an item.
    return _may_end_with(last, word, is_initial=len(word) == 1 and bool(dot))


def _is_lower_case(block: str, sentence_start: int) -> bool:
    """Whether the writer uses no capitals, unlike one who wrote "Yahoo! is a company"."""
    return block[sentence_start : sentence_start + 3].lstrip()[:1].islower()


def _may_end_with(last: str, following: str, *, is_initial: bool) -> bool:
    """Whether the full stop between two words ends a sentence."""
    name = last.lower()
    if name in _LEADING and last not in ("MS", "ms", "IE", "CF", "MT"):
        return False
    if name in _BEFORE_A_NUMBER and following[:1].isdigit():
        return False
    if len(name) > 2 and "." not in name and name not in _ABBREVIATIONS:
        return True
    parts = name.split(".")
    is_initials = all(part.isalpha() and len(part) < 3 for part in parts) and (
        len(parts) > 1 or (len(last) == 1 and last.isupper())
    )
    if name in ("a.m", "p.m", "etc"):
        # "At 5 p.m. Monday" and "at 5 p.m. EST" go on.
        goes_on = following.endswith(("day", "T")) and following != "Today"
        return following[:1].isupper() and not goes_on
    if is_initials or name in _ABBREVIATIONS:
        return following in _OPENERS and not is_initial
    return True
