"""A run's messages as the plain context that checks read."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import (
    BaseToolCallPart,
    BaseToolReturnPart,
    ModelMessage,
    ModelResponse,
    SystemPromptPart,
    TextContent,
    TextPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)

from rubricgate.integrations.kit import sources_in, to_plain

REPLACED = "rubricgate_replaced_prompt"
"""A key in the metadata of a request whose prompt an input gate has edited or withheld."""


def context_of(ctx: RunContext[Any], messages: Sequence[ModelMessage]) -> dict[str, Any]:
    """`messages` is the whole conversation; tool calls and results are those since the prompt."""
    prompt = ""
    said: list[dict[str, Any]] = []
    calls: list[dict[str, Any]] = []
    results: list[dict[str, Any]] = []
    for parts in _turns(messages):
        for part in parts:
            if isinstance(part, UserPromptPart):
                said.append({"role": "user", "content": text_of(part.content)})
                # Beside tool results it is a tool's attachment, not a new question.
                if not any(isinstance(other, ToolReturnPart) for other in parts):
                    prompt, calls, results = said[-1]["content"], [], []
            elif isinstance(part, SystemPromptPart | TextPart):
                role = "assistant" if isinstance(part, TextPart) else "system"
                said.append({"role": role, "content": part.content})
            elif isinstance(part, BaseToolCallPart):
                args = part.args_as_dict()
                calls.append({"name": part.tool_name, "args": args, "id": part.tool_call_id})
            elif isinstance(part, BaseToolReturnPart):
                text = part.model_response_str()  # Without the files, whose bytes no check wants.
                found = text if part.files else to_plain(part.content)
                results.append({"name": part.tool_name, "content": found, "id": part.tool_call_id})
                said.append({"role": "tool", "content": text})
    is_replaced = any(m.run_id == ctx.run_id and REPLACED in (m.metadata or ()) for m in messages)
    return {
        "prompt": prompt if ctx.prompt is None or is_replaced else text_of(ctx.prompt),
        "messages": said,
        "tool_calls": calls,
        "tool_results": results,
        "sources": sources_in(messages),
        "deps": ctx.deps,
    }


def _turns(messages: Sequence[ModelMessage]) -> Iterator[Sequence[Any]]:
    """Each message's parts. A closing response is the answer: only its provider's tools count."""
    for message in messages:
        if message is messages[-1] and isinstance(message, ModelResponse):
            yield [part for pair in message.native_tool_calls for part in pair]
        else:
            yield message.parts


def text_of(content: str | Sequence[UserContent]) -> str:
    if isinstance(content, str):
        return content
    items = (item.content if isinstance(item, TextContent) else item for item in content)
    return "\n".join(item for item in items if isinstance(item, str))
