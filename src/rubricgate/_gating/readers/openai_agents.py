"""The OpenAI Agents SDK's run results and stream events."""

from typing import Any

from .access import each, get, is_a
from .openai_responses import read_event, read_item
from .turn import Turn, Unfinished


def read(value: Any, turn: Turn) -> bool:
    """Read the result of a run, or an event of `stream_events()`."""
    if is_a(value, "agents", "RunResultBase"):
        _read_run(value, turn)
    elif not turn.is_stream:
        return False
    elif is_a(value, "agents", "RawResponsesStreamEvent"):
        return read_event(value.data, turn)
    elif is_a(value, "agents", "RunItemStreamEvent"):
        read_item(value.item.raw_item, turn, turn.add_unless_seen)
    else:
        return is_a(value, "agents", "AgentUpdatedStreamEvent")
    return True


def _read_run(result: Any, turn: Turn) -> None:
    if get(result, "is_complete") is False:
        raise Unfinished("the run is not finished; gate a generator of its `stream_events()`")
    turn.keeps_object = True
    for approval in each(result, "interruptions"):
        turn.add_call(get(approval, "raw_item", "arguments"))
    if not turn.calls:
        turn.add_output(result.final_output)
    usage = get(result, "context_wrapper", "usage")
    model = get(result, "last_agent", "model")
    turn.count(
        get(usage, "input_tokens"), get(usage, "output_tokens"), get(model, "model") or model
    )
