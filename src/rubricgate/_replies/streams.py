"""Holding a stream until it has been scored, and playing it back."""

import inspect
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

from .._base.concurrency import SYNC, Mode, seconds_until
from .._base.errors import RubricError
from .dispatch import Extract, is_custom, read_into, tool_arguments
from .turn import HeldStream, Turn


class Collector:
    """Gathers chunks and their text.

    Attributes:
        must_hold: The text that `add` returns no longer shows all that the chunks carry, as with
            a second choice, audio or a failure. From then on, a live stream may
            release nothing until the whole has been scored. It is never unset.
    """

    def __init__(self, extract: Extract, max_chars: int) -> None:
        self._extract = extract if is_custom(extract) else None
        self._scores_calls = extract is tool_arguments
        self._room = max_chars
        self._chunks: list[Any] = []
        self._is_plain = True
        self._turn = Turn()
        self._turn.is_stream = True
        self.must_hold = False

    @property
    def is_full(self) -> bool:
        """Whether the text is longer than a rubric will score."""
        return self._room < 0

    @property
    def ends_in_call(self) -> bool:
        """Whether the latest chunks are a tool call, which may turn out to be the answer."""
        return self._turn.ends_in_call

    def add(self, chunk: Any) -> str:
        """Keep a chunk, and return its text."""
        if isinstance(chunk, str):
            self._turn.add_text(text := chunk)
        else:
            text = self._read(chunk)
        self._chunks.append(chunk)
        self._room -= len(text)
        return text

    def held(self, *, is_async: bool = False) -> HeldStream:
        """The stream so far."""
        held = HeldStream(self._turn.text())
        held.chunks, held.turn, held.is_plain = self._chunks, self._turn, self._is_plain
        held.is_async, held.is_cut, held.is_partial = is_async, self.is_full, self.is_full
        return held

    def _read(self, chunk: Any) -> str:
        turn = self._turn
        start, self._is_plain = len(turn.pieces), False
        if self._extract is not None:
            self._read_extracted(chunk, self._extract(chunk))
        elif not read_into(turn, chunk) or turn.values:
            raise _not_text(chunk)
        added = turn.pieces[start:]
        if (
            turn.failure
            or turn.has_audio
            or (self._scores_calls and turn.calls)
            or any(track != turn.pieces[0][0] for track, _ in added)
        ):
            self.must_hold = True
        return "".join([text for _, text in added])

    def _read_extracted(self, chunk: Any, text: Any) -> None:
        """The user says what a chunk's text is. Its reader, if it has one, says the rest."""
        if not isinstance(text, str):
            raise _not_text(chunk)
        turn = self._turn
        start = len(turn.pieces)
        with suppress(Exception):
            read_into(turn, chunk)
        choice, track = turn.pieces[start][0] if len(turn.pieces) > start else (0, "")
        del turn.pieces[start:]
        turn.add_text(text, choice, track)


def _not_text(chunk: Any) -> TypeError:
    return TypeError(
        f"a gated stream must yield text, not {type(chunk).__name__}; "
        "give the Gate an extract= that returns a chunk's text"
    )


async def hold(stream: Any, into: Collector, mode: Mode) -> HeldStream:
    """Read a stream to its end, or until it is too long, and close it."""
    if _reads_async(stream, mode):
        return await mode.wait(_hold_async(stream, into))
    return _hold_sync(stream, into)


async def hold_until(
    deadline: float | None, stream: Any, into: Collector, mode: Mode
) -> HeldStream:
    """`hold`, with a sync stream on a thread if need be. Raises `TimeoutError` at the deadline."""
    timeout = seconds_until(deadline)
    if _reads_async(stream, mode):
        return await mode.wait(_hold_async(stream, into), timeout)
    held: HeldStream = await mode.call(_hold_sync, stream, into, deadline, timeout=timeout)
    return held


def _reads_async(stream: object, mode: Mode) -> bool:
    # LiteLLM's streams are both sync and async, and are read as the caller would read them.
    return isinstance(stream, AsyncIterator) and not (mode is SYNC and isinstance(stream, Iterator))


def _hold_sync(stream: Iterator[Any], into: Collector, deadline: float | None = None) -> HeldStream:
    try:
        for chunk in stream:
            into.add(chunk)
            if into.is_full:
                break
            if seconds_until(deadline) == 0:
                raise TimeoutError
    finally:
        if close := getattr(stream, "close", None):
            close()
    return into.held()


async def _hold_async(stream: Any, into: Collector) -> HeldStream:
    try:
        async for chunk in stream:
            into.add(chunk)
            if into.is_full:
                break
    finally:
        close = getattr(stream, "aclose", None) or getattr(stream, "close", None)
        if close and inspect.isawaitable(closing := close()):
            await closing
    return into.held(is_async=True)


def replay(output: Any) -> Iterator[Any]:
    """An accepted stream's own chunks; a fallback or an edit as one chunk."""
    if not isinstance(output, HeldStream):
        return iter([output])
    if output.is_cut:
        raise RubricError("the stream is too long to hold; raise Rubric(max_chars=)")
    return iter(output.chunks)


async def areplay(output: Any) -> AsyncIterator[Any]:
    """`replay`, for an async caller."""
    for chunk in replay(output):
        yield chunk
