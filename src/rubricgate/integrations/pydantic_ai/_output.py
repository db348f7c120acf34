"""The answer: the model request that is held back, and the hooks that let nothing out unscored."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from pydantic_ai import AgentRunResult, ModelRetry, RunContext, ToolDefinition, UsageLimitExceeded
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    Instrumentation,
    ProcessHistory,
    WrapModelRequestHandler,
)
from pydantic_ai.exceptions import SkipModelRequest
from pydantic_ai.messages import (
    FilePart,
    ModelMessage,
    ModelResponse,
    SpeechPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)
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
from pydantic_core import to_jsonable_python

from rubricgate import RubricError, Usage
from rubricgate.integrations import kit

from ._messages import (
    Parts,
    StageHooks,
    answer_parts,
    as_tool_turn,
    with_feedback,
    with_new_parts,
    with_only_answer,
    with_parts,
    without_signed_thinking,
    without_thinking,
)
from ._private_api import Handler, OutputDryRun, union_member

Send = Callable[[list[ModelMessage]], Awaitable[ModelResponse]]


class Output(NamedTuple):
    """A value of the output type, and the parts that represent it in streams and history."""

    value: Any
    parts: Parts


class AnsweringHooks(StageHooks):
    """Parses the output during the model request, and reuses it in the output hooks.

    Attributes:
        released: The output of the response that the agent was last given.
        substitutes: The fallbacks and edits that have been converted, latest last.
    """

    def __init__(self, hook: kit.GateHook, id: str | None, output_type: Any = None) -> None:
        super().__init__(hook, id)
        self.released: Output | None = None
        self.substitutes: list[Output] = []
        self._output_type = output_type
        self._dry_run: OutputDryRun | None = None
        self._latest: OutputDryRun | None = None

    async def wrap_output_validate(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Handler
    ) -> Any:
        if self._dry_run:
            return await self._dry_run.validate(output, handler)
        released = self._released_as(output)
        return await handler(output) if released is None else released.value

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Handler
    ) -> Any:
        if self._dry_run:
            await self._dry_run.process(output_context, output, handler)
        if released := self._released_as(output):
            return released.value  # Its output function and validators have run already.
        return await super().wrap_output_process(
            ctx, output_context=output_context, output=output, handler=handler
        )

    def _released_as(self, output: Any) -> Output | None:
        """The released output, unless another capability has swapped it since."""
        if self.released is None or (raw := _raw(self.released.parts)) is None:
            return None
        return self.released if output is self.released.value or output == raw else None

    async def release(self, output: Output | None, ctx: RunContext[Any]) -> None:
        self.released = output
        if output is not None and _raw(output.parts) == "":
            # The agent would take an empty text for no answer, and ask again.
            await ctx.submit_output(list(ctx.output_tools)[-1], {"response": ""})

    async def parse(
        self, parts: Parts, ctx: RunContext[Any], parameters: ModelRequestParameters
    ) -> Output:
        """What the agent would return for these parts. Raises `Malformed` if nothing."""
        if not parts:
            if _allows_none(ctx):
                return Output(None, parts)
            raise kit.Malformed("The reply was empty. Answer again.")
        if isinstance(parts[0], FilePart):
            return Output(parts[0].content, parts)
        done = self._latest = await self._run_dry(_submission(parts, ctx, parameters), ctx)
        assert done.context is not None
        is_text = done.context.object_def is None
        if done.is_rewritten and is_text and isinstance(done.value, str):
            parts = [TextPart(done.value)]
        elif done.is_rewritten and not is_text and not done.context.has_function:
            is_call = isinstance(parts[0], ToolCallPart)
            parts = _parts_for(done.value, ctx.output_tools[done.name], as_call=is_call)
        return Output(done.value, parts)

    async def conform(self, ctx: RunContext[Any], request: ModelRequestContext, value: Any) -> Any:
        """A fallback or an edit as the agent's output. Raises `ValueError` if it does not fit."""
        value = kit.answer_in(value)  # A fallback may return the result of another agent's run.
        parts: Parts = []
        if value is not None or not _allows_none(ctx):
            name, value = await self._match_output_type(value, ctx)
            settings, parameters = request.model_settings, request.model_request_parameters
            _, parameters = request.model.prepare_request(settings, parameters)
            is_call = any(tool.name == name for tool in parameters.output_tools)
            parts = _parts_for(value, ctx.output_tools[name], as_call=is_call)
        self.substitutes.append(Output(value, parts))
        return value

    async def _match_output_type(self, value: Any, ctx: RunContext[Any]) -> tuple[str, Any]:
        """The name of the output tool that takes a value, and the value in its type."""
        fits = []
        for name, tool in ctx.output_tools.items():
            args = _arguments(value, tool)
            raw = json.dumps(args) if name in ctx.tools else None
            with suppress(kit.Malformed):
                fit = await self._run_dry(OutputDryRun(name, args, raw, parse_only=True), ctx)
                if fit.context is not None and not fit.context.has_function:
                    fits.append(fit)
        if exact := next((fit for fit in fits if type(fit.value) is type(value)), None):
            return exact.name, value
        if fits:
            return fits[0].name, fits[0].value
        # No schema describes what an output function returns, so its last result is the guide.
        if (latest := self._latest) is not None and latest.context is not None:
            if latest.context.has_function or type(value) is latest.context.output_type:
                return latest.name, kit.to_type(value, self._output_type or type(latest.value))
        elif self._output_type is not None:
            return next(iter(ctx.output_tools)), kit.to_type(value, self._output_type)
        raise ValueError(f"a {type(value).__name__} is not of the agent's output type")

    async def _run_dry(self, dry_run: OutputDryRun, ctx: RunContext[Any]) -> OutputDryRun:
        self._dry_run = dry_run
        try:
            await dry_run.run(ctx)
        finally:
            self._dry_run = None
        return dry_run


