"""Reads the messages of providers and frameworks by their shape, so that none is imported.

It knows OpenAI's Chat Completions and Responses, Anthropic, Gemini, Bedrock, LangChain,
pydantic-ai, ADK's events, the AI SDK's and OpenTelemetry's messages, as objects and as their JSON.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from .._base.values import as_list, attributes, first_of, json_text, kind_of, to_plain
from .message import NOTE_KEY, RAN_WITH, STATUS_KEY, Message, Role, Status, ToolCall, ToolResult
from .tool_results import (
    STATUSES,
    TEXT_BLOCKS,
    edited_arguments,
    file_texts,
    parse_json,
    read_result,
)

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer", "systemmessage"), "system"),
    **dict.fromkeys(("user", "human", "humanmessage"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "aimessage"), "assistant"),
    **dict.fromkeys(("tool", "function", "toolmessage", "functionmessage"), "tool"),
}

_NOTE = re.compile(rf"\A{RAN_WITH}.*\n.*\n?")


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


def join_replies(messages: Iterable[Message]) -> list[Message]:
    """Make one message of a reply that came in several, as OpenAI's Responses items do."""
    joined: list[Message] = []
    for message in messages:
        if message.role == "assistant" and joined and _continues(joined[-1], message):
            first = joined[-1]
            joined[-1] = replace(
                first,
                text=first.text or message.text,
                calls=first.calls + message.calls,
                results=first.results + message.results,
                documents=first.documents + message.documents,
            )
        else:
            joined.append(message)
    return joined


def _continues(first: Message, second: Message) -> bool:
    return first.role == "assistant" and not (first.text and second.text)


def read_message(native: Any, position: int) -> list[Message]:
    """What one of a framework's messages holds. Raises `ValueError` if it cannot be read."""
    if isinstance(native, Message):
        return [native if native.position == position else replace(native, position=position)]
    try:
        return _read_by_shape(attributes(_unwrapped(native)), position, native)
    except (TypeError, AttributeError, LookupError) as error:
        raise _unreadable(position, "a field that is missing or of the wrong type") from error


def _read_by_shape(fields: Mapping[str, Any], position: int, native: Any) -> list[Message]:
    if fields.get("kind") in ("request", "response") and "parts" in fields:
        return _read_pydantic_ai(fields, position, native)
    if "author" in fields and "actions" in fields:
        return _read_adk_event(fields, position, native)
    kind = fields.get("type")
    sender = fields.get("role") or kind
    role = _ROLES.get(sender.lower().removesuffix("chunk")) if isinstance(sender, str) else None
    has_content = "content" in fields or "parts" in fields
    is_result = role == "tool" and "parts" not in fields and not _has_result_blocks(fields)
    if is_result and (has_content or "tool_call_id" in fields):
        return [Message("tool", "", (), (_tool_message(fields),), (), position, native)]
    if role is not None and (has_content or (role == "assistant" and "text" not in fields)):
        return _read_chat(role, fields, position, native)
    is_item = "id" in fields or kind == "reasoning" or not (has_content or "text" in fields)
    if role is None and isinstance(kind, str) and "role" not in fields and is_item:
        return _read_response_item(kind, fields, position, native)
    found = "no content" if role else f"the role {sender!r}" if sender else "no role"
    raise _unreadable(position, found)


def _has_result_blocks(message: Mapping[str, Any]) -> bool:
    """The AI SDK puts all of a turn's results in one `tool` message, a block for each."""
    return any(kind_of(block) == "tool-result" for block in as_list(message.get("content")))


def _unreadable(position: int, found: str) -> ValueError:
    return ValueError(
        f"message {position + 1} has {found}; write it as OpenAI, Anthropic, Gemini, Bedrock, "
        'LangChain or pydantic-ai does, such as {"role": "user", "content": "Hello"}'
    )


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


