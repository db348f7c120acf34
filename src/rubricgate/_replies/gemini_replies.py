"""Google's `google-genai`, for Gemini and Vertex AI, and the replies and events of ADK."""

import re
from itertools import pairwise
from typing import Any

from .._base.values import each, get, is_a, kind_of, total
from .turn import INVALID_CALL, Turn, text_in

_PATH_STEP = re.compile(r"""\[(\d+)\]|\.([^.\[]+)|\['([^']*)'\]|\["([^"]*)"\]""")


def read_gemini(value: Any, turn: Turn) -> bool:
    """Read a reply or a chunk, a part of one, or an interaction or one of its events."""
    if is_a(value, "google", "GenerateContentResponse"):
        _read_reply(value, turn)
    elif is_a(value, "google", "Candidate"):
        _read_candidate(value, turn, 0)
    elif is_a(value, "google", "Content", "Part"):
        _read_parts(get(value, "parts") or [value], turn, 0)
    elif is_a(value, "google", "LlmResponse"):
        _read_adk_reply(value, turn)
    elif is_a(value, "google", "Interaction"):
        for index, step in enumerate(each(value, "steps")):
            _read_step(step, index, turn)
        _end_interaction(value, turn)
    else:
        return turn.is_stream and _read_interaction_event(value, turn)
    return True


def _read_reply(reply: Any, turn: Turn) -> None:
    candidates = each(reply, "candidates")
    # The SDK parses only the first candidate, and each chunk on its own.
    parsed = None if turn.is_stream or len(candidates) > 1 else get(reply, "parsed")
    if parsed is not None:
        turn.add_output(parsed)
    for position, candidate in enumerate(candidates):
        _read_candidate(candidate, turn, get(candidate, "index") or position)
    if get(reply, "prompt_feedback", "block_reason"):
        turn.end("content_filter")
    elif not candidates and not turn.is_stream:
        turn.failure = "the reply has no candidates"
    turn.identify(get(reply, "response_id"), get(reply, "model_version"))
    turn.count(*_tokens(get(reply, "usage_metadata")), key=str(get(reply, "response_id")))


def _read_candidate(candidate: Any, turn: Turn, choice: int) -> None:
    parts = each(candidate, "content", "parts")
    _read_parts(parts, turn, choice)
    if any(get(part, "text") or get(part, "function_call") for part in parts):
        turn.begin(choice)
    turn.end(get(candidate, "finish_reason"), choice)


def _read_adk_reply(reply: Any, turn: Turn) -> None:
    parts = each(reply, "content", "parts")
    if turn.is_stream and not reply.partial:  # It repeats the partial events before it.
        turn.add_unless_seen("".join(part.text or "" for part in parts if not part.thought))
        parts = [part for part in parts if not part.text]
    _read_parts(parts, turn, 0)
    is_explained = get(reply, "finish_reason", "name") not in (None, "STOP")
    turn.end("error" if reply.error_code and not is_explained else reply.finish_reason)
    turn.identify(reply.interaction_id, reply.model_version)
    if reply.usage_metadata and not reply.partial:
        sent, generated, cached = _tokens(reply.usage_metadata)
        if sent and (whole := reply.usage_metadata.total_token_count):
            generated = whole - sent  # LiteLLM counts reasoning in the candidates' tokens too.
        turn.count(sent, generated, cached)


def _read_parts(parts: Any, turn: Turn, choice: int) -> None:
    for part in parts:
        if call := get(part, "function_call"):
            _read_call(call, turn, choice)
        elif printed := get(part, "code_execution_result"):
            turn.add_printed(get(printed, "output"), choice)
        elif not turn.values and not get(part, "thought"):
            turn.add_text(get(part, "text"), choice)


def _read_call(call: Any, turn: Turn, choice: int) -> None:
    """Vertex AI can stream a call: its name first, and then its values, each with a JSON path."""
    key = ("gemini", choice)
    if get(call, "name"):
        turn.close_call(key)
    turn.add_call(get(call, "args"), key)
    arguments = turn.calls[key]
    for piece in each(call, "partial_args"):
        arguments.value = dict(arguments.value or {})  # A copy, since the caller gets the chunk.
        try:
            _put(piece, arguments.value)
        except (LookupError, TypeError, AttributeError):
            turn.failure = INVALID_CALL


def _put(piece: Any, into: Any) -> None:
    found = _PATH_STEP.findall(piece.json_path)
    steps = [int(index) if index else "".join(names) for index, *names in found]
    for step, following in pairwise(steps):
        into = _slot(into, step, [] if isinstance(following, int) else {})
    if piece.string_value is not None:
        into[steps[-1]] = _slot(into, steps[-1], "") + piece.string_value
    elif piece.number_value is not None or piece.bool_value is not None or piece.null_value:
        _slot(into, steps[-1], None)
        into[steps[-1]] = piece.bool_value if piece.number_value is None else piece.number_value


def _slot(container: Any, step: int | str, default: Any) -> Any:
    """The item at a key or an index, which is added if it is new."""
    if isinstance(step, str):
        return container.setdefault(step, default)
    if step == len(container):
        container.append(default)
    return container[step]


def _tokens(usage: Any) -> tuple[int | None, int | None, int | None]:
    """The counts of input tokens, output tokens and cached input tokens."""
    return (
        total(get(usage, "prompt_token_count"), get(usage, "tool_use_prompt_token_count")),
        total(get(usage, "candidates_token_count"), get(usage, "thoughts_token_count")),
        get(usage, "cached_content_token_count"),
    )


# The Interactions API.


def _read_step(step: Any, index: int, turn: Turn) -> None:
    kind = kind_of(step)
    if kind == "model_output":
        turn.add_text(text_in(get(step, "content")))
        if get(step, "error"):
            turn.end("error")
    elif kind == "function_call":
        turn.add_call(get(step, "arguments"), (turn.request, index))
    elif kind == "code_execution_result":
        turn.add_printed(text_in(get(step, "result")))


def _read_interaction_event(event: Any, turn: Turn) -> bool:
    kind, index = kind_of(event, "event_type"), get(event, "index")
    if kind == "interaction.created":
        turn.request += 1
        turn.begin()
    elif kind == "interaction.completed":
        for step in each(event, "interaction", "steps"):
            if kind_of(step) == "model_output":
                turn.add_unless_seen(text_in(get(step, "content")))
        _end_interaction(event.interaction, turn)
    elif kind == "error":
        turn.failure = "the stream ended in an error"
    elif kind == "step.start":
        _read_step(event.step, index, turn)
    elif kind == "step.delta" and kind_of(event.delta) == "text":
        turn.add_text(event.delta.text)
    elif kind == "step.delta" and kind_of(event.delta) == "code_execution_result":
        turn.add_printed(event.delta.result)
    elif kind == "step.delta" and (turn.request, index) in turn.calls:
        turn.add_call(get(event.delta, "arguments"), (turn.request, index))
    return kind.startswith(("interaction.", "step.", "error"))


def _end_interaction(interaction: Any, turn: Turn) -> None:
    turn.end(get(interaction, "status"))
    turn.identify(get(interaction, "id"), get(interaction, "model"))
    usage = get(interaction, "usage")
    turn.count(
        total(get(usage, "total_input_tokens"), get(usage, "total_tool_use_tokens")),
        total(get(usage, "total_output_tokens"), get(usage, "total_thought_tokens")),
        get(usage, "total_cached_tokens"),
    )
