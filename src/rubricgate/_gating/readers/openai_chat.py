"""OpenAI's Chat Completions, whose shape Azure, LiteLLM, Mistral and many others share."""

from typing import Any

from .access import each, get, is_a, kind_of, text_in
from .turn import Turn, Unfinished

_HELPER_EVENTS = ("content.", "refusal.", "tool_calls.function.", "logprobs.")


def read(value: Any, turn: Turn) -> bool:
    """Read a completion, a chunk, a message, or an event of `chat.completions.stream()`."""
    if is_completion(value):
        read_completion(value, turn)
    elif is_a(value, "openai", "ChatCompletion", "ChatCompletionChunk", "Completion"):
        # Azure's first chunk, and some compatible servers' replies, do not say what they are.
        turn.keeps_object = True
        read_completion(value, turn)
    elif is_a(value, "openai", "ChatCompletionMessage", "ChoiceDelta"):
        turn.keeps_object = True
        read_message(value, turn)
    elif is_a(value, "openai", "ChatCompletionStreamManager", "AsyncChatCompletionStreamManager"):
        raise Unfinished("the stream is not open; gate a generator that yields inside its `with`")
    else:
        return turn.is_stream and _read_helper_event(value, turn)
    return True


def is_completion(value: Any) -> bool:
    """Whether `value` says that it is a completion or a chunk of one."""
    kind = kind_of(value, "object")
    return kind.startswith(("chat.completion", "text_completion")) and hasattr(value, "choices")


def read_completion(completion: Any, turn: Turn) -> None:
    """Read every choice of a completion or a chunk."""
    choices = each(completion, "choices")
    if not choices and not turn.is_stream:
        turn.failure = "the reply has no choices"
    for position, choice in enumerate(choices):
        index = (get(choice, "index") or position) if turn.is_stream else position
        message = get(choice, "message") or get(choice, "delta")
        parsed = None if turn.is_stream or len(choices) > 1 else get(message, "parsed")
        if parsed is not None:
            turn.add_output(parsed)
        elif message is not None:
            read_message(message, turn, index)
        else:
            turn.add_text(get(choice, "text"), index)
    read_ending(completion, turn)


def read_message(message: Any, turn: Turn, choice: int = 0) -> None:
    """Read a message, or a chunk's part of one."""
    turn.add_text(text_in(get(message, "content")), choice)
    # LiteLLM moves a refusal among the provider's own fields.
    refusal = get(message, "refusal") or get(message, "provider_specific_fields", "refusal")
    turn.add_refusal(refusal, choice)
    if audio := get(message, "audio"):
        turn.add_audio(get(audio, "transcript"), choice)
    for call in each(message, "tool_calls"):
        index = get(call, "index") if turn.is_stream else None
        key = None if index is None else (choice, index)
        if key and get(call, "id") and get(call, "function", "name"):
            turn.close_call(key)  # A new call, in a later request or from a server that reuses 0.
        if custom := get(call, "custom"):
            turn.add_call(get(custom, "input"), key, is_json=False)
        else:
            turn.add_call(get(call, "function", "arguments"), key)
    if call := get(message, "function_call"):
        turn.add_call(get(call, "arguments"), (choice, "function"))


def read_ending(completion: Any, turn: Turn) -> None:
    """Read the finish reasons and the tokens."""
    for position, choice in enumerate(each(completion, "choices")):
        if reason := get(choice, "finish_reason"):
            turn.end(reason, get(choice, "index") or position)
    if usage := get(completion, "usage"):
        sent, generated = get(usage, "prompt_tokens"), get(usage, "completion_tokens")
        turn.count(sent, generated, get(completion, "model"), str(get(completion, "id")))


def _read_helper_event(event: Any, turn: Turn) -> bool:
    kind = kind_of(event)
    if kind == "chunk" and hasattr(event, "chunk"):
        turn.has_deltas = True
        read_completion(event.chunk, turn)
    elif not kind.startswith(_HELPER_EVENTS):
        return False
    elif not turn.has_deltas:
        _read_derived_event(event, kind, turn)
    return True


def _read_derived_event(event: Any, kind: str, turn: Turn) -> None:
    turn.is_refusal |= kind.startswith("refusal.")
    if kind in ("content.delta", "refusal.delta"):
        # These events do not name their choice. A snapshot that does not carry on from the last
        # one belongs to another choice, or starts the next request.
        before = event.snapshot.removesuffix(event.delta)
        if before and before != turn.snapshot:
            turn.failure = "these events mix several choices; yield the `chunk` events too"
        turn.snapshot = event.snapshot
        turn.add_text(event.delta)
    elif kind in ("content.done", "refusal.done"):
        turn.add_unless_seen(get(event, "content") or get(event, "refusal"))
    elif kind.startswith("tool_calls."):
        turn.calls.pop(key := ("helper", event.index), None)
        turn.add_call(event.arguments, key)
