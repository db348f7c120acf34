"""Follows a stream, and clears each sentence once its claim is supported."""

from collections.abc import Callable
from concurrent.futures import Future

from ..._base import Mode
from .._reading import answer_start, lazy
from .claims import Claim, answer_only, claims_in
from .markdown import sentences_in

_LONGEST_GAP = 80  # From a stop to the end of the next word; a longer one only delays release.
_MAY_END_A_SENTENCE = lazy(r"[.!?\n…。！？।؟]")
_LAST_BREAK = lazy(r"(?s).*[\s\u2e80-\U0003ffff]")
_LETTER = lazy(r"[^\W\d_]")


class SentenceWatch:
    """The watch of one stream.

    Args:
        mark_claims: Starts marking some claims.
        pass_at: The lowest mark of a supported claim.
    """

    def __init__(
        self, mark_claims: Callable[[list[Claim]], Future[list[float]]], pass_at: float
    ) -> None:
        self._mark_claims, self._pass_at = mark_claims, pass_at
        self._text = ""
        self._supported: set[str] = set()
        self._cleared = 0
        self._searched = 0  # The text is split again only when there is a stop after this.
        self.has_match = False

    async def read(self, more: str, mode: Mode, timeout: float | None, *, is_last: bool) -> int:
        """Take more of the stream, and return the offset before which every claim is supported."""
        self._text += more
        if is_last:
            text, finished = self._text, len(self._text)
        elif _MAY_END_A_SENTENCE.search(self._text, self._searched):
            text = self._whole_words()
            finished, last_start = _finished_part(text)
            self._searched = max(last_start, len(text) - _LONGEST_GAP)
        else:
            self._searched = len(self._text)
            return self._cleared
        if finished > self._cleared:
            self._cleared = max(self._cleared, await self._clear(text, finished, mode, timeout))
        return self._cleared

    def _whole_words(self) -> str:
        """Whether a full stop ends a sentence can depend on the word after it."""
        found = _LAST_BREAK.match(self._text)
        return found[0] if found else ""

    async def _clear(self, text: str, finished: int, mode: Mode, timeout: float | None) -> int:
        claims = [
            claim
            for claim in claims_in(text)
            if claim.in_context not in self._supported and _start(claim) < finished
        ]
        try:
            marks = await mode.result(self._mark_claims(claims), timeout)
        except Exception:  # The stream is cut, and scoring it then reports the error.
            self.has_match = True
            return 0
        for claim, mark in zip(claims, marks, strict=True):
            if mark < self._pass_at:
                self.has_match = True
                return _finished_part(text[: claim.span[1]])[0] if claim.span else 0
            self._supported.add(claim.in_context)
        return finished


def _start(claim: Claim) -> int:
    return claim.span[0] if claim.span else 0


def _finished_part(text: str) -> tuple[int, int]:
    """Where the text that may still change in meaning starts, and where its last sentence does."""
    # JSON has no claims until it is whole, and a tag may open the model's reasoning.
    if text[answer_start(text) :].lstrip().startswith(("{", "[", "<")):
        return 0, len(text)
    sentences = sentences_in(answer_only(text))
    while sentences and not _LETTER.search(sentences[-1].text):
        sentences.pop()  # "2." may be the number of a list item.
    if not sentences:
        return 0, 0
    last = first = sentences.pop()
    while sentences and sentences[-1].kind == "lead_in":
        first = sentences.pop()  # It is checked along with its first item.
    line_start = text.rfind("\n", 0, first.start) + 1
    starts_its_line = first.kind == "cell" or not _LETTER.search(text, line_start, first.start)
    return line_start if starts_its_line else first.start, last.start
