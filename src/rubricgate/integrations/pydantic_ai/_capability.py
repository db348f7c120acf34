"""What a user adds to an agent. It holds no state: each run gets hooks of its own."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, Instrumentation

from rubricgate import Gate, GateSelector, RubricError
from rubricgate.integrations.kit import ExtraContext, GateHook

from ._history import context_of
from ._output_stage import OutputHooks, ShadowOutputHooks

if TYPE_CHECKING:
    from pydantic_ai.durable_exec import DurabilityEngineSpec


@dataclass
class GateCapability(AbstractCapability[Any]):
    """Gates an agent's final output: `Agent(model, capabilities=[GateCapability(gate)])`.

    Retries ask the model again without running tools again. Streams and history get only the
    answer that the caller gets. A run with no answer raises `Rejected` or `Escalated`.

    Args:
        context: More keys for checks: a mapping, or a function of the standard keys.
    """

    gate: Gate | GateSelector
    _: KW_ONLY
    context: ExtraContext = None

    def __post_init__(self) -> None:
        if not isinstance(self.gate, Gate | GateSelector):
            raise RubricError(
                f"GateCapability takes a Gate, not {type(self.gate).__name__}; "
                "write Gate(rubric, policy), or load_gate(path) for a file"
            )
        if self.defer_loading:
            raise RubricError("a gate cannot wait for the model to load it; drop defer_loading")
        self._hook = GateHook(self.gate, context=self.context)

    @classmethod
    def from_spec(
        cls, path: str, *, store: str | None = None, context: dict[str, Any] | None = None
    ) -> "GateCapability":
        """In an agent spec: the path of a rubric file with a policy, and a store's path or URL."""
        from rubricgate.files import load_gate
        from rubricgate.store import Store

        return cls(load_gate(path, store=None if store is None else Store(store)), context=context)

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost", wraps=[Instrumentation])

    def durable_unsupported_reason(self, spec: "DurabilityEngineSpec") -> str:
        return "a replayed run would score, log and escalate its answers again"

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        run = self._hook.start(lambda: context_of(ctx, ctx.messages))
        if not run.is_enforcing:
            return ShadowOutputHooks(self._hook, run, self.id)
        if ctx.realtime:
            raise RubricError(
                "a realtime session speaks before a gate can score; use GateCapability with "
                "run(), run_stream() or iter(), or pass the transcript to gate.adecide()"
            )
        return OutputHooks(self._hook, run, self.id)
