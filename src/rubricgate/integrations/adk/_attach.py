"""Copying a tree of agents with a gate on each, running one, and refusing unsafe set-ups."""

import copy
from collections.abc import Hashable, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, cast

from google.adk.agents import (
    BaseAgent,
    InvocationContext,
    LlmAgent,
    LoopAgent,
    ParallelAgent,
    SequentialAgent,
)
from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.events import Event
from google.adk.models import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import BaseNode
from google.genai import types

from rubricgate import Gate, GateSelector, RubricError
from rubricgate.integrations import kit

from . import _private_api
from ._messages import SessionView, new_event, text_of
from ._output import GatedModel, OutputType, gate_added_text
from ._private_api import NO_LIVE_RUNS, RUNNING, SENDERS, AgentT, Events, agents_in
from ._tools import TRANSFER, ToolStages

_GROUPS = SequentialAgent | ParallelAgent | LoopAgent
_GATE_ITS_PARTS = "call gated() on each LlmAgent in it, and build it from the copies"
_MAX_TRANSFERS = 10_000

_transfers: dict[Hashable, kit.AgentGates] = {}
"""The gates of each run that is between two agents, so that the count of retries carries over."""


def gated(
    agent: AgentT,
    gate: Gate | GateSelector,
    *,
    stage: kit.Stage | None = None,
    tools: Iterable[str] | None = None,
    context: kit.ExtraContext = None,
) -> AgentT:
    """Copy an agent and its sub-agents, with a gate on each.

    At the two tool stages, the agents inside its `AgentTool`s are gated too.

    Args:
        agent: An `LlmAgent`, or a sequential, parallel or loop agent. It is not changed. If it is
            gated already, its gates decide first.
        gate: A `Gate` or a `GateSelector`.
        stage: `output`, `input`, `tool_call` or `tool_result`. By default the gate's own, or else
            `output`.
        tools: At the two tool stages, the names of the tools to gate. By default the gate's own,
            or else all.
        context: More keys for the checks: a mapping, or a function of the standard keys.

    Returns:
        The copy, to give to a `Runner` or to another agent.

    Raises:
        RubricError: The options do not fit the gate or the agent, or the agent could
            bypass the gate. The message gives the remedy.
    """
    hook = _Hook(gate, stage=stage, tools=tools, context=context)
    if not isinstance(agent, BaseAgent):
        raise RubricError(f"expected an ADK agent, not {type(agent).__name__}; {_GATE_ITS_PARTS}")
    hook.label, hook.unchecked = f"{agent.name}/{len(_hooks_of(agent))}", []
    result = _copy(agent, hook)
    tools_of_all = [tool for each in hook.unchecked for tool in each.tools]
    if not any(isinstance(tool, BaseToolset) for tool in tools_of_all):
        hook.check_names(tools_of_all)
    if hook.stage == "output":
        _private_api.intercept_early_answers()
    return result


class _Hook(kit.GateHook):
    label: str
    """Identifies the gate in a session's notes, so it is the same in every process."""
    unchecked: list[LlmAgent]
    """The agents to check the names in `tools` against. It is empty once that is done."""

    def is_on(self, agent: object) -> bool:
        """Whether the agent has this gate, from this call of `gated` or from another."""
        options = ((hook.gate, hook.stage, hook.tools) for hook in _hooks_of(agent))
        return (self.gate, self.stage, self.tools) in options

    def check_names(self, tools: list[Any]) -> None:
        wrappers = [tool for tool in tools if hasattr(tool, "__dict__")]
        inner = [a for tool in wrappers for top in agents_in(tool) for a in _tree(top)]
        tools = [*tools, *(tool for agent in inner for tool in getattr(agent, "tools", ()))]
        names = list(map(_name_of, tools))
        self.require_tools([*names, TRANSFER])
        for name, tool in zip(names, tools, strict=True):
            is_named = self.tools and name in self.tools and isinstance(tool, BaseTool)
            if is_named and not _private_api.is_callable_by_model(tool):
                self.refuse_hosted(name)
        self.unchecked = []


