"""The hooks that rule on a tool's result before the model, a stream or the history has it."""

from typing import Any

from pydantic_ai import ModelRetry, RunContext, ToolDefinition, ToolFailed
from pydantic_ai.capabilities import CapabilityOrdering, Instrumentation, WrapToolExecuteHandler
from pydantic_ai.exceptions import SkipToolExecution, ToolFailedError, ToolRetryError
from pydantic_ai.messages import ToolCallPart, ToolReturn

from ._history import context_of
from ._tool_stage import GateFeedback, GateSkip, ToolHooks

# The model reads each of these in place of a result.
_TOLD_TO_THE_MODEL = (SkipToolExecution, ToolFailedError, ToolRetryError, ToolFailed, ModelRetry)


class ToolResultHooks(ToolHooks):
    def get_ordering(self) -> CapabilityOrdering:
        # It scores what every other hook made of the result, and traces get what the model gets.
        return CapabilityOrdering(position="outermost", wrapped_by=[Instrumentation])

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        self._check_names(ctx)
        if not self._hook.covers(call.tool_name):
            return await handler(args)
        with self._guarding(call):
            key, name = self._key(ctx, call), call.tool_name
            # With a ticket, the tool ran before a pause, and must not run again.
            if (verdict := await self._run.recall(key, tool=name)) is None:
                error, result = None, None
                try:
                    result = await handler(args)
                except (GateSkip, GateFeedback):
                    raise
                except _TOLD_TO_THE_MODEL as raised:
                    error = raised
                scored = _seen_by_model(result if error is None else error)
                verdict = await self._run.rule(
                    scored, lambda: context_of(ctx, ctx.messages), tool=name, key=key
                )
                if verdict.action == "proceed" and not verdict.is_edited:
                    if error is not None:
                        raise error
                    return result
        if verdict.action not in ("proceed", "substitute"):
            self._stop(verdict, ctx)
        return verdict.value


def _seen_by_model(result: Any) -> Any:
    if isinstance(result, SkipToolExecution):
        result = result.result
    elif isinstance(result, _TOLD_TO_THE_MODEL):
        return str(result)
    if not isinstance(result, ToolReturn):
        return result
    if not (content := result.content):
        return result.return_value
    return [result.return_value, *([content] if isinstance(content, str) else content)]
