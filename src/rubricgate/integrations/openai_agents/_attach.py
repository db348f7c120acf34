"""Copying an agent, and every agent that it leads to, with one more gate."""

import copy
from collections.abc import Iterable
from functools import partial
from typing import Any, ClassVar, TypeVar, cast

from agents import Agent, FunctionTool, Handoff, OpenAIConversationsSession, RunContextWrapper, Tool

from rubricgate import Gate, GateSelector, RubricError
from rubricgate.integrations import kit

from . import _private_api
from ._messages import Hooks, enter
from ._output import GatedModel
from ._tools import (
    GatedTool,
    apply_reviews,
    gate_handoff,
    tell_refusal,
    transfer_message,
    watch_errors,
)

AgentT = TypeVar("AgentT", bound=Agent[Any])


def gated(
    agent: AgentT,
    gate: Gate | GateSelector,
    *,
    stage: kit.Stage | None = None,
    tools: Iterable[str] | None = None,
    context: kit.ExtraContext = None,
) -> AgentT:
    """Return a copy of an agent that a gate guards, with its handoffs and its agents as tools.

    Args:
        agent: The agent, which is left as it is. One that is gated already keeps its gates, and
            they decide first.
        gate: A `Gate` or a `GateSelector`.
        stage: `output`, `input`, `tool_call` or `tool_result`. By default the gate's own, or else
            `output`.
        tools: At the two tool stages, the names of the tools to gate. By default the gate's own,
            or else all.
        context: More keys for the checks: a mapping, or a function of the standard keys.

    Returns:
        The agent to give to `Runner`, and to `RunState.from_json`.

    Raises:
        RubricError: The options do not fit the gate, or the agent could bypass it.
    """
    if not isinstance(agent, Agent):
        raise RubricError(f"expected an agents.Agent and then a gate, not {type(agent).__name__}")
    hook = _Hook(gate, stage=stage, tools=tools, context=context)
    copier = _AgentCopier(hook, {})
    copied = copier.agent(agent)
    hook.unchecked = [each for _, each in copier.copies.values()]
    if not any(each.mcp_servers for each in hook.unchecked):
        hook.check_names([])
    return cast(AgentT, copied)


class _Hook(kit.GateHook):
    unchecked: list[Agent[Any]]
    """The agents to check the names in `tools` against. It is empty once that is done."""

    def check_names(self, served: list[Any]) -> None:
        tools = [*served, *(tool for agent in self.unchecked for tool in agent.tools)]
        names = {n for t in tools for n in (t.name, getattr(t, "qualified_name", t.name))}
        handoffs = (each for agent in self.unchecked for each in agent.handoffs)
        self.require_tools(names | {h.tool_name for h in handoffs if isinstance(h, Handoff)})
        self.unchecked = []


class _GatedAgent:
    """Mixed into a class made for each copy, so that `clone` keeps the gates."""

    rubricgate_hooks: ClassVar[Hooks]

    def __setattr__(self, name: str, value: Any) -> None:
        gated = GatedModel(value) if name == "model" else value
        super().__setattr__(name, gated)

    @property
    def model_settings(self) -> Any:
        """The runner reads this just before it saves the input, and before it calls any hook."""
        _refuse_hosted_session(_private_api.session_of_reader(), self.rubricgate_hooks)
        return vars(self)["model_settings"]

    @model_settings.setter
    def model_settings(self, settings: Any) -> None:
        vars(self)["model_settings"] = settings

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        """The runner calls this at the start of each turn, and when it resumes."""
        agent, hooks = cast(Agent[Any], self), self.rubricgate_hooks
        found: list[Tool] = await super().get_all_tools(run_context)  # type: ignore[misc]
        _refuse_bypasses(agent, found, hooks)
        tools = [GatedTool(t, hooks).tool if isinstance(t, FunctionTool) else t for t in found]
        if (turn := _private_api.calling_turn()) is None:
            return tools
        _refuse_hosted_session(turn.session, hooks)
        if turn.config.model is not None:
            raise RubricError(
                "RunConfig(model=) would bypass the gate; "
                "use agent.clone(model=...) or RunConfig(model_provider=...)"
            )
        if turn.config.input_queue is not None:
            raise RubricError(
                "a message in RunConfig(input_queue=) could start a turn without its gates; "
                "start a new run for each message, or call state.add_input during a pause"
            )
        for hook in cast(Iterable[_Hook], hooks.values()):
            if hook.tools and hook.unchecked:
                served = [await each.get_mcp_tools(run_context) for each in hook.unchecked]
                if hook.unchecked:  # Unless another run has checked meanwhile.
                    hook.check_names([tool for each in served for tool in each])
        for server in agent.mcp_servers:
            watch_errors(server)
        run = enter(turn, agent, hooks)
        if turn.is_resuming:
            await run.restore()
            await apply_reviews(run, tools)
        return tools


