"""Reads the messages of providers and frameworks by their shape, so that none is imported.

It knows OpenAI's Chat Completions and Responses, Anthropic, Gemini, Bedrock, LangChain,
pydantic-ai, ADK's events and OpenTelemetry's GenAI messages, as objects and as their JSON.
"""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote_to_bytes

from .._base.values import to_plain
from .message import (
    DID_NOT_RUN,
    NOTE_KEY,
    RAN_BUT,
    RAN_WITH,
    STATUS_KEY,
    Message,
    Role,
    Status,
    ToolCall,
    ToolResult,
    join_replies,
)
from .tool_results import parse_json, printed_documents

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer", "systemmessage"), "system"),
    **dict.fromkeys(("user", "human", "humanmessage"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "aimessage"), "assistant"),
    **dict.fromkeys(("tool", "function", "toolmessage", "functionmessage"), "tool"),
}
_STATUSES: dict[str, Status] = {
    **dict.fromkeys(("error", "failed", "retried", "interrupted", "incomplete"), "failed"),
    **dict.fromkeys(("refused", "denied", "skipped"), "refused"),
}
_TEXT_BLOCKS = frozenset({"text", "input_text", "output_text"})
_FILE_BLOCKS = frozenset({"document", "file", "input_file", "search_result", "text-plain"})
_MEDIA_BLOCKS = frozenset(
    {"audio", "image", "image_url", "input_audio", "input_image", "video", "computer_screenshot"}
    | {"tool_reference", "web_search_result"}
)
_TEXT_FILE = re.compile(r"text/|application/(.*\+)?(json|xml|x-yaml|yaml|toml|x-ndjson)\b")
_BEDROCK_TEXT_FORMATS = frozenset({"txt", "md", "csv", "html"})

# Frameworks put their own words before an error, in formats that have no field for one.
_ERROR = re.compile(r"\s*(Error:|Error executing tool|An error occurred while running the tool)")
_REFUSAL = re.compile(rf"(Error: )?(\[gate\] )?({DID_NOT_RUN}|The call (was refused|is waiting))")
_WITHHELD = re.compile(rf"(Error: )?(\[gate\] )?{RAN_BUT}")
_NOTE = re.compile(rf"\A{RAN_WITH}.*\n.*\n?")
# These results give the model's own words back: LangChain's plan, and a handoff's target.
_ECHOES = ("Updated todo list to ", '{"assistant": ')


def read_messages(messages: Iterable[Any]) -> list[Message]:
    """Read a conversation in any format that rubricgate knows.

    Args:
        messages: A provider's or a framework's messages, as objects or as their JSON. They may
            be mixed with each other, and with `Message` objects.

    Returns:
        The messages in order. One that holds both tool results and a user's text gives two.

    Raises:
        ValueError: One of them is in no known format.
    """
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise ValueError(f"messages must be a list, not {type(messages).__name__}")
    return join_replies(m for at, each in enumerate(messages) for m in read_message(each, at))


def read_message(native: Any, position: int) -> list[Message]:
    """What one of a framework's messages holds."""
    if isinstance(native, Message):
        return [native if native.position == position else replace(native, position=position)]
    item = _unwrapped(native)
    fields = _fields(item)
    if fields.get("kind") in ("request", "response") and "parts" in fields:
        return _read_pydantic_ai(fields, position, native)
    if "author" in fields and "actions" in fields:
        return _read_adk_event(fields, position, native)
    kind = fields.get("type")
    sender = fields.get("role") or kind
    role = _ROLES.get(sender.lower().removesuffix("chunk")) if isinstance(sender, str) else None
    has_content = "content" in fields or "parts" in fields
    if role == "tool" and "parts" not in fields and (has_content or "tool_call_id" in fields):
        return [Message("tool", "", (), (_tool_message(fields),), (), position, native)]
    if role is not None and (has_content or (role == "assistant" and "text" not in fields)):
        return _read_chat(role, fields, position, native)
    is_item = "id" in fields or kind == "reasoning" or not (has_content or "text" in fields)
    if role is None and isinstance(kind, str) and "role" not in fields and is_item:
        return _read_response_item(kind, fields, position, native)
    found = "no content" if role else f"the role {sender!r}" if sender else "no role"
    raise ValueError(
        f"message {position + 1} has {found}; write it as OpenAI, Anthropic, Gemini, Bedrock, "
        'LangChain or pydantic-ai does, such as {"role": "user", "content": "Hello"}'
    )


