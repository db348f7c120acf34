"""The hooks that let no output leave a run unscored."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic_ai import AgentRunResult, ModelRetry, RunContext
from pydantic_ai.capabilities import (
    CapabilityOrdering,
    Instrumentation,
    WrapModelRequestHandler,
    WrapRunHandler,
)
from pydantic_ai.exceptions import SkipModelRequest
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputContext

from rubricgate import RubricError
from rubricgate.integrations.kit import (
    Correction,
    GatedRun,
    GateHook,
    ModelStep,
    answer_in,
    to_type,
)

from ._dry_run import Handler
from ._history import context_of
from ._model import HoldingModel
from ._stage import AnsweringHooks, StageHooks
from ._step import AgentStep, Request


class FinishedStep(ModelStep):
    """An output that the agent has made already, so that the model cannot be asked again."""

    can_retry = False

    def __init__(
        self, ctx: RunContext[Any], value: Any, kind: Any, response: ModelResponse | None
    ) -> None:
        self._ctx, self._value, self._kind, self._response = ctx, value, kind, response

    async def ask(self, correction: Correction | None) -> ModelResponse | None:
        return self._response

    async def read(self, reply: Any) -> Any:
        return self._value

    def context(self, reply: Any) -> Mapping[str, Any]:
        return context_of(self._ctx, self._ctx.messages)

    def conform(self, substitute: Any) -> Any:
        return to_type(answer_in(substitute), self._kind)

    def finish_reason(self, reply: Any) -> str | None:
        reason = super().finish_reason(reply)
        return "stop" if reason == "tool_call" else reason


class FinalOutputHooks(StageHooks):
    """Rules on an output as it leaves the run, with no retry."""

    _has_begun = False
    _ruled: tuple[Any, Any] | None = None

    async def before_run(self, ctx: RunContext[Any]) -> None:
        self._has_begun = True

    async def _run_agent(
        self, ctx: RunContext[Any], handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        result = await handler()
        if self._has_begun:
            return result
        # Another capability answered in place of the run, as a cache does.
        return replace(result, output=await self._rule_on(result.output, ctx))

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Handler
    ) -> Any:
        if ctx.partial_output and self._run.is_enforcing:
            raise ModelRetry("held until it is scored")  # A stream skips such a partial output.
        value = await handler(output)
        return value if ctx.partial_output else await self._rule_on(value, ctx)

    async def _rule_on(self, value: Any, ctx: RunContext[Any]) -> Any:
        # A streamed node of `iter()` processes its output twice.
        if self._ruled is None or not _is_same(self._ruled[0], value):
            kind = self._run.gate.rubric.output_type or type(value)
            step = FinishedStep(ctx, value, kind, self._response_with_the_output(ctx))
            self._ruled = value, (await self._run.answer(step)).unwrap()
        return self._ruled[1] if self._run.is_enforcing else value

    def _response_with_the_output(self, ctx: RunContext[Any]) -> ModelResponse | None:
        return None


class ShadowOutputHooks(FinalOutputHooks):
    def get_ordering(self) -> CapabilityOrdering:
        # Outside a gate that acts, or it would score each of that gate's drafts as a call.
        return CapabilityOrdering(position="outermost", wraps=[Instrumentation, OutputHooks])

    def _response_with_the_output(self, ctx: RunContext[Any]) -> ModelResponse | None:
        last = ctx.messages[-1] if ctx.messages else None
        return last if isinstance(last, ModelResponse) else None


class OutputHooks(AnsweringHooks, FinalOutputHooks):
    """Decides on an answer inside the model request, before the agent has seen any of it.

    Only an output that came some other way, such as from a tool, is left to `FinalOutputHooks`.
    """

    def __init__(self, hook: GateHook, run: GatedRun, id: str | None) -> None:
        super().__init__(hook, run, id, run.gate.rubric.output_type)

    def get_ordering(self) -> CapabilityOrdering:
        # The gate scores what every other hook made of the output.
        return CapabilityOrdering(position="outermost", wraps=[Instrumentation])

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        self._ctx, self._has_responded = ctx, False
        try:
            response = await handler(request_context)
        except SkipModelRequest as skip:
            response = skip.response
        if self._has_responded:
            return response

        async def supplied(messages: list[ModelMessage]) -> ModelResponse:
            return response

        # Another capability answered in place of the model.
        asked = request_context
        settings, parameters = asked.model_settings, asked.model_request_parameters
        request = Request(asked.model, asked.messages, settings, parameters, supplied)
        return await self._respond(request, can_retry=False)

    def get_wrapper_model(self, model: Model) -> Model:
        return HoldingModel(model, self._respond)

    async def _respond(self, request: Request, *, can_retry: bool = True) -> ModelResponse:
        ctx, self._released = self._ctx, None
        _refuse_server_side_conversation(request)
        step = AgentStep(ctx, request, self._outputs, can_retry)
        response, self._released = await step.respond(self._run)
        self._has_responded = True
        if self._released is not None:
            self._ruled = self._released.value, self._released.value
        await self._submit_if_empty(ctx)
        return response


def _refuse_server_side_conversation(request: Request) -> None:
    for settings in (request.settings, *_settings_of(request.model)):
        if settings and settings.get("openai_conversation_id"):
            raise RubricError(
                "with openai_conversation_id, OpenAI keeps every rejected draft and sends it in "
                "later turns; pass message_history, with openai_previous_response_id='auto' if "
                "the server should hold the state"
            )


def _settings_of(model: Model) -> list[Any]:
    if isinstance(model, WrapperModel):
        return _settings_of(model.wrapped)
    if isinstance(model, FallbackModel):
        return [settings for each in model.models for settings in _settings_of(each)]
    return [model.settings]


def _is_same(one: Any, other: Any) -> bool:
    try:
        return one is other or bool(one == other)
    except Exception:  # An array has no single truth value.
        return False
