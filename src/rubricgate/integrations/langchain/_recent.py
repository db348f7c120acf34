"""A table for state whose owner may never come back for it."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class Recent(Generic[V]):
    """Keeps the latest `limit` entries. Safe to share between threads."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: OrderedDict[Hashable, V] = OrderedDict()
        self._lock = threading.Lock()

    def __setitem__(self, key: Hashable, value: V) -> None:
        self.put(key, value)

    def put(self, key: Hashable, value: V) -> V | None:
        """Add an entry, and return the one that had to make room for it, if any."""
        with self._lock:
            self._entries[key] = value
            is_full = len(self._entries) > self._limit
            return self._entries.popitem(last=False)[1] if is_full else None

    def get(self, key: Hashable) -> V | None:
        return self._entries.get(key)

    def pop(self, key: Hashable, default: None) -> V | None:
        with self._lock:
            return self._entries.pop(key, default)
