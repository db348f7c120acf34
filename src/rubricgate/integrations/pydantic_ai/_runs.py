"""The hooks of one run, which see to it that no output leaves it unscored."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import AgentRunResult, ModelRetry, RunContext
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    Instrumentation,
    WrapModelRequestHandler,
    WrapRunHandler,
)
from pydantic_ai.exceptions import SkipModelRequest
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.output import OutputContext

from ..._gating.episode import Episode
from ..._gating.gate import Gate
from ..._gating.shapes import answer_in
from ..._scoring.modes import ASYNC
from ..._scoring.values import to_type
from .._context import ExtraContext, build_context
from ._call import Call, Send, Step
from ._history import context_of
from ._model import HoldingModel
from ._outputs import Output, Outputs
from ._rehearsal import Handler


@dataclass
class Outermost(AbstractCapability[Any]):
    def get_ordering(self) -> CapabilityOrdering:
        # The gate scores what every other hook made of the output.
        return CapabilityOrdering(position="outermost", wraps=[Instrumentation])


class ScoredRun(Outermost):
    """Rules on an output as it leaves the run, with no retry."""

    def __init__(self, gate: Gate, extra: ExtraContext, id: str | None) -> None:
        self.id = id
        self._gate, self._extra = gate, extra
        self._has_begun = False
        self._ruled: tuple[Any, Any] | None = None

    async def before_run(self, ctx: RunContext[Any]) -> None:
        self._has_begun = True

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        result = await handler()
        if self._has_begun:
            return result
        # Another capability answered in place of the run, as a cache does.
        return replace(result, output=await self._rule_on(result.output, ctx))

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Handler
    ) -> Any:
        if ctx.partial_output and not self._gate.shadow:
            raise ModelRetry("held until it is scored")  # A stream skips such a partial output.
        value = await handler(output)
        return value if ctx.partial_output else await self._rule_on(value, ctx)

    async def _rule_on(self, value: Any, ctx: RunContext[Any]) -> Any:
        # A streamed node of `iter()` processes its output twice.
        if self._ruled is not None and self._ruled[0] == value:
            return value if self._gate.shadow else self._ruled[1]
        kind = self._gate.rubric.output_type or type(value)
        context = build_context(context_of(ctx, ctx.messages), self._extra)
        episode = Episode(self._gate, context, lambda other: to_type(answer_in(other), kind))
        self._ruled = value, (await episode._submit(value, ASYNC, last=True)).unwrap()
        return self._ruled[1]


class ShadowRun(ScoredRun):
    def get_ordering(self) -> CapabilityOrdering:
        # Outside a gate that acts, or it would score each of that gate's drafts as a call.
        return CapabilityOrdering(position="outermost", wraps=[Instrumentation, HeldRun])


class HeldRun(ScoredRun):
    """Settles on an answer inside the model request, before the agent has seen any of it.

    Only an output that came some other way, such as from a tool, is left to `ScoredRun`.
    """

    def __init__(self, gate: Gate, extra: ExtraContext, id: str | None) -> None:
        super().__init__(gate, extra, id)
        self._outputs = Outputs(gate.rubric.output_type)
        self._call: Call | None = None
        self._released: Output | None = None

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
        request = request_context
        step = Step(ctx, request.model, request.model_settings, request.model_request_parameters)
        return await self._respond(step, supplied, request.messages, last=True)

    def get_wrapper_model(self, model: Model) -> Model:
        return HoldingModel(model, self._ctx, self._respond)

    async def _respond(
        self, step: Step, send: Send, messages: list[ModelMessage], *, last: bool = False
    ) -> ModelResponse:
        if self._call is None or self._call.is_over:
            self._call = Call(self._gate, self._extra, self._outputs)
        self._released = None
        response, self._released = await self._call.respond(step, send, messages, last=last)
        self._has_responded = True
        if self._released is not None:
            self._ruled = self._released.value, self._released.value
            if self._released.raw == "":  # The agent would take it for no answer, and ask again.
                await step.ctx.submit_output(list(step.ctx.output_tools)[-1], {"response": ""})
        return response

    async def wrap_output_validate(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Handler
    ) -> Any:
        if rehearsal := self._outputs.rehearsal:
            return await rehearsal.validate(output, handler)
        if self._released is not None and self._released.stands_for(output):
            return self._released.value
        return await handler(output)

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Handler
    ) -> Any:
        if rehearsal := self._outputs.rehearsal:
            await rehearsal.process(output_context, output, handler)
        if self._released is not None and self._released.stands_for(output):
            return self._released.value  # Its output function and validators have run already.
        return await super().wrap_output_process(
            ctx, output_context=output_context, output=output, handler=handler
        )
