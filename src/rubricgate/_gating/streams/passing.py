"""A stream under a shadow gate, which its reader cannot tell from the original."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, Self

from ..._base import ASYNC, SYNC, Mode, run_sync
from ..call import Call
from .live_stream import END, LiveStream


def passing_through(source: Iterator[Any] | AsyncIterator[Any], call: Call) -> Any:
    """`source`, with its chunks scored once it ends or is closed."""
    if isinstance(source, Iterator) and isinstance(source, AsyncIterator):
        return _EitherStream(source, call)
    return (_SyncStream if isinstance(source, Iterator) else _AsyncStream)(source, call)


class _Stream:
    def __init__(self, source: Any, call: Call) -> None:
        self._source, self._call = source, call
        self._live: LiveStream | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def _stream(self, mode: Mode) -> LiveStream:
        if self._live is None:
            self._live = LiveStream(self._call, self._source, None, mode)
        return self._live

    async def _next(self, mode: Mode) -> Any:
        try:
            return await self._stream(mode).next()
        except BaseException:
            await self._stream(mode).close()
            raise


class _SyncStream(_Stream):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if (chunk := run_sync(self._next(SYNC))) is END:
            raise StopIteration
        return chunk

    def close(self) -> None:
        run_sync(self._stream(SYNC).close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _AsyncStream(_Stream):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if (chunk := await self._next(ASYNC)) is END:
            raise StopAsyncIteration
        return chunk

    async def aclose(self) -> None:
        await self._stream(ASYNC).close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _EitherStream(_SyncStream, _AsyncStream):
    """LiteLLM's streams can be read both ways."""
