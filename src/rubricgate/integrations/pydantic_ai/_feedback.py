"""The messages of a retry, which only the model sees."""

from dataclasses import replace

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters


def with_feedback(
    messages: list[ModelMessage],
    feedback: str,
    draft: ModelResponse | None,
    later_turns: int,
    model: Model,
    parameters: ModelRequestParameters,
) -> list[ModelMessage]:
    """Put a draft and its feedback before the model's last `later_turns` responses."""
    turns = [i for i, message in enumerate(messages) if isinstance(message, ModelResponse)]
    at = turns[-later_turns] if 0 < later_turns <= len(turns) else len(messages)
    before, after = messages[:at], messages[at:]
    if draft is None and before and (prompt := _prompt_with_feedback(before[-1], feedback)):
        return [*before[:-1], prompt, *after]
    # Prepend a dummy prompt, so that the feedback is not formatted as the first message.
    dummy = ModelRequest.user_text_prompt("...")
    _, *added = model.prepare_messages([dummy, *_exchange(draft, feedback)], parameters)
    return [*before, *added, *after]


def _prompt_with_feedback(message: ModelMessage, feedback: str) -> ModelRequest | None:
    """One message, since many chat templates refuse two from the user in a row."""
    if not isinstance(message, ModelRequest) or not message.parts:
        return None
    *earlier, prompt = message.parts
    if not isinstance(prompt, UserPromptPart):
        return None
    asked = prompt.content
    content = f"{asked}\n\n{feedback}" if isinstance(asked, str) else [*asked, feedback]
    return replace(message, parts=[*earlier, replace(prompt, content=content)])


def _exchange(draft: ModelResponse | None, feedback: str) -> list[ModelMessage]:
    # Not a RetryFeedbackPart: it brings a system note about its fence, which small models answer
    # in place of the question.
    if draft is None or not (draft.text or draft.tool_calls or draft.files):
        return [ModelRequest([UserPromptPart(feedback)])]
    results: list[ModelRequestPart] = [
        ToolReturnPart(call.tool_name, feedback, call.tool_call_id, outcome="retried")
        for call in draft.tool_calls
    ]
    return [draft, ModelRequest(results or [UserPromptPart(feedback)])]
