"""The check that the quotations of an output are in its sources."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from .._scoring import Check, Outcome, Unscorable
from ._catalogue import as_keys, factory, look_up
from ._facts import ungrounded
from ._text import (
    FOLDED,
    IDEOGRAPHS,
    Place,
    blank,
    blank_code,
    lazy,
    passages_in,
    source_texts,
    text_of,
)

# Each quotation is sought in the whole of the sources.
_MOST_COMPARISONS = 2 * 10**9

_WRAPPED_LINE = r"\n(?![^\S\n]*+\n)"
_IN_MARKS = lazy(
    r"“([^“”]++)”|„([^„“”]++)[“”]|«([^«»]++)»|»(?!\s)([^«»]++)«|‹([^‹›]++)›|「([^「」]++)」"
    r"|『([^『』]++)』"
    # A straight quote right after a digit is an inch mark.
    r'|"(?<![0-9]")([^"\n]*+)"'
    rf'|"(?<!\w")(?=\w)((?>(?:[^"\n]++|{_WRAPPED_LINE})+))(?<!\s)"(?!\w)'
    rf"|‘(?<!\w‘)((?>(?:[^‘’\n]|’(?=\w)|{_WRAPPED_LINE})+))’|‚([^‚‘\n]++)‘"
    r"|”(?<!\S”)(?=\w)([^“”\n]++)”"
)
_BLOCK = lazy(r"(?m)(?>(?:^ {0,3}>.*+\n?)+)")
# A line that ends in the middle of a word takes the next one with it.
_BLOCK_LINE = lazy(r"(?m)^[ >]++(?:[-*+] |\d\d?\. )?((?>(?:.*\w[-\u00ad]\r?\n)*).*+)")
_ATTRIBUTION_LINE = lazy(r"(?i)[*_(]{0,3}(?:[—–―~]|--|(?:source|from|quelle|fuente)[*_]{0,2}:)")
_ATTRIBUTION_AFTER = lazy(
    r"(?<=[.!?。*_])\s{1,3}(?:(?:[—–―]|--?) ?[*_\[]{0,2}[A-Z][^.!?\n]{0,80}"
    r"|\([^()\n]{1,80}\))\s{0,3}\Z"
)
_SIGNED_LINE = lazy(r"- [*_\[]{0,2}[A-Z][^.!?\n]{0,60}\s*\Z")
_ALERT = lazy(r"[ >]*+\[![A-Za-z]+\]")
_OMISSION = lazy(r"\.\.\.|…|\[[^\[\]]{0,80}\](?:\([^()\s]{0,300}\))?|【[^【】]{0,80}】")
_WORD = lazy(rf"[{IDEOGRAPHS}]|(?:[^\W_{IDEOGRAPHS}]|[\u0300-\u036f])+")
_HYPHEN = lazy(r"[-‐‑\u00ad](?<=[^\W\d_].)(?:[ \t\r]{0,3}\n[ \t>]{0,40}| )?(?=[^\W\d_])")


@factory
def quotes_grounded(key: str | Sequence[str]) -> Check:
    """Every quotation in the text is, word for word, under this context key or one of these.

    Args:
        key: A context key, a path such as `"order.total"`, or a list of them.

    Raises:
        RubricError: An argument is not valid.
    """
    keys = as_keys(key)

    def check(output: object, context: Mapping[str, Any]) -> bool | Outcome:
        values = [look_up(context, key) for key in keys]
        found = [
            (passage, places)
            for passage in passages_in(text_of(output))
            if (places := _quotations_in(passage.text))
        ]
        if not found:
            return True
        quotations = dict.fromkeys(
            p.text[start:end] for p, places in found for start, end in places
        )
        sources = _QuotedSources(source_texts(values))
        if len(quotations) * len(sources) > _MOST_COMPARISONS:
            raise Unscorable("there are too many quotations to look up in sources of this size")
        if not (missing := dict.fromkeys(each for each in quotations if each not in sources)):
            return True
        spans: list[Place] = []
        for passage, places in found:
            spans += passage.locate([(a, b) for a, b in places if passage.text[a:b] in missing])
        return ungrounded(list(missing), "quotation", keys, spans)

    return check


def _quotations_in(text: str) -> list[Place]:
    """Where the text between quotation marks and the lines of block quotes are, outside code."""
    text = blank_code(text)
    lines = (
        [line for block in _BLOCK.finditer(text) for line in _quoted_lines(block)]
        if ">" in text
        else []
    )
    marked = _IN_MARKS.finditer(blank(text, lines) if lines else text)
    return sorted([*lines, *(found.span(found.lastindex or 0) for found in marked)])


class _QuotedSources:
    """Texts in which to look up quotations, word for word."""

    def __init__(self, sources: list[str]) -> None:
        self._sources = sources
        self._words = "\0".join(map(_words, sources))

    def __len__(self) -> int:
        return len(self._words)

    def __contains__(self, quotation: str) -> bool:
        # A hyphen at the end of a line may be part of the word or not, so both are tried.
        return _is_in(quotation, self._words) or _is_in(
            _HYPHEN.sub("", quotation), self._joined_words
        )

    @cached_property
    def _joined_words(self) -> str:
        return "\0".join(_words(_HYPHEN.sub("", source)) for source in self._sources)


def _quoted_lines(block: re.Match[str]) -> Iterator[Place]:
    """The lines of a block quote, less attributions and lines with quotation marks of their own."""
    text = block.string
    if _ALERT.match(block[0]):
        return
    lines = list(_BLOCK_LINE.finditer(text, *block.span()))
    if (
        len(lines) > 1
        and _SIGNED_LINE.match(lines[-1][0].lstrip("> "))
        and "- " not in lines[0][0][:5]
    ):
        lines.pop()
    marked = (found.span() for found in _IN_MARKS.finditer(block[0]))
    unmarked = blank(block[0], marked)
    for line in lines:
        start, end = line.span(1)
        outside = unmarked[start - block.start() : end - block.start()]
        is_attribution = line is not lines[0] and _ATTRIBUTION_LINE.match(line[1])
        if not is_attribution and not _has_own_marks(line[1], outside):
            after = _ATTRIBUTION_AFTER.search(text, max(start, end - 100), end)
            yield start, after.start() if after else end


def _has_own_marks(line: str, outside: str) -> bool:
    """Whether the marks hold the quotation and the rest only introduces or attributes it."""
    if line == outside:
        return False
    first = next(index for index, char in enumerate(line) if char != outside[index])
    lead = line[:first].strip(" *_")
    return not lead or lead.endswith((":", ",")) or len(outside.split()) * 2 <= len(line.split())


def _words(text: str) -> str:
    return f" {' '.join(_WORD.findall(FOLDED.of(text).replace('ı', 'i')))} "


def _is_in(quotation: str, source: str) -> bool:
    """Whether its parts, around any omissions and [insertions], are in the source in order."""
    position = 0
    for part in map(_words, _OMISSION.split(quotation)):
        if not part.isspace():
            if (position := source.find(part, position)) < 0:
                return False
            position += len(part) - 1
    return True
