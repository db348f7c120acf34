"""A table for state whose owner may never come back for it."""

from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from typing import Generic, TypeVar

V = TypeVar("V")


class Recent(Generic[V]):
    """Keeps the latest `limit` entries. Each step is atomic, so a fork inherits no lock."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: OrderedDict[Hashable, V] = OrderedDict()

    def __setitem__(self, key: Hashable, value: V) -> None:
        self.put(key, value)

    def put(self, key: Hashable, value: V) -> V | None:
        """Add an entry, and return the one that had to make room for it, if any."""
        self._entries[key] = value
        with suppress(KeyError):  # Other threads emptied it meanwhile.
            if len(self._entries) > self._limit:
                return self._entries.popitem(last=False)[1]
        return None

    def get(self, key: Hashable) -> V | None:
        return self._entries.get(key)

    def pop(self, key: Hashable, default: None) -> V | None:
        return self._entries.pop(key, default)
