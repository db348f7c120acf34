"""Follows a stream, and clears each sentence once the answer up to it would pass."""

from collections.abc import Callable
from concurrent.futures import Future

from ..._base import Mode
from .._text import answer_start, lazy
from .claims import answer_only
from .marks import Assessment
from .reading import sentences_in

_LONGEST_GAP = 80  # From a stop to the end of the next word; a longer one only delays release.
# Each look reads the whole text, so a long one must grow by a share of itself between looks. The
# total cost is then in line with its length.
_ALWAYS_READ = 1000
_GROWTH = 1.1
_MAY_END_A_SENTENCE = lazy(r"[.!?\n…。！？।؟]")
_LAST_BREAK = lazy(r"(?s).*[\s\u2e80-\U0003ffff]")
_LETTER = lazy(r"[^\W\d_]")


class SentenceWatch:
    """The watch of one stream.

    A doubtful sentence is held, since it may pass as part of a longer answer. The stream is cut
    once no text that follows could make the answer pass.

    Args:
        assess: Starts assessing the answer so far.
        pass_at: The lowest mark that passes.
    """

    def __init__(self, assess: Callable[[str], Future[Assessment]], pass_at: float) -> None:
        self._assess, self._pass_at = assess, pass_at
        self._chunks: list[str] = []
        self._length = self._next_look = self._assessed = self._cleared = 0
        self._has_stop = False  # Whether a sentence may have ended since the last look.
        self.has_match = False

    async def read(self, more: str, mode: Mode, timeout: float | None, *, is_last: bool) -> int:
        """Take more of the stream, and return the offset before which it may go out."""
        self._chunks.append(more)
        self._length += len(more)
        self._has_stop = self._has_stop or _MAY_END_A_SENTENCE.search(more) is not None
        if not is_last and (not self._has_stop or self._length < self._next_look):
            return self._cleared
        text = "".join(self._chunks)
        finished = len(text) if is_last else self._finished(text)
        if is_last or finished > self._assessed:
            self._assessed = finished
            cleared = await self._clear(text[:finished], mode, timeout, is_last=is_last)
            self._cleared = max(self._cleared, cleared)
        return self._cleared

    def _finished(self, text: str) -> int:
        # Whether a full stop ends a sentence can depend on the word after it.
        whole_words = found[0] if (found := _LAST_BREAK.match(text)) else ""
        finished, last_start = _finished_part(whole_words)
        searched = max(last_start, len(whole_words) - _LONGEST_GAP)
        self._has_stop = _MAY_END_A_SENTENCE.search(text, searched) is not None
        self._next_look = int(len(text) * _GROWTH) if len(text) > _ALWAYS_READ else 0
        return finished

    async def _clear(self, text: str, mode: Mode, timeout: float | None, *, is_last: bool) -> int:
        future = None
        try:
            assessment = await mode.result(future := self._assess(text), timeout)
        except Exception:  # The stream is cut, and scoring it then reports the error.
            self.has_match = True
            return 0
        finally:
            if future:
                future.cancel()
        if assessment.mark >= self._pass_at:
            return len(text)
        self.has_match = is_last or assessment.best_mark < self._pass_at
        first = assessment.faulty(self._pass_at)[0]
        return _finished_part(text[: first.span[1]])[0] if first.span else 0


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
