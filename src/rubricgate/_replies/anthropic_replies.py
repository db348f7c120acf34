"""Anthropic's Messages API, and Amazon Bedrock's Converse API, whose replies are plain dicts."""

from collections.abc import Mapping
from typing import Any

from .._base.values import each, get, has, is_a, kind_of, total
from .turn import Turn

# What `messages.stream()` adds after the provider's own events, apart from `text`.
_HELPER_EVENTS = ("citation", "thinking", "signature", "input_json", "compaction")
_CONVERSE_EVENTS = {"messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop"}


def read_anthropic(value: Any, turn: Turn) -> bool:
    """Read a block of a message's content, or an event of a stream."""
    if type(value).__name__.endswith("Block") and is_a(value, "anthropic", "BaseModel"):
        _read_block(value, len(turn.calls), turn)
        return True
    kind = kind_of(value)
    return turn.is_stream and (_read_event(value, kind, turn) or _read_repeat(value, kind, turn))


def read_anthropic_message(message: Any, turn: Turn) -> bool:
    """Read a whole message, as an object or as its JSON."""
    if kind_of(message) != "message" or not has(message, "stop_reason"):
        return False
    if isinstance(message, Mapping) and not isinstance(message.get("content"), list):
        return False
    turn.request += 1
    for index, block in enumerate(each(message, "content")):
        _read_block(block, index, turn)
    turn.end(get(message, "stop_reason"))
    _count(message, turn)
    return True


def _read_event(event: Any, kind: str, turn: Turn) -> bool:
    if kind == "message_start":
        turn.request += 1
        turn.begin()
        _count(get(event, "message"), turn)
    elif kind == "content_block_start":
        _read_block(event.content_block, get(event, "index"), turn)
    elif kind == "content_block_delta":
        turn.has_deltas = True
        turn.add_text(get(event, "delta", "text"))
        # The provider's own tools stream their input too, but the caller does not run those.
        if (key := (turn.request, get(event, "index"))) in turn.calls:
            turn.add_call(get(event, "delta", "partial_json"), key)
    elif kind == "message_delta":
        turn.end(get(event, "delta", "stop_reason"))
        _count(event, turn)
    else:
        return False
    return True


def _read_repeat(event: Any, kind: str, turn: Turn) -> bool:
    """Events that say nothing new, unless the provider's own were left out of the stream."""
    if kind == "text" and hasattr(event, "text"):
        turn.add_text(None if turn.has_deltas else event.text)
    elif kind == "content_block_stop":
        turn.add_unless_seen(get(event, "content_block", "text"))
    elif kind == "message_stop":
        message = get(event, "message")
        for block in each(message, "content"):
            turn.add_unless_seen(get(block, "text"))
        turn.end(get(message, "stop_reason"))
        _count(message, turn)
    else:
        return kind in _HELPER_EVENTS and is_a(event, "anthropic", "BaseModel")
    return True


def _read_block(block: Any, index: int, turn: Turn) -> None:
    kind = get(block, "type")
    if kind == "tool_use":
        turn.add_call(get(block, "input"), (turn.request, index))
    elif not turn.is_stream and (parsed := get(block, "parsed_output")) is not None:
        turn.add_output(parsed)
    elif kind == "text":
        turn.add_text(get(block, "text"))
    elif str(kind).endswith("code_execution_tool_result"):
        turn.add_printed(get(block, "content", "stdout"))


def _count(message: Any, turn: Turn) -> None:
    usage = get(message, "usage")
    sent = get(usage, "input_tokens")
    cached = get(usage, "cache_read_input_tokens"), get(usage, "cache_creation_input_tokens")
    if sent is not None:  # Anthropic counts cached tokens apart; others include them.
        sent = total(sent, *cached)
    turn.identify(get(message, "id"), get(message, "model"))
    turn.count(sent, get(usage, "output_tokens"), *cached, key=("request", turn.request))


def read_bedrock(value: Any, turn: Turn) -> bool:
    """Read a reply of `converse`, or an event of `converse_stream`."""
    if "stopReason" in value and isinstance(message := get(value, "output", "message"), dict):
        for block in each(message, "content"):
            _read_converse_block(block, turn)
        turn.end(value["stopReason"])
        turn.identify(get(value, "ResponseMetadata", "RequestId"))
        _count_converse(value.get("usage"), turn)
        return True
    if not turn.is_stream or len(value) != 1:
        return False
    [(kind, event)] = value.items()
    return _read_converse_event(kind, event, turn)


def read_strands(value: Any, turn: Turn) -> bool:
    """Read the result of a Strands agent, whose message is in Bedrock's format."""
    if not is_a(value, "strands", "AgentResult"):
        return False
    if value.structured_output is not None:
        turn.add_output(value.structured_output)
    else:
        for block in each(value, "message", "content"):
            _read_converse_block(block, turn)
    turn.end(value.stop_reason)
    return True


def _read_converse_block(block: Any, turn: Turn) -> None:
    turn.add_text(get(block, "text"))
    for cited in each(block, "citationsContent", "content"):
        turn.add_text(get(cited, "text"))
    if (call := get(block, "toolUse")) and get(call, "type") != "server_tool_use":
        turn.add_call(get(call, "input"))


def _read_converse_event(kind: Any, event: Any, turn: Turn) -> bool:
    if kind in _CONVERSE_EVENTS:
        if kind == "messageStart":
            turn.request += 1
            turn.begin()
        turn.add_text(get(event, "delta", "text"))
        key = turn.request, get(event, "contentBlockIndex")
        if (call := get(event, "start", "toolUse")) and get(call, "type") != "server_tool_use":
            turn.add_call(None, key)
        elif key in turn.calls:
            turn.add_call(get(event, "delta", "toolUse", "input"), key)
    elif kind == "messageStop":
        turn.end(get(event, "stopReason"))
    elif kind == "metadata" and get(event, "usage"):
        _count_converse(event["usage"], turn)
    else:
        return False
    return True


def _count_converse(usage: Any, turn: Turn) -> None:
    cached = get(usage, "cacheReadInputTokens"), get(usage, "cacheWriteInputTokens")
    turn.count(total(get(usage, "inputTokens"), *cached), get(usage, "outputTokens"), *cached)
