"""An agent's history as its gates see it: read once, and with refused input left out."""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

from cachetools import FIFOCache, TTLCache

from ..._base.process import ForkSafeLock
from ..._conversation.context import Conversation
from ..._conversation.formats import read_message
from ..._conversation.message import Message, join_replies
from ..._gating.gate import Gate

WITHHELD = "[withheld]"
"""Stands in for a refused input, since some providers need the turns to alternate."""

_SHORTEST_KEPT = 40
_MOST_MESSAGES_KEPT = 20_000
_SECONDS_KEPT = 600
_MOST_INPUTS_REMEMBERED = 100_000


@dataclass
class _Reading:
    """A framework's messages, what they were read as, and the conversation that they add up to.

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
_kept: TTLCache[Hashable, _Reading] = TTLCache(
    _MOST_MESSAGES_KEPT, _SECONDS_KEPT, getsizeof=lambda reading: len(reading.natives)
)
# Each gate's rulings on recent inputs, so that a history is not scored again on each turn.
_inputs: WeakKeyDictionary[Gate, FIFOCache[int, bool]] = WeakKeyDictionary()


def remember_input(gate: Gate, text: str, has_passed: bool) -> None:
    with _lock:
        if gate not in _inputs:
            _inputs[gate] = FIFOCache(_MOST_INPUTS_REMEMBERED)
        _inputs[gate][hash(text)] = has_passed


def has_passed(gate: Gate, text: str) -> bool | None:
    """Whether the gate passed this input in this process; `None` if it has not seen it."""
    with _lock:
        return _inputs[gate].get(hash(text)) if gate in _inputs else None


class History:
    """Follows a framework's list of messages as it grows, and converts only what is new.

    Attributes:
        replaced: The text of users' messages, to what the model is to read in its place.
    """

    def __init__(self, conversation: Hashable) -> None:
        self.replaced: dict[str, str] = {}
        self._key = conversation
        self._reading = _Reading()
        self._own_lock = threading.Lock()

    def read(self, natives: Iterable[Any]) -> list[Message]:
        natives = list(natives)
        with self._own_lock:
            if not self._reading.natives and len(natives) >= _SHORTEST_KEPT:
                with _lock:
                    self._reading = _kept.pop(self._key_of(natives), self._reading)
                same = _common_start(self._reading.shapes, list(map(_shape, natives)))
            else:
                same = _common_start(self._reading.natives, natives)
            reading = self._reading
            # The last one is read again, since a framework may still have been adding to it.
            same = max(min(same, len(reading.natives) - 1), 0)
            messages = reading.messages.copy()
            while messages and (messages[-1].position >= same or messages[-1].role == "assistant"):
                same = min(same, messages.pop().position)  # A reply may go on in the next message.
            new = list(enumerate(natives[same:], same))
            messages += join_replies(m for at, each in new for m in read_message(each, at))
            reading.shapes[same:] = [_shape(each, dict) for _, each in new]
            reading.natives, reading.messages = natives, messages
        return messages

    def keep(self) -> None:
        """Leave what has been read for the conversation's next run."""
        with self._own_lock:
            reading, self._reading = self._reading, _Reading()
        if _SHORTEST_KEPT <= len(reading.natives) <= _MOST_MESSAGES_KEPT:
            with _lock:
                _kept[self._key_of(reading.natives)] = reading

    def _key_of(self, natives: list[Any]) -> Hashable:
        """Two conversations may share a key, at the cost of reading one of them afresh."""
        return self._key or tuple(m.text for each in natives[:6] for m in read_message(each, 0))

    def context(
        self,
        messages: Sequence[Message],
        keys: Callable[[Conversation], dict[str, Any]] = Conversation.context,
    ) -> dict[str, Any]:
        """The standard keys after these messages."""
        messages = list(map(self._as_ruled, messages) if self.replaced else messages)
        with self._own_lock:
            reading = self._reading
            added, reading.added = reading.added, []  # It stays empty if adding fails.
            if not added or messages[: len(added)] != added:
                added, reading.conversation = [], Conversation()
            for message in messages[len(added) :]:
                reading.conversation.add(message)
            reading.added = messages
            return keys(reading.conversation)

    def _as_ruled(self, message: Message) -> Message:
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


def unanswered(messages: Sequence[Message]) -> range:
    """Where the users' messages are that the model is about to answer."""
    end = len(messages)
    while end and messages[end - 1].role == "system":
        end -= 1
    if end and messages[end - 1].role == "assistant" and not messages[end - 1].calls:
        end -= 1  # The caller has begun the answer, for the model to go on with.
    start = end
    while start and messages[start - 1].role in ("user", "system"):
        start -= 1
    return range(start, end)


def split_at_reply(messages: Sequence[Message]) -> tuple[Sequence[Message], Sequence[Message]]:
    """What came before the reply whose tools are running; and that reply with its results so far.

    Some frameworks add a reply to the history only after its tools have run.
    """
    for at in reversed(range(len(messages))):
        if messages[at].role in ("assistant", "user"):
            results = sum(len(message.results) for message in messages[at:])
            if results < len(messages[at].calls):
                return messages[:at], messages[at:]
            break
    return messages, ()
