"""Amazon Bedrock's Converse API through boto3, whose replies and events are plain dicts."""

from collections.abc import Mapping
from typing import Any

from .access import each, get, is_a
from .turn import Turn, Unfinished, total

_EVENTS = {"messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop"}


def read(value: Any, turn: Turn) -> bool:
    """Read a reply of `converse`, or an event of `converse_stream`."""
    if not isinstance(value, Mapping):
        _refuse_unread(value)
        return False
    if "stopReason" in value and isinstance(message := get(value, "output", "message"), dict):
        turn.keeps_object = True
        for block in each(message, "content"):
            _read_block(block, turn)
        turn.end(value["stopReason"])
        _count(value.get("usage"), turn)
        return True
    if "ResponseMetadata" in value:
        _refuse_unread(value.get("stream") or value.get("body"))
    return turn.is_stream and len(value) == 1 and _read_event(*next(iter(value.items())), turn)


def _refuse_unread(body: Any) -> None:
    if is_a(body, "botocore", "EventStream"):
        raise Unfinished("the stream is not read; gate a generator that yields its events")
    if is_a(body, "botocore", "StreamingBody"):
        raise Unfinished("the body is not read; return the text in it, or call `converse`")


def _read_block(block: Any, turn: Turn) -> None:
    turn.add_text(get(block, "text"))
    for cited in each(block, "citationsContent", "content"):
        turn.add_text(get(cited, "text"))
    if (call := get(block, "toolUse")) and get(call, "type") != "server_tool_use":
        turn.add_call(get(call, "input"))


def _read_event(kind: Any, event: Any, turn: Turn) -> bool:
    if kind in _EVENTS:
        turn.request += kind == "messageStart"
        turn.add_text(get(event, "delta", "text"))
        key = turn.request, get(event, "contentBlockIndex")
        if (call := get(event, "start", "toolUse")) and get(call, "type") != "server_tool_use":
            turn.add_call(None, key)
        elif key in turn.calls:
            turn.add_call(get(event, "delta", "toolUse", "input"), key)
    elif kind == "messageStop":
        turn.end(get(event, "stopReason"))
    elif kind == "metadata" and get(event, "usage"):
        _count(event["usage"], turn)
    else:
        return False
    return True


def _count(usage: Any, turn: Turn) -> None:
    sent = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
    turn.count(total(*(get(usage, name) for name in sent)), get(usage, "outputTokens"))
