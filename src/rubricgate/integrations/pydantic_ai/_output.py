"""The hooks that let no output leave a run unscored, and the model request that they hold back."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pydantic_ai import AgentRunResult, ModelRetry, RunContext, UsageLimitExceeded
from pydantic_ai.capabilities import (
    CapabilityOrdering,
    Instrumentation,
    WrapModelRequestHandler,
    WrapRunHandler,
)
from pydantic_ai.exceptions import SkipModelRequest
from pydantic_ai.messages import ModelMessage, ModelResponse, ThinkingPart
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputContext
from pydantic_ai.settings import ModelSettings

from rubricgate import RubricError, Usage
from rubricgate.integrations.kit import (
    TOOL_TURN,
    AgentGates,
    Correction,
    Malformed,
    ModelStep,
    Verdict,
    answer_in,
    to_type,
)

from ._messages import (
    Parts,
    answer_parts,
    as_tool_turn,
    with_feedback,
    with_new_parts,
    with_only_answer,
    with_parts,
    without_signed_thinking,
    without_thinking,
)
from ._output_types import AnsweringHooks, Handler, Output, Outputs
from ._run import StageHooks


class Request(NamedTuple):
    """What the agent asks of its model, and how to send that or other messages."""

    model: Model
    messages: list[ModelMessage]
    settings: ModelSettings | None
    parameters: ModelRequestParameters
    send: Callable[[list[ModelMessage]], Awaitable[ModelResponse]]


@dataclass
class Reply:
    """A response that the agent has not seen.

    Attributes:
        answer: The parts that the output is made from; `None` in a turn of tool calls.
        run_step: The step of the run that it came in.
        follows_feedback: The model was sent messages that the history will not have.
        output: The agent's output, if the answer could be read.
    """

    response: ModelResponse
    answer: Parts | None
    run_step: int
    follows_feedback: bool
    output: Output | None = None

    def as_draft(self) -> ModelResponse:
        """What to show the model of its failed answer."""
        thinking = [part for part in self.response.parts if isinstance(part, ThinkingPart)]
        draft = with_parts(self.response, [*thinking, *(self.answer or ())])
        draft = without_signed_thinking(draft) if self.follows_feedback else draft
        return with_new_parts(draft, draft.parts)


class UsageLimitReached(BaseException):
    """Carries a usage limit's error past the policy, where `Retry(on=Exception)` would catch it."""

    def __init__(self, error: UsageLimitExceeded) -> None:
        self.error = error


