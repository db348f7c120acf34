"""A gate inside `create_agent`."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain.agents.middleware.types import ToolCallRequest

from ..._gating.gate import Gate
from ..._scoring.modes import ASYNC, SYNC, finish
from .._context import ExtraContext
from ._agent_steps import AgentStep, ModelStep, ToolStep
from ._pause import run_with_pause
from ._step import require_gate


class GateMiddleware(AgentMiddleware[Any, Any]):
    """Gates an agent's final answer. A retry repeats the model call alone, never the tools.

    List it first, so that it sees the answer last and no other middleware catches its exception.

    Args:
        interrupt: An escalation pauses the graph, which resumes with a `Review` or its dict.
            The agent needs a checkpointer.
        context: More context for checks: a mapping, or a function of the context gathered.
    """

    def __init__(
        self, gate: Gate, *, interrupt: bool = False, context: ExtraContext = None
    ) -> None:
        self.gate = require_gate(gate)
        if not interrupt:
            gate._require_reviewer()
        self._interrupt = interrupt
        self._context = context

    @property
    def name(self) -> str:
        # An agent refuses two middlewares of one name.
        return f"GateMiddleware[{self.gate.name}@{self.gate.rubric.fingerprint[:8]}]"

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return finish(self._run(ModelStep(self.gate, self._context, SYNC, request, handler)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        return await self._run(ModelStep(self.gate, self._context, ASYNC, request, handler))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        if not _returns_directly(request):
            return handler(request)
        return finish(self._run(ToolStep(self.gate, self._context, SYNC, request, handler)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        if not _returns_directly(request):
            return await handler(request)
        return await self._run(ToolStep(self.gate, self._context, ASYNC, request, handler))

    async def _run(self, step: AgentStep) -> Any:
        return await (run_with_pause(step) if self._interrupt and step.is_enforcing else step.run())


def _returns_directly(request: ToolCallRequest) -> bool:
    return request.tool is not None and request.tool.return_direct
