"""What LangChain, LangGraph, pydantic-ai, LlamaIndex and MCP clients return."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from .._base.values import each, get, is_a
from .._conversation.tool_results import is_mcp_object, tool_result_text
from .openai_replies import is_completion, read_ending
from .turn import INVALID_CALL, PAUSES, Turn, text_in

# Where each provider's package puts the reason, the standard place first.
_REASON_KEYS = (
    "normalized_finish_reason",
    "finish_reason",
    "stop_reason",
    "stopReason",
    "done_reason",
    "status",
)
_GIVE_REASONS = ("openai", "anthropic", "google_genai", "bedrock_converse", "ollama", "mistralai")
_LLAMA = "llama_index"


def read_langchain(value: Any, turn: Turn) -> bool:
    """Read a message, a chunk, an agent's state or a graph's output."""
    if isinstance(value, Mapping):
        return _read_state(value, turn)
    if is_a(value, "langgraph", "GraphOutput"):
        if not read_langchain(value.value, turn):
            turn.add_output(value.value)
    elif _is_message(value):
        _read_content(value, turn)
        _read_calls(value, turn)
        _read_ending(value, turn)
        if turn.is_stream:
            _note_early_end(value, turn)
        _count(value, turn)
    else:
        return False
    return True


def _is_message(value: Any) -> bool:
    return get(value, "additional_kwargs") is not None and hasattr(value, "content")


def _read_state(state: Mapping[Any, Any], turn: Turn) -> bool:
    messages = state.get("messages")
    if not (isinstance(messages, list) and messages and _is_message(messages[-1])):
        return False
    if state.get("structured_response") is not None:
        turn.add_output(state["structured_response"])
    else:
        _read_content(messages[-1], turn)
        _read_calls(messages[-1], turn)
    _read_ending(messages[-1], turn)
    this_run = takewhile(lambda message: get(message, "type") != "human", reversed(messages))
    for message in reversed(list(this_run)):
        _count(message, turn)
    return True


def _read_content(message: Any, turn: Turn) -> None:
    content, extras = message.content, message.additional_kwargs
    turn.add_text(text_in(content))
    turn.add_refusal(get(extras, "refusal"))
    if audio := get(extras, "audio"):
        turn.add_audio(get(audio, "transcript"))
    for block in content if isinstance(content, list) else ():
        block = get(block, "value") if get(block, "type") == "non_standard" else block
        if get(block, "type") == "refusal":
            turn.add_refusal(get(block, "refusal"))
        elif get(block, "type") == "mcp_approval_request":
            turn.add_call(get(block, "arguments"))


def _read_calls(message: Any, turn: Turn) -> None:
    if turn.is_stream and (pieces := each(message, "tool_call_chunks")):
        # Part of a call is seldom valid JSON, so only the whole can be judged.
        turn.needs_valid_calls = True
        for piece in pieces:
            key = None if piece.get("index") is None else ("index", piece["index"])
            if piece.get("id") and piece.get("name"):
                turn.close_call(key)
            turn.add_call(piece.get("args"), key)
        return
    for call in each(message, "tool_calls"):
        turn.add_call(get(call, "args"))
    if each(message, "invalid_tool_calls"):
        turn.failure = INVALID_CALL


def _read_ending(message: Any, turn: Turn) -> None:
    metadata = get(message, "response_metadata")
    if not metadata:
        return
    reasons = [reason for key in _REASON_KEYS if (reason := get(metadata, key))]
    if get(metadata, "incomplete_details", "reason") == "content_filter":
        reasons = ["content_filter"]
    # LangChain's standard finish reason for a pause or a queued response is only "other".
    exact = [reason for reason in reasons if reason in PAUSES] or [
        reason for reason in reasons if reason != "other"
    ]
    if turn.is_stream and exact[:1] in (["queued"], ["in_progress"]):
        return
    turn.end(next(iter(exact or reasons), None))


def _note_early_end(chunk: Any, turn: Turn) -> None:
    """LangChain marks a last chunk even when the provider's stream broke off with no reason."""
    metadata = get(chunk, "response_metadata")
    if any(get(metadata, key) for key in _REASON_KEYS):
        turn.awaits_ending = False
    elif text_in(chunk.content) and get(metadata, "model_provider") in _GIVE_REASONS:
        turn.awaits_ending = True
    elif turn.awaits_ending and get(chunk, "chunk_position") == "last":
        turn.begin()


def _count(message: Any, turn: Turn) -> None:
    usage, metadata = get(message, "usage_metadata"), get(message, "response_metadata")
    turn.identify(get(metadata, "id"), get(metadata, "model_name") or get(metadata, "model"))
    turn.is_local |= get(metadata, "model_provider") == "ollama"
    details = get(usage, "input_token_details")
    cached = get(details, "cache_read"), get(details, "cache_creation")
    turn.count(get(usage, "input_tokens"), get(usage, "output_tokens"), *cached)


