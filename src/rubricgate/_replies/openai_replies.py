"""OpenAI's Chat Completions and Responses, and the clients whose replies are modelled on them."""

from collections.abc import Callable
from typing import Any

from .._base.errors import Unscorable
from .._base.values import each, get, has, is_a, kind_of
from .turn import Turn, text_in

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_HELPER_EVENTS = ("content.", "refusal.", "tool_calls.function.", "logprobs.")


def read_openai(value: Any, turn: Turn) -> bool:
    """Read a completion, a chunk or a response that says what it is, as an object or as JSON."""
    if is_completion(value):
        _read_completion(value, turn)
    elif kind_of(value, "object") == "response" and (
        hasattr(value, "output_text") or isinstance(get(value, "output"), list)
    ):
        _read_response(value, turn, turn.add_text)
    else:
        return False
    return True


# Chat Completions, whose shape Azure, LiteLLM and many others share.


def read_chat(value: Any, turn: Turn) -> bool:
    """Read a part of a completion, or an event of `chat.completions.stream()`."""
    if is_a(value, "openai", "ChatCompletion", "ChatCompletionChunk", "Completion"):
        # Azure's first chunk, and some compatible servers' replies, do not say what they are.
        _read_completion(value, turn)
    elif is_a(value, "openai", "Choice", "CompletionChoice") or is_a(value, "litellm", "Choices"):
        _read_completion({"choices": [value]}, turn)
    elif is_a(value, "openai", "ChatCompletionMessage", "ChoiceDelta") or is_a(
        value, "litellm", "Message", "Delta"
    ):
        _read_message(value, turn)
    else:
        return turn.is_stream and _read_helper_event(value, turn)
    return True


def is_completion(value: Any) -> bool:
    """Whether `value` says that it is a completion or a chunk of one."""
    kind = kind_of(value, "object")
    return kind.startswith(("chat.completion", "text_completion")) and has(value, "choices")


def _read_completion(completion: Any, turn: Turn) -> None:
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
            _read_message(message, turn, index)
        else:
            turn.add_text(get(choice, "text"), index)
    read_ending(completion, turn)


def _read_message(message: Any, turn: Turn, choice: int = 0) -> None:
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
    """Read the finish reasons, the id and the tokens."""
    for position, choice in enumerate(each(completion, "choices")):
        index, delta = get(choice, "index") or position, get(choice, "delta")
        if reason := get(choice, "finish_reason"):
            turn.end(reason, index)
        # Some servers send empty chunks after the one with the reason.
        elif get(delta, "content") or get(delta, "tool_calls") or get(choice, "text"):
            turn.begin(index)
    turn.identify(get(completion, "id"), get(completion, "model"))
    if usage := get(completion, "usage"):
        # Only llama.cpp's server reports `timings`.
        is_ollama = get(completion, "system_fingerprint") == "fp_ollama"
        turn.is_local |= is_ollama or get(completion, "timings") is not None
        sent, generated = get(usage, "prompt_tokens"), get(usage, "completion_tokens")
        cached = _cached(get(usage, "prompt_tokens_details"))
        turn.count(sent, generated, *cached, key=str(get(completion, "id")))


def _cached(details: Any) -> tuple[Any, Any]:
    # The last name is LiteLLM's.
    written = get(details, "cache_write_tokens") or get(details, "cache_creation_tokens")
    return get(details, "cached_tokens"), written


def _read_helper_event(event: Any, turn: Turn) -> bool:
    kind = kind_of(event)
    if kind == "chunk" and hasattr(event, "chunk"):
        turn.has_deltas = True
        _read_completion(event.chunk, turn)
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


def read_mistral(value: Any, turn: Turn) -> bool:
    """Read a completion, a chunk, or the event that wraps a chunk."""
    if is_a(value, "mistralai", "CompletionEvent"):
        value = value.data
    if not is_a(value, "mistralai", "ChatCompletionResponse", "CompletionChunk"):
        return False
    for position, choice in enumerate(each(value, "choices")):
        # A reply that used Mistral's own tools has several messages in place of one.
        for message in each(choice, "messages"):
            if message.role != "tool":
                _read_message(message, turn, position)
    _read_completion(value, turn)
    return True


def read_ollama(value: Any, turn: Turn) -> bool:
    """Read a reply of `chat` or `generate`, or a chunk, which has the same type."""
    if not is_a(value, "ollama", "ChatResponse", "GenerateResponse"):
        return False
    turn.add_text(get(value, "message", "content") or get(value, "response"))
    for call in each(value, "message", "tool_calls"):
        turn.add_call(get(call, "function", "arguments"))
    if not value.done:
        turn.begin()
    turn.end(value.done_reason or (value.done and "stop"))
    turn.identify(None, value.model)
    turn.is_local = not str(value.model).endswith("cloud")
    turn.count(value.prompt_eval_count, value.eval_count)
    return True


# The Responses API, which LiteLLM and the Agents SDK also speak.


def read_responses(value: Any, turn: Turn) -> bool:
    """Read an item of a response's output, or an event of its stream."""
    kind = kind_of(value)
    is_item = kind in ("message", "reasoning") or kind.endswith("_call")
    if is_item and str(type(value).__module__).startswith("openai.types.responses"):
        _read_item(value, turn, turn.add_text)
        return True
    return turn.is_stream and _read_response_event(value, turn)


