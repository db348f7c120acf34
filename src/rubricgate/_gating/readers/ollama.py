"""Ollama's own client."""

from typing import Any

from .access import each, get, is_a
from .turn import Turn


def read(value: Any, turn: Turn) -> bool:
    """Read a reply of `chat` or `generate`, or a chunk, which has the same type."""
    if not is_a(value, "ollama", "ChatResponse", "GenerateResponse"):
        return False
    turn.keeps_object = True
    turn.add_text(get(value, "message", "content") or get(value, "response"))
    for call in each(value, "message", "tool_calls"):
        turn.add_call(get(call, "function", "arguments"))
    turn.end(value.done_reason)
    turn.count(value.prompt_eval_count, value.eval_count, value.model)
    return True
