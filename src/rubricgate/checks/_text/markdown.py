"""Reads Markdown as blocks and sentences, each with its offsets in the text.

A `blank_` function puts spaces in place of a part, so that offsets stay true.
"""

import importlib
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise, zip_longest
from types import ModuleType
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..._base.concurrency import load_once
from .words import ALPHANUMERIC, Span, encodable, lazy

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_LINE = lazy(r"[^\r\n]*+(?:\r\n|[\r\n])|[^\r\n]++")
_ONE_PARAGRAPH = lazy(r"[^\W\d_][^\r\n]*+")
# List markers that models write and CommonMark does not know: "• a", "**1.** a", or a "2." that
# follows a line of prose.
_LOOSE_MARKER = lazy(
    r"(?:[•◦▪‣●・]|[–+*-](?=[ \t])|\*{0,2}\d{1,3}[.)]\*{0,2}(?=[ \t]))[ \t]*+(?=\S)"
)
_CELL_BORDER = lazy(r"(?<!\\)\|")
_INLINE_CODE = lazy(r"`[^`\n]{1,200}`")
_NOT_A_LINE_BREAK = lazy(r"[^\n]")

SENTENCE_END = lazy(r"[.!?](?=\s)|[。।؟\n]|[!?](?=[^\x00-\x7f])")
"""A rough sentence boundary, for lower-case text, in which `sentences` has no capitals to go by."""

# What misleads the splitter: emphasis after a full stop, and the marks for feet and inches.
_NOT_PUNCTUATION = lazy(r"(?<=[.!?])[*_]{1,3}(?!\w)|(?<=\d)'(?=\d)|(?<=\d'\d)\"|(?<=\d'\d\d)\"")
# It also takes these abbreviations for the end of a sentence, whatever follows.
_GOES_ON = lazy(
    r"\b(?:[ap]\.m\. (?:[A-Z]{1,3}T\b|(?!To)[A-Z][a-z]+day)"
    r"|(?i:approx|ca|est|nr|tel|ext|max|min|rs)\. [\d$€£]|(?:lbs?|oz|hrs?|tb?sp|incl|excl)\. [a-z])"
)
# And it ends no sentence inside brackets, even where they hold whole sentences.
_ASIDE = lazy(r"(?:^|(?<=[.!?] ))[(\[]([^()\[\]]{1,600}+)(?<=[.!?])[)\]]")
_NEXT_ITEM = lazy(r"\s(?:• ?)?(\d{1,3})(?:\.\)|[.)])\s")
_MAX_PIECE_LENGTH = 4000  # The splitter takes quadratic time on unmatched quotation marks.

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
    rf"|(?<![a-z])(?:{_STEP}s?|source|passage|option) ?#?\d\d?(?![\d%]|[.,]\d)|第 ?\d\d? ?步"
    # The numbers of sections and of list items.
    r"|^#{1,6} [* ]{0,3}\d\d?(?:\.\d\d?){1,3}\.?(?= (?-i:[A-Z])(?!illion))"
    r"|^[ \t#*>_•-]*+(?:\d{1,3}[.)](?=[ *_]|[^\x00-\x7f])|\d{1,3}[、．）]|[(（]\d\d?[)）]"
    rf"|\d\ufe0f?\u20e3|{_ITEM} #?\d\d?(?=[*_]{{0,2}}(?:[:.)](?!\d)| [–—-] |\r?$))))"
)
_COUNTER_HEADER = lazy(rf"(?i)|#|№|n[or°º]?\.?|s\.? ?no\.?|row|rank|index|item|序号|番号|{_STEP}")


class Block(NamedTuple):
    """A part of a Markdown text. Its offsets leave out markers such as "- ", "## " and "> ".

    Attributes:
        kind: An `item` is the first paragraph of a list item. `header` and `row` are the lines
            of a table. `code` is a fenced block, whose offsets include the fences.
        lines: The span of each line's content; for `code`, of the lines between the fences.
        depth: How many list items it is in, its own included.
        marker: An item's bullet or number, a heading's "#" signs, or the language of code.
        cells: The span of each cell of a table's line.
        header: For a `row`, the cells of its table's header.
    """

    kind: Literal["paragraph", "heading", "item", "header", "row", "code"]
    start: int
    end: int
    lines: Sequence[Span] = ()
    depth: int = 0
    marker: str = ""
    cells: Sequence[Span] = ()
    header: Sequence[Span] = ()


