"""Reads Markdown and structured data as plain sentences, and sentences as word stems."""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Set
from enum import Enum
from functools import lru_cache
from itertools import pairwise, zip_longest
from typing import Any, Literal, NamedTuple

from ..._base.errors import Unscorable
from ..._base.values import fields_of
from .._text import (
    FOLDED,
    IDEOGRAPHS,
    Block,
    Place,
    blank_references,
    blocks_in,
    lazy,
    sentences,
    strings_in,
)

LONGEST_SENTENCE = 500
"""In characters. A longer one is read in parts, so that it fits a model beside its evidence."""

_LONGEST_LABEL = 200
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
_LETTER = lazy(r"[^\W_]")

_MONTHS = "January February March April May June July August September October November December"
_ISO_DATE = lazy(r"(?<![\w-])(\d{4})-(0[1-9]|1[0-2])-([0-3]\d)(?:T|(?![\w-]))")
_CLOCK = r"([01]?\d|2[0-4]):([0-5]?\d)(?::[0-5]\d)?"
_TIME_OR_RANGE = lazy(rf"{_CLOCK}(?: ?[-–] ?{_CLOCK})?")

_DEEPEST = 100
_NAME_BREAK = lazy(r"(?<=[a-z0-9])(?=[A-Z][a-z]{2})|(?<=[a-z]{3})(?=[A-Z])|[_\s]+")
_NAMING_FIELDS = ("name", "title", "product", "item", "label")
_TEXT_FIELDS = frozenset(
    {"", "answer", "text", "content", "reply", "response", "message", "output"}
)
_CONTAINERS = frozenset(
    {"attributes", "properties", "details", "data", "info", "result", "results"}
)
_WORDS_OF_PROSE = 7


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
                lead_in = " ".join(lead_ins.values())[-_LONGEST_LABEL:]
                own[0] = own[0]._replace(kind="item", lead_in=lead_in)
            elif own and (block.kind == "heading" or _BOLD_TITLE.match(text, *block[1:3])):
                own = [each._replace(kind="heading", heading="") for each in own]
                heading = own[-1].text[:_LONGEST_LABEL]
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


def with_dates_spelled(text: str) -> str:
    """Text with "March 5, 2026" for "2026-03-05", which models of language misread."""
    return _ISO_DATE.sub(_spelled_date, text) if "-" in text else text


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
                if _LETTER.search(plain := without_markup(text[start:end])):
                    yield Sentence(plain, start, end, heading=heading)


def _is_wrapped(previous: str, line: str) -> bool:
    """Whether a line carries on the sentence of the line before."""
    if previous.endswith((".", "!", "?", ":", "|")) or _LABELLED.match(line):
        return False
    return line[:1].islower() or len(previous) > 60