class _Parts:
    """What the blocks of one message add up to."""

    def __init__(self, content: Any = None) -> None:
        self.texts: list[str] = []
        self.documents: list[str] = []
        self.calls: list[ToolCall] = []
        self.results: list[ToolResult] = []
        for block in as_list(content):
            if isinstance(block, str):
                self.texts.append(block)
            elif not self._add_tool_block(fields := attributes(block)):
                self._add_text_block(fields)

    @property
    def is_empty(self) -> bool:
        return not (self.texts or self.documents or self.calls or self.results)

    def _add_tool_block(self, block: Mapping[str, Any]) -> bool:
        kind = kind_of(block)
        if kind.endswith(("tool_use", "tool_call", "tool-call")):
            self.calls.append(_listed_call(block))
        elif kind == "tool-result":
            self.results.append(_ai_sdk_result(block))
        elif kind.endswith("tool_result"):
            id = block.get("tool_use_id") or block.get("tool_call_id")
            content = block.get("content", block.get("output"))
            self.results.append(read_result(None, id, content, _status(block)))
        elif kind == "tool_call_response":  # OpenTelemetry's.
            self.results.append(read_result(None, block.get("id"), block.get("response"), "ran"))
        elif use := first_of(block, "function_call", "functionCall", "toolUse"):
            id = use.get("id") or use.get("toolUseId")
            self.calls.append(_call(use.get("name"), use.get("args", use.get("input")), id))
        elif result := first_of(block, "function_response", "functionResponse"):
            self.results.append(_gemini_result(result))
        elif result := first_of(block, "toolResult"):
            self.results.append(_bedrock_result(result))
        else:
            return False
        return True

    def _add_text_block(self, block: Mapping[str, Any]) -> None:
        kind = kind_of(block)
        text = block.get("text", block.get("content") if kind == "text" else None)
        if kind in TEXT_BLOCKS or (not kind and text is not None):
            text = attributes(text).get("value", text)  # OpenAI's Assistants wrap it.
            if isinstance(text, str) and not block.get("thought"):
                self.texts.append(text)
        elif kind == "refusal":
            self.texts.append(block.get("refusal") or "")
        elif block.get("kind") in ("text-content", "structured-content"):
            self.texts.append(block["content"])
        elif guarded := first_of(first_of(block, "guardContent"), "text"):
            self.texts.append(guarded["text"])
        elif kind == "non_standard":
            self._add_text_block(attributes(block.get("value")))
        else:
            self.documents += file_texts(block)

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


def _read_chat(role: Role, fields: Mapping[str, Any], position: int, origin: Any) -> list[Message]:
    content = fields["parts"] if "parts" in fields else fields.get("content")
    if (fields.get("additional_kwargs") or {}).get("lc_source") == "summarization":
        role = "assistant"  # LangChain sends a model's summary as if the user had said it.
    listed = fields.get("tool_calls") or fields.get("toolCalls") or fields.get("function_call")
    # Exports often encode a nested field as JSON a second time.
    if isinstance(listed, str) and not isinstance(listed := parse_json(listed), list):
        raise _unreadable(position, "tool calls that are not a JSON list")
    if type(content) is str and not listed:
        return [Message(role, content, (), (), (), position, origin)]
    parts = _Parts(content or fields.get("refusal"))
    if isinstance(content, dict | int | float) and parts.is_empty and not kind_of(content):
        parts.texts.append(json_text(content))  # Parsed output.
    if listed:
        # LangChain has a call both here and among the blocks.
        calls = [_listed_call(attributes(each)) for each in as_list(listed)]
        ids = {call.id for call in calls}
        parts.calls = [*(call for call in parts.calls if call.id not in ids), *calls]
    return parts.messages(role, position, origin)


def _listed_call(call: Mapping[str, Any]) -> ToolCall:
    inner = first_of(call, "function", "custom") or call
    arguments = inner.get("arguments", inner.get("args", inner.get("input")))
    name = inner.get("name", inner.get("toolName"))
    return _call(name, arguments, call.get("id", call.get("toolCallId")))


def _tool_message(fields: Mapping[str, Any]) -> ToolResult:
    name = fields.get("name") or fields.get("tool_name")
    id = fields.get("tool_call_id", fields.get("toolCallId"))
    result = _with_edit(read_result(name, id, fields.get("content"), _status(fields)), fields)
    if result.texts is not None and (artifact := fields.get("artifact")) is not None:
        documents = [attributes(each).get("page_content") for each in as_list(artifact)]
        return replace(result, texts=(*result.texts, *map(str, filter(None, documents))))
    return result


def _read_response_item(
    kind: str, item: Mapping[str, Any], position: int, origin: Any
) -> list[Message]:
    """An item of OpenAI's Responses API other than a message."""
    parts, id = _Parts(), item.get("call_id") or item.get("id")
    name = item.get("name") or kind.removesuffix("_output").removesuffix("_call")
    if kind.endswith("_output"):
        parts.results.append(read_result(item.get("name"), id, item.get("output"), _status(item)))
        return parts.messages("tool", position, origin)
    if kind.endswith("_call"):
        arguments = item.get("arguments", item.get("input", item.get("action")))
        noted = first_of(first_of(item, "provider_data"), "rubricgate").get("status", "")
        parts.calls.append(replace(_call(name, arguments, id), status=STATUSES.get(noted)))
        if item.get("call_id") is None:  # The provider ran it, and the item holds the result.
            found = [attributes(each).get("text") or "" for each in item.get("results") or ()]
            status = "failed" if item.get("error") else _status(item)
            parts.results.append(read_result(name, id, found or item.get("output"), status))
    elif kind != "reasoning":
        return []
    return parts.messages("assistant", position, origin)