@load_once
def _splitter() -> ModuleType:
    return importlib.import_module("sentencex")


@load_once
def _markdown_parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # Models indent prose and put tags and "---" around it, and none of that may hide it.
    hiding = ["code", "html_block", "reference", "lheading"]
    parser = MarkdownIt("commonmark").enable("table").disable([*hiding, "inline", "text_join"])
    parser.parse("- a\n> b\n")  # Its tables of rules fill on first use, without a lock.
    return parser


def blocks_in(text: str) -> list[Block]:
    """The blocks of a text, in order. Only markers, rules and blank lines are in none."""
    if _ONE_PARAGRAPH.fullmatch(text):
        end = len(text.rstrip())
        return [Block("paragraph", 0, end, [(0, end)])]
    return _BlockReader(text).blocks


def sentence_spans(text: str) -> list[Span]:
    """The sentences of a Markdown text, without list markers or the white space around them.

    Code and headings hold no sentences. A list item or a table row holds at least one.
    """
    blocks = (block for block in blocks_in(text) if block.kind not in ("code", "heading"))
    return [
        span for block in blocks for part in _parts(text, block) for span in sentences(text, *part)
    ]


def sentences(text: str, start: int = 0, end: int | None = None) -> list[Span]:
    """The sentences of a stretch of prose, such as one block. A line break counts as a space."""
    prose = encodable(text[start:end]).replace("\n", " ").replace("\r", " ")
    spans = []
    for first, last in pairwise([0, *_sentence_starts(prose), len(prose)]):
        sentence = prose[first:last]
        if ALPHANUMERIC.search(sentence):
            begin = start + last - len(sentence.lstrip())
            spans.append((begin, begin + len(sentence.strip())))
    return spans


def table_rows(text: str) -> list[Block]:
    """The header and body rows of every table."""
    has_table = "|" in text and "\n" in text
    return [block for block in blocks_in(text) if block.cells] if has_table else []


def blank_code(text: str) -> str:
    """Blanks fenced code blocks."""
    if "```" not in text and "~~~" not in text:
        return text
    return blank(text, (block[1:3] for block in blocks_in(text) if block.kind == "code"))


def blank_inline_code(text: str) -> str:
    """Blanks code between backticks."""
    return _INLINE_CODE.sub(_spaces, text) if "`" in text else text


def blank_references(text: str) -> str:
    """Blanks citation marks, and the numbers of steps, sections, list items and table rows."""
    return _REFERENCE.sub(_spaces, blank(text, _row_numbers(text)))


def blank(text: str, spans: Iterable[Span], filler: str = " ") -> str:
    """Blanks these spans, which are in order and do not overlap. Line breaks stay."""
    parts, position = [], 0
    for start, end in spans:
        parts += [text[position:start], _NOT_A_LINE_BREAK.sub(filler, text[start:end])]
        position = end
    return "".join([*parts, text[position:]])


