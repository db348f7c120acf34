"""Taking a model response apart, and rebuilding it with only what may be seen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from pydantic_ai.messages import (
    FilePart,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    NativeToolCallPart,
    SpeechPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters

Parts = Sequence[ModelResponsePart]
_SPOKEN = (TextPart, SpeechPart, FilePart)


class Reply(NamedTuple):
    """A response, and those of its parts that the agent's output would be made from."""

    response: ModelResponse
    answer: Parts

    def vetted(self, answer: Parts) -> ModelResponse:
        """The response with `answer` in place of its own, and no other text or file."""
        own = set(map(id, self.answer))
        is_same = answer is self.answer
        parts = [
            part
            for part in self.response.parts
            if (is_same if id(part) in own else not isinstance(part, _SPOKEN))
        ]
        if is_same and len(parts) == len(self.response.parts):
            return self.response
        return rebuilt(self.response, parts if is_same else [*parts, *answer])


def take_apart(response: ModelResponse, parameters: ModelRequestParameters) -> Reply | None:
    """`None` if the run goes on after this response, or fails on it, with no answer to score."""
    if response.state == "suspended":
        return None
    if calls := response.tool_calls:
        names = {tool.name for tool in parameters.output_tools}
        outputs = [call for call in calls if call.tool_name in names]
        if len(outputs) > 1:
            spare = set(map(id, outputs[1:]))
            response = rebuilt(response, [p for p in response.parts if id(p) not in spare])
        return Reply(response, outputs[:1]) if outputs else None
    answer = (parameters.allow_image_output and _first_image(response)) or _last_text(response)
    if not answer and response.finish_reason in ("length", "content_filter", "error"):
        return None
    return Reply(response, answer)


def silenced(response: ModelResponse) -> ModelResponse:
    """A turn on the way to the answer, without the text that no rubric scored."""
    parts = [part for part in response.parts if not isinstance(part, _SPOKEN)]
    return response if len(parts) == len(response.parts) else replace(response, parts=parts)


def rebuilt(response: ModelResponse, parts: Parts) -> ModelResponse:
    # The id would let a provider recall its own copy, and the details can hold every token.
    return replace(response, parts=parts, provider_response_id=None, provider_details=None)


def without_thinking(response: ModelResponse) -> ModelResponse:
    """For an answer to feedback, whose reasoning may quote the draft before it."""
    parts = [
        # A provider that is sent a part's id also wants the reasoning that led to it.
        replace(part, id=None) if isinstance(part, TextPart | ToolCallPart) else part
        for part in response.parts
        if not isinstance(part, ThinkingPart)
    ]
    return replace(response, parts=parts, provider_response_id=None)


def correction(reply: Reply, feedback: str) -> list[ModelMessage]:
    """A draft and its feedback, as the model reads them before its next attempt."""
    thinking = [part for part in reply.response.parts if isinstance(part, ThinkingPart)]
    draft = rebuilt(reply.response, [*thinking, *reply.answer])
    told: list[ModelRequestPart] = [
        ToolReturnPart(call.tool_name, feedback, call.tool_call_id, outcome="retried")
        for call in draft.tool_calls
    ]
    # Not a RetryFeedbackPart: it brings a system note about its fence, which small models answer
    # in place of the question.
    request = ModelRequest(told or [UserPromptPart(feedback)])
    return [draft, request] if reply.answer else [request]


def _first_image(response: ModelResponse) -> Parts:
    return [p for p in response.parts if isinstance(p, FilePart) and p.content.is_image][:1]


def _last_text(response: ModelResponse) -> Parts:
    """As pydantic-ai reads it: text before a provider's own tool counts only if none follows."""
    earlier: Parts = []
    latest: list[ModelResponsePart] = []
    for part in response.parts:
        if isinstance(part, NativeToolCallPart):
            earlier, latest = latest or earlier, []
        elif isinstance(part, TextPart | SpeechPart) and part.content:
            latest.append(part)
    return latest or earlier
