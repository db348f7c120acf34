"""Reads what a tool returned: text, data, content blocks, attached files or an MCP result."""

import ast
import base64
import datetime
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote_to_bytes

from .._base.values import as_list, attributes, first_of, get, is_a, json_text, kind_of, to_plain
from .message import DID_NOT_RUN, RAN_BUT, RAN_WITH, Status, ToolResult

STATUSES: dict[str, Status] = {
    **dict.fromkeys(("error", "failed", "retried", "interrupted", "incomplete"), "failed"),
    **dict.fromkeys(("refused", "denied", "skipped"), "refused"),
}
TEXT_BLOCKS = frozenset({"text", "input_text", "output_text"})
_FILE_BLOCKS = frozenset({"document", "file", "input_file", "search_result", "text-plain"})
_MEDIA_BLOCKS = frozenset(
    {"audio", "image", "image_url", "input_audio", "input_image", "video", "computer_screenshot"}
)
_TEXT_FILE = re.compile(r"text/|application/(.*\+)?(json|xml|x-yaml|yaml|toml|x-ndjson)\b")
_BEDROCK_TEXT_FORMATS = frozenset({"txt", "md", "csv", "html"})

# Frameworks put their own words before an error, in formats that have no field for one.
_ERROR = re.compile(r"\s*(Error:|Error executing tool|An error occurred while running the tool)")
_REFUSAL = re.compile(rf"(Error: )?(\[gate\] )?({DID_NOT_RUN}|The call (was refused|is waiting))")
_WITHHELD = re.compile(rf"(Error: )?(\[gate\] )?{RAN_BUT}")
# These results give the model's own words back: LangChain's plan, and a handoff's target.
_ECHOES = ("Updated todo list to ", '{"assistant": ')


_MCP_KEYS = {"content", "structuredContent", "isError", "resultType", "meta", "_meta"}
_MEDIA = ("data", "base64", "url", "image_url", "file_id", "detail", "mimeType", "mime_type")
_BLOCK_FIELDS = {
    **dict.fromkeys(("text", "input_text"), ("text",)),
    **dict.fromkeys(("image", "input_image", "audio"), _MEDIA),
    "resource": ("resource",),
    "resource_link": ("uri", "name", "title", "description", "mimeType", "size", "icons"),
}
_BLOCK_EXTRAS = ("type", "id", "annotations", "meta", "_meta")


_MAX_PRINTED_LENGTH = 100_000
_START = re.compile(r"[{\[(]|\w+[(=]")
_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
# A string, an enum's member with its value, or the space between the fields of a pydantic model.
_TOKEN = re.compile(rf"({_STRING})|<[\w.]++: ({_STRING}|-?[\d.]++)>|(?<!,) (?=\w++=)")
_TIMES = {"date": datetime.date, "time": datetime.time, "datetime": datetime.datetime}


def read_result(name: Any, id: Any, content: Any, status: Status) -> ToolResult:
    """A tool's result in a conversation. Its text can overrule the `status` of its format."""
    args, texts = None, list(texts_in(content))
    if isinstance(content, str):
        value: Any = content
        texts = _printed_documents(content) or texts
    elif envelope := _mcp_parts(content):
        fields = attributes(content)
        status = "failed" if fields.get("isError") or fields.get("is_error") else status
        value = _mcp_value(*envelope)
    else:
        value = "\n".join(texts) if any(map(_is_block, as_list(content))) else to_plain(content)
    if isinstance(value, str):
        if value.startswith(RAN_WITH):
            note, _, value = value.partition("\n")
            args, texts = edited_arguments(note), [value]
        if _WITHHELD.match(value) or (status == "ran" and value.startswith(_ECHOES)):
            return ToolResult(name, id, value, None, "ran", args)
        status = "refused" if _REFUSAL.match(value) else status
        status = "failed" if status == "ran" and _ERROR.match(value) else status
    sources = tuple(text for text in texts if text.strip()) if status == "ran" else None
    return ToolResult(name, id, value, sources, status, args)


def edited_arguments(note: str) -> dict[str, Any] | None:
    edited = parse_json(note.removeprefix(RAN_WITH))
    return edited if isinstance(edited, dict) else None


def tool_result_text(result: Any) -> Any:
    """A tool's `result`, without the envelope that MCP or a framework put round it.

    That is the text of its content blocks, followed by any structured content that the text does
    not repeat. Structured content with no text, and any other value, is returned as it is.
    """
    has_own_keys = isinstance(result, Mapping) and not result.keys() <= _MCP_KEYS
    envelope = None if has_own_keys else _mcp_parts(result)
    blocks, data = envelope or (result if isinstance(result, list) else [result], None)
    if not (envelope or blocks) or not all(map(_is_bare_block, blocks)):
        return result
    texts = [text for block in blocks if (text := _text_of_block(block))]
    if data is None or _repeats(texts, data):
        return "\n".join(texts)
    return "\n".join([*texts, json_text(data)]) if texts else data


def is_mcp_object(value: Any) -> bool:
    return any(is_a(value, name, "CallToolResult") for name in ("mcp", "mcp_types", "fastmcp"))