@dataclass(frozen=True)
class _Hooks:
    """An agent's gates, in the kit's order."""

    hooks: tuple[_Hook, ...]

    def __call__(self, ctx: InvocationContext) -> "AgentRun":
        return AgentRun(ctx, self.hooks)


def _hooks_of(agent: object) -> tuple[_Hook, ...]:
    attached = _private_api.interceptor_of(agent)
    return attached.hooks if isinstance(attached, _Hooks) else ()


def _copy(agent: AgentT, hook: _Hook) -> AgentT:
    _require_gateable(agent, hook)
    sub_agents = [_copy(sub_agent, hook) for sub_agent in agent.sub_agents]
    hooks = _hooks_of(agent)
    if not hook.is_on(agent):  # Of output gates, the kit asks the last one first.
        hooks = (hook, *hooks) if hook.stage == "output" else (*hooks, hook)
    result = _private_api.intercepted(agent, sub_agents, _Hooks(hooks))
    if isinstance(result, LlmAgent):
        hook.unchecked.append(result)
        for index, tool in enumerate(result.tools if hook.stage.startswith("tool") else ()):
            inner = tool.agent if isinstance(tool, AgentTool) else None
            if isinstance(inner, LlmAgent | _GROUPS) and not hook.is_on(inner):
                result.tools[index] = replacement = copy.copy(cast(AgentTool, tool))
                replacement.agent = _copy(inner, hook)
    return result


def _tree(agent: BaseAgent) -> list[BaseAgent]:
    """An agent and all those under it, also in a custom agent's own fields."""
    found, todo = {}, [agent]
    while todo:
        if id(each := todo.pop()) not in found:
            found[id(each)] = each
            todo += each.sub_agents if isinstance(each, LlmAgent) else agents_in(each)
    return list(found.values())


def _require_gateable(agent: BaseAgent, hook: _Hook) -> None:
    if isinstance(agent, _GROUPS) or hook.stage == "input":
        return
    if not isinstance(agent, LlmAgent):
        raise RubricError(
            f"{agent.name!r} is a {type(agent).__name__}, whose model and tools a gate cannot "
            f"reach; {_GATE_ITS_PARTS}, or put @gate on the function that runs it"
        )
    if agent.mode == "task":
        raise RubricError(
            f"{agent.name!r} has mode='task', and ADK passes a task and its result outside the "
            "gate; use mode='single_turn' or mode='chat'"
        )
    if hook.tools is None and not isinstance(agent.code_executor, BuiltInCodeExecutor | None):
        raise RubricError(
            f"{agent.name!r} has a code_executor, which runs a reply's code and shows its output "
            "unscored; run the code in a function tool instead"
        )


def _require_gated_inside(tool: BaseTool, hook: _Hook) -> None:
    """Each agent that a tool wraps must have the tool gate, or its own calls would go unscored."""
    for top in agents_in(tool):
        models = [agent for agent in _tree(top) if isinstance(agent, LlmAgent)]
        # A remote agent's tools run on its server, like those of an MCP server.
        if not models and type(top).__name__ != "RemoteA2aAgent":
            raise RubricError(
                f"the tool {tool.name!r} runs a {type(top).__name__}, inside which a gate cannot "
                "see; give it its gated LlmAgents as sub_agents, or make it a function tool"
            )
        for agent in models:
            if not hook.is_on(agent) and any(_may_cover(hook, each) for each in agent.tools):
                raise RubricError(
                    f"the tool {tool.name!r} runs the agent {agent.name!r}, whose tools have no "
                    f"gate; {_GATE_ITS_PARTS}"
                )


def _may_cover(hook: _Hook, tool: Any) -> bool:
    """Whether the gate would score this tool, or one that may be inside it."""
    if isinstance(tool, BaseToolset | BaseNode | AgentTool):
        return True
    is_callable = not isinstance(tool, BaseTool) or _private_api.is_callable_by_model(tool)
    return is_callable and hook.covers(_name_of(tool))


def _name_of(tool: Any) -> str:
    return getattr(tool, "name", None) or getattr(tool, "__name__", type(tool).__name__)


