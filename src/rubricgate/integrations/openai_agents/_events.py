"""The stream of a reply that was held, changed or made by a gate."""

import time
from collections.abc import Iterator
from typing import Any

from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types import responses

from ._answers import Reply, Request
from ._internals import streamed_usage


def events_for(reply: Reply, request: Request) -> Iterator[Any]:
    """The model's own events if its reply is unchanged, or else new ones for what is left."""
    whole = (
        reply.events[-1].response
        if reply.events
        else responses.Response(
            id=FAKE_RESPONSES_ID,
            object="response",
            created_at=time.time(),
            model=str(getattr(request.model, "model", "")),
            status="completed",
            output=[],
            tools=[],
            tool_choice="auto",
            parallel_tool_calls=False,
        )
    )
    whole = whole.model_copy(
        update={"output": reply.output, "usage": streamed_usage(request.usage)}
    )
    if reply.response is not None and len(reply.output) == len(reply.response.output):
        yield from reply.events[:-1]
        yield reply.events[-1].model_copy(update={"response": whole})
        return
    for number, (kind, name, fields) in enumerate(_parts(whole)):
        yield kind(type=f"response.{name}", sequence_number=number, **fields)


def _parts(whole: responses.Response) -> Iterator[tuple[Any, str, dict[str, Any]]]:
    begun = whole.model_copy(update={"output": [], "usage": None, "status": "in_progress"})
    yield responses.ResponseCreatedEvent, "created", {"response": begun}
    for index, item in enumerate(whole.output):
        at = {"output_index": index}
        empty = item.model_copy(update={"content": []}) if item.type == "message" else item
        yield responses.ResponseOutputItemAddedEvent, "output_item.added", at | {"item": empty}
        for number, part in enumerate(item.content if item.type == "message" else ()):
            within = at | {"item_id": item.id, "content_index": number}
            if part.type == "output_text":
                blank = {"part": part.model_copy(update={"text": ""})}
                yield responses.ResponseContentPartAddedEvent, "content_part.added", within | blank
                delta = {"delta": part.text, "logprobs": []}
                yield responses.ResponseTextDeltaEvent, "output_text.delta", within | delta
            yield (
                responses.ResponseContentPartDoneEvent,
                "content_part.done",
                within | {"part": part},
            )
        yield responses.ResponseOutputItemDoneEvent, "output_item.done", at | {"item": item}
    yield responses.ResponseCompletedEvent, "completed", {"response": whole}