def _read_response_event(event: Any, turn: Turn) -> bool:
    """Read an event of a stream. Says whether it was one."""
    kind = kind_of(event)
    if kind in ("error", "response.error"):
        turn.failure = "the stream ended in an error"
    elif kind == "response.created":
        turn.begin()
    elif kind in _LAST_EVENTS:
        status = kind.removeprefix("response.")
        _read_response(get(event, "response"), turn, turn.add_unless_seen, status)
    elif kind in ("response.output_item.added", "response.output_item.done"):
        _read_item(get(event, "item"), turn, turn.add_unless_seen)
    elif kind.startswith("response."):
        _read_part(event, kind.removeprefix("response."), turn)
    else:
        return kind == "keepalive"
    return True


def _read_item(item: Any, turn: Turn, add_text: Callable[[str | None], None]) -> None:
    """Read one item of a response's output."""
    kind = get(item, "type")
    if kind == "message":
        for part in each(item, "content"):
            _read_content(part, turn, add_text)
    elif kind == "code_interpreter_call":
        for output in each(item, "outputs"):
            if (logs := get(output, "logs")) and logs not in turn.text():
                turn.add_printed(logs)
    elif kind == "mcp_approval_request" or (get(item, "call_id") and "output" not in str(kind)):
        # A stream gives an item when it starts, when it is done, and again with the response.
        key = (get(item, "id") or get(item, "call_id")) if turn.is_stream else None
        turn.calls.pop(key, None)
        if kind == "custom_tool_call":
            turn.add_call(get(item, "input"), key, is_json=False)
        else:
            given = (get(item, name) for name in ("arguments", "action", "actions", "operation"))
            turn.add_call(next(filter(None, given), None), key)


def _read_response(
    response: Any, turn: Turn, add_text: Callable[[str | None], None], status: str = "completed"
) -> None:
    for item in each(response, "output"):
        _read_item(item, turn, add_text)
    if not turn.is_stream and not each(response, "output"):
        add_text(get(response, "output_text"))
    is_filtered = get(response, "incomplete_details", "reason") == "content_filter"
    if status == "completed":
        status = get(response, "status") or status
    turn.end("content_filter" if is_filtered else status)
    turn.identify(get(response, "id"), get(response, "model"))
    _count(get(response, "usage"), turn)


def _count(usage: Any, turn: Turn) -> None:
    cached = _cached(get(usage, "input_tokens_details"))
    turn.count(get(usage, "input_tokens"), get(usage, "output_tokens"), *cached)


def _read_content(part: Any, turn: Turn, add_text: Callable[[str | None], None]) -> None:
    kind = get(part, "type")
    if kind == "refusal":
        turn.is_refusal = True
        add_text(get(part, "refusal"))
    elif not turn.is_stream and (parsed := get(part, "parsed")) is not None:
        turn.add_output(parsed)
    elif kind == "output_text":
        add_text(get(part, "text"))


def _read_part(event: Any, kind: str, turn: Turn) -> None:
    turn.is_refusal |= kind.startswith("refusal.")
    if kind in ("output_text.delta", "refusal.delta"):
        turn.add_text(event.delta)
    elif kind in ("output_text.done", "refusal.done"):
        turn.add_unless_seen(get(event, "text") or get(event, "refusal"))
    elif kind in ("content_part.added", "content_part.done"):
        _read_content(get(event, "part"), turn, turn.add_unless_seen)
    elif kind.startswith(("audio", "output_audio")):
        turn.add_audio(event.delta if kind.endswith("transcript.delta") else None)
    elif kind.startswith(("function_call_arguments.", "custom_tool_call_input.")):
        key = get(event, "item_id") or "call"
        if kind.endswith(".done"):
            turn.calls.pop(key, None)
        arguments = get(event, "delta") or get(event, "arguments") or get(event, "input")
        turn.add_call(arguments, key, is_json=kind.startswith("function"))


def read_agents_sdk(value: Any, turn: Turn) -> bool:
    """Read the result of a run, or an event of `stream_events()`."""
    if is_a(value, "agents", "RunResultBase"):
        _read_run(value, turn)
    elif not turn.is_stream:
        return False
    elif is_a(value, "agents", "RawResponsesStreamEvent"):
        return _read_response_event(value.data, turn)
    elif is_a(value, "agents", "RunItemStreamEvent"):
        _read_item(value.item.raw_item, turn, turn.add_unless_seen)
    else:
        return is_a(value, "agents", "AgentUpdatedStreamEvent")
    return True


def _read_run(result: Any, turn: Turn) -> None:
    if get(result, "is_complete") is False:
        raise Unscorable("the run is not finished; gate a generator of its `stream_events()`")
    for approval in each(result, "interruptions"):
        turn.add_call(get(approval, "raw_item", "arguments"))
        turn.is_paused = True
    if not turn.calls:
        turn.add_output(result.final_output)
    model = get(result, "last_agent", "model")
    turn.identify(get(result, "last_response_id"), get(model, "model") or model)
    _count(get(result, "context_wrapper", "usage"), turn)