def _raw(parts: Parts) -> str | dict[str, Any] | None:
    """What pydantic-ai hands its output hooks for these parts, if it is text or arguments."""
    if not parts or isinstance(parts[0], FilePart):
        return None
    if isinstance(parts[0], ToolCallPart):
        args = parts[0].args or {}
        return args if isinstance(args, str) else dict(args)
    return "".join(part.content for part in parts if isinstance(part, TextPart | SpeechPart))


def _submission(
    parts: Parts, ctx: RunContext[Any], parameters: ModelRequestParameters
) -> OutputDryRun:
    raw = _raw(parts)
    if isinstance(parts[0], ToolCallPart):
        return OutputDryRun(parts[0].tool_name, {}, raw)
    names = list(ctx.output_tools)
    if parameters.output_object is not None:
        return union_member(str(raw), names) if names[1:] else OutputDryRun(names[0], {}, raw)
    if parameters.allow_text_output:
        return OutputDryRun(names[-1], {"response": raw})
    if not parameters.output_tools:
        raise kit.Malformed("Reply with an image.")
    raise kit.Malformed(f"Give the answer by calling {' or '.join(names)}, not as text.")


def _arguments(value: Any, tool: ToolDefinition) -> dict[str, Any]:
    plain = to_jsonable_python(value, by_alias=True, round_trip=True, serialize_unknown=True)
    if tool.outer_typed_dict_key is None and isinstance(plain, dict):
        return plain
    return {tool.outer_typed_dict_key or "response": plain}


def _parts_for(value: Any, tool: ToolDefinition, *, as_call: bool) -> Parts:
    if as_call:
        return [ToolCallPart(tool.name, _arguments(value, tool))]
    if isinstance(value, str) and tool.outer_typed_dict_key is None:
        return [TextPart(str(value))]
    return [TextPart(json.dumps(_arguments(value, tool), ensure_ascii=False))]


def _allows_none(ctx: RunContext[Any]) -> bool:
    choices = ctx.agent.output_json_schema().get("anyOf", ()) if ctx.agent else ()
    return any(choice.get("type") == "null" for choice in choices)


class _InputFallback(Exception):
    """An input gate has an answer to give in place of the model's."""


