"""pydantic-ai's run results and model responses."""

from typing import Any

from .access import each, get, is_a
from .turn import Turn


def read(value: Any, turn: Turn) -> bool:
    """Read the result of a run, or one `ModelResponse`."""
    if is_a(value, "pydantic_ai", "ModelResponse"):
        if turn.is_stream:  # Each holds the whole reply so far, and not what is new.
            return False
        turn.keeps_object = True
        _read_parts(value, turn)
        _read_ending(value, turn)
        _count(value.usage, value, turn)
    elif get(value, "all_messages") and hasattr(value, "output"):
        _read_run(value, turn)
    else:
        return False
    return True


def _read_run(result: Any, turn: Turn) -> None:
    if type(result.output).__name__ == "DeferredToolRequests":
        for call in (*result.output.calls, *result.output.approvals):
            turn.add_call(call.args)
    else:
        turn.add_output(result.output)
    if is_a(result, "pydantic_ai", "AgentRunResult"):
        responses = (m for m in reversed(result.all_messages()) if m.kind == "response")
        _read_ending(last := next(responses, None), turn)
        _count(result.usage, last, turn)


def _read_parts(response: Any, turn: Turn) -> None:
    for part in each(response, "parts"):
        if part.part_kind == "text":
            turn.add_text(part.content)
        elif part.part_kind == "speech":
            turn.add_audio(get(part, "transcript"))
        elif part.part_kind == "tool-call":
            turn.add_call(part.args)
    turn.add_unless_seen(get(response, "provider_details", "refusal"))


def _read_ending(response: Any, turn: Turn) -> None:
    details = get(response, "provider_details")
    # pydantic-ai files a refusal under `content_filter`.
    if get(details, "refusal") or get(details, "finish_reason") == "refusal":
        turn.end("refusal")
    elif get(response, "state") == "suspended":
        turn.end("pause_turn")
    else:
        turn.end(get(response, "finish_reason"))


def _count(usage: Any, response: Any, turn: Turn) -> None:
    turn.count(get(usage, "input_tokens"), get(usage, "output_tokens"), get(response, "model_name"))
