"""Reading a conversation in the SDK's input items."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from agents import ItemHelpers

from rubricgate.integrations import kit

from ._internals import note_on, parse_arguments

NOTICE = "[gate] "
"""Starts what a gate says in place of a tool's result. It may quote the model, so is no source."""

_NO_SOURCE = (NOTICE, "An error occurred while running the tool", '{"assistant": ')


def as_ruled(input: Any) -> list[Any]:
    """The runner keeps each input as it was typed. The reply to it notes what a gate made of it."""
    items: list[Any] = []
    for item in ItemHelpers.input_to_new_input_list(input):
        note = note_on(dict(item))
        if "typed" in note and note["typed"] == digest(user_text(items)):
            items = with_user_text(items, note["input"])
        items.append(item)
    return items


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if "text" in part)
    return content if isinstance(content, str) else json.dumps(kit.to_plain(content))


def latest_input(items: Sequence[Any]) -> slice:
    """Where the user last spoke, in one message or in several with nothing of the model between."""
    end = max((i + 1 for i, item in enumerate(items) if item.get("role") == "user"), default=0)
    start = end
    for index in reversed(range(end)):
        if _is_from_model(items[index]) or _is_result(items[index]):
            break
        if items[index].get("role") == "user":
            start = index
    return slice(start, end)


def user_text(items: Sequence[Any]) -> str:
    said = items[latest_input(items)]
    return "\n\n".join(text_of(item["content"]) for item in said if item.get("role") == "user")


def with_user_text(items: Sequence[Any], text: str | None) -> list[Any]:
    """`items` with the user's latest input replaced, or for `None` removed."""
    span = latest_input(items)
    kept = [item for item in items[span] if item.get("role") != "user"]
    said = [] if text is None else [{"role": "user", "content": text}]
    return [*items[: span.start], *kept, *said, *items[span.stop :]]


def before_turns(items: Sequence[Any], turns: int) -> int:
    """The index at which the model's last `turns` replies begin."""
    starts = [
        index
        for index, item in enumerate(items)
        if _is_from_model(item) and not (index and _is_from_model(items[index - 1]))
    ]
    return starts[-turns] if 0 < turns <= len(starts) else len(items)


def standard_context(items: Sequence[Any], deps: Any) -> dict[str, Any]:
    end = latest_input(items).stop
    calls = [item for item in items[end:] if item.get("type") == "function_call"]
    names = {call["call_id"]: call["name"] for call in calls}
    return {
        "prompt": text_of(items[end - 1]["content"]) if end else "",
        "messages": [
            {"role": item.get("role", "tool"), "content": text_of(said)}
            for item in items
            if (said := item.get("content") if "role" in item else item.get("output")) is not None
        ],
        "tool_calls": [
            {"name": c["name"], "args": parse_arguments(c["arguments"]) or {}, "id": c["call_id"]}
            for c in calls
        ],
        "tool_results": [
            {"name": names[item["call_id"]], "content": item["output"], "id": item["call_id"]}
            for item in items[end:]
            if _is_result(item) and item.get("call_id") in names
        ],
        "sources": kit.sources_in(
            item for item in items if not str(item.get("output")).startswith(_NO_SOURCE)
        ),
        "deps": deps,
    }


def _is_result(item: Any) -> bool:
    return str(item.get("type")).endswith(("_output", "_response"))


def _is_from_model(item: Any) -> bool:
    return item.get("role", "assistant") == "assistant" and not _is_result(item)