def _mcp_parts(result: Any) -> tuple[list[Any], Any] | None:
    """The blocks and the structured content of an MCP result, as an object or as its JSON."""
    if not isinstance(blocks := get(result, "content"), list):
        return None
    if isinstance(result, Mapping):
        is_bare = bool(blocks) and result.keys() <= _MCP_KEYS and all(map(_is_bare_block, blocks))
        is_mcp = is_bare or "isError" in result or "structuredContent" in result
    else:
        is_mcp = is_mcp_object(result)
    fields = attributes(result)  # FastMCP warns if an object is asked for a camel-case name.
    data = fields.get("structured_content") or fields.get("structuredContent")
    return (blocks, data) if is_mcp else None


def _mcp_value(blocks: list[Any], data: Any) -> Any:
    """An MCP result's data, with its text unless that says the same."""
    text = "\n".join(texts_in(blocks)) if blocks else ""
    if not isinstance(data, dict) or data in ({"result": text}, {"result": parse_json(text)}):
        return text
    return data if not text or parse_json(text) == data else {"text": text, **data}


def _is_block(value: Any) -> bool:
    """Whether it is a provider's content block or a document, rather than a tool's own data."""
    fields = attributes(value)
    kind = kind_of(fields)
    if kind in TEXT_BLOCKS:
        return isinstance(fields.get("text"), str)
    if kind in _FILE_BLOCKS:
        return not fields.keys().isdisjoint(("source", "file_data", "file_id", "mime_type"))
    if kind in _MEDIA_BLOCKS:  # A search tool's own record may have the type "video" too.
        has_payload = not fields.keys().isdisjoint((kind, "data", "base64", "image_url", "file_id"))
        is_bare = fields.keys() <= {*_MEDIA, *_BLOCK_EXTRAS}
        return has_payload or is_bare or bool(kind_of(fields.get("source")))
    return (
        _is_bare_block(value)
        or kind in ("web_search_result", "tool_reference")
        or kind.endswith(("_fetch_result", "_execution_result", "_tool_result_error"))
        or isinstance(fields.get("page_content"), str)
        or ("kind" in fields and not fields.keys().isdisjoint(("media_type", "_media_type")))
    )


def _is_bare_block(value: Any) -> bool:
    """Stricter than `_is_block`, for what a gate scores: no field of a record may be dropped."""
    fields = _BLOCK_FIELDS.get(kind_of(value), ())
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


def texts_in(content: Any) -> Iterator[str]:
    """The text in a tool's result or a document. Structured data is given as JSON."""
    if content is None or isinstance(content, bytes):
        return
    if isinstance(content, str):
        yield content
    elif envelope := _mcp_parts(content):
        for part in filter(None, envelope):
            yield from texts_in(part)
    elif _is_block(content):
        block = attributes(content)
        names = ("page_content", "text", "stdout", "content")
        text = next(filter(None, map(block.get, names)), None)
        if kind_of(block) in ("resource", "resource_link"):  # MCP's.
            text = _text_of_block(block)
        yield from file_texts(block) if text is None else texts_in(text)
    elif isinstance(content, list | tuple) and (
        any(map(_is_block, content)) or (content and all(isinstance(part, str) for part in content))
    ):
        for part in content:
            yield from texts_in(part)
    else:
        yield json_text(content)


def file_texts(block: Mapping[str, Any]) -> list[str]:
    """The text of an attached file, if it is a text file whose bytes are in the message."""
    if kind_of(block) == "search_result":
        return list(texts_in(block.get("content")))
    file = first_of(block, "file", "inline_data", "inlineData", "document", "source") or block
    if isinstance(text := file.get("text"), str):
        return [text]
    if kind_of(file) in ("text", "content"):  # Anthropic's documents.
        return list(texts_in(file.get("data", file.get("content"))))
    if source := first_of(file, "source"):  # Bedrock's.
        is_text = file.get("format") in _BEDROCK_TEXT_FORMATS
        data = source.get("text") or (_decoded(source.get("bytes")) if is_text else "")
        return [data] if data else []
    media = file.get("media_type") or file.get("mime_type") or file.get("mimeType") or ""
    data = file.get("file_data") or file.get("base64") or file.get("data") or file.get("url")
    if isinstance(data, str) and data.startswith("data:"):
        media, _, data = data.removeprefix("data:").partition(",")
        data = data if media.endswith(";base64") else unquote_to_bytes(data)
    elif data is file.get("url"):
        return []
    return [_decoded(data)] if _TEXT_FILE.match(media) else []


def _decoded(data: Any) -> str:
    if isinstance(data, str):  # Serialised messages use either alphabet, with or without padding.
        data = base64.urlsafe_b64decode(data + "==")
    return bytes(data or b"").decode(errors="replace")


def parse_json(text: str) -> Any:
    """The dict or list in a text, as JSON or as Python prints it; or else the text.

    The OpenAI Agents SDK and LangChain send `str(result)` for a model, a dataclass, or a dict that
    holds a date, and that text is all that a history keeps. It is parsed, and never evaluated.
    """
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    if len(text) > _MAX_PRINTED_LENGTH or not _START.match(text):
        return text
    if not set(re.findall(r"\\(.)", text)) <= set("\\'nrtxuU"):  # The parser would warn.
        return text
    source = _TOKEN.sub(lambda found: found[1] or found[2] or ", ", text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        source = f"model({source})" if re.match(r"\w+=", source) else source
        if isinstance(data := _data(ast.parse(source, mode="eval").body), dict | list):
            return data
    return text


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
