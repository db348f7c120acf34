"""An agent's history as its gates see it: read once, and with refused input left out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from ..._base import ForkSafeLock
from ..._conversation import Conversation, Message, join_replies, read_message

WITHHELD = "[withheld]"
"""Stands in for a refused input, since some providers need the turns to alternate."""

_lock = ForkSafeLock()


class History:
    """Follows a framework's list of messages as it grows, and converts only what is new.

    Attributes:
        replaced: The text of users' messages, to what the model is to read in its place.
    """

    def __init__(self) -> None:
        self.replaced: dict[str, str] = {}
        self._natives: list[Any] = []
        self._read: list[list[Message]] = []
        self._added: list[Message] = []
        self._conversation = Conversation()

    def read(self, natives: Iterable[Any]) -> list[Message]:
        natives = list(natives)
        with _lock:
            known, read = self._natives, self._read
        # The last one is read again, since a framework may still have been adding to it.
        pairs = enumerate(zip(known[:-1], natives, strict=False))
        same = next((at for at, (a, b) in pairs if a is not b), min(len(known) - 1, len(natives)))
        same = max(same, 0)
        read = read[:same] + [read_message(m, at) for at, m in enumerate(natives[same:], same)]
        with _lock:
            self._natives, self._read = natives, read
        return join_replies(chain.from_iterable(read))

    def context(
        self,
        messages: Sequence[Message],
        keys: Callable[[Conversation], dict[str, Any]] = Conversation.context,
    ) -> dict[str, Any]:
        """The standard keys after these messages."""
        messages = list(map(self._as_ruled, messages) if self.replaced else messages)
        with _lock:
            added, conversation = self._added, self._conversation
            self._added, self._conversation = [], Conversation()  # It is ours until we are done.
        if messages[: len(added)] != added:
            added, conversation = [], Conversation()
        for message in messages[len(added) :]:
            conversation.add(message)
        context = keys(conversation)
        with _lock:
            self._added, self._conversation = messages, conversation
        return context

    def _as_ruled(self, message: Message) -> Message:
        if message.role != "user" or (text := self.replaced.get(message.full_text)) is None:
            return message
        return replace(message, text=text, documents=())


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


def split_at_reply(
    messages: Sequence[Message], name: str
) -> tuple[Sequence[Message], Sequence[Message]]:
    """What came before the reply that called a tool; and that reply with its results so far."""
    for at in reversed(range(len(messages))):
        message = messages[at]
        if message.role == "assistant" and any(call.name == name for call in message.calls):
            return messages[:at], messages[at:]
        if message.role in ("assistant", "user"):
            break
    return messages, ()
