"""Copying a tree of agents with a gate on each, and refusing those that it could not hold."""

import copy
from collections.abc import Iterable
from typing import cast

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.tools.agent_tool import AgentTool

from rubricgate import Gate, GateSelector, RubricError
from rubricgate.integrations.adk._internals import AgentT, intercepted
from rubricgate.integrations.adk._run import Attachment, Gates, gates_of
from rubricgate.integrations.kit import ExtraContext, GateHook, Stage

_GROUPS = SequentialAgent | ParallelAgent | LoopAgent
_GATE_ITS_PARTS = "call gated() on each LlmAgent in it, and build it from the copies"


def gated(
    agent: AgentT,
    gate: Gate | GateSelector,
    *,
    stage: Stage | None = None,
    tools: Iterable[str] | None = None,
    context: ExtraContext = None,
) -> AgentT:
    """Copy an agent and its sub-agents, with a gate on each.

    At the two tool stages, the agents inside its `AgentTool`s are gated too.

    Args:
        agent: An `LlmAgent`, or a sequential, parallel or loop agent. It is not changed. If it is
            gated already, its gates rule first.
        gate: A `Gate` or a `GateSelector`.
        stage: `output`, `input`, `tool_call` or `tool_result`. By default the gate's own, or else
            `output`.
        tools: At the two tool stages, the names of the tools to gate. By default the gate's own,
            or else all.
        context: More keys for the checks: a mapping, or a function of the standard keys.

    Returns:
        The copy, to give to a `Runner` or to another agent.

    Raises:
        RubricError: The options do not fit the gate or the agent, or the agent has a way round
            the gate. The message gives the remedy.
    """
    hook = GateHook(gate, stage=stage, tools=tools, context=context)
    if not isinstance(agent, BaseAgent):
        raise RubricError(f"expected an ADK agent, not {type(agent).__name__}; {_GATE_ITS_PARTS}")
    attachment = Attachment(f"{agent.name}/{len(gates_of(agent))}", hook)
    result = _copy(agent, attachment)
    attachment.check_tools()
    return result


def _copy(agent: AgentT, attachment: Attachment) -> AgentT:
    hook = attachment.hook
    if hook.stage != "input":
        _require_gateable(agent, hook)
    sub_agents = [_copy(sub_agent, attachment) for sub_agent in agent.sub_agents]
    result = intercepted(agent, sub_agents, Gates((*gates_of(agent), attachment)))
    if isinstance(result, LlmAgent):
        attachment.unchecked.append(result)
        for index, tool in enumerate(result.tools if hook.stage.startswith("tool") else ()):
            inner = tool.agent if isinstance(tool, AgentTool) else None
            if isinstance(inner, LlmAgent | _GROUPS) and attachment not in gates_of(inner):
                result.tools[index] = replacement = copy.copy(cast(AgentTool, tool))
                replacement.agent = _copy(inner, attachment)
    return result


def _require_gateable(agent: BaseAgent, hook: GateHook) -> None:
    if isinstance(agent, _GROUPS):
        return
    if not isinstance(agent, LlmAgent):
        raise RubricError(
            f"{agent.name!r} is a {type(agent).__name__}, whose model and tools a gate cannot "
            f"reach; {_GATE_ITS_PARTS}, or put @gate on the function that runs it"
        )
    if agent.mode == "task":
        raise RubricError(
            f"{agent.name!r} has mode='task', and ADK passes a task and its result round the "
            "gate; use mode='single_turn' or mode='chat'"
        )
    if hook.tools is None and not isinstance(agent.code_executor, BuiltInCodeExecutor | None):
        raise RubricError(
            f"{agent.name!r} has a code_executor, which runs a reply's code and shows its output "
            "with no ruling; run the code in a function tool instead"
        )
