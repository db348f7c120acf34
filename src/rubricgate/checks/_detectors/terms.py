"""Finds words and phrases. It compiles nothing, since terms may differ from call to call."""

from collections.abc import Iterable, Iterator

from ..._base import RubricError
from .._text import CASED, FOLDED, Form, Place, is_mark, is_wordlike, lazy
from .search import Span

_LONGEST_GAP = 40
_SPACE = lazy(rf"\s{{1,{_LONGEST_GAP}}}")
_SPACE_OR_EMPHASIS = lazy(rf"[\s*]{{1,{_LONGEST_GAP}}}")
_EDGE = 4  # Enough to see past the underscores of ___emphasis___.
_HEAD = 8


def form_for(ignore_case: bool) -> Form:
    """The form in which to compare texts."""
    return FOLDED if ignore_case else CASED


def may_be_dotless(written: str, form: Form) -> bool:
    """Whether to take the Turkish dotless i for a dotted one when comparing with this text.

    "I" may be the capital of either. A text with only dotted ones keeps the two letters apart.
    """
    return form is FOLDED and ("ı" in written or "I" in written)


def dotted(text: str) -> str:
    """The text with a dot on each dotless i."""
    return text.replace("ı", "i")


class Term:
    """A word or phrase. The text given to its methods is already in its form."""

    __slots__ = (
        "_first",
        "_gap",
        "_guards_end",
        "_guards_start",
        "_is_dotless",
        "_rest",
        "text",
        "written",
    )

    def __init__(self, written: str, form: Form, whole_words: bool) -> None:
        self._is_dotless = may_be_dotless(written, form)
        if not (words := self._alike(form.of(written)).split()):
            raise RubricError("a term must not be blank")
        self.written, self.text = written, " ".join(words)
        self._first, *self._rest = words
        self._gap = _SPACE if "*" in self.text else _SPACE_OR_EMPHASIS
        # An edge such as the end of "C++" is a boundary in itself.
        self._guards_start = whole_words and is_wordlike(self.text[0])
        self._guards_end = whole_words and is_wordlike(self.text[-1])

    def find(self, text: str) -> Place | None:
        """The first match."""
        return self._find(dotted(text) if self._is_dotless else text, 0)

    def find_all(self, text: str, *, overlapping: bool = False) -> Iterator[Place]:
        """Every match."""
        text, start = self._alike(text), 0
        while found := self._find(text, start):
            yield found
            start = found[0] + 1 if overlapping else found[1]

    def opens(self, text: str) -> bool:
        """Whether the text starts with the term."""
        text = self._alike(text)
        return text.startswith(self._first) and self._end_from(text, 0) > 0

    def closes(self, text: str) -> bool:
        """Whether the text ends with the term."""
        text = self._alike(text)
        if not self._rest:
            start = len(text) - len(self._first)
            return text.endswith(self._first) and self._end_from(text, start) > 0
        tail = text[-self._reach :]
        return any(end == len(tail) for _, end in self.find_all(tail, overlapping=True))

    def _end_from(self, text: str, start: int) -> int:
        """Where the term ends if its first word is at `start`; 0 if it is no match."""
        end = start + len(self._first)
        for word in self._rest:
            gap = self._gap.match(text, end)
            if gap is None or not text.startswith(word, gap.end()):
                return 0
            end = gap.end() + len(word)
        if start and self._guards_start and text[start - 1] != " ":
            before = text[max(start - _EDGE, 0) : start].rstrip("_")
            if is_wordlike(before[-1:]):
                return 0
        if end == len(text) or text[end] == " ":
            return end
        after = text[end : end + _EDGE].lstrip("_")[:1]
        return 0 if is_mark(text[end]) or (self._guards_end and is_wordlike(after)) else end

    def settled(self, text: str) -> int:
        """Where a match may be under way at the end of `text`, or else a little before its end."""
        text, head = self._alike(text), self._first[:_HEAD]
        start = max(len(text) - self._reach, 0)
        while (start := text.find(head, start)) >= 0:
            tail = self._gap.sub(" ", text[start:])
            if len(tail) <= len(self.text) + _EDGE and self.text.startswith(tail[: len(self.text)]):
                return min(start, len(text) - len(head))
            start += 1
        return len(text) - len(head)

    def _alike(self, text: str) -> str:
        return dotted(text) if self._is_dotless else text

    def _find(self, text: str, start: int) -> Place | None:
        while (start := text.find(self._first, start)) >= 0:
            if end := self._end_from(text, start):
                return start, end
            start += 1
        return None

    @property
    def _reach(self) -> int:
        return len(self.text) + len(self._rest) * _LONGEST_GAP + 2 * _EDGE


def terms_for(written: Iterable[str], form: Form, whole_words: bool) -> list[Term]:
    """One term for each that differs."""
    terms = (Term(text, form, whole_words) for text in written)
    return list({term.text: term for term in terms}.values())


class Forbidden:
    """The window of `excludes`."""

    def __init__(self, written: Iterable[str], whole_words: bool, ignore_case: bool) -> None:
        self.form = form_for(ignore_case)
        self._terms = terms_for(written, self.form, whole_words)

    def found_in(self, text: str) -> list[str]:
        """The terms that occur, as they were written."""
        return [term.written for term in self._terms if term.find(text)]

    def column_label(self, name: str) -> None:
        """A term means the same in any column."""

    def spans(self, text: str) -> Iterator[Span]:
        """The matches, which may overlap."""
        for term in self._terms:
            for start, end in term.find_all(text, overlapping=True):
                yield Span(start, end, "term")

    def settled(self, text: str) -> int:
        """An index before which more text can neither start nor undo a match."""
        return min((term.settled(text) for term in self._terms), default=len(text))
