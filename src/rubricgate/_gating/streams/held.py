"""Holding a stream of chunks until it is accepted, and replaying it."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from ..._scoring.errors import RubricError
from ..._scoring.modes import Mode
from ..shapes import TOOL_TURN, text_in_chunk

Extract = Callable[[Any], Any] | None


class Held(str):
    """A stream's whole text, which remembers its chunks."""

    chunks: list[Any]
    is_async: bool
    is_cut: bool
    calls_tools: bool

    def answer(self, extract: Extract) -> Any:
        text = str(self)
        if self.calls_tools and not text.strip():
            return TOOL_TURN
        # Other chunks have been through `extract` one by one.
        return extract(text) if extract and all(isinstance(c, str) for c in self.chunks) else text


class Collector:
    """Gathers chunks and their text."""

    def __init__(self, extract: Extract, max_chars: int) -> None:
        self._read = extract or text_in_chunk
        self._room = max_chars
        self._chunks: list[Any] = []
        self._texts: list[str] = []
        self._calls_tools = False

    @property
    def is_full(self) -> bool:
        return self._room < 0

    def add(self, chunk: Any) -> str:
        """Keep a chunk, and return its text."""
        text = chunk if isinstance(chunk, str) else self._read(chunk)
        if text is TOOL_TURN:
            self._calls_tools, text = True, ""
        if not isinstance(text, str):
            raise TypeError(
                f"a gated stream must yield text, not {type(chunk).__name__}; "
                "give the Gate an extract= that returns a chunk's text"
            )
        self._chunks.append(chunk)
        self._texts.append(text)
        self._room -= len(text)
        return text

    def held(self, *, is_async: bool = False) -> Held:
        held = Held("".join(self._texts))
        held.chunks, held.calls_tools = self._chunks, self._calls_tools
        held.is_async, held.is_cut = is_async, self.is_full
        return held


async def hold(stream: Iterator[Any] | AsyncIterator[Any], into: Collector, mode: Mode) -> Held:
    if isinstance(stream, AsyncIterator):
        return await mode.wait(_hold_async(stream, into))
    try:
        for chunk in stream:
            into.add(chunk)
            if into.is_full:
                break
    finally:
        if close := getattr(stream, "close", None):
            close()
    return into.held()


async def _hold_async(stream: AsyncIterator[Any], into: Collector) -> Held:
    try:
        async for chunk in stream:
            into.add(chunk)
            if into.is_full:
                break
    finally:
        if close := getattr(stream, "aclose", None):
            await close()
    return into.held(is_async=True)


def replay(output: Any) -> Iterator[Any]:
    """An accepted stream's own chunks; a fallback or an edit as one chunk."""
    if not isinstance(output, Held):
        return iter([output])
    if output.is_cut:
        raise RubricError("the stream is too long to hold; raise Rubric(max_chars=)")
    return iter(output.chunks)


async def areplay(output: Any) -> AsyncIterator[Any]:
    for chunk in replay(output):
        yield chunk