def _short_parts(text: str, start: int, end: int) -> Iterator[Place]:
    while end - start > LONGEST_SENTENCE:
        last = start + LONGEST_SENTENCE
        cuts = (text.rfind(gap, last - LONGEST_SENTENCE // 2, last) for gap in ("; ", ", ", " "))
        cut = next((at + 1 for at in cuts if at >= 0), last)
        yield start, cut
        start = cut
    yield start, end


def _cells(text: str, row: Block) -> list[Sentence]:
    """Each cell becomes a sentence about the row's first cell."""
    columns = [without_markup(text[slice(*cell)])[:_LONGEST_LABEL] for cell in row.header]
    cells = [
        (column, Sentence(without_markup(text[slice(*place)]), place[0], place[1], "cell"))
        for column, place in zip_longest(columns, row.cells)
        if place
    ]
    if cells[1:] and cells[0][1].text.isdigit() and cells[0][0] in ("", "#", "No", "No."):
        del cells[0]  # It only counts the rows.
    if not cells:
        return []
    (column, first), *others = cells
    subject = f"{(column or '').lower()} {first.text}".lstrip()[:_LONGEST_LABEL]
    said = [
        cell._replace(text=f"For the {subject}, the {column or 'value'} is {cell.text}.")
        for column, cell in others
        if cell.text.strip("-–— ")
    ]
    return said or [first] * bool(first.text)


def _spelled_date(date: re.Match[str]) -> str:
    month = _MONTHS.split()[int(date[2]) - 1]
    return f"{month} {int(date[3])}, {date[1]}{' at ' if date[0].endswith('T') else ''}"


class Field(NamedTuple):
    """A single value in structured data.

    Attributes:
        record: Numbers the mapping that holds it; 0 for none.
        owner: What the mappings around that one are about.
        subject: What that mapping is about.
        name: Its key, in plain words.
        value: Its value as text, or `None` for a null.
    """

    record: int
    owner: str
    subject: str
    name: str
    value: str | None

    @property
    def is_text(self) -> bool:
        """Whether its name says only that it holds text."""
        return self.name in _TEXT_FIELDS

    @property
    def is_prose(self) -> bool:
        return self.is_text or (self.value or "").count(" ") + 1 >= _WORDS_OF_PROSE

    @property
    def flag(self) -> bool | None:
        """Its value, if that is a yes or a no."""
        answers = {"true": True, "yes": True, "false": False, "no": False, "none": False}
        return answers.get((self.value or "").lower())

    @property
    def sentence(self) -> str:
        """The field as a sentence, which a model of language reads better than JSON."""
        subject, name = self.subject or "item", self.name
        if self.flag is not None:
            if name.startswith(("is ", "in ")) or name.endswith(("ed", "able", "ible")):
                return f"The {subject} is {'' if self.flag else 'not '}{name.removeprefix('is ')}."
            return f"The {subject} has {'' if self.flag else 'no '}{name.removeprefix('has ')}."
        is_own_name = f" {self.subject}".endswith(f" {self.value}")
        whose = f" of the {self.subject}" if self.subject and not is_own_name else ""
        return f"The {name}{whose} is {_spelled_value(self.value or 'unknown')}."


def fields_in(value: object) -> Iterator[Field]:
    """Every single value inside a value, in order."""
    return _Walk().fields(value, Field(0, "", "", "", None), 0)


class _Walk:
    def __init__(self) -> None:
        self._records = 0

    def fields(self, value: Any, place: Field, depth: int) -> Iterator[Field]:
        if depth > _DEEPEST:
            raise Unscorable(f"the data holds itself, or is nested over {_DEEPEST} levels deep")
        value = value.value if isinstance(value, Enum) else value
        if value is None or isinstance(value, str):
            yield place._replace(value=value)
        elif isinstance(value, bool):
            yield place._replace(value=str(value).lower())
        elif (parts := fields_of(value)) is not None:
            self._records += 1
            record, owner, subject = self._records, place.owner, place.subject
            if inner := _subject(parts, place.name):
                owner, subject = f"{owner} {subject}".strip()[-80:], inner
            for key, part in parts.items():
                inside = Field(record, owner, subject, _spelled_key(key), None)
                yield from self.fields(part, inside, depth + 1)
        elif isinstance(value, list | tuple | deque | Set):
            for item in sorted(value, key=str) if isinstance(value, Set) else value:
                yield from self.fields(item, place, depth + 1)
        else:
            yield from (place._replace(value=text) for text in strings_in(value))


def _subject(parts: Mapping[Any, Any], name: str) -> str:
    """What a record is about: its own name, or else its id, or else the field that holds it."""
    for key in _NAMING_FIELDS:
        if isinstance(own := parts.get(key), str) and 0 < len(own) <= 80:
            return own
    for key, part in parts.items():
        if isinstance(part, str | int) and len(text := str(part)) <= 40:
            spelled = _spelled_key(key)
            if spelled == "id" or spelled.endswith((" id", " number")):
                return f"{spelled.rpartition(' ')[0] or name or 'item'} {text}"
    return "" if name in _TEXT_FIELDS or name in _CONTAINERS else name


def _spelled_key(key: object) -> str:
    return _NAME_BREAK.sub(" ", str(key)).strip().lower()


def _spelled_value(value: str) -> str:
    """A field's value as people write it: "9:00 AM to 4:00 PM" for "9:0-16:0"."""
    if not (times := _TIME_OR_RANGE.fullmatch(value)):
        return with_dates_spelled(value.replace("_", " ") if value.islower() else value)
    clocks = [times.groups()[:2], times.groups()[2:]]
    return " to ".join(
        f"{int(hour) % 12 or 12}:{int(minute):02} {'AM' if int(hour) % 24 < 12 else 'PM'}"
        for hour, minute in clocks
        if hour
    )


_WORD = lazy(rf"[{IDEOGRAPHS}]|[^\W_{IDEOGRAPHS}]+(?:[\u0300-\u036f]+[^\W_{IDEOGRAPHS}]*)*")
_ONLY_WORDS = bytes(code if chr(code).isalnum() else ord(" ") for code in range(256))
_THOUSANDS_COMMA = lazy(r",(?<=\d,)(?=\d{3}\b)")
_ENDING = lazy(r"(?<=\w{3})(?:ations?|ments?|ings?|ie[sd]|e[sd]|ly|(?<!s)s|e|(?<![aeiou])y)$")
# Cutting every stem short joins more forms ("reserve", "reservation") than a Snowball stemmer does.
_STEM_LENGTH = 6
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_IRREGULAR = """
    bought:buy brought:bring built:build came:come caught:catch children:child chose:choose
    chosen:choose died:die death:die dead:die fell:fall felt:feel fought:fight found:find gave:give
    given:give grew:grow held:hold kept:keep knew:know known:know led:lead left:leave lost:lose
    made:make men:man met:meet paid:pay ran:run saw:see seen:see sent:send sold:sell spent:spend
    spoke:speak stolen:steal stole:steal taken:take told:tell took:take used:use using:use
    women:woman won:win written:write wrote:write no:not never:not cannot:not non:not none:not
"""
_SAME_AS = {
    **{word: str(value) for value, word in enumerate(_NUMBERS.split())},
    **dict(pair.split(":") for pair in _IRREGULAR.split()),
}

_FUNCTION_WORDS = """
    a about after again also am an and another any are as at be because been being both but by ca
    can could d did do does each for from get gets go goes got had has have he her here hers him
    his how however i if in into is it its just ll m may me might mine must my now of on once onto
    or our ours per please re s said says shall she should so some still such than that the their
    theirs them then there these they this those to too up us ve very was we well were what when
    where whereas which while who whom whose why will with within wo would yes yet you your yours
    having itself themselves himself herself yourself myself
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
NEGATIONS = frozenset(
    {"not", "no", "never", "cannot", "non", "none", "nor", "neither", "without", "unable"}
    | {"lack", "lacks", "lacking", "unavailable", "nothing", "absence"}
)

# A writer adds these to any retelling: they link, attribute or sum up what the sources say.
_LINKING_WORDS = """
    according add additional additionally address allow along already although among answer appear
    approximately area around article aspect author available based became become begin called cause
    certain choice come concern conclusion consider contain context continue correct current
    currently customer data describe despite detail different discuss document due during either
    emphasize ensure especially even example experience explain express feature feedback finally
    find first focus follow further furthermore general give help highlight important include
    indicate individual information instance instead involve issue keep key know known last later
    lead like list locate made main make many mean meanwhile mention method mixed moreover most
    multiple need negative next note number occur offer often operate option other out over overall
    overview part particular passage people person place point popular positive possible potential
    praise present process provide quality question range rating receive recent recommend refer
    regard relate remain report result reveal review second see seem serve several show significant
    similar since situate source specific specifically start state step structured successfully
    suggest suitable summarize summary take tell term text therefore thing though through throughout
    thus together total type typically ultimately under unfortunately unique use usually variety
    various way whether
"""


def words_in(text: str) -> list[str]:
    """The words of a text in lower case. Each Chinese or Japanese character is a word."""
    folded = _THOUSANDS_COMMA.sub("", FOLDED.of(text)).replace("n't", " not")
    if folded.isascii():  # Several times as fast as the pattern.
        return folded.encode().translate(_ONLY_WORDS).decode().split()
    return _WORD.findall(folded)


def stems_in(text: str) -> list[str]:
    """The stems of all the words of a text, in order."""
    return list(map(stem, words_in(text)))


def content_stems(text: str) -> list[str]:
    """The stems of the words other than function words, in order."""
    return [stem(word) for word in words_in(text) if word not in FUNCTION_WORDS]


@lru_cache(maxsize=20_000)
def stem(word: str) -> str:
    """A word without its English ending. A number stays whole."""
    word = _SAME_AS.get(word, word)
    if not word.isalpha():
        return word.lstrip("0") or "0"
    root = _ENDING.sub("", word)
    is_doubled = len(root) > 3 and root[-1] == root[-2]
    return (root[:-1] if is_doubled else root)[:_STEM_LENGTH]


LINKING_STEMS = frozenset(map(stem, _LINKING_WORDS.split()))