class _BlockReader:
    """Turns markdown-it's tokens, which know only their lines, into blocks with offsets."""

    def __init__(self, text: str) -> None:
        self.blocks: list[Block] = []
        self._text = text
        self._starts = [0, *accumulate(map(len, _LINE.findall(text))), len(text)]
        self._depth = 0
        self._marker = ""  # Of a list item whose first paragraph is still to come.
        self._header: Sequence[Span] = ()
        parser = _markdown_parser()
        tokens = parser.parse(text)
        for token, following in pairwise([*tokens, *tokens[-1:]]):
            # The parser skips the rest of what is nested this deep.
            is_too_deep = token.level + 1 >= parser.options["maxNesting"]
            if is_too_deep and token.map and token.type in ("list_item_open", "blockquote_open"):
                self._add_prose([self._line(number) for number in range(*token.map)])
            self._read(token, following)

    def _read(self, token: "Token", following: "Token") -> None:
        first, last = token.map or (0, 0)
        match token.type:
            case "list_item_open":
                self._depth += 1
                self._marker = token.info + token.markup
                if token.info and following.type == "list_item_close":  # The answer "42."
                    self._marker = ""
                    self._add_prose([self._line(first)])
            case "list_item_close":
                self._depth -= 1
                self._marker = ""
            case "paragraph_open":
                self._add_prose(self._line_spans(following.content, first, last))
            case "heading_open":
                start, end = self._line(first)
                start = self._text.index(token.markup, start) + len(token.markup)
                end = start + len(self._text[start:end].rstrip("#").rstrip())
                line = self._stripped(start, end)
                self.blocks.append(Block("heading", *line, [line], self._depth, token.markup))
            case "fence":
                self._add_code(token, first, last)
            case "table_open":
                self._header = ()
            case "tr_open":
                self._add_row(first)

    def _add_prose(self, lines: list[Span]) -> None:
        groups: list[tuple[str, int, list[Span]]] = [(self._marker, self._depth, [])]
        for index, (start, end) in enumerate(lines):
            loose = (index or not self._marker) and _LOOSE_MARKER.match(self._text, start, end)
            if loose:
                marker = loose[0].rstrip()
                # In "**1. Title**", the emphasis belongs to the content.
                is_bold = marker.startswith("**") and not marker.endswith("**")
                groups.append((marker.strip("*") or marker, self._depth + 1, []))
                start = start if is_bold else loose.end()
            elif self._text.startswith("|", start) or (
                index and self._text.endswith("|", *lines[index - 1])
            ):
                groups.append(("", self._depth, []))  # A line of a table that has no rule.
            groups[-1][2].append((start, end))
        for marker, depth, own in groups:
            if own:
                kind: Literal["item", "paragraph"] = "item" if marker else "paragraph"
                self.blocks.append(Block(kind, own[0][0], own[-1][1], own, depth, marker))
        self._marker = ""

    def _add_code(self, token: "Token", first: int, last: int) -> None:
        start = self._text.index(token.markup, self._starts[first])
        inside = len(_LINE.findall(token.content))
        lines = [self._line(number) for number in range(first + 1, first + 1 + inside)]
        language = "".join(token.info.split()[:1]).lower()
        end = max(self._line(last - 1)[1], start)
        if language or first + 1 + inside < last:
            self.blocks.append(Block("code", start, end, lines, self._depth, language))
        else:  # A bare fence that nothing closes is a stray one, and must not hide what follows.
            self._add_prose([line for line in lines if line[0] < line[1]])

    def _add_row(self, number: int) -> None:
        start, end = self._line(number)
        start = end - len(self._text[start:end].lstrip("> \t"))
        borders = [border.start() for border in _CELL_BORDER.finditer(self._text, start, end)]
        edges = pairwise(sorted({*borders, *({start - 1} if borders[:1] != [start] else ()), end}))
        cells = [self._stripped(left + 1, right) for left, right in edges if left + 1 < end]
        kind: Literal["row", "header"] = "row" if self._header else "header"
        row = Block(kind, start, end, [(start, end)], self._depth, "", cells, self._header)
        self.blocks.append(row)
        self._header = self._header or cells

    def _line_spans(self, content: str, first: int, last: int) -> list[Span]:
        """A paragraph's content has lost its markers, so each of its lines ends a source line."""
        lengths = [len(line.strip()) for line in content.split("\n") if line.strip()]
        ends = [end for start, end in map(self._line, range(first, last)) if start < end]
        return [(end - size, end) for size, end in zip(lengths[::-1], ends[::-1], strict=False)][
            ::-1
        ]

    def _line(self, number: int) -> Span:
        return self._stripped(self._starts[number], self._starts[number + 1])

    def _stripped(self, start: int, end: int) -> Span:
        part = self._text[start:end].lstrip()
        return end - len(part), end - len(part) + len(part.rstrip())


def _parts(text: str, block: Block) -> Iterator[Span]:
    """A block, cut at the markers that count on from its own within a line: "1) this 2) that"."""
    start = block.start
    if (digits := block.marker.rstrip(".)")).isdigit():
        number = int(digits)
        for item in _NEXT_ITEM.finditer(text, *block.lines[0]):
            if int(item[1]) == number + 1:
                yield start, item.start()
                start, number = item.end(), number + 1
    yield start, block.end


