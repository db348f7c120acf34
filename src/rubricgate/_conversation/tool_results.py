"""Reads a tool's data back from its text: JSON, or what Python prints.

The OpenAI Agents SDK and LangChain send `str(result)` for a model, a dataclass, or a dict that
holds a date, and that text is all that a history keeps. Nothing here is evaluated.
"""

import ast
import datetime
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._base.values import get, is_a, kind_of, to_plain

_MCP_KEYS = {"content", "structuredContent", "isError", "resultType", "meta", "_meta"}
_MEDIA = ("data", "base64", "url", "image_url", "file_id", "detail", "mimeType", "mime_type")
_BLOCK_FIELDS = {
    **dict.fromkeys(("text", "input_text"), ("text",)),
    **dict.fromkeys(("image", "input_image", "audio"), _MEDIA),
    "resource": ("resource",),
    "resource_link": ("uri", "name", "title", "description", "mimeType", "size", "icons"),
}
_BLOCK_EXTRAS = ("type", "id", "annotations", "meta", "_meta")
_MCP = ("mcp", "mcp_types", "fastmcp")


_LONGEST = 100_000
_START = re.compile(r"[{\[(]|\w+[(=]")
_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
# A string, an enum's member with its value, or the space between the fields of a pydantic model.
_TOKEN = re.compile(rf"({_STRING})|<[\w.]++: ({_STRING}|-?[\d.]++)>|(?<!,) (?=\w++=)")
_TIMES = {"date": datetime.date, "time": datetime.time, "datetime": datetime.datetime}


def parse_json(text: str) -> Any:
    """The dict or list that a text spells, in JSON or as Python prints it; or else the text."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    if len(text) > _LONGEST or not _START.match(text):
        return text
    if not set(re.findall(r"\\(.)", text)) <= set("\\'nrtxuU"):  # The parser would warn.
        return text
    source = _TOKEN.sub(lambda found: found[1] or found[2] or ", ", text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        source = f"model({source})" if re.match(r"\w+=", source) else source
        if isinstance(data := _data(ast.parse(source, mode="eval").body), dict | list):
            return data
    return text


def printed_documents(text: str) -> list[str]:
    """The contents of documents that a LangChain tool returned, which it prints with metadata."""
    if not text.startswith("[Document("):
        return []
    try:
        nodes = ast.walk(ast.parse(text, mode="eval"))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    values = (n.value for n in nodes if isinstance(n, ast.keyword) and n.arg == "page_content")
    return [str(value.value) for value in values if isinstance(value, ast.Constant)]


def _data(node: Any) -> Any:
    match node:
        case ast.Dict(keys, values):
            return {str(_data(key)): _data(value) for key, value in zip(keys, values, strict=True)}
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return [_data(item) for item in items]
        case ast.Call(_, [], [_, *_] as fields):  # A model or a dataclass.
            return {field.arg: _data(field.value) for field in fields}
        case ast.Call(ast.Attribute(ast.Name("datetime"), kind), parts) if kind in _TIMES:
            return _TIMES[kind](*map(_data, parts)).isoformat()
        case ast.Call(_, [value], []):  # Such as a Decimal or a UUID.
            return _data(value)
        case ast.Call() | ast.Constant(bytes() | complex()):
            return ast.unparse(node)
    return ast.literal_eval(node)


def tool_result_text(result: Any) -> Any:
    """A tool's `result`, without the envelope that MCP or a framework put round it.

    That is the text of its content blocks, followed by any structured content that the text does
    not repeat. Structured content with no text, and any other value, is returned as it is.
    """
    if isinstance(result, str):
        return result
    blocks, data = result if isinstance(result, list) else [result], None
    is_mcp = isinstance(get(result, "content"), list) and (
        any(is_a(result, package, "CallToolResult") for package in _MCP)
        or (isinstance(result, Mapping) and result.keys() <= _MCP_KEYS)
    )
    if is_mcp:
        blocks = get(result, "content")
        data = get(result, "structured_content") or get(result, "structuredContent")
    if not (all(map(_is_block, blocks)) and (blocks or data or get(result, "isError") is not None)):
        return result
    texts = [text for block in blocks if (text := _text_of_block(block))]
    if data is None or _repeats(texts, data):
        return "\n".join(texts)
    return "\n".join([*texts, json.dumps(to_plain(data), ensure_ascii=False)]) if texts else data


def _is_block(value: Any) -> bool:
    fields = _BLOCK_FIELDS.get(kind_of(value), ())
    # A tool's own record may have a `type` and a `text` too, and none of it may be dropped.
    is_bare = not isinstance(value, Mapping) or value.keys() <= {*fields, *_BLOCK_EXTRAS}
    return is_bare and any(get(value, name) is not None for name in fields)


def _text_of_block(block: Any) -> str:
    linked = (get(block, name) for name in ("name", "title", "description", "uri"))
    text = get(block, "text") or get(block, "resource", "text")
    return str(text) if text else " ".join(map(str, filter(None, linked)))


def _repeats(texts: list[str], data: Any) -> bool:
    """Servers send a value both ways, and wrap one that is not an object in `result`."""
    value = data["result"] if isinstance(data, Mapping) and list(data) == ["result"] else data
    if texts in (value, [value]):
        return True
    try:
        parsed = [json.loads(text) for text in texts]
    except (ValueError, RecursionError):
        return False
    return bool(texts) and parsed in (value, [value], [data])