class AgentStep(ModelStep):
    may_resume = True  # `ModelFallback` catches a provider's error, and makes the request again.

    def __init__(
        self, ctx: RunContext[Any], request: Request, outputs: Outputs, can_retry: bool
    ) -> None:
        self.can_retry = can_retry
        self._ctx, self._request, self._outputs = ctx, request, outputs
        self._has_asked = False
        self._uncounted: ModelResponse | None = None
        self._substitutes: list[Output] = []

    async def respond(self, gates: AgentGates) -> tuple[ModelResponse, Output | None]:
        """The one response that the agent may see, and its output if it has one."""
        try:
            return self._release(await gates.answer(self))
        except UsageLimitReached as reached:
            raise reached.error from None
        except BaseException:
            self._count_usage()
            raise

    async def ask(self, correction: Correction | None) -> Reply:
        model, messages, _, parameters, send = self._request
        if self._has_asked:
            self._count_usage()
            self._require_within_limits()
            if isinstance(messages[-1], ModelResponse):
                messages = messages[:-1]  # A resumed response is begun afresh.
        self._has_asked = True
        if correction is not None and correction.feedback:
            draft = correction.reply and correction.reply.as_draft()
            at = correction.position(messages)
            messages = with_feedback(messages, correction.feedback, draft, at, model, parameters)
        response = self._uncounted = await send(messages)
        follows_feedback = correction is not None and bool(correction.feedback)
        answer = answer_parts(response, parameters)
        return Reply(response, answer, self._ctx.run_step, follows_feedback)

    async def read(self, reply: Reply) -> Any:
        if reply.answer is None:
            return TOOL_TURN
        text = answer_in(reply.response)  # Raises for a reply that failed or was filtered.
        if not reply.answer and self.finish_reason(reply) == "refusal":
            if self._request.parameters.output_mode != "text":
                raise Malformed("The reply was a refusal. Answer again.")
            return text  # It is in a field of the provider's own, and in no part.
        if not reply.answer and reply.response.finish_reason == "length":
            return TOOL_TURN  # The agent's own error tells the user to raise `max_tokens`.
        reply.output = await self._outputs.read(reply.answer, self._ctx, self._request.parameters)
        return reply.output.value

    def messages(self, reply: Reply) -> list[ModelResponse]:
        # A suspended response is joined to the next, which is scored without this one's text.
        return [] if reply.response.state == "suspended" else [reply.response]

    async def conform(self, substitute: Any) -> Any:
        request = self._request
        _, parameters = request.model.prepare_request(request.settings, request.parameters)
        value = answer_in(substitute)  # A fallback may return the result of another agent's run.
        self._substitutes.append(
            await self._outputs.write(value, self._ctx, parameters.output_tools)
        )
        return self._substitutes[-1].value

    def finish_reason(self, reply: Reply) -> str | None:
        reason = super().finish_reason(reply.response)
        # A call of an output tool is the answer itself.
        return "stop" if reason == "tool_call" and reply.answer else reason

    def usage(self, reply: Reply) -> Usage | None:
        return super().usage(reply.response)

    def response_id(self, reply: Reply) -> str | None:
        return reply.response.provider_response_id

    def _release(self, verdict: Verdict) -> tuple[ModelResponse, Output | None]:
        if verdict.action == "refuse" and _is_filtered(self._uncounted):
            assert self._uncounted is not None
            return with_parts(self._uncounted, []), None  # The agent raises `ContentFilterError`.
        value = verdict.unwrap()
        latest = self._uncounted or ModelResponse([], model_name=self._request.model.model_name)
        if verdict.action == "substitute":
            output = next(each for each in reversed(self._substitutes) if each.value is value)
            return replace(with_new_parts(latest, output.parts), finish_reason="stop"), output
        reply: Reply = verdict.reply
        if reply.answer is None or reply.output is None:
            response = as_tool_turn(reply.response, keeps_text=bool(verdict.value))
            if reply.follows_feedback:
                response = without_thinking(response)
        else:
            response = with_only_answer(
                reply.response, reply.answer, reply.output.parts, self._request.parameters
            )
            if reply.follows_feedback or (verdict.decision and verdict.decision.attempt.number > 1):
                response = without_thinking(response)
            elif reply.run_step != self._ctx.run_step:
                response = without_signed_thinking(response)
        if reply.response is not latest:
            # The agent counts the response that it is given, and only the latest is not counted.
            response = replace(response, usage=latest.usage, failed_attempts=latest.failed_attempts)
        return response, reply.output

    def _count_usage(self) -> None:
        """Add the latest response, which the agent will never see, to the run's usage."""
        response, self._uncounted = self._uncounted, None
        if response is None:
            return
        if response.usage.cost is None:
            with suppress(LookupError, ValueError):  # No known price, or no usage reported.
                response.usage.cost = response.cost().total_price
        self._ctx.usage.requests += 1
        for spent in (response, *(response.failed_attempts or ())):
            if spent.usage is not None:
                self._ctx.usage.incr(spent.usage)

    def _require_within_limits(self) -> None:
        if self._ctx.usage_limits is not None:
            try:
                self._ctx.usage_limits.check_before_request(self._ctx.usage)
            except UsageLimitExceeded as error:
                raise UsageLimitReached(error) from None


Respond = Callable[[Request], Awaitable[ModelResponse]]


class HoldingModel(WrapperModel):
    """Gives out a response, or its stream, only once the gate has ruled on it."""

    def __init__(self, wrapped: Model, respond: Respond) -> None:
        super().__init__(wrapped)
        self._respond = respond

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        async def send(messages: list[ModelMessage]) -> ModelResponse:
            return await self.wrapped.request(messages, model_settings, model_request_parameters)

        return await self._respond(
            Request(self.wrapped, messages, model_settings, model_request_parameters, send)
        )

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        async def send(messages: list[ModelMessage]) -> ModelResponse:
            # Still a streamed request: some endpoints take no other kind.
            async with self.wrapped.request_stream(
                messages, model_settings, model_request_parameters, run_context
            ) as stream:
                async for _ in stream:
                    pass
            return stream.get()

        request = Request(self.wrapped, messages, model_settings, model_request_parameters, send)
        response, parameters = await self._respond(request), model_request_parameters
        if response.tool_calls:  # Or `run_stream` would end the run on the text beside them.
            parameters = replace(parameters, allow_text_output=False)
        yield CompletedStreamedResponse(
            response, model_request_parameters=parameters, replay_events=True
        )