def _sentence_starts(prose: str) -> Iterator[int]:
    """Where each sentence after the first starts."""
    prose = _ASIDE.sub(r"A\1 ", _NOT_PUNCTUATION.sub(_spaces, prose))
    prose = _GOES_ON.sub(lambda found: found[0].replace(".", "_"), prose)
    offset = 0
    while True:
        piece = prose[offset : offset + _MAX_PIECE_LENGTH]
        found = _splitter().get_sentence_boundaries("en", piece)[1:]
        starts = [offset + sentence["start_index"] for sentence in found]
        if offset + len(piece) == len(prose):
            yield from starts
            return
        # The next piece starts at a sentence, unless that would be too small a step.
        half = offset + _MAX_PIECE_LENGTH // 2
        offset = next((start for start in starts if start >= half), offset + _MAX_PIECE_LENGTH)
        yield from (start for start in starts if start <= offset)


def _row_numbers(text: str) -> Iterator[Span]:
    """First cells that count 1, 2, 3 under a header such as "#"."""
    count = 0
    for row in table_rows(text):
        count = count + 1 if row.header else 0
        if (
            row.header
            and text[slice(*row.cells[0])].strip("*.") == str(count)
            and _COUNTER_HEADER.fullmatch(text[slice(*row.header[0])].strip("*"))
        ):
            yield row.cells[0]


def _spaces(found: re.Match[str]) -> str:
    return _NOT_A_LINE_BREAK.sub(" ", found[0])


MAX_SENTENCE_LENGTH = 500
"""In characters. A longer one is read in parts, so that it fits a model beside its evidence."""

_MAX_LABEL_LENGTH = 200
_PROSE_LANGUAGES = ("", "text", "txt", "plaintext", "markdown", "md", "json", "yaml")
_BOLD_TITLE = lazy(r"\*\*[^*.!?:]{1,60}\*\*$")
_LABELLED = lazy(r"\**[\w -]{1,30}\**:")
_LINK = lazy(r"!?\[([^\[\]]{0,300}+)\]\([^()\s]{0,500}+\)")
# Citations by name. Those by number are known to `blank_references`.
_CITATION = lazy(
    r"(?i)[\[(](?:sources?|doc|document|ref): [^\[\]()]{1,80}+[\])]"
    r"|\[[\w./-]{1,80}\.(?:md|pdf|txt|html|docx)\]|^\[[ x]\] "
    r"|\((?:[a-z]+ ){0,3}passages? \d[^()]{0,30}\)"
)
_NUMBERED_SOURCE = lazy(
    r"(?i)\b(passage|source|document|question)(s?) ?\d\d?(?:(?:,? and |, | & )\d\d?)*\b"
)
_SPACE_BEFORE_STOP = lazy(r" (?=[.,;:!?](?: |$))")
_EMPHASIS = lazy(r"\*{2,3}|__|`|(?<![\w*])[*_](?=\w)|(?<=[\w.!?])[*_](?![\w*])|</?(?:br|b|i|p)/?>")
_HAS_MARKUP = lazy(r"[\[(【*_`<]")


class Sentence(NamedTuple):
    """A sentence without its markup.

    Attributes:
        kind: A `lead_in` introduces a list.
        heading: The heading that it stands under.
        lead_in: For the first sentence of a list item, the text that introduces the list.
    """

    text: str
    start: int
    end: int
    kind: Literal["prose", "heading", "lead_in", "item", "cell"] = "prose"
    heading: str = ""
    lead_in: str = ""


def sentences_in(text: str) -> list[Sentence]:
    """Every sentence, list item and table cell of a text. Code in a named language is left out."""
    found: list[Sentence] = []
    heading = ""
    lead_ins: dict[int, str] = {}  # By the depth of the list that each is in.
    depth = 0
    for block in _prose_blocks(text):
        if block.kind == "item" and found and block.depth > depth and _introduces(found[-1]):
            found[-1] = found[-1]._replace(kind="lead_in")
            lead_ins[depth] = found[-1].text
        depth = block.depth
        lead_ins = {at: lead_in for at, lead_in in lead_ins.items() if at < depth}
        if block.kind == "row":
            found += (cell._replace(heading=heading) for cell in _cells(text, block))
        elif block.kind != "header":
            own = list(_sentences_of(text, block, heading))
            if own and block.kind == "item":
                lead_in = " ".join(lead_ins.values())[-_MAX_LABEL_LENGTH:]
                own[0] = own[0]._replace(kind="item", lead_in=lead_in)
            elif own and (block.kind == "heading" or _BOLD_TITLE.match(text, *block[1:3])):
                own = [each._replace(kind="heading", heading="") for each in own]
                heading = own[-1].text[:_MAX_LABEL_LENGTH]
            found += own
    return found


