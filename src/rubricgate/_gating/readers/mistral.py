"""Mistral's client, where it differs from OpenAI's chat completions."""

from typing import Any

from .access import each, is_a
from .openai_chat import read_completion, read_message
from .turn import Turn


def read(value: Any, turn: Turn) -> bool:
    """Read a completion, a chunk, or the event that wraps a chunk."""
    if is_a(value, "mistralai", "CompletionEvent"):
        value = value.data
    if not is_a(value, "mistralai", "ChatCompletionResponse", "CompletionChunk"):
        return False
    for position, choice in enumerate(each(value, "choices")):
        # A reply that used Mistral's own tools has several messages in place of one.
        for message in each(choice, "messages"):
            if message.role != "tool":
                read_message(message, turn, position)
    read_completion(value, turn)
    return True
