"""Finds the answer inside what a framework or an SDK returned, by shape and with no import."""

from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping
from typing import Any

from ..._scoring.errors import Unscorable

TOOL_TURN = object()
"""Stands for a turn that only calls tools, and so has no answer to score."""


def answer_in(returned: Any) -> Any:
    """The text or structured output of a response or chunk; any other value as it is."""
    if isinstance(returned, str):
        return returned
    if isinstance(returned, Mapping):
        return _agent_state(returned)
    if hasattr(returned, "all_messages") and hasattr(returned, "output"):  # pydantic-ai
        deferred = type(returned.output).__name__ == "DeferredToolRequests"
        return TOOL_TURN if deferred else returned.output
    if _is_langchain_message(returned):
        calls = getattr(returned, "tool_calls", None) or getattr(returned, "tool_call_chunks", None)
        return _turn(_text(returned.content), calls)
    if isinstance(returned, Iterator | AsyncIterator | Awaitable):
        raise Unscorable("the output is not finished; await it, or gate the function that makes it")
    kind = getattr(returned, "object", None) or getattr(returned, "type", None)
    return _sdk_response(returned, kind) if isinstance(kind, str) else returned


def text_in_chunk(chunk: Any) -> Any:
    """Like `answer_in`, but knowing the events that only frame a stream."""
    frames = ("message_start", "message_delta", "message_stop", "content_block_stop")
    return "" if getattr(chunk, "type", None) in frames else answer_in(chunk)


def _agent_state(state: Mapping[Any, Any]) -> Any:
    messages = state.get("messages")
    if not (isinstance(messages, list) and messages and _is_langchain_message(messages[-1])):
        return state
    if state.get("structured_response") is not None:
        return state["structured_response"]
    return answer_in(messages[-1])


def _sdk_response(returned: Any, kind: str) -> Any:
    if kind.startswith("chat.completion") and hasattr(returned, "choices"):
        return _openai_choices(returned.choices)
    if kind == "text_completion" and hasattr(returned, "choices"):
        return "\n\n".join(choice.text for choice in returned.choices)
    if kind == "response" and hasattr(returned, "output_text"):
        calls = [item for item in returned.output if getattr(item, "call_id", None)]
        return _turn(returned.output_text, calls, getattr(returned, "output_parsed", None))
    if kind == "message" and hasattr(returned, "stop_reason"):  # Anthropic
        calls = [block for block in returned.content if block.type == "tool_use"]
        return _turn(_text(returned.content), calls, getattr(returned, "parsed_output", None))
    return _sdk_event(returned, kind)


def _sdk_event(event: Any, kind: str) -> Any:
    if kind.startswith("response.") and hasattr(event, "sequence_number"):  # OpenAI
        if kind.startswith("response.function_call_arguments"):
            return TOOL_TURN
        return (
            event.delta if kind in ("response.output_text.delta", "response.refusal.delta") else ""
        )
    if kind == "content_block_delta" and hasattr(event, "delta"):  # Anthropic
        return getattr(event.delta, "text", "")
    if kind == "content_block_start" and hasattr(event, "content_block"):
        block = event.content_block
        return TOOL_TURN if block.type == "tool_use" else getattr(block, "text", "")
    return event


def _openai_choices(choices: Any) -> Any:
    messages = [getattr(choice, "message", None) or choice.delta for choice in choices]
    # The caller gets every choice, so every choice is scored.
    text = "\n\n".join(m.content or getattr(m, "refusal", None) or "" for m in messages)
    calls = any(getattr(message, "tool_calls", None) for message in messages)
    return _turn(text, calls, getattr(messages[0], "parsed", None) if len(messages) == 1 else None)


def _is_langchain_message(value: Any) -> bool:
    return hasattr(value, "additional_kwargs") and hasattr(value, "content")


def _text(content: Any) -> str:
    return content if isinstance(content, str) else "".join(map(_block_text, content))


def _block_text(block: Any) -> str:
    if isinstance(block, str):
        return block
    parts = block if isinstance(block, Mapping) else vars(block)
    return parts.get("text", "") if parts.get("type") == "text" else ""


def _turn(text: str, tool_calls: Any, parsed: Any = None) -> Any:
    if parsed is not None:
        return parsed
    return TOOL_TURN if tool_calls and not text.strip() else text