def without_markup(text: str) -> str:
    """Text on one line, without citations, emphasis or the targets of links."""
    if _HAS_MARKUP.search(text):
        text = _CITATION.sub("", _LINK.sub(r"[\1]", text))
        text = re.sub(r"[\[【(<][^\[\]()【】]{1,100}[\]】)>]", _without_reference, text)
        text = _EMPHASIS.sub("", text).replace("[", "").replace("]", "")
        text = _SPACE_BEFORE_STOP.sub("", " ".join(text.split()))
    return " ".join(_NUMBERED_SOURCE.sub(r"\1\2", text).split())


def _introduces(sentence: Sentence) -> bool:
    """Whether a sentence that a list follows is its lead-in."""
    is_label = sentence.kind == "item" and len(sentence.text.split()) <= 3
    return sentence.text.endswith(":") or (is_label and ": " not in sentence.text)


def _without_reference(bracketed: re.Match[str]) -> str:
    return blank_references(f"x {bracketed[0]}")[2:]


def _prose_blocks(text: str) -> Iterator[Block]:
    for block in blocks_in(text):
        if block.kind != "code":
            yield block
        elif block.marker in _PROSE_LANGUAGES:
            yield from (Block("paragraph", *line, [line], block.depth) for line in block.lines)


def _sentences_of(text: str, block: Block, heading: str) -> Iterator[Sentence]:
    start = block.start
    stretches = []
    for line, following in pairwise(block.lines):
        if not _is_wrapped(text[slice(*line)], text[slice(*following)]):
            stretches.append((start, line[1]))
            start = following[0]
    for stretch in (*stretches, (start, block.end)):
        for sentence in sentences(text, *stretch):
            for start, end in _short_parts(text, *sentence):
                if ALPHANUMERIC.search(plain := without_markup(text[start:end])):
                    yield Sentence(plain, start, end, heading=heading)


def _is_wrapped(previous: str, line: str) -> bool:
    """Whether a line carries on the sentence of the line before."""
    if previous.endswith((".", "!", "?", ":", "|")) or _LABELLED.match(line):
        return False
    return line[:1].islower() or len(previous) > 60


def _short_parts(text: str, start: int, end: int) -> Iterator[Span]:
    while end - start > MAX_SENTENCE_LENGTH:
        last = start + MAX_SENTENCE_LENGTH
        cuts = (text.rfind(gap, last - MAX_SENTENCE_LENGTH // 2, last) for gap in ("; ", ", ", " "))
        cut = next((at + 1 for at in cuts if at >= 0), last)
        yield start, cut
        start = cut
    yield start, end


def _cells(text: str, row: Block) -> list[Sentence]:
    """Each cell becomes a sentence about the row's first cell."""
    columns = [without_markup(text[slice(*cell)])[:_MAX_LABEL_LENGTH] for cell in row.header]
    cells = [
        (column, Sentence(without_markup(text[slice(*span)]), span[0], span[1], "cell"))
        for column, span in zip_longest(columns, row.cells)
        if span
    ]
    if cells[1:] and cells[0][1].text.isdigit() and cells[0][0] in ("", "#", "No", "No."):
        del cells[0]  # It only counts the rows.
    if not cells:
        return []
    (column, first), *others = cells
    subject = f"{(column or '').lower()} {first.text}".lstrip()[:_MAX_LABEL_LENGTH]
    statements = [
        cell._replace(text=f"For the {subject}, the {column or 'value'} is {cell.text}.")
        for column, cell in others
        if cell.text.strip("-–— ")
    ]
    return statements or [first] * bool(first.text)