def _fields(value: Any) -> Mapping[str, Any]:
    """The fields of a dict or an object, without the cost of asking for each missing attribute."""
    if type(value) is dict or isinstance(value, Mapping):
        return value
    fields: dict[str, Any] = getattr(value, "__dict__", {})
    extra = type(value).__dict__.get("model_config", {}).get("extra") and value.model_extra
    return {**fields, **extra} if extra else fields


def _unwrapped(item: Any) -> Any:
    """A message without the envelope that LangChain saves it in."""
    if type(item) is dict and "content" not in item:
        if item.get("type") == "constructor" and "kwargs" in item:
            return {"type": item["id"][-1], **item["kwargs"]}
        if isinstance(item.get("data"), Mapping):
            return {"type": item.get("type"), **item["data"]}
    elif isinstance(item, tuple | list) and len(item) == 2:
        return {"role": item[0], "content": item[1]}
    return item


def _as_list(value: Any) -> list[Any] | tuple[Any, ...]:
    return value if isinstance(value, list | tuple) else () if value is None else (value,)


def _kind(fields: Mapping[str, Any]) -> str:
    kind = fields.get("type")
    return kind if isinstance(kind, str) else ""


class _Parts:
    """What the blocks of one message add up to."""

    def __init__(self, content: Any = None) -> None:
        self.texts: list[str] = []
        self.documents: list[str] = []
        self.calls: list[ToolCall] = []
        self.results: list[ToolResult] = []
        for block in _as_list(content):
            if isinstance(block, str):
                self.texts.append(block)
            elif not self._add_tool_block(fields := _fields(block)):
                self._add_text_block(fields)

    def _add_tool_block(self, block: Mapping[str, Any]) -> bool:
        kind = _kind(block)
        if kind.endswith(("tool_use", "tool_call")):
            arguments = block.get("input", block.get("args", block.get("arguments")))
            self.calls.append(_call(block.get("name"), arguments, block.get("id")))
        elif kind.endswith("tool_result"):
            id = block.get("tool_use_id") or block.get("tool_call_id")
            content = block.get("content", block.get("output"))
            self.results.append(_result(None, id, content, _status(block)))
        elif kind == "tool_call_response":  # OpenTelemetry's.
            self.results.append(_result(None, block.get("id"), block.get("response"), "ran"))
        elif use := _first(block, "function_call", "functionCall", "toolUse"):
            id = use.get("id") or use.get("toolUseId")
            self.calls.append(_call(use.get("name"), use.get("args", use.get("input")), id))
        elif result := _first(block, "function_response", "functionResponse"):
            self.results.append(_gemini_result(result))
        elif result := _first(block, "toolResult"):
            self.results.append(_bedrock_result(result))
        else:
            return False
        return True

    def _add_text_block(self, block: Mapping[str, Any]) -> None:
        kind = _kind(block)
        text = block.get("text", block.get("content") if kind == "text" else None)
        if kind in _TEXT_BLOCKS or (not kind and text is not None):
            if isinstance(text, str) and not block.get("thought"):
                self.texts.append(text)
        elif kind == "refusal":
            self.texts.append(block.get("refusal") or "")
        elif block.get("kind") in ("text-content", "structured-content"):
            self.texts.append(block["content"])
        elif guarded := _first(_first(block, "guardContent"), "text"):
            self.texts.append(guarded["text"])
        elif kind == "non_standard":
            self._add_text_block(_fields(block.get("value")))
        else:
            self.documents += _file_texts(block)

    def messages(self, role: Role, position: int, origin: Any) -> list[Message]:
        # A model's blocks are pieces of one text, which citations cut in mid-sentence.
        text = ("" if role == "assistant" else "\n").join(self.texts)
        results, documents = tuple(self.results), tuple(self.documents)
        if role == "assistant" or not results:
            return [Message(role, text, tuple(self.calls), results, documents, position, origin)]
        if not text:
            return [Message("tool", "", (), results, documents, position, origin)]
        return [
            Message("tool", "", (), results, (), position, origin),
            Message(role, text, (), (), documents, position, origin),
        ]


