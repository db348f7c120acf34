"""LlamaIndex's replies: those of its models, query engines, chat engines and agents."""

from typing import Any

from .access import each, get, is_a
from .openai_chat import is_completion, read_ending
from .turn import Turn, Unfinished

_PACKAGE = "llama_index"


def read(value: Any, turn: Turn) -> bool:
    """Read a reply or a chunk. The sources that come with an answer are not part of it."""
    if is_a(value, _PACKAGE, "ChatMessage"):
        _read_message(value, turn)
        return True
    if is_a(value, _PACKAGE, "ChatResponse", "CompletionResponse"):
        _read_model_reply(value, turn)
    elif is_a(value, _PACKAGE, "Response", "PydanticResponse", "AgentChatResponse"):
        turn.add_output("" if value.response is None else value.response)
    elif is_a(value, _PACKAGE, "AgentOutput"):
        if value.structured_response is None:
            _read_message(value.response, turn)
        else:
            turn.add_output(value.structured_response)
    elif is_a(value, _PACKAGE, "StreamingResponse"):
        turn.add_text(_streamed_text(value))
    elif is_a(value, _PACKAGE, "AsyncStreamingResponse", "StreamingAgentChatResponse"):
        raise Unfinished("the stream is not read; gate a generator that yields its text")
    else:
        return False
    turn.keeps_object = True
    return True


def _read_message(message: Any, turn: Turn) -> None:
    turn.add_text(message.content)
    _read_calls(message, turn)


def _read_calls(message: Any, turn: Turn) -> None:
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
    _read_calls(message, turn)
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
