"""A gate inside `create_agent`."""

import warnings
from collections.abc import Awaitable, Callable, Iterable
from functools import cache
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, hook_config
from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp

from rubricgate import Gate, GateSelector, RubricError
from rubricgate.integrations.kit import ExtraContext, GateHook, Stage, run_sync

from ._agent_runs import AgentRun, AgentRuns
from ._inputs import Input
from ._messages import messages_in
from ._outputs import DirectToolCall, ModelCall
from ._pause import decide, require_checkpointer
from ._step import Handler, call
from ._tool_calls import ToolCall
from ._tool_results import ToolResult
from ._tool_step import with_every_call_explained


class GateMiddleware(AgentMiddleware[Any, Any]):
    """Gates one stage of an agent: its answer, the user's input, a tool's call or its result.

    List gates before other middleware, so that they see answers and results last, and nothing
    catches their exceptions. A retry of an answer repeats the model call alone, never the tools.

    Args:
        gate: A `Gate`, or a `GateSelector` that chooses one for each run.
        stage: `output`, `input`, `tool_call` or `tool_result`. By default the gate's own, or else
            `output`.
        tools: At the two tool stages, the names of the tools to gate. By default the gate's own,
            or else all.
        interrupt: An escalation pauses the graph, which needs a checkpointer. Once the store has
            a review, `agent.invoke(None, thread)` resumes it. So does `Command(resume=review)`.
        context: More context for checks: a mapping, or a function of the context gathered.

    Raises:
        RubricError: The options do not fit each other, or the gate's policy.
    """

    def __init__(
        self,
        gate: Gate | GateSelector,
        *,
        stage: Stage | None = None,
        tools: Iterable[str] | None = None,
        interrupt: bool = False,
        context: ExtraContext = None,
    ) -> None:
        if interrupt not in (True, False, None):
            raise RubricError(f"interrupt must be True or False, not {interrupt!r}")
        self._hook = GateHook(
            gate, stage=stage, tools=tools, context=context, asks_for_review=interrupt
        )
        self.gate, self._can_pause, self._runs = gate, bool(interrupt), AgentRuns(self._hook)
        if self._hook.stage == "input":
            # The agent gains a node for each hook of the class, which the other stages do without.
            kind: type = type(self)
            self.__class__ = _with_input_hooks(kind)

    @property
    def name(self) -> str:
        """Tells this middleware from the others, since an agent refuses two of one name."""
        gate, stage = self.gate, self._hook.stage
        if isinstance(gate, Gate):
            label = f"{gate.name}@{gate.rubric.fingerprint[:8]}"
        else:
            label = "selector" if stage == "input" else f"selector@{id(gate):x}"
        if stage == "output":
            return f"GateMiddleware[{label}]"
        # A node's name may hold neither character, and must be the same in every process.
        label = ",".join([label, stage, *(self._hook.tools or ())])
        return f"GateMiddleware[{label}]".replace(":", "_").replace("|", "_")

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        """LangChain's hook around a model call: `handler` sends `request` on."""
        return run_sync(self._step(self._model_call, request, handler, sync=True))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        """`wrap_model_call` for an async run."""
        return await self._step(self._model_call, request, handler, sync=False)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        """LangChain's hook around a tool call: `handler` runs the tool of `request`."""
        return run_sync(self._step(self._tool_call, request, handler, sync=True))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        """`wrap_tool_call` for an async run."""
        return await self._step(self._tool_call, request, handler, sync=False)

    async def _step(
        self, work: Callable[..., Awaitable[Any]], request: Any, handler: Handler, *, sync: bool
    ) -> Any:
        if self._hook.stage == "input":
            return handler(request) if sync else await handler(request)
        run = await self._runs.find(messages_in(request.state), request.runtime, sync)
        try:
            with run.gated.collecting_context():
                return await work(run, request, handler)
        except GraphBubbleUp:
            raise  # Parallel calls are still under way.
        except BaseException as error:
            await run.close(error)
            raise

    async def _model_call(self, run: AgentRun, request: ModelRequest[Any], handler: Handler) -> Any:
        gated = run.gated
        if self._hook.stage == "output":
            reply = await ModelCall(gated, request, handler).gated(self._can_pause)
        else:
            offered = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}
            run.offered_tools = offered | (run.offered_tools or set())
            if gated.is_enforcing:
                if self._can_pause:
                    require_checkpointer()
                gated.require_progress()
                messages: list[Any] = with_every_call_explained(request.messages)
                request = request.override(messages=messages)
            reply = await call(gated, handler, request)
        if _is_answer(reply):
            await run.close()
        return reply

    async def _tool_call(self, run: AgentRun, request: ToolCallRequest, handler: Handler) -> Any:
        gated, stage = run.gated, self._hook.stage
        if stage == "output" and request.tool is not None and request.tool.return_direct:
            return await DirectToolCall(gated, request, handler).gated(self._can_pause)
        self._require_tools(run, request)
        if not self._hook.covers(request.tool_call["name"]):
            return await call(gated, handler, request)
        if stage == "tool_call":
            return await ToolCall(gated, request, self._can_pause).gated(handler)
        return await ToolResult(gated, request, handler).gated(self._can_pause)

    def _require_tools(self, run: AgentRun, request: ToolCallRequest) -> None:
        """Only a tool call shows all the tools, since middleware can offer a model fewer."""
        if run.offered_tools is None:  # A resumed run, which was checked before it paused.
            return
        try:
            self._hook.require_tools({*run.offered_tools, *(t.name for t in request.runtime.tools)})
        except RubricError as error:
            if run.gated.is_enforcing:
                raise
            warnings.warn(str(error), stacklevel=1)


class _InputHooks(GateMiddleware):
    """A node that raises changes no state, so one removes a refused input and another raises."""

    @hook_config(can_jump_to=["end"])
    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return run_sync(self._gate_input(state, runtime, sync=True))

    @hook_config(can_jump_to=["end"])
    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await self._gate_input(state, runtime, sync=False)

    def after_agent(self, state: Any, runtime: Any) -> None:
        if (run := self._runs.peek(runtime)) and run.refused_input:
            run.refused_input.pop().unwrap()

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        self.after_agent(state, runtime)

    async def _gate_input(self, state: Any, runtime: Any, *, sync: bool) -> dict[str, Any] | None:
        run = await self._runs.find(state["messages"], runtime, sync)
        run.is_closed = True  # An input has no retry to wait for.
        step = Input(run.gated, state, runtime)
        if not step.messages:
            return None
        verdict = await decide(step, self._can_pause)
        run.refused_input = [verdict] if verdict.action in ("refuse", "wait") else []
        return step.update(verdict)


@cache
def _with_input_hooks(kind: type) -> type[Any]:
    """`kind` may be a user's subclass."""
    return type(kind.__name__, (_InputHooks, kind), {"__doc__": kind.__doc__})


def _is_answer(reply: ModelResponse[Any]) -> bool:
    calls = any(isinstance(message, AIMessage) and message.tool_calls for message in reply.result)
    return reply.structured_response is not None or not calls
