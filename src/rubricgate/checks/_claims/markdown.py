"""Reads Markdown as plain sentences that remember their place, heading and list."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from .._reading import blank_references, lazy, sentence_spans

LONGEST_SENTENCE = 500
"""In characters. A longer one is read in parts, so that it fits a model beside its evidence."""

_LONGEST_LABEL = 200
_LINE = lazy(r"[^\r\n]+(?:\r\n|[\r\n])?|\r\n|[\r\n]")
_FENCE = lazy(r"[ \t]*+(`{3,}+|~{3,}+)[ \t]*+([\w+#-]*+)[^`]*$")
_PROSE_LANGUAGES = ("", "text", "txt", "plaintext", "markdown", "md", "json", "yaml")
_HEADING = lazy(r" {0,3}#{1,6}[ \t]++|(?=\*\*[^*.!?:]{1,60}\*\*\s*$)")
_MARKER = lazy(r"[ \t>]*+(?P<item>(?:[-*+•]|\d{1,3}[.)])[ \t]++(?:\[[ xX]\] )?)?")
_TABLE_RULE = lazy(r"(?=[^|]*+\|)(?=[^-]*+-)[\s|:-]++$")
_CELL = lazy(r"(?:\\\||[^|])+")
_LABELLED = lazy(r"[\w -]{1,30}: ")
_LINK = lazy(r"!?\[([^\[\]]{0,300}+)\]\([^()\s]{0,500}+\)")
# Citations by name. Those by number are known to `blank_references`.
_CITATION = lazy(
    r"(?i)[\[(](?:sources?|doc|document|ref): [^\[\]()]{1,80}+[\])]"
    r"|\[[\w./-]{1,80}\.(?:md|pdf|txt|html|docx)\]"
)
_SPACE_BEFORE_STOP = lazy(r" (?=[.,;:!?](?: |$))")
_EMPHASIS = lazy(r"\*{2,3}|__|`|(?<![\w*])[*_](?=\w)|(?<=[\w.!?])[*_](?![\w*])|</?(?:br|b|i|p)/?>")
_HAS_MARKUP = lazy(r"[\[(【*_`<]")
_LETTER = lazy(r"[^\W_]")

Kind = Literal["prose", "heading", "lead_in", "item", "cell"]


class Sentence(NamedTuple):
    """A sentence without its markup. A `lead_in` ends with a colon and introduces a list."""

    text: str
    start: int
    end: int
    kind: Kind = "prose"
    heading: str = ""
    lead_in: str = ""


class _Line(NamedTuple):
    text: str
    start: int


def sentences_in(text: str) -> list[Sentence]:
    """Every sentence, list item and table cell of a text. Code in a named language is left out."""
    reader = _Reader(text)
    for line in _prose_lines(text):
        reader.read(line)
    reader.end_paragraph()
    return reader.sentences


def without_markup(text: str) -> str:
    """Text on one line, without citations, emphasis or the targets of links."""
    if _HAS_MARKUP.search(text):
        text = _CITATION.sub("", blank_references(_LINK.sub(r"[\1]", text)))
        text = _EMPHASIS.sub("", text).replace("[", "").replace("]", "")
        return _SPACE_BEFORE_STOP.sub("", " ".join(text.split()))
    return " ".join(text.split())


def _prose_lines(text: str) -> Iterator[_Line]:
    """The lines of a text, with a blank one in place of each fence and each line of code."""
    fence, is_code = "", False
    for line in _LINE.finditer(text):
        found = _FENCE.match(line[0])
        if found and not fence:
            fence, is_code = found[1], found[2].lower() not in _PROSE_LANGUAGES
        elif found and found[1].startswith(fence):
            fence, is_code = "", False
        is_fence_only = found and len(line[0].split()) <= 2
        yield _Line("" if is_code or is_fence_only else line[0].rstrip(), line.start())


class _Reader:
    """Gathers lines into paragraphs, and keeps the heading, list and table that they are in."""

    def __init__(self, text: str) -> None:
        self.sentences: list[Sentence] = []
        self._text = text
        self._heading = ""
        self._lead_ins: list[tuple[int, str]] = []  # Each with the indent of its line.
        self._columns: list[str] = []
        self._paragraph: list[_Line] = []
        self._item_indent: int | None = None

    def read(self, line: _Line) -> None:
        if "|" not in line.text:
            self._columns = []
        if not line.text:
            self.end_paragraph()
        elif self._columns:
            self._read_row(line)
        elif self._paragraph and _TABLE_RULE.match(line.text):
            self._columns = [cell.text[:_LONGEST_LABEL] for cell in _cells(self._paragraph.pop())]
            self.end_paragraph()
        elif heading := _HEADING.match(line.text):
            self._read_heading(line, heading)
        else:
            self._read_prose(line)

    def end_paragraph(self) -> None:
        if not self._paragraph:
            return
        start, last = self._paragraph[0].start, self._paragraph[-1]
        self._paragraph = []
        indent = -1 if self._item_indent is None else self._item_indent
        self._lead_ins = [entry for entry in self._lead_ins if entry[0] < indent]
        lead_in = " ".join(text for _, text in self._lead_ins)[-_LONGEST_LABEL:]
        kind: Kind = "prose" if self._item_indent is None else "item"
        for begin, end in _spans(self._text, start, last.start + len(last.text)):
            if _LETTER.search(text := without_markup(self._text[begin:end])):
                self.sentences.append(Sentence(text, begin, end, kind, self._heading, lead_in))
                kind, lead_in = "prose", ""

    def _read_heading(self, line: _Line, marker: re.Match[str]) -> None:
        self.end_paragraph()
        self._lead_ins = []
        for begin, end in _spans(
            self._text, line.start + marker.end(), line.start + len(line.text)
        ):
            text = without_markup(self._text[begin:end])
            self.sentences.append(Sentence(text, begin, end, "heading"))
            self._heading = text[:_LONGEST_LABEL]

    def _read_prose(self, line: _Line) -> None:
        marker = _MARKER.match(line.text)
        assert marker is not None  # The pattern matches the empty string.
        content = _Line(line.text[marker.end() :], line.start + marker.end())
        if marker["item"]:
            self.end_paragraph()
            self._note_lead_in(marker.start("item"))
            self._item_indent = marker.start("item")
        elif not (self._paragraph and _is_wrapped(self._paragraph[-1].text, content.text)):
            self.end_paragraph()
            self._item_indent = None
        self._paragraph.append(content)

    def _note_lead_in(self, indent: int) -> None:
        """At a list item: the sentence before introduces it, if that ends with a colon."""
        outer = -1 if self._item_indent is None else self._item_indent
        if self.sentences and outer < indent:
            last = self.sentences[-1]
            if last.text.endswith(":") and last.kind in ("prose", "item"):
                self.sentences[-1] = last._replace(kind="lead_in")
                self._lead_ins.append((outer, last.text))

    def _read_row(self, line: _Line) -> None:
        """Each cell becomes a sentence about the row's first cell."""
        first, *others = _cells(line) or [Sentence("", 0, 0)]
        subject = f"{self._columns[0].lower()} {first.text}".lstrip()[:_LONGEST_LABEL]
        said = [
            cell._replace(text=f"For the {subject}, the {column or 'value'} is {cell.text}.")
            for column, cell in zip([*self._columns[1:], *[""] * len(others)], others, strict=False)
            if cell.text.strip("-–— ")
        ]
        self.sentences += [
            cell._replace(heading=self._heading) for cell in said or [first] if cell.text
        ]