def _hosted_tools_in(request: LlmRequest) -> list[str]:
    fields = (field for tool in request.config.tools or () for field in cast(Any, tool))
    kinds = {name for name, value in fields if value is not None}
    return sorted(kinds - {"function_declarations", "computer_use"})


class AgentRun:
    """One run of one agent, with all of its gates.

    Attributes:
        outer: The run that this one is inside. Its events pass through that one too.
        passed: The id and text of each event that this run or an inner one has checked.
    """

    def __init__(self, ctx: InvocationContext, hooks: tuple[_Hook, ...]) -> None:
        assert isinstance(ctx.agent, BaseAgent)
        self._ctx, self._agent, self.name, self.hooks = ctx, ctx.agent, ctx.agent.name, hooks
        instruction = getattr(ctx.agent, "instruction", "")
        self._own_instruction = instruction if isinstance(instruction, str) else ""
        self._instructions = self._own_instruction
        self._session, self._accepted_texts = SessionView(ctx), {""}
        self._successor: Hashable = None
        self.outer = outer = cast("AgentRun | None", RUNNING.get(None))
        self.passed: set[tuple[str, str]] = outer.passed if outer else set()
        handed_over = _transfers.pop(self._transfer_key(self.name), None)
        self.gates: kit.AgentGates = handed_over or self._new_gates()
        self._take_gates()
        self._tools = ToolStages(ctx, self.gates)
        self.after_tool, self.on_tool_error = self._tools.after, self._tools.on_error

    async def events(self, ungated: Events) -> Events:
        """The agent's events, unless an input gate stops the run."""
        error = None
        try:
            async with aclosing(ungated):
                if (answer := await self._start()) is not None:
                    self._mark_passed(answer)
                    yield answer
                    return
                while (event := await self._next(ungated)) is not None:
                    for each in await self._check(event):
                        yield each
        except GeneratorExit:  # ADK closes an agent that transfers, and so does a caller's `break`.
            raise
        except BaseException as raised:
            error = raised
            _transfers.pop(self._successor, None)
            raise
        finally:
            if error is not None or self._successor is None:
                await self.gates.close(error)

    def wrap_model(self, model: BaseLlm) -> BaseLlm:
        self.gates.require_progress()
        return GatedModel(
            model=model.model,
            inner=model,
            gates=self.gates,
            ctx=self._ctx,
            on_request=self._on_request,
            on_accept=self._accepted_texts.add,
        )

    async def before_tool(self, tool: BaseTool, args: Any, tool_context: Any) -> Any:
        for hook in self.gates.enforcing("tool_call", "tool_result"):
            _require_gated_inside(tool, cast(_Hook, hook))
        return await self._tools.before(tool, args, tool_context)

    async def after_plugins(self, original: Event, changed: Event) -> None:
        """Gate what a plugin's `on_event_callback` has made of one of this agent's events."""
        self._tools.require_unchanged(original, changed)
        if text_of(changed) not in ("", text_of(original)) and self._gates_output():
            changed.partial = original.partial if changed.partial is None else changed.partial
            await gate_added_text(self._ctx, changed, self.gates)

    async def early_answer(self, content: types.Content) -> types.Content | None:
        """Gate the answer of a plugin's `before_run_callback`, which skips the agent."""
        event = new_event(self._ctx, content=content)
        if text_of(event) and self._gates_output():
            await gate_added_text(self._ctx, event, self.gates)
        return event.content

    def _on_request(self, request: LlmRequest) -> None:
        agent, text = self._agent, str(request.config.system_instruction or "")
        about = f' The description about you is "{agent.description}".' if agent.description else ""
        identity = f'You are an agent. Your internal name is "{agent.name}".{about}'
        if getattr(agent, "static_instruction", None):  # ADK then sends `instruction` as a message.
            text += f"\n\n{self._own_instruction}"
        self._instructions = text.replace(identity, "").strip()
        for hook in self.gates.enforcing("tool_call", "tool_result"):
            for kind in _hosted_tools_in(request):
                hook.refuse_hosted(kind)

    def _gates_output(self) -> bool:
        """It reads this agent's own hooks, since after a transfer `gates` has another agent's."""
        outputs = (hook for hook in self.hooks if hook.stage == "output")
        return any(self.gates.run_of(hook).is_enforcing for hook in outputs)

    def _new_gates(self) -> kit.AgentGates:
        ctx = self._ctx
        is_tool = not _private_api.can_pause(ctx) or getattr(ctx.agent, "mode", "") == "single_turn"
        if is_tool and self.outer is not None:
            return kit.AgentGates((), list, caller=self.outer.gates)
        return kit.AgentGates((), list, conversation=ctx.session.id)

    def _take_gates(self) -> None:
        """Point the run's gates, which a transfer passes on, at this agent."""
        self.gates.hooks, self.gates.history = [*self.hooks], self._session.history
        self.gates.keys = lambda: {"instructions": self._instructions}

    async def _start(self) -> Event | None:
        """Check the set-up and the input. Returns the answer, if the agent is not to run."""
        await self._check_setup()
        ctx, session = self._ctx, self._session
        # What a gated parent asks of its sub-agent is not the user's input.
        done = self.outer.hooks if self.outer else ()
        new = [hook for hook in self.hooks if hook not in done]
        if any(hook.stage.startswith("tool") for hook in new):
            await self._tools.withdraw_abandoned_calls(session)
            labels = [hook.label for hook in new if hook.stage == "tool_result"]
            await self._tools.gate_supplied_results(session, labels)
        output = OutputType(ctx)
        inputs: dict[str, kit.GateHook] = {h.label: h for h in new if h.stage == "input"}
        verdict = await session.gate_input(self.gates, inputs, output.conform)
        return None if verdict.action == "proceed" else output.put(verdict.unwrap(), new_event(ctx))

    async def _check_setup(self) -> None:
        ctx = self._ctx
        if ctx.run_config and ctx.run_config.support_cfc:
            raise RubricError(NO_LIVE_RUNS)
        for hook in self.hooks:
            _require_gateable(self._agent, hook)  # A clone may differ from what `gated` saw.
            if late := [each.name for each in self._agent.sub_agents if not hook.is_on(each)]:
                raise RubricError(
                    f"the sub-agent {late[0]!r} was added after gated() and has no gate; connect "
                    "the agents first, and call gated() last"
                )
            if hook.tools and (agents := hook.unchecked):  # A toolset lists its tools only now.
                found = [await agent.canonical_tools(ReadonlyContext(ctx)) for agent in agents]
                hook.check_names([tool for tools in found for tool in tools])

    async def _next(self, events: Events) -> Event | None:
        """Context variables are set for one step at a time, so none leaks to the consumer."""
        token = RUNNING.set(self)
        try:
            with self.gates.collecting_context():
                return await anext(events, None)
        finally:
            RUNNING.reset(token)

    async def _check(self, event: Event) -> list[Event]:
        """Callbacks and plugins act after the gate, so each event is checked as it leaves."""
        if event.author != self.name or (event.id, text_of(event)) in self.passed:
            return [event]
        events = [event]
        if event.get_function_responses():
            events = self._tools.to_emit(event)
        elif text_of(event) not in self._accepted_texts and self._gates_output():
            self._take_gates()  # An agent that it transferred to may have run meanwhile.
            await gate_added_text(self._ctx, event, self.gates)
        self._mark_passed(event)
        if name := event.actions.transfer_to_agent:
            await self._hand_over(name)
        return events

    def _mark_passed(self, event: Event) -> None:
        self.passed.add((event.id, text_of(event)))
        SENDERS[event.id] = self

    async def _hand_over(self, name: str) -> None:
        if not _hooks_of(self._agent.root_agent.find_agent(name)):
            return
        self._successor = self._transfer_key(name)
        _transfers[self._successor] = self.gates
        if len(_transfers) > _MAX_TRANSFERS:  # Callers that stop reading leave entries behind.
            await _transfers.pop(next(iter(_transfers))).close(TimeoutError())

    def _transfer_key(self, name: str) -> Hashable:
        return self._ctx.session.id, self._ctx.invocation_id, name
