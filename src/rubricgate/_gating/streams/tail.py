"""The chunks of a live stream that are read and not yet released."""

from collections import deque
from collections.abc import Iterator
from typing import Any


class Tail:
    def __init__(self) -> None:
        self._chunks: deque[tuple[Any, int]] = deque()
        self.read = self._released = 0

    def add(self, chunk: Any, size: int) -> None:
        self._chunks.append((chunk, size))
        self.read += size

    def release(self, upto: int) -> Iterator[Any]:
        """What lies before an offset in the text. Only a string can be released in part."""
        while self._chunks and (room := upto - self._released) >= 0:
            chunk, size = self._chunks[0]
            if size <= room:
                self._chunks.popleft()
            elif room and isinstance(chunk, str):
                self._chunks[0] = chunk[room:], size - room
                chunk, size = chunk[:room], room
            else:
                return
            self._released += size
            yield chunk