def _cells(line: _Line) -> list[Sentence]:
    indent = len(line.text) - len(line.text.lstrip())
    cells = []
    for cell in _CELL.finditer(line.text, indent):
        start = line.start + cell.end() - len(cell[0].lstrip())
        cells.append(Sentence(without_markup(cell[0]), start, start + len(cell[0].strip()), "cell"))
    return cells


def _is_wrapped(previous: str, line: str) -> bool:
    """Whether a line carries on the sentence of the line before."""
    if previous.endswith((".", "!", "?", ":", "|")) or _LABELLED.match(line):
        return False
    return line[:1].islower() or len(previous) > 60


def _spans(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The sentences of a paragraph, none longer than `LONGEST_SENTENCE`."""
    paragraph = text[start:end].replace("\n", " ").replace("\r", " ")
    # The splitter would pass over a line that looks like a fence or a heading.
    for begin, stop in sentence_spans(paragraph) or [(0, len(paragraph))]:
        while stop - begin > LONGEST_SENTENCE:
            cut = _best_cut(paragraph, begin)
            yield start + begin, start + cut
            begin = cut
        yield start + begin, start + stop


def _best_cut(text: str, begin: int) -> int:
    for separator in ("; ", ", ", " "):
        found = text.rfind(separator, begin + LONGEST_SENTENCE // 2, begin + LONGEST_SENTENCE)
        if found >= 0:
            return found + len(separator)
    return begin + LONGEST_SENTENCE