def read_pydantic_ai(value: Any, turn: Turn) -> bool:
    """Read the result of a run, or one `ModelResponse`."""
    if is_a(value, "pydantic_ai", "ModelResponse"):
        if turn.is_stream:  # Each holds the whole reply so far, and not what is new.
            return False
        _read_parts(value, turn)
        _read_response_ending(value, turn)
        _count_response(value.usage, value, turn)
    elif get(value, "all_messages") and hasattr(value, "output"):
        _read_run(value, turn)
    else:
        return False
    return True


def _read_run(result: Any, turn: Turn) -> None:
    if is_deferred := type(result.output).__name__ == "DeferredToolRequests":
        for call in (*result.output.calls, *result.output.approvals):
            turn.add_call(call.args)
    else:
        turn.add_output(result.output)
    if is_a(result, "pydantic_ai", "AgentRunResult"):
        responses = (m for m in reversed(result.all_messages()) if m.kind == "response")
        _read_response_ending(last := next(responses, None), turn)
        _count_response(result.usage, last, turn)
    turn.is_paused |= is_deferred


def _read_parts(response: Any, turn: Turn) -> None:
    for part in each(response, "parts"):
        if part.part_kind == "text":
            turn.add_text(part.content)
        elif part.part_kind == "speech":
            turn.add_audio(get(part, "transcript"))
        elif part.part_kind == "tool-call":
            turn.add_call(part.args)
    turn.add_unless_seen(get(response, "provider_details", "refusal"))


def _read_response_ending(response: Any, turn: Turn) -> None:
    details = get(response, "provider_details")
    # pydantic-ai files a refusal under `content_filter`.
    if get(details, "refusal"):
        turn.is_refusal = True
    elif get(details, "finish_reason") == "refusal":
        turn.end("refusal")
    elif get(response, "state") == "suspended":
        turn.end("pause_turn")
    else:
        turn.end(get(response, "finish_reason"))


def _count_response(usage: Any, response: Any, turn: Turn) -> None:
    turn.identify(get(response, "provider_response_id"), get(response, "model_name"))
    cached = get(usage, "cache_read_tokens"), get(usage, "cache_write_tokens")
    turn.count(get(usage, "input_tokens"), get(usage, "output_tokens"), *cached)


def read_llama_index(value: Any, turn: Turn) -> bool:
    """Read a reply or a chunk. The sources that come with an answer are not part of it."""
    if is_a(value, _LLAMA, "ChatMessage"):
        _read_chat_message(value, turn)
        return True
    if is_a(value, _LLAMA, "ChatResponse", "CompletionResponse"):
        _read_model_reply(value, turn)
    elif is_a(value, _LLAMA, "Response", "PydanticResponse", "AgentChatResponse"):
        turn.add_output("" if value.response is None else value.response)
    elif is_a(value, _LLAMA, "AgentOutput"):
        if value.structured_response is None:
            _read_chat_message(value.response, turn)
        else:
            turn.add_output(value.structured_response)
    elif is_a(value, _LLAMA, "StreamingResponse"):
        turn.add_text(_streamed_text(value))
    else:
        return False
    return True


def _read_chat_message(message: Any, turn: Turn) -> None:
    turn.add_text(message.content)
    _read_call_blocks(message, turn)


def _read_call_blocks(message: Any, turn: Turn) -> None:
    blocks = [block for block in each(message, "blocks") if block.block_type == "tool_call"]
    calls = [block.tool_kwargs for block in blocks] or [
        get(call, "function", "arguments")
        for call in each(message, "additional_kwargs", "tool_calls")
    ]
    for position, arguments in enumerate(calls):
        # Each chunk has the calls so far.
        turn.calls.pop(key := ("position", position), None)
        turn.add_call(arguments, key)


def _read_model_reply(reply: Any, turn: Turn) -> None:
    message = get(reply, "message")
    if turn.is_stream and reply.delta is not None:
        turn.add_text(reply.delta)
    else:
        turn.add_unless_seen(get(message, "content") or get(reply, "text"))
    _read_call_blocks(message, turn)
    if is_completion(reply.raw):
        for choice in each(reply.raw, "choices"):
            turn.add_refusal(get(choice, "message", "refusal") or get(choice, "delta", "refusal"))
        read_ending(reply.raw, turn)


def _streamed_text(response: Any) -> str:
    """Read the stream to its end, and leave the response able to give it again."""
    if response.response_txt is None:
        pieces = list(response.response_gen or ())
        response.response_gen = (piece for piece in pieces)
        response.response_txt = "".join(pieces)
    return str(response.response_txt)


def read_mcp(value: Any, turn: Turn) -> bool:
    """Read the result of an MCP tool, as the `mcp` or `fastmcp` client returns it."""
    if is_result := is_mcp_object(value):
        turn.add_output(tool_result_text(value))
    return is_result
