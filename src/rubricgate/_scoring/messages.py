"""Reads the messages of frameworks and SDKs by their shape, so that none has to be imported."""

import ast
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._base import to_plain


class Sources(list[str]):
    """The standard `sources` of a context. The type tells it from a user's key of that name."""


class FinishReason(str):
    """The standard `finish_reason`. The type tells it from a user's key of that name."""

    __slots__ = ()


# LangChain echoes a structured answer in a tool message, and pydantic-ai acknowledges one.
_ECHOES_OF_ANSWERS = ("Returning structured response:", "Final result processed.")
_MEDIA_BLOCKS = frozenset(
    {
        "audio",
        "file",
        "image",
        "image_url",
        "input_audio",
        "input_file",
        "input_image",
        "video",
        "computer_screenshot",
        "tool_reference",
        "web_search_result",
    }
)
_TEXT_BLOCKS = frozenset({"text", "input_text", "output_text", "text-plain"})


def as_said(value: Any) -> dict[str, Any] | None:
    """A framework's message or document, reduced to what was said; `None` for anything else."""
    if hasattr(value, "page_content"):
        return {"content": value.page_content, "metadata": getattr(value, "metadata", {})}
    if getattr(value, "kind", None) in ("request", "response") and hasattr(value, "parts"):
        role = "user" if value.kind == "request" else "assistant"
        return {"role": role, "content": [p.content for p in value.parts if hasattr(p, "content")]}
    sender = getattr(value, "role", None) or getattr(value, "type", None)
    if isinstance(sender, str) and hasattr(value, "content"):
        role = {"human": "user", "ai": "assistant"}.get(sender, sender)
        known = role in ("user", "assistant", "system", "developer", "tool")
        return {"role": role, "content": value.content} if known else None
    return None


def sources_in(messages: Iterable[Any], documents: Iterable[Any] = ()) -> Sources:
    """The text of every tool result and retrieved document, each once, in order.

    Ids and metadata are left out. So are failed tool calls, whose errors quote the model.

    Args:
        messages: A conversation, as OpenAI, Anthropic, Gemini or Bedrock dicts or objects, or as
            LangChain or pydantic-ai messages.
        documents: Documents or texts that were retrieved outside the messages.
    """
    texts = [text for message in messages for text in _sources_of(message)]
    texts += [text for document in documents for text in _texts(document)]
    kept = (text for text in texts if text.strip() and not text.startswith(_ECHOES_OF_ANSWERS))
    return Sources(dict.fromkeys(kept))


def _get(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def _kind(item: Any) -> str:
    kind = _get(item, "part_kind") or _get(item, "type")
    return kind if isinstance(kind, str) else ""


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _failed(result: Any) -> bool:
    return (
        _get(result, "is_error") is True
        or _get(result, "status") in ("error", "failed")
        or _get(result, "outcome") not in (None, "success")
    )


def _sources_of(item: Any) -> Iterator[str]:
    """The sources in a message, or in one of its parts."""
    if item is None or isinstance(item, str) or _failed(item):
        return
    kind = _kind(item)
    if _get(item, "role") in ("tool", "function") or kind in (
        "tool",
        "function",
        "ToolMessageChunk",
    ):
        yield from _texts(_get(item, "content"))
        yield from _texts(list(filter(_is_document, _as_list(_get(item, "artifact")))))
    elif kind.endswith(("tool_result", "tool-return", "_call_output", "mcp_call")):
        content = _get(item, "content")
        yield from _texts(_get(item, "output") if content is None else content)
    elif kind == "file_search_call":
        yield from (_get(found, "text") or "" for found in _get(item, "results") or ())
    elif kind in ("document", "search_result") or _is_document(item):
        yield from _texts(item)
    elif result := _get(item, "function_response") or _get(item, "functionResponse"):
        yield from _texts(_get(result, "response"))
    elif result := _get(item, "toolResult"):
        for block in () if _failed(result) else _get(result, "content") or ():
            yield from _texts(_get(block, "text") or _get(block, "json"))
    else:
        for part in _as_list(_get(item, "parts") or _get(item, "content")):
            yield from _sources_of(part)


def _is_document(value: Any) -> bool:
    return isinstance(_get(value, "page_content"), str)


def _is_block(value: Any) -> bool:
    """Whether it is a provider's content block, rather than a tool's own data."""
    kind = _kind(value)
    if kind in _TEXT_BLOCKS:
        return isinstance(_get(value, "text"), str)
    return (
        kind in _MEDIA_BLOCKS
        or (kind in ("document", "search_result") and _get(value, "source") is not None)
        or kind.endswith(("_fetch_result", "_execution_result", "_tool_result_error"))
        or hasattr(value, "media_type")  # A file in pydantic-ai.
    )


def _texts(content: Any) -> Iterator[str]:
    """The text in a tool's result. Structured data is given as JSON."""
    if content is None or isinstance(content, bytes):
        return
    if isinstance(content, str):
        yield from _printed_documents(content) or [content]
    elif _is_document(content):
        yield _get(content, "page_content")
    elif _is_block(content):
        source = _get(content, "source")
        data = _get(source, "data") if _kind(source) == "text" else _get(source, "content")
        yield from _texts(
            _get(content, "text") or _get(content, "stdout") or _get(content, "content") or data
        )
    elif isinstance(content, list | tuple) and (
        all(isinstance(part, str) for part in content)
        or any(_is_document(part) or _is_block(part) for part in content)
    ):
        for part in content:
            yield from _texts(part)
    else:
        yield json.dumps(to_plain(content), ensure_ascii=False)


def _printed_documents(text: str) -> list[str]:
    """The contents of documents that a LangChain tool returned, which it prints with metadata."""
    if not text.startswith("[Document("):
        return []
    try:
        nodes = ast.walk(ast.parse(text, mode="eval"))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    values = (n.value for n in nodes if isinstance(n, ast.keyword) and n.arg == "page_content")
    return [str(value.value) for value in values if isinstance(value, ast.Constant)]