class InputHooks(AnsweringHooks):
    """Gates the user's text before any model reads it, and answers with a fallback."""

    request: ModelRequestContext | None = None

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
        if not self.is_first:
            return await handler(request_context)
        self.released, self.request = None, request_context
        self.run.begin_request(ctx, request_context)
        with suppress(_InputFallback):
            return await handler(await self.prepare_model_request(ctx, request_context))
        await self.release(fallback := self.substitutes[-1], ctx)
        name = request_context.model.model_name
        return ModelResponse(
            fallback.parts or [TextPart("")], model_name=name, finish_reason="stop"
        )

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Check again here, since an enqueued message joins the history only inside the wrap."""
        conform = partial(self.conform, ctx, request_context)
        if self.is_first and not await self.run.gate_input(ctx, request_context, conform):
            raise _InputFallback
        return request_context


@dataclass
class EnqueuedInput(AbstractCapability[Any]):
    """Gates an enqueued message before a history processor can summarize it.

    `InputHooks` cannot, since it runs before pydantic-ai adds such a message to the history.
    """

    hooks: InputHooks

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(wraps=[ProcessHistory])

    async def process_history(
        self, ctx: RunContext[Any], messages: list[ModelMessage]
    ) -> list[ModelMessage]:
        if self.hooks.request is None:  # Another input gate is first.
            return messages
        request = replace(self.hooks.request, messages=messages)
        return (await self.hooks.prepare_model_request(ctx, request)).messages


class FinalOutputHooks(StageHooks):
    """Gates an output as it leaves the run, with no retry. It is all that shadow mode needs."""

    _decided: tuple[Any, Any] | None = None

    def get_ordering(self) -> CapabilityOrdering:
        # The gate scores what every other hook made of the output.
        return CapabilityOrdering(position="outermost", wraps=[Instrumentation])

    @property
    def is_first(self) -> bool:
        """A gate that acts asks the shadow gates too."""
        gates = self.run.gates
        return super().is_first and (self.is_enforcing or not gates.enforcing("output"))

    async def _finish(
        self, result: AgentRunResult[Any], ctx: RunContext[Any]
    ) -> AgentRunResult[Any]:
        if self.run.has_begun or not self.is_first:
            return result
        # Another capability answered in place of the run, as a cache does.
        return replace(result, output=await self._gate_output(result.output, ctx))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        is_watching = self.is_first and not self.is_enforcing and response.tool_calls
        parameters = request_context.model_request_parameters
        if is_watching and answer_parts(response, parameters) is None:
            await self.gates(ctx).text_beside_calls(response.text or "")
        return response

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Handler
    ) -> Any:
        if self.is_first and self.is_enforcing and ctx.partial_output:
            raise ModelRetry("held until it is scored")  # A stream skips such a partial output.
        value = await handler(output)
        return (
            value
            if ctx.partial_output or not self.is_first
            else await self._gate_output(value, ctx)
        )

    async def _gate_output(self, value: Any, ctx: RunContext[Any]) -> Any:
        # A streamed node of `iter()` processes its output twice.
        if self._decided is None or not _is_same(self._decided[0], value):
            response = None
            if ctx.messages and isinstance(ctx.messages[-1], ModelResponse):
                response, ctx = ctx.messages[-1], replace(ctx, messages=ctx.messages[:-1])
            kind = self.run.gates.run_of(self.hook).gate.rubric.output_type or type(value)
            verdict = await self.gates(ctx).final_answer(
                value,
                lambda substitute: kit.to_type(kit.answer_in(substitute), kind),
                None if self.is_enforcing else response,
            )
            self._decided = value, verdict.unwrap()
        return self._decided[1] if self.is_enforcing else value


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
        if not self.is_first:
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
        return await self.respond(request_context, supplied, can_retry=False)

    def get_wrapper_model(self, model: Model) -> Model:
        return HoldingModel(model, self)

    async def respond(
        self, request: ModelRequestContext, send: Send, *, can_retry: bool = True
    ) -> ModelResponse:
        """The one response that the agent may see."""
        if not self.is_first:
            return await send(request.messages)
        _refuse_server_side_conversation(request.model_settings, request.model)
        ctx, self.released = self._ctx, None
        step = AgentStep(self, ctx, request, send, can_retry)
        try:
            response, output = step.deliverable(await self.gates(ctx).answer(step))
        except UsageLimitReached as reached:
            raise reached.args[0] from None
        except BaseException:
            step.count_usage()
            raise
        self._response = response
        if output is not None:
            self._decided = output.value, output.value
        await self.release(output, ctx)
        return response


class HoldingModel(WrapperModel):
    """Gives out a response, or its stream, only once the gate has decided."""

    def __init__(self, wrapped: Model, hooks: OutputHooks) -> None:
        super().__init__(wrapped)
        self._hooks = hooks

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        async def send(messages: list[ModelMessage]) -> ModelResponse:
            return await self.wrapped.request(messages, model_settings, model_request_parameters)

        return await self._respond(messages, model_settings, model_request_parameters, send)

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

        parameters = model_request_parameters
        response = await self._respond(messages, model_settings, parameters, send)
        if response.tool_calls:  # Or `run_stream` would end the run on the text beside them.
            parameters = replace(parameters, allow_text_output=False)
        yield CompletedStreamedResponse(
            response, model_request_parameters=parameters, replay_events=True
        )

    async def _respond(
        self,
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
        send: Send,
    ) -> ModelResponse:
        request = ModelRequestContext(
            model=self.wrapped,
            messages=messages,
            model_settings=settings,
            model_request_parameters=parameters,
        )
        return await self._hooks.respond(request, send)


@dataclass
class HeldResponse:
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


class AgentStep(kit.ModelStep):
    may_resume = True  # `ModelFallback` catches a provider's error, and makes the request again.

    def __init__(
        self,
        hooks: OutputHooks,
        ctx: RunContext[Any],
        request: ModelRequestContext,
        send: Send,
        can_retry: bool,
    ) -> None:
        self._hooks, self._ctx, self._request, self._send = hooks, ctx, request, send
        self._parameters, self.can_retry = request.model_request_parameters, can_retry
        self._has_asked = False
        self._uncounted: ModelResponse | None = None

    async def ask(self, correction: kit.Correction | None) -> HeldResponse:
        request = self._request
        if self._has_asked:
            self.count_usage()
            self._require_within_limits()
            if isinstance(request.messages[-1], ModelResponse):  # Restart a suspended response.
                request = replace(request, messages=request.messages[:-1])
        self._has_asked, messages = True, request.messages
        if correction is not None and correction.feedback:
            draft = correction.reply and correction.reply.as_draft()
            at = correction.position(messages)
            messages = with_feedback(request, correction.feedback, draft, at)
        response = self._uncounted = await self._send(messages)
        answer = answer_parts(response, self._parameters)
        return HeldResponse(response, answer, self._ctx.run_step, messages is not request.messages)

    async def read(self, reply: HeldResponse) -> Any:
        if reply.answer is None:
            return kit.TOOL_TURN
        text = kit.answer_in(reply.response)  # Raises for a reply that failed or was filtered.
        if not reply.answer and self.finish_reason(reply) == "refusal":
            if self._parameters.output_mode != "text":
                raise kit.Malformed("The reply was a refusal. Answer again.")
            return text  # It is in a field of the provider's own, and in no part.
        if not reply.answer and reply.response.finish_reason == "length":
            return kit.TOOL_TURN  # The agent's own error tells the user to raise `max_tokens`.
        reply.output = await self._hooks.parse(reply.answer, self._ctx, self._parameters)
        return reply.output.value

    def messages(self, reply: HeldResponse) -> list[ModelResponse]:
        # A suspended response is joined to the next, which is scored without this one's text.
        return [] if reply.response.state == "suspended" else [reply.response]

    async def conform(self, substitute: Any) -> Any:
        return await self._hooks.conform(self._ctx, self._request, substitute)

    def finish_reason(self, reply: HeldResponse) -> str | None:
        return super().finish_reason(reply.response)

    def usage(self, reply: HeldResponse) -> Usage | None:
        return super().usage(reply.response)

    def response_id(self, reply: HeldResponse) -> str | None:
        return reply.response.provider_response_id

    def deliverable(self, verdict: kit.Verdict) -> tuple[ModelResponse, Output | None]:
        """The response for the agent, and its output if it has one."""
        latest = self._uncounted or ModelResponse([], model_name=self._request.model.model_name)
        is_empty = not (latest.text or latest.tool_calls)
        if verdict.action == "refuse" and latest.finish_reason == "content_filter" and is_empty:
            return with_parts(latest, []), None  # The agent raises `ContentFilterError`.
        value = verdict.unwrap()
        if verdict.action == "substitute":
            output = next(each for each in reversed(self._hooks.substitutes) if each.value is value)
            return replace(with_new_parts(latest, output.parts), finish_reason="stop"), output
        reply: HeldResponse = verdict.reply
        if reply.answer is None or reply.output is None:
            response = as_tool_turn(reply.response, keeps_text=bool(verdict.value))
            if reply.follows_feedback:
                response = without_thinking(response)
        else:
            response = with_only_answer(
                reply.response, reply.answer, reply.output.parts, self._parameters
            )
            if reply.follows_feedback or (verdict.decision and verdict.decision.attempt.number > 1):
                response = without_thinking(response)
            elif reply.run_step != self._ctx.run_step:
                response = without_signed_thinking(response)
        if reply.response is not latest:
            # The agent counts the response that it is given, and only the latest is not counted.
            response = replace(response, usage=latest.usage, failed_attempts=latest.failed_attempts)
        return response, reply.output

    def count_usage(self) -> None:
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


def _refuse_server_side_conversation(settings: ModelSettings | None, model: Model) -> None:
    in_effect = filter(None, [settings, *_settings_of(model)])
    if any(each.get("openai_conversation_id") for each in in_effect):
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
