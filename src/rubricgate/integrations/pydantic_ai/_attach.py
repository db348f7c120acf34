"""What a user adds to an agent. It holds no state: each run gets hooks of its own."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    CombinedCapability,
    Instrumentation,
)

from rubricgate import Gate, GateSelector, RubricError
from rubricgate.integrations.kit import ExtraContext, GateHook, Stage

from ._messages import AgentRun, StageHooks
from ._output import EnqueuedInput, FinalOutputHooks, InputHooks, OutputHooks
from ._private_api import NOT_DEFERRABLE
from ._tools import ToolCallHooks, ToolResultHooks

if TYPE_CHECKING:
    from pydantic_ai.durable_exec import DurabilityEngineSpec

_HOOKS: dict[Stage, type[StageHooks]] = {
    "output": FinalOutputHooks,
    "tool_call": ToolCallHooks,
    "tool_result": ToolResultHooks,
}


@dataclass
class GateCapability(AbstractCapability[Any]):
    """Gates one stage of an agent: `Agent(model, capabilities=[GateCapability(gate)])`.

    At the `output` stage, retries ask the model again without running tools again, and streams and
    history get only the answer that the caller gets. A run with no answer raises `Rejected` or
    `Escalated`.

    At the tool stages an escalation pauses the run, if the gate has a store and the agent's
    `output_type` has `DeferredToolRequests`. After the review, any process can resume it with
    `agent.run(message_history=saved)`.

    Args:
        gate: A `Gate`, or a `GateSelector` that chooses one for each run.
        stage: `output`, `input`, `tool_call` or `tool_result`. By default the gate's own, or else
            `output`.
        tools: At the two tool stages, the names of the tools to gate. By default the gate's own,
            or else all.
        context: More keys for checks: a mapping, or a function of the standard keys.
        id: As for any pydantic-ai capability.
        description: As for any pydantic-ai capability.
        defer_loading: Must stay `False`, or the model could skip the gate by not loading it.

    Raises:
        RubricError: The options do not fit each other, or the gate's policy.
    """

    gate: Gate | GateSelector
    _: KW_ONLY
    stage: Stage | None = None
    tools: Sequence[str] | None = None
    context: ExtraContext = None

    def __post_init__(self) -> None:
        if self.defer_loading:
            raise RubricError(NOT_DEFERRABLE)
        self._hook = GateHook(self.gate, stage=self.stage, tools=self.tools, context=self.context)

    @classmethod
    def from_spec(
        cls,
        path: str,
        *,
        store: str | None = None,
        context: dict[str, Any] | None = None,
        stage: Stage | None = None,
        tools: list[str] | None = None,
    ) -> "GateCapability":
        """Build the capability that an agent spec names.

        Args:
            path: A rubric file that has a policy.
            store: The path or URL of a store.
            context: More keys for checks.
            stage: The stage to gate. By default the file's own, or else `output`.
            tools: The tools to gate. By default the file's own, or else all.

        Raises:
            RubricError: The file has a mistake, or does not fit the options.
        """
        from rubricgate.files import load_gate
        from rubricgate.store import Store

        gate = load_gate(path, store=None if store is None else Store(store))
        return cls(gate, stage=stage, tools=tools, context=context)

    def get_ordering(self) -> CapabilityOrdering:
        """The gate's position among the agent's capabilities, which is next to what it guards."""
        if self._hook.stage == "tool_call":
            return CapabilityOrdering(position="innermost")
        if self._hook.stage == "tool_result":
            return CapabilityOrdering(position="outermost", wrapped_by=[Instrumentation])
        return CapabilityOrdering(position="outermost", wraps=[Instrumentation])

    def durable_unsupported_reason(self, spec: "DurabilityEngineSpec") -> str:
        """Why an agent with the durability engine `spec` is refused, and what to do instead."""
        return (
            "a replayed run would score, log and escalate its answers again; run the whole gated "
            "agent inside one step or activity, with no durability capability"
        )

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        """Make the hooks for the run that `ctx` describes. pydantic-ai calls this.

        Raises:
            RubricError: It is a realtime session, and the gate is not in shadow mode.
        """
        hook = self._hook
        run = AgentRun(ctx).gates.run_of(hook)
        if ctx.realtime and run.is_enforcing:
            raise RubricError(
                "a realtime session speaks before a gate can score; use GateCapability with "
                "run(), run_stream() or iter(), or pass the transcript to gate.adecide()"
            )
        if isinstance(hook.gate, GateSelector):  # It chooses once for the run.
            hook = GateHook(run.gate, stage=hook.stage, tools=hook.tools, context=self.context)
        if hook.stage == "output" and run.is_enforcing:
            return OutputHooks(hook, self.id, run.gate.rubric.output_type)
        if hook.stage == "input":
            hooks = InputHooks(hook, self.id)
            return CombinedCapability([hooks, EnqueuedInput(hooks)])
        return _HOOKS[hook.stage](hook, self.id)