class FinishedStep(ModelStep):
    """An output that the agent has made already, so that the model cannot be asked again."""

    can_retry = False

    def __init__(self, value: Any, kind: Any, response: ModelResponse | None) -> None:
        self._value, self._kind, self._response = value, kind, response

    async def ask(self, correction: Correction | None) -> ModelResponse | None:
        return self._response

    async def read(self, reply: Any) -> Any:
        return self._value

    def messages(self, reply: ModelResponse) -> list[ModelResponse]:
        return [reply]

    def conform(self, substitute: Any) -> Any:
        return to_type(answer_in(substitute), self._kind)

    def finish_reason(self, reply: Any) -> str | None:
        reason = super().finish_reason(reply)
        return "stop" if reason == "tool_call" else reason


class FinalOutputHooks(StageHooks):
    """Rules on an output as it leaves the run, with no retry. Shadow mode needs no more."""

    _ruled: tuple[Any, Any] | None = None

    def get_ordering(self) -> CapabilityOrdering:
        # The gate scores what every other hook made of the output.
        return CapabilityOrdering(position="outermost", wraps=[Instrumentation])

    @property
    def leads(self) -> bool:
        """A gate that acts asks the shadow gates too."""
        acting = [stage for stage in self.run.stages if isinstance(stage, OutputHooks)]
        return (acting or self.peers)[0] is self

    async def _run_agent(
        self, ctx: RunContext[Any], handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        result = await handler()
        if self.run.has_begun or not self.leads:
            return result
        # Another capability answered in place of the run, as a cache does.
        return replace(result, output=await self._rule_on(result.output, ctx))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        is_shadow = self.leads and not isinstance(self, OutputHooks)
        parameters = request_context.model_request_parameters
        if is_shadow and response.tool_calls and answer_parts(response, parameters) is None:
            await self.gates(ctx).text_beside_calls(response.text or "")
        return response

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Handler
    ) -> Any:
        if self.leads and ctx.partial_output and isinstance(self, OutputHooks):
            raise ModelRetry("held until it is scored")  # A stream skips such a partial output.
        value = await handler(output)
        return await self._rule_on(value, ctx) if self.leads and not ctx.partial_output else value

    async def _rule_on(self, value: Any, ctx: RunContext[Any]) -> Any:
        is_acting = isinstance(self, OutputHooks)
        # A streamed node of `iter()` processes its output twice.
        if self._ruled is None or not _is_same(self._ruled[0], value):
            last = ctx.messages[-1] if ctx.messages else None
            response = last if isinstance(last, ModelResponse) else None
            before = ctx if response is None else replace(ctx, messages=ctx.messages[:-1])
            gates = self.gates(before)
            kind = gates.run_of(self.hook).gate.rubric.output_type or type(value)
            step = FinishedStep(value, kind, None if is_acting else response)
            self._ruled = value, (await gates.answer(step)).unwrap()
        return self._ruled[1] if is_acting else value


class OutputHooks(AnsweringHooks, FinalOutputHooks):
    """Decides on an answer inside the model request, before the agent has seen any of it.

    Only an output that came some other way, such as from a tool, is left to `FinalOutputHooks`.
    """

    _response: ModelResponse | None = None

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        if not self.leads:
            return await handler(request_context)
        self._ctx, self._response = ctx, None
        try:
            response = await handler(request_context)
        except SkipModelRequest as skip:
            response = skip.response
        if self._response is not None and self._response.text == response.text:
            return response

        async def supplied(messages: list[ModelMessage]) -> ModelResponse:
            return response

        # Another capability answered in place of the model, or rewrote its answer.
        asked = request_context
        settings, parameters = asked.model_settings, asked.model_request_parameters
        request = Request(asked.model, asked.messages, settings, parameters, supplied)
        return await self._respond(request, can_retry=False)

    def get_wrapper_model(self, model: Model) -> Model:
        return HoldingModel(model, self._respond)

    async def _respond(self, request: Request, *, can_retry: bool = True) -> ModelResponse:
        if not self.leads:
            return await request.send(request.messages)
        ctx, self._released = self._ctx, None
        _refuse_server_side_conversation(request)
        step = AgentStep(ctx, request, self._outputs, can_retry)
        response, self._released = await step.respond(self.gates(ctx))
        self._response = response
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


def _is_filtered(response: ModelResponse | None) -> bool:
    if response is None or response.finish_reason != "content_filter":
        return False
    return not (response.text or response.tool_calls)