class _AgentCopier:
    def __init__(self, hook: _Hook, copies: dict[int, tuple[Agent[Any], Agent[Any]]]) -> None:
        self._hook, self.copies = hook, copies
        self._key = (id(hook.gate), hook.stage, hook.tools and frozenset(hook.tools))

    def agent(self, original: Agent[Any]) -> Agent[Any]:
        if id(original) in self.copies:
            return self.copies[id(original)][1]
        hooks, added = _hooks_of(original), {self._key: self._hook}
        if self._key not in hooks:  # Of output gates, the kit asks the last one first.
            hooks = added | hooks if self._hook.stage == "output" else hooks | added
        base = getattr(original, "rubricgate_base", type(original))
        members = {"rubricgate_hooks": hooks, "rubricgate_base": base}
        agent: Agent[Any] = object.__new__(type(base.__name__, (_GatedAgent, base), members))
        self.copies[id(original)] = original, agent
        vars(agent).update({k: v[:] if type(v) is list else v for k, v in vars(original).items()})
        agent.model = original.model
        agent.handoffs = [self._handoff(each) for each in original.handoffs]
        agent.tools = [self._tool(each) for each in original.tools]
        _refuse_bypasses(agent, agent.tools, hooks)
        return agent

    def _handoff(self, original: Any) -> Any:
        if not isinstance(original, Handoff):
            return self.agent(original)

        async def hand_off(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            if not _hooks_of(original):  # Of nested wrappers, the innermost asks all the gates.
                arguments = await gate_handoff(original, arguments)
            target = await original.on_invoke_handoff(context, arguments)
            # The table is copied, so that a target made for this one run is not kept.
            return _AgentCopier(self._hook, dict(self.copies)).agent(target)

        handoff = copy.copy(original)
        handoff.on_invoke_handoff = hand_off
        handoff.failure_error_function = partial(tell_refusal, original.failure_error_function)
        vars(handoff)["get_transfer_message"] = partial(transfer_message, original)
        vars(handoff)["rubricgate_hooks"] = _hooks_of(original) | {self._key: self._hook}
        if (target := _private_api.target_of(original)) is not None:
            _private_api.retarget_handoff(handoff, self.agent(target))
        return handoff

    def _tool(self, tool: Tool) -> Tool:
        target = _private_api.target_of(tool)
        # An agent that serves as a tool gets its input from a model, not from the user.
        if target is None or not isinstance(tool, FunctionTool) or self._hook.stage == "input":
            return tool
        return _private_api.retargeted_tool(tool, self.agent(target))


def _hooks_of(gated: object) -> Hooks:
    return getattr(gated, "rubricgate_hooks", {})


def _refuse_hosted_session(session: Any, hooks: Hooks) -> None:
    """A selector counts as enforcing, since it cannot choose until the input has been read."""
    if not isinstance(session, OpenAIConversationsSession):
        return
    inputs = [hook for hook in hooks.values() if hook.stage == "input"]
    has_selector = any(isinstance(hook.gate, GateSelector) for hook in inputs)
    if has_selector or kit.AgentGates(inputs, list).enforcing():
        raise RubricError(
            "the runner sends input to an OpenAIConversationsSession before an input gate can "
            "decide; use a session of your own, or call gate.decide(text) before Runner.run"
        )


def _refuse_bypasses(agent: Agent[Any], tools: list[Tool], hooks: Hooks) -> None:
    stages = {key: hook.stage for key, hook in hooks.items()}
    if "output" in stages.values() and agent.tool_use_behavior != "run_llm_again":
        raise RubricError(
            f"the tool_use_behavior of {agent.name!r} makes a tool's result the answer, which an "
            'output gate never sees; use "run_llm_again", or gate it with stage="tool_result"'
        )
    for tool in tools:
        # Besides hosted tools, this covers local ones such as `ShellTool`, which have no hooks.
        if not isinstance(tool, FunctionTool) and any(h.covers(tool.name) for h in hooks.values()):
            raise RubricError(
                f"a gate cannot see the calls of {type(tool).__name__}; name the other tools in "
                "tools=, or replace it with a function tool or an entry in mcp_servers"
            )
    nested = filter(None, map(_private_api.target_of, tools))
    inherited = {key for key, stage in stages.items() if stage != "input"}
    if any(not hooks.keys() <= _hooks_of(each).keys() for each in agent.handoffs) or any(
        not inherited <= _hooks_of(each).keys() for each in nested
    ):
        raise RubricError(
            f"{agent.name!r} leads to an agent that was added after gated() and has no gate; "
            "connect the agents first, and call gated() last"
        )
