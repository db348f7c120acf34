"""What the hooks of one run share, whichever stage they gate."""

from typing import Any

from pydantic_ai import AgentRunResult, RunContext
from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler

from rubricgate.integrations.kit import GatedRun, GateHook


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
