"""Scripted pydantic-ai models, which give the same replies streamed or not."""

from pydantic import BaseModel
from pydantic_ai import ModelResponse, RequestUsage, TextPart, ThinkingPart, ToolCallPart
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel

USAGE = {"input_tokens": 10, "output_tokens": 5}


def model_of(reply, **options):
    """`reply(messages, info)` gives a list of parts, or a whole response."""

    async def respond(messages, info):
        parts = reply(messages, info)
        if isinstance(parts, ModelResponse):
            return parts
        return ModelResponse(parts, usage=RequestUsage(**USAGE))

    async def stream(messages, info):
        for index, part in enumerate(reply(messages, info) or [TextPart("")]):
            if isinstance(part, ToolCallPart):
                args = part.args_as_json_str()
                yield {index: DeltaToolCall(part.tool_name, args, tool_call_id=part.tool_call_id)}
            elif isinstance(part, ThinkingPart):
                yield {index: DeltaThinkingPart(content=part.content)}
            else:
                head, space, tail = part.content.partition(" ")
                yield head
                yield space + tail

    return FunctionModel(respond, stream_function=stream, **options)


def parts_for(reply, info):
    """A text or a pydantic object, as the agent's output mode wants it."""
    if isinstance(reply, str):
        return [TextPart(reply)]
    if not isinstance(reply, BaseModel):
        return reply
    if info.output_tools:
        return [ToolCallPart(info.output_tools[0].name, reply.model_dump())]
    return [TextPart(reply.model_dump_json())]


class Script:
    """Gives its replies in turn and repeats the last. `requests` is what each one was sent."""

    def __init__(self, *replies, **options):
        self.requests = []
        self.model = model_of(self._next, **options)
        self._replies = replies

    def _next(self, messages, info):
        reply = self._replies[min(len(self.requests), len(self._replies) - 1)]
        self.requests.append(messages)
        if isinstance(reply, Exception):
            raise reply
        return parts_for(reply, info)
