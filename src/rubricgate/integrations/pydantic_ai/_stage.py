"""What the hooks of one run share, whichever stage they gate."""

from typing import Any

from pydantic_ai import AgentRunResult, RunContext
from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler
from pydantic_ai.output import OutputContext

from rubricgate.integrations.kit import GatedRun, GateHook

from ._dry_run import Handler
from ._outputs import Output, Outputs


class StageHooks(AbstractCapability[Any]):
    """One gate's hooks in one run. They close the gate's run, however the agent's run ends."""

    def __init__(self, hook: GateHook, run: GatedRun, id: str | None) -> None:
        self.id = id
        self._hook, self._run = hook, run

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        try:
            with self._run.collecting_context():
                result = await self._run_agent(ctx, handler)
        except BaseException as error:
            await self._run.close(error)
            raise
        await self._run.close()
        return result

    async def _run_agent(
        self, ctx: RunContext[Any], handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        return await handler()


class AnsweringHooks(StageHooks):
    """Hooks that make an output ahead of the agent, and hand it over when the agent gets there."""

    def __init__(self, hook: GateHook, run: GatedRun, id: str | None, output_type: Any) -> None:
        super().__init__(hook, run, id)
        self._outputs = Outputs(output_type)
        self._released: Output | None = None

    async def wrap_output_validate(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Handler
    ) -> Any:
        if dry_run := self._outputs.dry_run:
            return await dry_run.validate(output, handler)
        if self._released is not None and self._released.matches(output):
            return self._released.value
        return await handler(output)

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Handler
    ) -> Any:
        if dry_run := self._outputs.dry_run:
            await dry_run.process(output_context, output, handler)
        if self._released is not None and self._released.matches(output):
            return self._released.value  # Its output function and validators have run already.
        return await super().wrap_output_process(
            ctx, output_context=output_context, output=output, handler=handler
        )

    async def _submit_if_empty(self, ctx: RunContext[Any]) -> None:
        """The agent would take an empty text for no answer, and ask again."""
        if self._released is not None and self._released.raw == "":
            await ctx.submit_output(list(ctx.output_tools)[-1], {"response": ""})