def _first(fields: Mapping[str, Any], *names: str) -> Mapping[str, Any]:
    for name in names:
        if (found := fields.get(name)) is not None:
            return _fields(found)
    return {}


def _read_chat(role: Role, fields: Mapping[str, Any], position: int, origin: Any) -> list[Message]:
    content = fields["parts"] if "parts" in fields else fields.get("content")
    if (fields.get("additional_kwargs") or {}).get("lc_source") == "summarization":
        role = "assistant"  # LangChain sends a model's summary as if the user had said it.
    listed = fields.get("tool_calls") or fields.get("function_call")
    if type(content) is str and not listed:
        return [Message(role, content, (), (), (), position, origin)]
    parts = _Parts(content or fields.get("refusal"))
    if listed:
        # LangChain has a call both here and among the blocks.
        calls = [_listed_call(_fields(each)) for each in _as_list(listed)]
        ids = {call.id for call in calls}
        parts.calls = [*(call for call in parts.calls if call.id not in ids), *calls]
    return parts.messages(role, position, origin)


def _listed_call(call: Mapping[str, Any]) -> ToolCall:
    inner = _first(call, "function", "custom") or call
    arguments = inner.get("arguments", inner.get("args", inner.get("input")))
    return _call(inner.get("name"), arguments, call.get("id"))


def _tool_message(fields: Mapping[str, Any]) -> ToolResult:
    name = fields.get("name") or fields.get("tool_name")
    result = _result(name, fields.get("tool_call_id"), fields.get("content"), _status(fields))
    result = _with_edit(result, fields)
    if result.texts is not None and (artifact := fields.get("artifact")) is not None:
        documents = [_fields(each).get("page_content") for each in _as_list(artifact)]
        return replace(result, texts=(*result.texts, *filter(None, documents)))
    return result


def _read_response_item(
    kind: str, item: Mapping[str, Any], position: int, origin: Any
) -> list[Message]:
    """An item of OpenAI's Responses API that is no message."""
    parts, id = _Parts(), item.get("call_id") or item.get("id")
    name = item.get("name") or kind.removesuffix("_output").removesuffix("_call")
    if kind.endswith("_output"):
        parts.results.append(_result(item.get("name"), id, item.get("output"), _status(item)))
        return parts.messages("tool", position, origin)
    if kind.endswith("_call"):
        arguments = item.get("arguments", item.get("input", item.get("action")))
        noted = _first(_first(item, "provider_data"), "rubricgate").get("status", "")
        parts.calls.append(replace(_call(name, arguments, id), status=_STATUSES.get(noted)))
        if item.get("call_id") is None:  # The provider ran it, and the item holds the result.
            found = [_fields(each).get("text") or "" for each in item.get("results") or ()]
            status = "failed" if item.get("error") else _status(item)
            parts.results.append(_result(name, id, found or item.get("output"), status))
    elif kind != "reasoning":
        return []
    return parts.messages("assistant", position, origin)


def _read_adk_event(event: Mapping[str, Any], position: int, origin: Any) -> list[Message]:
    parts, is_users = _Parts(_first(event, "content").get("parts")), event["author"] == "user"
    notes = _first(_first(event, "custom_metadata", "customMetadata"), "rubricgate")
    statuses = {} if is_users else notes.get("statuses", {})  # A client can send metadata too.
    # A call that waits for a confirmation or a sign-in has a placeholder in place of its result.
    actions = _first(event, "actions")
    paused = {
        *_first(actions, "requested_tool_confirmations", "requestedToolConfirmations"),
        *_first(actions, "requested_auth_configs", "requestedAuthConfigs"),
    }
    has_results = bool(parts.results)
    parts.results = [
        replace(result, status=statuses[result.id], texts=None) if result.id in statuses else result
        for result in parts.results
        if result.id not in paused and not is_framework_call(result.name)
    ]
    parts.calls = [call for call in parts.calls if not is_framework_call(call.name)]
    if not (parts.texts or parts.documents or parts.calls or parts.results):
        return []
    role: Role = "user" if is_users else "tool" if has_results else "assistant"
    return parts.messages(role, position, origin)


