"""One request of the agent, for which the gate may ask the model several times."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pydantic_ai import RunContext, UsageLimitExceeded
from pydantic_ai.messages import ModelMessage, ModelResponse, ThinkingPart
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from rubricgate import Usage
from rubricgate.integrations.kit import (
    TOOL_TURN,
    Correction,
    GatedRun,
    Malformed,
    ModelStep,
    Verdict,
    answer_in,
)

from ._feedback import with_feedback
from ._history import context_of
from ._outputs import Output, Outputs
from ._responses import (
    Parts,
    answer_parts,
    with_new_parts,
    with_only_answer,
    with_parts,
    without_signed_thinking,
    without_text,
    without_thinking,
)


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

    async def respond(self, run: GatedRun) -> tuple[ModelResponse, Output | None]:
        """The one response that the agent may see, and its output if it has one."""
        try:
            return self._release(await run.answer(self))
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
            later = correction.tool_turns
            messages = with_feedback(messages, correction.feedback, draft, later, model, parameters)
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

    def context(self, reply: Reply | None) -> Mapping[str, Any]:
        history = self._ctx.messages
        return context_of(self._ctx, history if reply is None else [*history, reply.response])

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
            response = without_text(reply.response)
            if reply.follows_feedback:
                response = without_signed_thinking(response)
        else:
            response = with_only_answer(
                reply.response, reply.answer, reply.output.parts, self._request.parameters
            )
            if verdict.decision is not None and verdict.decision.attempt.number > 1:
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


def _is_filtered(response: ModelResponse | None) -> bool:
    if response is None or response.finish_reason != "content_filter":
        return False
    return not (response.text or response.tool_calls)
