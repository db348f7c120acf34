"""Reduces what a check is grounded in to what it says."""

from typing import Any

from ..._scoring import shared
from .json_text import parsed_json, unescaped

_BODIES = ("content", "page_content", "output", "args")
# Keys that only the wrapper of a message, a tool call, a tool result or a document has.
_WRAPPER_KEYS = frozenset({"role", "metadata", "tool_call_id", "tool_use_id", "call_id"})
_WRAPPER_DETAILS = _WRAPPER_KEYS | {"id", "name", "tool_name", "type", "status", "timestamp"}
_MEDIA = ("image", "image_url", "audio", "file", "video")
_DEEPEST = 60


def source_data(values: list[Any]) -> list[Any]:
    """Context values as plain data, with JSON text parsed.

    Messages, tool results and documents lose their ids and metadata. What a tool returned is kept
    whole, since an order's `id` is a fact.
    """
    if not all(type(value) is str for value in values):
        values = shared({"": values}, [""])[""]
    return [_said(value, 0, is_wrapped=False) for value in values]


def source_values(values: list[Any]) -> list[str | float]:
    """Every text and number in `source_data`, the keys of mappings included."""
    found: list[str | float] = []
    stack = source_data(values)[::-1]
    while stack:
        part = stack.pop()
        if isinstance(part, dict):
            stack += reversed([each for pair in part.items() for each in pair])
        elif isinstance(part, list):
            stack += reversed(part)
        elif part is not None and not isinstance(part, bool):
            found.append(part)
    return found


def source_texts(values: list[Any]) -> list[str]:
    """The same as `source_values`, all as text."""
    return [str(value) for value in source_values(values)]


def _said(value: Any, depth: int, *, is_wrapped: bool) -> Any:
    if depth > _DEEPEST:
        return value
    if isinstance(value, str):
        if (data := parsed_json(value)) is None:
            return unescaped(value)
        return _said(data, depth + 1, is_wrapped=is_wrapped)
    if isinstance(value, list):
        return [_said(item, depth + 1, is_wrapped=is_wrapped) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "text" and "text" in value:
        return _said(value["text"], depth + 1, is_wrapped=True)
    if value.get("type") in _MEDIA and not value.keys().isdisjoint(
        ("base64", "source", "image_url")
    ):
        return None
    if _is_wrapper(value, is_wrapped):
        kept = [
            _said(part, depth + 1, is_wrapped=True)
            if key in _BODIES
            else {key: _said(part, depth + 1, is_wrapped=False)}
            for key, part in value.items()
            if key not in _WRAPPER_DETAILS and not key.endswith("_metadata")
        ]
        return kept[0] if len(kept) == 1 else kept
    return {key: _said(part, depth + 1, is_wrapped=is_wrapped) for key, part in value.items()}


def _is_wrapper(value: dict[str, Any], is_wrapped: bool) -> bool:
    keys = value.keys()
    if keys.isdisjoint(_BODIES):
        return False
    if is_wrapped:
        return "tool_use_id" in keys or "page_content" in keys
    return not keys.isdisjoint(_WRAPPER_KEYS) or (len(keys) == 3 and keys >= {"name", "id"})
