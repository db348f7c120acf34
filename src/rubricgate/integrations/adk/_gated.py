"""Copying a tree of agents with a gate on each, and refusing those that it could not hold."""

from collections.abc import Iterable, Iterator

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent

from rubricgate import Gate, GateSelector, RubricError
from rubricgate.integrations.adk._internals import AgentT, intercepted
from rubricgate.integrations.adk._run import Attachment, Gates, gates_of
from rubricgate.integrations.kit import ExtraContext, GateHook, Stage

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
    tree = list(_tree(agent))
    for each in tree if hook.stage != "input" else ():
        _require_gateable(each, hook.stage)
    label = f"{agent.name}/{len(gates_of(agent))}"
    return _copy(agent, Attachment(label, hook, [a for a in tree if isinstance(a, LlmAgent)]))


def _tree(agent: BaseAgent) -> Iterator[BaseAgent]:
    yield agent
    for sub_agent in agent.sub_agents:
        yield from _tree(sub_agent)


def _copy(agent: AgentT, attachment: Attachment) -> AgentT:
    sub_agents = [_copy(sub_agent, attachment) for sub_agent in agent.sub_agents]
    return intercepted(agent, sub_agents, Gates((*gates_of(agent), attachment)))


def _require_gateable(agent: BaseAgent, stage: Stage) -> None:
    if isinstance(agent, SequentialAgent | ParallelAgent | LoopAgent):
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
    for tool in agent.tools if stage == "output" else ():
        stages = [each.hook.stage for each in gates_of(getattr(tool, "agent", None))]
        if getattr(tool, "skip_summarization", False) and "output" not in stages:
            raise RubricError(
                f"a tool of {agent.name!r} has skip_summarization=True, so its result would be "
                "an unscored answer; turn that off, or give the AgentTool a gated() agent"
            )