def is_framework_call(name: str | None) -> bool:
    """ADK asks its caller for confirmations and credentials by calls that no model made."""
    return (name or "").startswith("adk_request_")


def _read_pydantic_ai(message: Mapping[str, Any], position: int, origin: Any) -> list[Message]:
    read, prompts, own = [], [], _Parts()
    for part in message["parts"]:
        fields = _fields(part)
        kind, content = fields.get("part_kind", ""), fields.get("content")
        name, id = fields.get("tool_name"), fields.get("tool_call_id")
        if kind == "user-prompt":
            prompts += _Parts(content).messages("user", position, part)
        elif kind == "system-prompt":
            read.append(Message("system", str(content), position=position, origin=part))
        elif kind == "text":
            own.texts.append(str(content))
        elif kind.endswith("tool-call"):
            own.calls.append(_call(name, fields.get("args"), id))
        elif name:  # A result, or a request to call the tool again.
            status = "failed" if kind == "retry-prompt" else _status(fields)
            own.results.append(_with_edit(_result(name, id, content, status), fields))
    if message["kind"] == "response":
        return own.messages("assistant", position, origin)
    if any(r.args or (r.status == "ran" and not is_answer(r)) for r in own.results):
        # What a tool returns as `content` is sent as a prompt, but the user did not say it.
        own.documents, prompts = [_NOTE.sub("", prompt.full_text) for prompt in prompts], []
    if instructions := message.get("instructions"):
        read.append(Message("system", position=position, instructions=instructions))
    return [*read, *(own.messages("tool", position, origin) if own.results else ()), *prompts]


def is_answer(result: ToolResult) -> bool:
    """Whether the call was the agent's structured answer, which a framework acknowledges so."""
    acknowledgements = ("Returning structured response:", "Final result processed.")
    is_acknowledged = isinstance(result.value, str) and result.value.startswith(acknowledgements)
    return is_acknowledged or result.name == "set_model_response"


def _call(name: Any, arguments: Any, id: Any) -> ToolCall:
    parsed = parse_json(arguments) if isinstance(arguments, str) else to_plain(arguments)
    if not isinstance(parsed, dict):
        parsed = {"input": parsed} if parsed else {}
    return ToolCall(str(name or ""), parsed, id)


def _status(fields: Mapping[str, Any]) -> Status:
    metadata = fields.get("response_metadata") or fields.get("metadata")
    stated = (metadata.get(STATUS_KEY) if isinstance(metadata, Mapping) else None) or (
        fields.get(STATUS_KEY) or fields.get("outcome") or fields.get("status")
    )
    return "failed" if fields.get("is_error") is True else _STATUSES.get(str(stated), "ran")


def _bedrock_result(result: Mapping[str, Any]) -> ToolResult:
    blocks = (each.get("text", each.get("json")) for each in result.get("content") or ())
    found = [each for each in blocks if each is not None]
    content: Any = found[0] if len(found) == 1 else found
    if all(isinstance(each, str) for each in found):
        content = "\n".join(found)
    return _result(None, result.get("toolUseId"), content, _status(result))


def _gemini_result(result: Mapping[str, Any]) -> ToolResult:
    response = dict(result.get("response") or {})
    status = _STATUSES.get(response.pop(STATUS_KEY, None), "ran")
    content: Any = response
    if response.get("error") or response.get("status") == "error":
        status = "failed" if status == "ran" else status
    if len(response) == 1 and response.keys() <= {"result", "output", "error"}:
        [content] = response.values()
    return _result(result.get("name"), result.get("id"), content, status)


