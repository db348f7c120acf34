"""Taking responses apart, rebuilding them with only what may be seen, and adding feedback."""

from collections.abc import Sequence
from dataclasses import replace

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
from pydantic_ai.models import Model, ModelRequestParameters

Parts = Sequence[ModelResponsePart]
_SHOWN_TO_USERS = (TextPart, SpeechPart, FilePart)


def answer_parts(response: ModelResponse, parameters: ModelRequestParameters) -> Parts | None:
    """The parts that the agent's output would be made from. `None` if the run goes on."""
    if response.state == "suspended":
        return None
    if calls := response.tool_calls:
        names = {tool.name for tool in parameters.output_tools}
        return [call for call in calls if call.tool_name in names][:1] or None
    return (parameters.allow_image_output and _first_image(response)) or _last_text(response)


def with_only_answer(
    response: ModelResponse, written: Parts, answer: Parts, parameters: ModelRequestParameters
) -> ModelResponse:
    """The response with `answer` in place of `written`, and no other text, file or output call."""
    output_tools = {tool.name for tool in parameters.output_tools}

    def is_kept(part: ModelResponsePart) -> bool:
        if any(part is own for own in written):
            return answer is written
        if isinstance(part, ToolCallPart):
            return part.tool_name not in output_tools
        return not isinstance(part, _SHOWN_TO_USERS)

    kept = [part for part in response.parts if is_kept(part)]
    if answer is written and len(kept) == len(response.parts):
        return response
    parts = with_parts(response, kept).parts
    return with_new_parts(response, parts if answer is written else [*parts, *answer])


def as_tool_turn(response: ModelResponse, *, keeps_text: bool) -> ModelResponse:
    """A turn on the way to the answer, with nothing in it for users but text that was accepted."""
    dropped = (SpeechPart, FilePart) if keeps_text else _SHOWN_TO_USERS
    kept = [part for part in response.parts if not isinstance(part, dropped)]
    return response if len(kept) == len(response.parts) else with_parts(response, kept)


def with_parts(response: ModelResponse, kept: Parts) -> ModelResponse:
    """Keep some of the response's own parts, less the thinking that is signed over the others."""
    parts, is_intact = [], True
    for part in response.parts:
        if not any(part is other for other in kept):
            is_intact = False
        elif is_intact or not _is_signed_over_history(part, response):
            parts.append(part)
    return _unlinked(response, parts)


def with_new_parts(response: ModelResponse, parts: Parts) -> ModelResponse:
    # The id would let a provider recall its own copy, and the details can hold every token.
    return replace(response, parts=parts, provider_response_id=None, provider_details=None)


def without_signed_thinking(response: ModelResponse) -> ModelResponse:
    """For a response that will follow other messages than those that it answered."""
    parts = [part for part in response.parts if not _is_signed_over_history(part, response)]
    return _unlinked(response, parts)


def without_thinking(response: ModelResponse) -> ModelResponse:
    """For an answer to feedback, whose reasoning may quote the draft before it."""
    parts = [
        # A provider that is sent a part's id also wants the reasoning that led to it.
        replace(part, id=None) if isinstance(part, TextPart | ToolCallPart) else part
        for part in response.parts
        if not isinstance(part, ThinkingPart)
    ]
    return replace(response, parts=parts, provider_response_id=None)


def _unlinked(response: ModelResponse, parts: Parts) -> ModelResponse:
    """With no id, no later request builds on the provider's copy, which has what was dropped."""
    id = response.provider_response_id if response.state == "suspended" else None
    return replace(response, parts=parts, provider_response_id=id)


def _is_signed_over_history(part: ModelResponsePart, response: ModelResponse) -> bool:
    """Claude refuses a thinking block unless everything before it is as it was."""
    if not isinstance(part, ThinkingPart) or not part.signature:
        return False
    return response.provider_name == "anthropic" or "claude" in (response.model_name or "").lower()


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


def with_feedback(
    messages: list[ModelMessage],
    feedback: str,
    draft: ModelResponse | None,
    at: int,
    model: Model,
    parameters: ModelRequestParameters,
) -> list[ModelMessage]:
    """Put a draft and its feedback before the message at `at`."""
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
