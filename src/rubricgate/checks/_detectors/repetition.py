"""Finds a sentence that recurs, or a phrase that goes round in a loop."""

import operator
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from .._text import IDEOGRAPHS, Place, blank, lazy, table_rows

_WORD = lazy(
    rf"[{IDEOGRAPHS}]|[^\W_{IDEOGRAPHS}](?>(?:[^\W_{IDEOGRAPHS}]|[\u0300-\u036f\u0900-\u0963])*)"
)
_SENTENCE_END = lazy(r"[.!?]\s|[。।؟]|[!?](?=[^\x00-\x7f])")
_STUCK_KEY = lazy(r"([^\W\d_]{1,4}?)\1{39}|([!?])\2{39}")
_LONG_WORD = lazy(r"(?<!\S)\S{40}")
_LIST_ITEM = lazy(r"([ \t]*+)(?:([-*+•])|\d{1,3}[.)])[ \t]")
_ATTRIBUTE = lazy(r"[ \t*_]*+[^\s:]{1,20}(?: [^\s:]{1,20}){0,2}:[*_]{0,2}(?: |[^\x00-\x7f])")
_SHORTEST_SENTENCE = 4
_SHORTEST_RUN = 8
_SHORT_PHRASE = 16
_LONG_PHRASES_TRIED = 8


def repetition_in(text: str, most: int) -> list[Place]:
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


def _repeated_sentence(text: str, most: int) -> list[Place]:
    seen: dict[tuple[str, ...], list[Place]] = {}
    for start, line, subject in _lines(text):
        for sentence in [line] if line.startswith("|") else _SENTENCE_END.split(line):
            words = _WORD.findall(sentence)
            # A line such as "Here is an example:" is a label, and may well recur.
            if len(words) >= _SHORTEST_SENTENCE and not sentence.rstrip("*_ \r").endswith(":"):
                first = text.index(sentence := sentence.strip(), start)
                start = first + len(sentence)
                places = seen.setdefault((subject, *words), [])
                places.append((first, start))
                if len(places) > most and not all(map(str.isdigit, words)):
                    return places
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


def _loop(text: str, most: int) -> Place | None:
    """A phrase that follows itself too often. A run of equal figures is not one."""
    words = _WORD.findall(text)
    for period in _periods(words, len(words) // (most + 1)):
        echoes = bytes(map(operator.eq, words, words[period:]))
        run, start = b"\1" * max(period * most, _SHORTEST_RUN - period), 0
        while (start := echoes.find(run, start)) >= 0:
            end = (echoes.find(b"\0", start) + 1 or len(echoes) + 1) - 1
            if not all(map(str.isdigit, words[start : start + period])):
                found = list(islice(_WORD.finditer(text), start, end + period))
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
