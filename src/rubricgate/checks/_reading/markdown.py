"""Reads Markdown. A `blank_` function puts spaces in place of a part, so offsets stay true."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .unicode import Place, lazy

TABLE_RULE = r"(?=[^\n|]*+\|)(?=[^\n-]*+-)[ \t|:-]++\r?$"
"""The line under a table's header, from the start of that line."""

_FENCED = lazy(r"(?ms)^[ \t]*+(`{3,}+(?![^\n`]*+`)|~{3,}+).*?(?:^[ \t]*+\1[`~]*+[ \t\r]*+$|\Z)")
_INLINE_CODE = lazy(r"`[^`\n]{1,200}`")
_TABLE = lazy(rf"(?m)^([^\n|]*+\|.*+)\n{TABLE_RULE}((?>(?:\n[^\n|]*+\|.*+)*))")
_CELL_BORDER = lazy(r"(?<!\\)\|")
_LINE = lazy(r".+")
_NOT_A_LINE_BREAK = lazy(r"[^\n]")

_SOURCE = (
    r"(?:sources?|src|doc(?:ument)?s?|ref(?:erence)?s?|passages?|chunks?|context|cit(?:e|ation)s?"
    r"|footnote|snippet|excerpt|result|quellen?|fuentes?|fonte|источник|来源|资料|文档|出典)"
)
_INDEX = r"\d{1,3}(?::\d{1,3})?"
_PAGE = r"(?:pp?\.|pages?) ?"
_NAMED = rf"{_SOURCE}[ .:#_-]{{0,2}}"
_MORE = rf"(?:(?: ?[,，;&–-] ?| and )(?:{_NAMED}|{_PAGE})?{_INDEX}){{0,9}}"
_STEP = r"(?:step|schritt|paso|passo|[ée]tape|шаг|步骤|ステップ)"
_ITEM = r"(?:option|tip|method|part|phase|stage|point|reason|example|question|solution|item)"
_REFERENCE = lazy(
    # Citations: [2], [^2], [1-3], [Source 2], (Source 2) and 【4:0†source】.
    rf"(?im)(?:^|(?=[\[【(<第步ス])|(?<![a-z])(?=[spéeш]))"  # Quick to rule out elsewhere.
    rf"(?:[\[【](?:\^|{_NAMED})?{_INDEX}{_MORE}(?:†[^\]】\n]{{0,80}})?[\]】]"
    rf"|\((?:see )?{_NAMED}{_INDEX}{_MORE}\)|<sup>\[?{_INDEX}{_MORE}\]?</sup>"
    rf"|(?<![a-z])(?:{_STEP}s?|source|passage) ?#?\d\d?(?![\d%]|[.,]\d)|第 ?\d\d? ?步"
    # The numbers of sections and of list items.
    r"|^#{1,6} [* ]{0,3}\d\d?(?:\.\d\d?){1,3}\.?(?= (?-i:[A-Z])(?!illion))"
    r"|^[ \t#*>_•-]*+(?:\d{1,3}[.)](?=[ *_]|[^\x00-\x7f])|\d{1,3}[、．）]|[(（]\d\d?[)）]"
    rf"|\d\ufe0f?\u20e3|{_ITEM} #?\d\d?(?=[*_]{{0,2}}(?:[:.)](?!\d)| [–—-] |\r?$))))"
)
_COUNTER_HEADER = lazy(rf"(?i)|#|№|n[or°º]?\.?|s\.? ?no\.?|row|rank|index|item|序号|番号|{_STEP}")


class TableRow(NamedTuple):
    """A row in the body of a table, with the cells of the table's header."""

    start: int
    end: int
    cells: list[str]
    header: list[str]


def without_code(text: str, instead: str = "") -> str:
    """The text with `instead` in place of each fenced code block."""
    return _FENCED.sub(instead, text) if "```" in text or "~~~" in text else text


def blank_code(text: str) -> str:
    """Blanks fenced code blocks."""
    return _FENCED.sub(_spaces, text) if "```" in text or "~~~" in text else text


def blank_inline_code(text: str) -> str:
    """Blanks code between backticks."""
    return _INLINE_CODE.sub(_spaces, text) if "`" in text else text


def blank_references(text: str) -> str:
    """Blanks citation marks, and the numbers of steps, sections, list items and table rows."""
    return _REFERENCE.sub(_spaces, blank(text, _row_numbers(text)))


def blank(text: str, places: Iterable[Place]) -> str:
    """Blanks these places, which are in order and do not overlap."""
    parts, position = [], 0
    for start, end in places:
        parts += [text[position:start], " " * (end - start)]
        position = end
    return "".join([*parts, text[position:]])


def table_rows(text: str) -> Iterator[TableRow]:
    """The body rows of every table. The rows of one table share one `header` list."""
    for table in _TABLE.finditer(text) if "|" in text else ():
        header = _cells(table[1])
        for line in _LINE.finditer(text, *table.span(2)):
            yield TableRow(*line.span(), _cells(line[0]), header)


def _cells(line: str) -> list[str]:
    inside = line.strip().removeprefix("|").removesuffix("|")
    return [cell.strip() for cell in _CELL_BORDER.split(inside)]


def _row_numbers(text: str) -> Iterator[Place]:
    """First cells that count 1, 2, 3 under a header such as "#"."""
    header, count = None, 0
    for row in table_rows(text):
        count = count + 1 if row.header is header else 1
        header = row.header
        if row.cells[0].strip("*.") == str(count) and _COUNTER_HEADER.fullmatch(
            header[0].strip("*")
        ):
            start = text.index(row.cells[0], row.start)
            yield start, start + len(row.cells[0])


def _spaces(found: re.Match[str]) -> str:
    return _NOT_A_LINE_BREAK.sub(" ", found[0])
