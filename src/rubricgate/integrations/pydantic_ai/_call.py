"""Drives an episode by asking the model again, out of the agent's sight."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from ..._gating.decision import Decision
from ..._gating.episode import Episode
from ..._gating.gate import Gate
from ..._gating.scope import CURRENT, CurrentAttempt
from ..._gating.shapes import answer_in
from ..._scoring.context import Context
from ..._scoring.modes import ASYNC
from .._context import ExtraContext, build_context
from ._history import context_of
from ._outputs import Output, Outputs
from ._responses import Reply, correction, rebuilt, silenced, take_apart, without_thinking

Send = Callable[[list[ModelMessage]], Awaitable[ModelResponse]]


class Step:
    """One request of the agent, which may take several of the model."""

    def __init__(
        self,
        ctx: RunContext[Any],
        model: Model,
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> None:
        self.ctx, self.model, self.settings, self.parameters = ctx, model, settings, parameters
        self.unbilled: ModelResponse | None = None

    def bill(self) -> None:
        """Count the latest response, which the agent will never see."""
        response, self.unbilled = self.unbilled, None
        if response is None:
            return
        if response.usage.cost is None:
            with suppress(LookupError, ValueError):  # No known price, or no usage reported.
                response.usage.cost = response.cost().total_price
        self.ctx.usage.requests += 1
        for spent in (response, *(response.failed_attempts or ())):
            if spent.usage is not None:
                self.ctx.usage.incr(spent.usage)


class Call:
    """The attempts at one answer. They span several steps if feedback sends the model to a tool."""

    def __init__(self, gate: Gate, extra: ExtraContext, outputs: Outputs) -> None:
        self._substitute: Output | None = None
        self._extra, self._outputs = extra, outputs
        self._context = Context()
        self._episode = Episode(gate, self._context, self._conform)
        self._current = CurrentAttempt(1)
        self._drafts: dict[int, tuple[Reply, Output]] = {}
        self._correction: list[ModelMessage] = []
        self._corrected_in = 0
        self._reply: Reply | None = None

    @property
    def is_over(self) -> bool:
        return self._episode._is_over

    async def respond(
        self, step: Step, send: Send, messages: list[ModelMessage], *, last: bool = False
    ) -> tuple[ModelResponse, Output | None]:
        """The one response that the agent may see, and its output if it has one.

        `last` says that `send` has only one response to give.
        """
        self._step = step
        try:
            while True:
                outcome = await self._attempt(send, self._with_correction(messages), last)
                if isinstance(outcome, ModelResponse):
                    return outcome, None
                if outcome.action != "retry":
                    return self._release(outcome)
                self._prepare_retry(outcome)
                if isinstance(messages[-1], ModelResponse):
                    messages = messages[:-1]  # A resumed response is begun afresh.
        except BaseException:
            step.bill()
            raise

    async def _attempt(
        self, send: Send, messages: list[ModelMessage], last: bool
    ) -> Decision | ModelResponse:
        step = self._step
        self._reply = None
        token = CURRENT.set(self._current)
        try:
            try:
                response = step.unbilled = await send(messages)
                self._reply = take_apart(response, step.parameters)
                if self._reply is None:
                    return silenced(response)
                output = await self._outputs.read(self._reply.answer, step.ctx, step.parameters)
            finally:
                CURRENT.reset(token)
        except Exception as error:
            self._gather_context()
            return await self._episode.afail(error)
        self._gather_context()
        # By the episode's count: a timeout can end a step between its ruling and the next attempt.
        self._drafts[len(self._episode._attempts) + 1] = (self._reply, output)
        return await self._episode._submit(output.value, ASYNC, last=last)

    def _gather_context(self) -> None:
        ctx, reply = self._step.ctx, self._reply
        messages = ctx.messages if reply is None else [*ctx.messages, reply.response]
        self._context.update(build_context(context_of(ctx, messages), self._extra))

    def _prepare_retry(self, decision: Decision) -> None:
        ctx = self._step.ctx
        self._step.bill()
        if ctx.usage_limits is not None:
            ctx.usage_limits.check_before_request(ctx.usage)
        number = len(decision.attempts) + 1
        self._current = CurrentAttempt(number, decision.feedback, decision.attempts[-1])
        if self._reply is not None:
            feedback = decision.feedback
            self._correction = correction(self._reply, feedback) if feedback else []
            self._corrected_in = ctx.run_step

    def _with_correction(self, messages: list[ModelMessage]) -> list[ModelMessage]:
        """Put the latest draft and its feedback where they were said: before any later turns."""
        if not self._correction:
            return messages
        step = self._step
        later = step.ctx.run_step - self._corrected_in + isinstance(messages[-1], ModelResponse)
        turns = [i for i, message in enumerate(messages) if isinstance(message, ModelResponse)]
        at = turns[-later] if 0 < later <= len(turns) else len(messages)
        # Behind a stand-in, or the feedback would be laid out as a conversation's opening request.
        opening = ModelRequest.user_text_prompt("...")
        _, *added = step.model.prepare_messages([opening, *self._correction], step.parameters)
        return [*messages[:at], *added, *messages[at:]]

    async def _conform(self, value: Any) -> Any:
        step = self._step
        _, parameters = step.model.prepare_request(step.settings, step.parameters)
        value = answer_in(value)  # A fallback may return the result of another agent's run.
        self._substitute = await self._outputs.write(value, step.ctx, parameters.output_tools)
        return self._substitute.value

    def _release(self, decision: Decision) -> tuple[ModelResponse, Output]:
        decision.unwrap()
        latest = self._step.unbilled or ModelResponse([], model_name=self._step.model.model_name)
        if (output := self._substitute) is not None:
            return replace(rebuilt(latest, output.parts), finish_reason="stop"), output
        reply, output = self._drafts[decision.attempt.number]
        response = reply.vetted(output.parts)
        if len(decision.attempts) == 1:
            return response, output
        if decision.attempt.number > 1:
            response = without_thinking(response)
        # The agent counts the response that it is given, and only the latest is not yet counted.
        return replace(response, usage=latest.usage, failed_attempts=latest.failed_attempts), output
