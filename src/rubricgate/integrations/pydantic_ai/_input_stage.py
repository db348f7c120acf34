"""The hooks that rule on the user's text before any model reads it."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import CapabilityOrdering, Instrumentation, WrapModelRequestHandler
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextContent,
    TextPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext

from rubricgate.integrations.kit import GatedRun, GateHook, answer_in, to_type

from ._history import REPLACED, context_of, text_of
from ._output_stage import FinalOutputHooks
from ._outputs import Output
from ._stage import AnsweringHooks

WITHHELD = "[withheld]"


class _Answered(Exception):
    """The gate has an answer to give in place of the model's."""

    def __init__(self, output: Output) -> None:
        self.output = output


class InputHooks(AnsweringHooks):
    def __init__(self, hook: GateHook, run: GatedRun, id: str | None) -> None:
        super().__init__(hook, run, id, None)
        self._cleared: set[datetime] = set()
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
        self._released = None
        # Now, since what a tool enqueued will join the same request, and is input.
        self._attachments = _attachments_in(ctx)
        try:
            await self._rule_on_new_prompts(ctx, request_context)
            return await handler(request_context)
        except _Answered as answered:
            self._released = answered.output
        await self._submit_if_empty(ctx)
        parts = self._released.parts or [TextPart("")]
        name = request_context.model.model_name
        return ModelResponse(parts, model_name=name, finish_reason="stop")

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        # An enqueued message joins the history only after `wrap_model_request` has begun.
        await self._rule_on_new_prompts(ctx, request_context)
        return request_context

    async def _rule_on_new_prompts(
        self, ctx: RunContext[Any], request: ModelRequestContext
    ) -> None:
        # By time, since a history processor may have rewritten a prompt that was cleared.
        prompts = [each for each in self._new_prompts(ctx) if each.timestamp not in self._cleared]
        try:
            for prompt in prompts:
                await self._rule_on(prompt, ctx, request)
        except BaseException:
            # A placeholder keeps the turns alternating, as some providers require.
            for prompt in self._new_prompts(ctx):
                _replace_prompt(prompt, WITHHELD, ctx, request)
            raise
        self._cleared.update(prompt.timestamp for prompt in prompts)

    def _new_prompts(self, ctx: RunContext[Any]) -> list[UserPromptPart]:
        return [
            part
            for request in _latest_requests(ctx)
            for part in request.parts
            if isinstance(part, UserPromptPart) and part.content != WITHHELD
            if part not in self._attachments
        ]

    async def _rule_on(
        self, prompt: UserPromptPart, ctx: RunContext[Any], request: ModelRequestContext
    ) -> None:
        text = text_of(prompt.content)

        async def conform(substitute: Any) -> Any:
            settings, parameters = request.model_settings, request.model_request_parameters
            _, parameters = request.model.prepare_request(settings, parameters)
            value = answer_in(substitute)
            answers.append(await self._outputs.write(value, ctx, parameters.output_tools))
            return answers[-1].value

        answers: list[Output] = []
        verdict = await self._run.rule(
            text,
            lambda: {**context_of(ctx, ctx.messages), "prompt": text},
            conform=conform,
            conform_edit=lambda edit: to_type(edit, str),
        )
        value = verdict.unwrap()
        if verdict.action == "substitute":
            raise _Answered(answers[-1])
        if verdict.is_edited:
            content = () if isinstance(prompt.content, str) else prompt.content
            files = [item for item in content if not isinstance(item, str | TextContent)]
            _replace_prompt(prompt, [value, *files] if files else value, ctx, request)


def _latest_requests(ctx: RunContext[Any]) -> list[ModelRequest]:
    """Those since the model last spoke. A UI sends the user's text as history."""
    requests: list[ModelRequest] = []
    for message in reversed(ctx.messages):
        if not isinstance(message, ModelRequest):
            break
        requests.insert(0, message)
    return requests


def _attachments_in(ctx: RunContext[Any]) -> list[UserPromptPart]:
    """A prompt beside this run's tool results came from a tool, unless the caller passed it."""
    return [
        part
        for request in _latest_requests(ctx)
        if request.run_id == ctx.run_id
        if any(isinstance(part, ToolReturnPart) for part in request.parts)
        for part in request.parts
        if isinstance(part, UserPromptPart) and part.content != ctx.prompt
    ]


def _replace_prompt(
    prompt: UserPromptPart, content: Any, ctx: RunContext[Any], request: ModelRequestContext
) -> None:
    def replaced(message: ModelMessage) -> ModelMessage:
        if not isinstance(message, ModelRequest) or prompt not in message.parts:
            return message
        parts = [replace(prompt, content=content) if p == prompt else p for p in message.parts]
        return replace(message, parts=parts, metadata={**(message.metadata or {}), REPLACED: True})

    request.messages = list(map(replaced, request.messages))
    ctx.messages[:] = map(replaced, ctx.messages)
