"""An agent's history as its gates see it: read once, and with refused input left out."""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cachetools import TTLCache

from ..._base.process import ForkSafeLock
from ..._conversation.context import Conversation
from ..._conversation.formats import read_message
from ..._conversation.message import Message, join_replies

_MIN_CACHED_LENGTH = 40
_MAX_CACHED_MESSAGES = 20_000
_CACHE_SECONDS = 600


@dataclass
class _Converted:
    """A framework's own messages, their converted form, and the conversation built from those.

    Attributes:
        shapes: A copy of each message's fields, to notice one that is changed between two runs.
        added: The messages that are in `conversation`.
    """

    natives: list[Any] = field(default_factory=list)
    shapes: list[Any] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    added: list[Message] = field(default_factory=list)
    conversation: Conversation = field(default_factory=Conversation)


_lock = ForkSafeLock()
# Long conversations wait here for their next turn, which then reads only what is new.
_cache: TTLCache[Hashable, _Converted] = TTLCache(
    _MAX_CACHED_MESSAGES, _CACHE_SECONDS, getsizeof=lambda converted: len(converted.natives)
)


class History:
    """Follows a framework's list of messages as it grows, and converts only what is new.

    Attributes:
        replaced: Maps a user message's text to what the model is to read in its place.
    """

    def __init__(self, conversation: Hashable) -> None:
        self.replaced: dict[str, str] = {}
        self._key = conversation
        self._converted = _Converted()
        self._own_lock = threading.Lock()

    def read(self, natives: Iterable[Any]) -> list[Message]:
        natives = list(natives)
        with self._own_lock:
            if not self._converted.natives and len(natives) >= _MIN_CACHED_LENGTH:
                with _lock:
                    self._converted = _cache.pop(self._key_of(natives), self._converted)
                same = _common_start(self._converted.shapes, list(map(_shape, natives)))
            else:
                same = _common_start(self._converted.natives, natives)
            converted = self._converted
            # The last one is read again, since a framework may still have been adding to it.
            same = max(min(same, len(converted.natives) - 1), 0)
            messages = converted.messages.copy()
            while messages and (messages[-1].position >= same or messages[-1].role == "assistant"):
                same = min(same, messages.pop().position)  # A reply may go on in the next message.
            new = list(enumerate(natives[same:], same))
            messages += join_replies(m for at, each in new for m in read_message(each, at))
            converted.shapes[same:] = [_shape(each, dict) for _, each in new]
            converted.natives, converted.messages = natives, messages
        return messages

    def keep(self) -> None:
        """Cache what has been read, for the conversation's next run."""
        with self._own_lock:
            converted, self._converted = self._converted, _Converted()
        if _MIN_CACHED_LENGTH <= len(converted.natives) <= _MAX_CACHED_MESSAGES:
            with _lock:
                _cache[self._key_of(converted.natives)] = converted

    def _key_of(self, natives: list[Any]) -> Hashable:
        """Two conversations may share a key, at the cost of reading one of them afresh."""
        return self._key or tuple(m.text for each in natives[:6] for m in read_message(each, 0))

    def context(
        self,
        messages: Sequence[Message],
        keys: Callable[[Conversation], dict[str, Any]] = Conversation.context,
    ) -> dict[str, Any]:
        """The standard keys after these messages."""
        messages = list(map(self._with_replacement, messages) if self.replaced else messages)
        with self._own_lock:
            converted = self._converted
            added, converted.added = converted.added, []  # It stays empty if adding fails.
            if not added or messages[: len(added)] != added:
                added, converted.conversation = [], Conversation()
            for message in messages[len(added) :]:
                converted.conversation.add(message)
            converted.added = messages
            return keys(converted.conversation)

    def _with_replacement(self, message: Message) -> Message:
        if message.role != "user" or (text := self.replaced.get(message.full_text)) is None:
            return message
        return replace(message, text=text, documents=())


def _common_start(old: list[Any], new: list[Any]) -> int:
    length = min(len(old), len(new))
    try:
        if old[:length] == new[:length]:
            return length
        return next(at for at in range(length) if old[at] is not new[at] and old[at] != new[at])
    except Exception:  # A tool's result may be an array, which has no single truth value.
        return 0


def _shape(native: Any, copy: Callable[[Any], Any] | None = None) -> Any:
    """The fields of a message and of its parts."""
    fields = native if type(native) is dict else getattr(native, "__dict__", None)
    if fields is None:
        return native
    parts = fields.get("parts") or fields.get("content")
    shapes = [_shape(part, copy) for part in parts] if type(parts) is list else None
    return fields if copy is None else copy(fields), shapes


def split_at_reply(messages: Sequence[Message]) -> tuple[Sequence[Message], Sequence[Message]]:
    """Split the messages before the reply whose tools are running.

    Some frameworks add a reply to the history only after its tools have run.
    """
    for at in reversed(range(len(messages))):
        if messages[at].role in ("assistant", "user"):
            results = sum(len(message.results) for message in messages[at:])
            if results < len(messages[at].calls):
                return messages[:at], messages[at:]
            break
    return messages, ()
