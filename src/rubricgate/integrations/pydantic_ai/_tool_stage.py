"""What the two tool stages share: a call's key, and what the model is told of a ruling."""

import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from typing import Any, NoReturn

from pydantic_ai import ApprovalRequired, RunContext, ToolDenied, ToolFailed
from pydantic_ai.exceptions import SkipToolExecution
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import ModelRequestContext

from rubricgate import RubricError
from rubricgate.integrations.kit import Verdict

from ._internals import can_pause
from ._stage import StageHooks
from ._tool_names import require_known_tools

_GATES_ON_CALL: ContextVar[tuple[ToolCallPart | None, tuple["ToolHooks", ...]]] = ContextVar(
    "rubricgate_gates_on_call", default=(None, ())
)


class GateSkip(SkipToolExecution):
    """A gate's own words in place of a result, which no other gate scores."""


class GateFeedback(ToolFailed):
    """What to fix in a call. Unlike `ModelRetry`, it spends none of the tool's own retries."""


class ToolHooks(StageHooks):
    _has_checked_names = _has_asked_model = False

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._check_names(ctx)
        self._run.require_progress()
        self._has_asked_model = True
        return request_context

    def _check_names(self, ctx: RunContext[Any]) -> None:
        if self._has_checked_names:
            return
        try:
            require_known_tools(self._hook, ctx)
        except RubricError as error:
            if self._run.is_enforcing:
                raise
            warnings.warn(str(error), stacklevel=1)
        self._has_checked_names = True

    @contextmanager
    def _guarding(self, call: ToolCallPart) -> Iterator[None]:
        token = _GATES_ON_CALL.set((call, (*gates_on(call), self)))
        try:
            yield
        finally:
            _GATES_ON_CALL.reset(token)

    def _key(self, ctx: RunContext[Any], call: ToolCallPart) -> str | None:
        """Names the call in every process. Some providers reuse ids, so an id alone will not do."""
        if self._run.gate.store is None or not self._run.is_enforcing:
            return None
        # Two gates of one name must not take each other's tickets.
        outer = takewhile(lambda each: each is not self, gates_on(call))
        namesakes = sum(each.queue == self.queue for each in outer)
        parts = _reply_identity(ctx, call, self._has_asked_model), call.tool_call_id, namesakes
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]

    @property
    def queue(self) -> tuple[str, str] | None:
        """The gate and the stage that this gate's tickets are filed under."""
        gate = self._run.gate
        return (gate.name or gate.rubric.name, self._hook.stage) if self._run.is_enforcing else None

    def _stop(self, verdict: Verdict, ctx: RunContext[Any]) -> NoReturn:
        """Pause the run, or give the model something else than the tool's own result."""
        if verdict.action == "substitute":
            raise GateSkip(verdict.value)
        if verdict.decision is not None and verdict.decision.action == "retry":
            raise GateFeedback(verdict.message)
        if verdict.action == "wait" and self._run.gate.store is not None:
            assert verdict.ticket is not None
            if can_pause(ctx):
                raise ApprovalRequired({"ticket": verdict.ticket.id})
            warnings.warn(
                f"gate {verdict.ticket.gate!r} opened a ticket, but the run cannot pause, so no "
                "review will reach it. Add DeferredToolRequests to the agent's output_type, or "
                "write Escalate(meanwhile=...) and act on the review yourself",
                stacklevel=1,
            )
        raise GateSkip(ToolDenied(verdict.message))


def _reply_identity(ctx: RunContext[Any], call: ToolCallPart, is_new: bool) -> list[Any]:
    """What tells the reply that made a call from every other, and lasts in a saved history."""
    responses = [message for message in ctx.messages if isinstance(message, ModelResponse)]
    response = responses[-1] if responses else None
    if is_new and (response is None or response is not ctx.messages[-1] or not response.run_id):
        # `run_stream` runs the tools beside its final answer before that is in the history.
        return [ctx.run_id, ctx.run_step, call.tool_name, call.args_as_dict()]
    if response is None or response.run_id is None:
        raise RubricError(
            f"the history does not say which run called {call.tool_name!r}, so its review "
            "cannot be found; resume from what all_messages_json() gave at the pause"
        )
    made = response.run_id, response.timestamp
    twins = sum((each.run_id, each.timestamp) == made for each in responses)
    identity = [response.run_id, response.timestamp.timestamp(), twins]
    if sum(each.tool_call_id == call.tool_call_id for each in response.tool_calls) > 1:
        return [*identity, call.tool_name, call.args_as_dict()]
    return identity


def gates_on(call: ToolCallPart) -> tuple[ToolHooks, ...]:
    """The gates around this call, outermost first. A tool may itself run an agent, with others."""
    guarded, gates = _GATES_ON_CALL.get()
    return gates if guarded is call else ()
