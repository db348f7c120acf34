"""OpenAI's Responses API, which LiteLLM and the Agents SDK also speak."""

from collections.abc import Callable
from typing import Any

from .access import each, get, is_a, kind_of
from .turn import Turn, Unfinished

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def read(value: Any, turn: Turn) -> bool:
    """Read a response, or an event of its stream."""
    if kind_of(value, "object") == "response" and hasattr(value, "output_text"):
        _read_response(value, turn, turn.add_text)
    elif is_a(value, "openai", "ResponseStreamManager", "AsyncResponseStreamManager"):
        raise Unfinished("the stream is not open; gate a generator that yields inside its `with`")
    else:
        return turn.is_stream and read_event(value, turn)
    return True


def read_event(event: Any, turn: Turn) -> bool:
    """Read an event of a stream. Says whether it was one."""
    kind = kind_of(event)
    if kind in ("error", "response.error"):
        turn.failure = "the stream ended in an error"
    elif kind in _LAST_EVENTS:
        _read_response(get(event, "response"), turn, turn.add_unless_seen)
        if kind == "response.failed":
            turn.end("failed")
    elif kind in ("response.output_item.added", "response.output_item.done"):
        read_item(get(event, "item"), turn, turn.add_unless_seen)
    elif kind.startswith("response."):
        _read_part(event, kind.removeprefix("response."), turn)
    else:
        return kind == "keepalive"
    return True


def read_item(item: Any, turn: Turn, add_text: Callable[[str | None], None]) -> None:
    """Read one item of a response's output."""
    kind = get(item, "type")
    if kind == "message":
        for part in each(item, "content"):
            _read_content(part, turn, add_text)
    elif kind == "mcp_approval_request" or (get(item, "call_id") and "output" not in str(kind)):
        # A stream gives an item when it starts, when it is done, and again with the response.
        key = (get(item, "id") or get(item, "call_id")) if turn.is_stream else None
        turn.calls.pop(key, None)
        if kind == "custom_tool_call":
            turn.add_call(get(item, "input"), key, is_json=False)
        else:
            given = (get(item, name) for name in ("arguments", "action", "actions", "operation"))
            turn.add_call(next(filter(None, given), None), key)


def _read_response(response: Any, turn: Turn, add_text: Callable[[str | None], None]) -> None:
    for item in each(response, "output"):
        read_item(item, turn, add_text)
    if not turn.is_stream and not each(response, "output"):
        add_text(get(response, "output_text"))
    is_filtered = get(response, "incomplete_details", "reason") == "content_filter"
    turn.end("content_filter" if is_filtered else get(response, "status"))
    usage = get(response, "usage")
    turn.count(get(usage, "input_tokens"), get(usage, "output_tokens"), get(response, "model"))


def _read_content(part: Any, turn: Turn, add_text: Callable[[str | None], None]) -> None:
    kind = get(part, "type")
    if kind == "refusal":
        turn.is_refusal = True
        add_text(get(part, "refusal"))
    elif not turn.is_stream and (parsed := get(part, "parsed")) is not None:
        turn.add_output(parsed)
    elif kind == "output_text":
        add_text(get(part, "text"))


def _read_part(event: Any, kind: str, turn: Turn) -> None:
    turn.is_refusal |= kind.startswith("refusal.")
    if kind in ("output_text.delta", "refusal.delta"):
        turn.add_text(event.delta)
    elif kind in ("output_text.done", "refusal.done"):
        turn.add_unless_seen(get(event, "text") or get(event, "refusal"))
    elif kind in ("content_part.added", "content_part.done"):
        _read_content(get(event, "part"), turn, turn.add_unless_seen)
    elif kind.startswith(("audio", "output_audio")):
        turn.add_audio(event.delta if kind.endswith("transcript.delta") else None)
    elif kind.startswith(("function_call_arguments.", "custom_tool_call_input.")):
        key = get(event, "item_id") or "call"
        if kind.endswith(".done"):
            turn.calls.pop(key, None)
        arguments = get(event, "delta") or get(event, "arguments") or get(event, "input")
        turn.add_call(arguments, key, is_json=kind.startswith("function"))
