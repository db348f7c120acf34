"""Google's `google-genai`, for Gemini and Vertex AI."""

from typing import Any

from .access import each, get, is_a
from .turn import Turn, total


def read(value: Any, turn: Turn) -> bool:
    """Read a reply, or a chunk, which has the same type."""
    if not is_a(value, "google", "GenerateContentResponse"):
        return False
    turn.keeps_object = True
    candidates = each(value, "candidates")
    # The SDK parses only the first candidate, and each chunk on its own.
    parsed = None if turn.is_stream or len(candidates) > 1 else get(value, "parsed")
    if parsed is not None:
        turn.add_output(parsed)
    for position, candidate in enumerate(candidates):
        choice = get(candidate, "index") or position
        for part in each(candidate, "content", "parts"):
            if call := get(part, "function_call"):
                turn.add_call(get(call, "args"))
            elif parsed is None and not get(part, "thought"):
                turn.add_text(get(part, "text"), choice)
        turn.end(get(candidate, "finish_reason"), choice)
    if get(value, "prompt_feedback", "block_reason"):
        turn.end("content_filter")
    elif not candidates and not turn.is_stream:
        turn.failure = "the reply has no candidates"
    usage = get(value, "usage_metadata")
    turn.count(
        total(get(usage, "prompt_token_count"), get(usage, "tool_use_prompt_token_count")),
        total(get(usage, "candidates_token_count"), get(usage, "thoughts_token_count")),
        get(value, "model_version"),
        str(get(value, "response_id")),
    )
    return True
