"""Anthropic's Messages API."""

from typing import Any

from .access import each, get, is_a, kind_of
from .turn import Turn, Unfinished, total

_MANAGERS = [f"{beta}{mode}MessageStreamManager" for beta in ("", "Beta") for mode in ("", "Async")]
# What `messages.stream()` adds after the provider's own events, apart from `text`.
_HELPER_EVENTS = ("citation", "thinking", "signature", "input_json", "compaction")


def read(value: Any, turn: Turn) -> bool:
    """Read a message, or an event of its stream."""
    kind = kind_of(value)
    if kind == "message" and hasattr(value, "stop_reason"):
        turn.request += 1
        for index, block in enumerate(each(value, "content")):
            _read_block(block, index, turn)
        turn.end(value.stop_reason)
        _count(value, turn)
        return True
    if is_a(value, "anthropic", *_MANAGERS):
        raise Unfinished("the stream is not open; gate a generator that yields inside its `with`")
    return turn.is_stream and (_read_event(value, kind, turn) or _read_repeat(value, kind, turn))


def _read_event(event: Any, kind: str, turn: Turn) -> bool:
    if kind == "message_start":
        turn.request += 1
        _count(get(event, "message"), turn)
    elif kind == "content_block_start":
        _read_block(event.content_block, get(event, "index"), turn)
    elif kind == "content_block_delta":
        turn.has_deltas = True
        turn.add_text(get(event, "delta", "text"))
        # The provider's own tools stream their input too, but are no calls for the caller.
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


def _count(message: Any, turn: Turn) -> None:
    usage = get(message, "usage")
    sent = get(usage, "input_tokens")
    if sent is not None:  # Anthropic counts cached tokens apart; others include them.
        cached = get(usage, "cache_read_input_tokens"), get(usage, "cache_creation_input_tokens")
        sent = total(sent, *cached)
    turn.count(sent, get(usage, "output_tokens"), get(message, "model"), ("request", turn.request))
