"""LangChain's messages, and the state or `GraphOutput` of a LangGraph run."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from .access import each, get, is_a, text_in
from .finish_reasons import PAUSES
from .turn import INVALID_CALL, Turn

# Where each provider's package puts the reason, the standard place first.
_REASON_KEYS = (
    "normalized_finish_reason",
    "finish_reason",
    "stop_reason",
    "stopReason",
    "done_reason",
    "status",
)


def read(value: Any, turn: Turn) -> bool:
    """Read a message, a chunk, an agent's state or a graph's output."""
    if isinstance(value, Mapping):
        return _read_state(value, turn)
    if is_a(value, "langgraph", "GraphOutput"):
        turn.keeps_object = True
        if not read(value.value, turn):
            turn.add_output(value.value)
    elif _is_message(value):
        _read_content(value, turn)
        _read_calls(value, turn)
        _read_ending(value, turn)
        _count(value, turn)
    else:
        return False
    return True


def _is_message(value: Any) -> bool:
    return get(value, "additional_kwargs") is not None and hasattr(value, "content")


def _read_state(state: Mapping[Any, Any], turn: Turn) -> bool:
    messages = state.get("messages")
    if not (isinstance(messages, list) and messages and _is_message(messages[-1])):
        return False
    if state.get("structured_response") is not None:
        turn.add_output(state["structured_response"])
    else:
        _read_content(messages[-1], turn)
        _read_calls(messages[-1], turn)
    _read_ending(messages[-1], turn)
    this_run = takewhile(lambda message: get(message, "type") != "human", reversed(messages))
    for message in reversed(list(this_run)):
        _count(message, turn)
    return True


def _read_content(message: Any, turn: Turn) -> None:
    content, extras = message.content, message.additional_kwargs
    turn.add_text(text_in(content))
    turn.add_refusal(get(extras, "refusal"))
    if audio := get(extras, "audio"):
        turn.add_audio(get(audio, "transcript"))
    for block in content if isinstance(content, list) else ():
        block = get(block, "value") if get(block, "type") == "non_standard" else block
        if get(block, "type") == "refusal":
            turn.add_refusal(get(block, "refusal"))
        elif get(block, "type") == "mcp_approval_request":
            turn.add_call(get(block, "arguments"))


def _read_calls(message: Any, turn: Turn) -> None:
    if turn.is_stream and (pieces := each(message, "tool_call_chunks")):
        # Part of a call is seldom valid JSON, so only the whole can be judged.
        turn.needs_valid_calls = True
        for piece in pieces:
            key = None if piece.get("index") is None else ("index", piece["index"])
            if piece.get("id") and piece.get("name"):
                turn.close_call(key)
            turn.add_call(piece.get("args"), key)
        return
    for call in each(message, "tool_calls"):
        turn.add_call(get(call, "args"))
    if each(message, "invalid_tool_calls"):
        turn.failure = INVALID_CALL


def _read_ending(message: Any, turn: Turn) -> None:
    metadata = get(message, "response_metadata")
    if not metadata:
        return
    reasons = [reason for key in _REASON_KEYS if (reason := get(metadata, key))]
    if get(metadata, "incomplete_details", "reason") == "content_filter":
        reasons = ["content_filter"]
    # LangChain's standard words have none for a pause or a queued response: they say "other".
    exact = [reason for reason in reasons if reason in PAUSES] or [
        reason for reason in reasons if reason != "other"
    ]
    if turn.is_stream and exact[:1] in (["queued"], ["in_progress"]):
        return
    turn.end(next(iter(exact or reasons), None))


def _count(message: Any, turn: Turn) -> None:
    usage, metadata = get(message, "usage_metadata"), get(message, "response_metadata")
    model = get(metadata, "model_name") or get(metadata, "model")
    turn.count(get(usage, "input_tokens"), get(usage, "output_tokens"), model)