def _read_adk_event(event: Mapping[str, Any], position: int, origin: Any) -> list[Message]:
    parts, is_users = _Parts(first_of(event, "content").get("parts")), event["author"] == "user"
    notes = first_of(first_of(event, "custom_metadata", "customMetadata"), "rubricgate")
    statuses = {} if is_users else notes.get("statuses", {})  # A client can send metadata too.
    # A call that waits for a confirmation or a sign-in has a placeholder in place of its result.
    actions = first_of(event, "actions")
    paused = {
        *first_of(actions, "requested_tool_confirmations", "requestedToolConfirmations"),
        *first_of(actions, "requested_auth_configs", "requestedAuthConfigs"),
    }
    has_results = bool(parts.results)
    parts.results = [
        replace(result, status=statuses[result.id], texts=None) if result.id in statuses else result
        for result in parts.results
        if result.id not in paused and not is_framework_call(result.name)
    ]
    parts.calls = [call for call in parts.calls if not is_framework_call(call.name)]
    if parts.is_empty:
        return []
    role: Role = "user" if is_users else "tool" if has_results else "assistant"
    return parts.messages(role, position, origin)


def is_framework_call(name: str | None) -> bool:
    """ADK asks its caller for confirmations and credentials by calls that no model made."""
    return str(name).startswith("adk_request_")


def _read_pydantic_ai(message: Mapping[str, Any], position: int, origin: Any) -> list[Message]:
    read, prompts, own = [], [], _Parts()
    for part in message["parts"]:
        fields = attributes(part)
        kind, content = fields.get("part_kind", ""), fields.get("content")
        name, id = fields.get("tool_name"), fields.get("tool_call_id")
        if kind == "user-prompt":
            prompts += _Parts(content).messages("user", position, part)
        elif kind in ("system-prompt", "capability"):
            read.append(_system_part(fields, position, part))
        elif kind == "text":
            own.texts.append(str(content))
        elif kind.endswith("tool-call"):
            own.calls.append(_call(name, fields.get("args"), id))
        elif name:  # A result, or a request to call the tool again.
            status = "failed" if kind == "retry-prompt" else _status(fields)
            own.results.append(_with_edit(read_result(name, id, content, status), fields))
    if message["kind"] == "response":
        return own.messages("assistant", position, origin)
    if any(r.args or (r.status == "ran" and not is_answer(r)) for r in own.results):
        # What a tool returns as `content` is sent as a prompt, but the user did not say it.
        own.documents, prompts = [_NOTE.sub("", prompt.full_text) for prompt in prompts], []
    if instructions := message.get("instructions"):
        read.append(Message("system", position=position, instructions=str(instructions)))
    return [*read, *(own.messages("tool", position, origin) if own.results else ()), *prompts]


def _system_part(part: Mapping[str, Any], position: int, origin: Any) -> Message:
    """A pydantic-ai system prompt, or the state, data or instruction that a capability added."""
    content, source = _Parts(part.get("content")), first_of(part, "source")
    texts = (*content.texts, *content.documents)
    # An instruction from anyone but the application is given to the model as data.
    is_trusted = "operator" in (source.get("source_kind"), source.get("authority"))
    is_instruction = is_trusted and first_of(part, "rendering").get("voice") == "instruction"
    if is_instruction or part["part_kind"] == "system-prompt":
        return Message("system", "\n".join(texts), position=position, origin=origin)
    return Message("system", documents=texts, position=position, origin=origin)


def is_answer(result: ToolResult) -> bool:
    """Whether the call was the agent's structured answer, going by the framework's reply to it."""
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
    return "failed" if fields.get("is_error") is True else STATUSES.get(str(stated), "ran")


def _ai_sdk_result(result: Mapping[str, Any]) -> ToolResult:
    output = first_of(result, "output")
    statuses: dict[str, Status] = {"error": "failed", "execution": "refused"}
    status = statuses.get(kind_of(output).partition("-")[0], "ran")
    content = output.get("value", result.get("result"))
    return read_result(result.get("toolName"), result.get("toolCallId"), content, status)


def _bedrock_result(result: Mapping[str, Any]) -> ToolResult:
    blocks = (each.get("text", each.get("json")) for each in result.get("content") or ())
    found = [each for each in blocks if each is not None]
    content: Any = found[0] if len(found) == 1 else found
    if all(isinstance(each, str) for each in found):
        content = "\n".join(found)
    return read_result(None, result.get("toolUseId"), content, _status(result))


def _gemini_result(result: Mapping[str, Any]) -> ToolResult:
    response = {**(result.get("response") or {})}
    status = STATUSES.get(response.pop(STATUS_KEY, None), "ran")
    content: Any = response
    if response.get("error") or response.get("status") == "error":
        status = "failed" if status == "ran" else status
    if len(response) == 1 and response.keys() <= {"result", "output", "error"}:
        [content] = response.values()
    return read_result(result.get("name"), result.get("id"), content, status)


def _with_edit(result: ToolResult, fields: Mapping[str, Any]) -> ToolResult:
    note = first_of(fields, "response_metadata", "metadata").get(NOTE_KEY)
    return replace(result, args=edited_arguments(note)) if note else result