def _result(name: Any, id: Any, content: Any, status: Status) -> ToolResult:
    args = None
    if isinstance(content, str):
        value: Any = content
        texts = printed_documents(content) or [content]
    else:
        texts = list(texts_in(content))
        value = "\n".join(texts) if _has_blocks(content) else to_plain(content)
    if _is_mcp_result(content):
        status = "failed" if content.get("isError") else status
        value = _mcp_value(content)
    if isinstance(value, str):
        if value.startswith(RAN_WITH):
            note, _, value = value.partition("\n")
            args, texts = _edited_arguments(note), [value]
        if _WITHHELD.match(value) or (status == "ran" and value.startswith(_ECHOES)):
            return ToolResult(name, id, value, None, "ran", args)
        status = "refused" if _REFUSAL.match(value) else status
        status = "failed" if status == "ran" and _ERROR.match(value) else status
    kept = tuple(text for text in texts if text.strip()) if status == "ran" else None
    return ToolResult(name, id, value, kept, status, args)


def _with_edit(result: ToolResult, fields: Mapping[str, Any]) -> ToolResult:
    note = _first(fields, "response_metadata", "metadata").get(NOTE_KEY)
    return replace(result, args=_edited_arguments(note)) if note else result


def _edited_arguments(note: str) -> dict[str, Any] | None:
    edited = parse_json(note.removeprefix(RAN_WITH))
    return edited if isinstance(edited, dict) else None


def _is_mcp_result(content: Any) -> bool:
    if not isinstance(content, dict) or not isinstance(content.get("content"), list):
        return False
    return "isError" in content or "structuredContent" in content


def _mcp_value(result: dict[str, Any]) -> Any:
    """An MCP result's data, with its text unless that says the same."""
    text, data = "\n".join(texts_in(result["content"])), result.get("structuredContent")
    if not isinstance(data, dict) or data in ({"result": text}, {"result": parse_json(text)}):
        return text
    return data if not text or parse_json(text) == data else {"text": text, **data}


def _has_blocks(content: Any) -> bool:
    return any(map(_is_block, _as_list(content)))


def _is_block(value: Any) -> bool:
    """Whether it is a provider's content block or a document, rather than a tool's own data."""
    fields = _fields(value)
    kind = _kind(fields)
    if kind in _TEXT_BLOCKS:
        return isinstance(fields.get("text"), str)
    if kind in _FILE_BLOCKS:
        return not fields.keys().isdisjoint(("source", "file_data", "file_id", "mime_type"))
    return (
        kind in _MEDIA_BLOCKS
        or kind.endswith(("_fetch_result", "_execution_result", "_tool_result_error"))
        or isinstance(fields.get("page_content"), str)
        or ("kind" in fields and not fields.keys().isdisjoint(("media_type", "_media_type")))
    )


def texts_in(content: Any) -> Iterator[str]:
    """The text in a tool's result or a document. Structured data is given as JSON."""
    if content is None or isinstance(content, bytes):
        return
    if isinstance(content, str):
        yield content
    elif _is_mcp_result(content):
        yield from texts_in(content["content"])
        yield from texts_in(content.get("structuredContent"))
    elif _is_block(content):
        block = _fields(content)
        names = ("page_content", "text", "stdout", "content")
        said = next(filter(None, map(block.get, names)), None)
        yield from _file_texts(block) if said is None else texts_in(said)
    elif isinstance(content, list | tuple) and (
        _has_blocks(content) or (content and all(isinstance(part, str) for part in content))
    ):
        for part in content:
            yield from texts_in(part)
    else:
        yield json.dumps(to_plain(content), ensure_ascii=False)


def _file_texts(block: Mapping[str, Any]) -> list[str]:
    """The text of an attached file, if it is a text file whose bytes are in the message."""
    if _kind(block) == "search_result":
        return list(texts_in(block.get("content")))
    file = _first(block, "file", "inline_data", "inlineData", "document", "source") or block
    if isinstance(text := file.get("text"), str):
        return [text]
    if _kind(file) in ("text", "content"):  # Anthropic's documents.
        return list(texts_in(file.get("data", file.get("content"))))
    if source := _first(file, "source"):  # Bedrock's.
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
