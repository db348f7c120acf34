"""The hooks that rule on the user's text before any model reads it."""

import re
from dataclasses import replace
from datetime import datetime
from typing import Any

from pydantic_ai import BinaryContent, RunContext
from pydantic_ai.capabilities import CapabilityOrdering, Instrumentation, WrapModelRequestHandler
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextContent,
    TextPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext

from rubricgate import RubricError
from rubricgate.integrations.kit import WITHHELD, GateHook, Message, answer_in, read_messages

from ._output import FinalOutputHooks
from ._output_types import AnsweringHooks, Output
from ._private_api import set_prompt
from ._run import CLEARED

# A word that instructions are unlikely to share with a prompt by chance: a number or an address.
_DISTINCTIVE = re.compile(r"(?<!\S)(?=\S*[\d@])\S{3,}\w")


class _Answered(Exception):
    """The gate has an answer to give in place of the model's."""

    def __init__(self, output: Output) -> None:
        self.output = output


class InputHooks(AnsweringHooks):
    def __init__(self, hook: GateHook, id: str | None) -> None:
        super().__init__(hook, id)
        # By time, since a history processor may rewrite a prompt that has been ruled on.
        self._cleared: set[datetime] = set()
        self._has_ruled = False
        self._attachments: list[UserPromptPart] = []

    def get_ordering(self) -> CapabilityOrdering:
        # Outside an output gate, since a fallback is not the model's answer.
        return CapabilityOrdering(position="outermost", wraps=[Instrumentation, FinalOutputHooks])

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        if not self.leads:
            return await handler(request_context)
        self._released = None
        parts = request_context.model_request_parameters.instruction_parts or ()
        self.run.instructions = "\n\n".join(part.content for part in parts)
        # Now, since what a tool enqueued will join the same request, and is input.
        self._attachments = _attachments_in(ctx)
        try:
            await self._rule(ctx, request_context)
            return await handler(request_context)
        except _Answered as answered:
            self._released = answered.output
        await self._submit_if_empty(ctx)
        name = request_context.model.model_name
        return ModelResponse(
            self._released.parts or [TextPart("")], model_name=name, finish_reason="stop"
        )

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self.leads:  # An enqueued message joins the history only after the wrap has begun.
            await self._rule(ctx, request_context)
        return request_context

    async def _rule(self, ctx: RunContext[Any], request: ModelRequestContext) -> None:
        answers: list[Output] = []

        async def conform(substitute: Any) -> Any:
            settings, parameters = request.model_settings, request.model_request_parameters
            _, parameters = request.model.prepare_request(settings, parameters)
            value = answer_in(substitute)
            answers.append(await self._outputs.write(value, ctx, parameters.output_tools))
            return answers[-1].value

        gates, latest = self.gates(ctx), _latest(ctx)
        new = {p.timestamp for p in _prompts_in(latest) if p not in self._attachments}
        if self._has_ruled and new <= self._cleared:
            return
        self.run.prompts |= new
        earlier = ctx.messages[: len(ctx.messages) - len(latest)]
        marked = {time for m in earlier if m.metadata for time in m.metadata.get(CLEARED, ())}

        def is_cleared(message: Message) -> bool:
            time = message.origin.timestamp
            if self._has_ruled:
                return time in self._cleared or time not in new
            return time.timestamp() in marked

        try:
            verdict = await gates.input(conform=conform, is_cleared=is_cleared)
        finally:
            replacements = [(m, text) for m, text in gates.replacements() if not is_cleared(m)]
            for message, text in replacements:
                _replace_prompt(message.origin, text, ctx, request)
        verdict.unwrap()
        if verdict.action == "substitute":
            raise _Answered(answers[-1])
        for message, text in replacements:
            if message.origin.content == ctx.prompt:
                _refuse_copies(message.text, text, ctx, request)
                self.run.prompt = _content(message.origin, text)
                set_prompt(ctx, self.run.prompt)
        self._cleared, self._has_ruled = self._cleared | new, True
        if gates.enforcing("input"):
            self._mark_cleared(ctx)

    def _mark_cleared(self, ctx: RunContext[Any]) -> None:
        """A later turn may run in another process, which must not undo a person's approval."""
        for request in _latest(ctx):
            times = [p.timestamp for p in _prompts_in([request]) if p.timestamp in self._cleared]
            if times:
                marks = {CLEARED: [time.timestamp() for time in times]}
                request.metadata = {**(request.metadata or {}), **marks}


def _latest(ctx: RunContext[Any]) -> list[ModelRequest]:
    """The requests since the model last spoke. A UI sends the user's text as history."""
    requests: list[ModelRequest] = []
    for message in reversed(ctx.messages):
        if not isinstance(message, ModelRequest):
            break
        requests.insert(0, message)
    return requests


def _prompts_in(messages: list[Any]) -> list[UserPromptPart]:
    return [part for each in messages for part in each.parts if isinstance(part, UserPromptPart)]


def _attachments_in(ctx: RunContext[Any]) -> list[UserPromptPart]:
    """A prompt beside this run's tool results came from a tool, unless the caller passed it."""
    own = [request for request in _latest(ctx) if request.run_id == ctx.run_id]
    with_results = [r for r in own if any(isinstance(part, ToolReturnPart) for part in r.parts)]
    return [prompt for prompt in _prompts_in(with_results) if prompt.content != ctx.prompt]


def _content(prompt: UserPromptPart, text: str) -> Any:
    """The new text, and the files that no gate could read."""
    if isinstance(prompt.content, str) or text == WITHHELD:
        return text
    files = [
        item
        for item in prompt.content
        if not isinstance(item, str | TextContent)
        if not (isinstance(item, BinaryContent) and read_messages([("user", [item])])[0].documents)
    ]
    return [text, *files] if files else text


def _replace_prompt(
    prompt: UserPromptPart, text: str, ctx: RunContext[Any], request: ModelRequestContext
) -> None:
    def replaced(message: ModelMessage) -> ModelMessage:
        if not isinstance(message, ModelRequest) or prompt not in message.parts:
            return message
        new = replace(prompt, content=_content(prompt, text))
        return replace(message, parts=[new if part == prompt else part for part in message.parts])

    request.messages = list(map(replaced, request.messages))
    ctx.messages[:] = map(replaced, ctx.messages)


def _refuse_copies(
    typed: str, edit: str, ctx: RunContext[Any], request: ModelRequestContext
) -> None:
    """The first request's instructions were made before the gate had ruled."""
    parts = request.model_request_parameters.instruction_parts or ()
    made = [part.content for part in parts if part.dynamic]
    made += [p.content for m in _latest(ctx) for p in m.parts if isinstance(p, SystemPromptPart)]
    removed = [each for each in (typed, *_DISTINCTIVE.findall(typed)) if each not in edit]
    if any(each.casefold() in text.casefold() for each in removed for text in made):
        raise RubricError(
            "the agent's instructions hold text that the input gate removed from the prompt; "
            "do not copy ctx.prompt into instructions or a system prompt"
        )
