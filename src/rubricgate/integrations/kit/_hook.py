"""A gate as a user attaches it to an agent."""

from collections.abc import Hashable, Iterable
from functools import partial

from ..._base.concurrency import run_sync
from ..._base.errors import RubricError, flag, suggest
from ..._base.process import ForkSafeLock
from ..._gating.decision import Stage
from ..._gating.gate import Gate, GateSelector, chosen_gate, settings_of
from ..._gating.settings import as_stage, as_tool_names
from ._run import ExtraContext, GatedRun, GatherContext, with_extra

MAX_OPEN_RUNS = 10_000

_lock = ForkSafeLock()


class GateHook:
    """The options of a framework's hook, validated. It serves every run of the agent.

    Args:
        gate: A `Gate` or a `GateSelector`.
        stage: `output`, `input`, `tool_call` or `tool_result`. By default the gate's own, or else
            `output`.
        tools: At the two tool stages, the names of the tools to gate. By default the gate's own,
            or else all.
        context: The user's keys for the checks: a mapping, or a function of the standard keys.
        asks_for_review: The framework's own pause asks a person, so the gate needs neither a
            store nor a handler.

    Attributes:
        gate: As given.
        stage: The stage in effect.
        tools: The names in effect, or `None` for all tools.

    Raises:
        RubricError: The options do not fit each other, or the gate's policy.
    """

    def __init__(
        self,
        gate: Gate | GateSelector,
        *,
        stage: Stage | None = None,
        tools: Iterable[str] | None = None,
        context: ExtraContext = None,
        asks_for_review: bool = False,
    ) -> None:
        if not isinstance(gate, Gate | GateSelector):
            raise RubricError(
                f"expected a Gate, not {type(gate).__name__}; "
                "write Gate(rubric, policy), or load_gate(path) for a file"
            )
        if isinstance(gate, Gate):
            stage, tools = stage or gate.stage, gate.tools if tools is None else tools
        self.gate = gate
        self.stage: Stage = as_stage("output" if stage is None else stage)
        self.tools = as_tool_names(tools, self.stage)
        self._extra = context
        self._asks_for_review = flag("asks_for_review", asks_for_review)
        self._open: dict[Hashable, GatedRun] = {}
        if isinstance(gate, Gate):
            self._require_usable(gate)

    def covers(self, tool: str) -> bool:
        """Whether the hook gates a tool.

        Args:
            tool: The tool's name.
        """
        return self.stage.startswith("tool") and (self.tools is None or tool in self.tools)

    def require_tools(self, known: Iterable[str]) -> None:
        """Refuse a name in `tools` that the agent lacks, since a typo leaves a tool unguarded.

        Args:
            known: The names of all the tools that the agent can have.

        Raises:
            RubricError: With the nearest name.
        """
        names = list(known)
        for name in self.tools or ():
            if name not in names:
                remedy = suggest(name, names) if names else "it has no tools at all"
                raise RubricError(f"tools= names {name!r}, which the agent does not have; {remedy}")

    def start(self, context: GatherContext, *, id: Hashable = None, sync: bool = False) -> GatedRun:
        """Begin a run of the agent, or find one that is under way.

        Args:
            context: A function that gathers the standard keys of the run's input. Only a
                `GateSelector` calls it.
            id: For a framework that has no object that lasts for a run: the same `id` gives the
                same run until it is closed. Past 10,000 open runs, the oldest is closed.
            sync: The run's coroutines will be passed to `run_sync`.

        Returns:
            The run.
        """
        run = None if id is None else self._open.get(id)
        if run is None:
            gate = self.gate
            if isinstance(gate, GateSelector):
                self._require_usable(gate := chosen_gate(gate, with_extra(context(), self._extra)))
            run = GatedRun(gate, self.stage, self._extra, partial(self._forget, id))
            run = run if id is None else self._remember(id, run)
        run.sync = sync
        return run

    def _remember(self, id: Hashable, run: GatedRun) -> GatedRun:
        with _lock:
            run = self._open.setdefault(id, run)
            oldest = next(iter(self._open.values())) if len(self._open) > MAX_OPEN_RUNS else None
        if oldest is not None:
            run_sync(oldest.close(TimeoutError()))
        return run

    def _forget(self, id: Hashable) -> None:
        with _lock:
            self._open.pop(id, None)

    def _require_usable(self, gate: Gate) -> None:
        settings = settings_of(gate)
        settings.require_stage(self.stage)
        if gate is self.gate and gate.tools and (others := {*(self.tools or ())} - {*gate.tools}):
            raise RubricError(
                f"tools= names {min(others)!r}, which the gate's own tools= leaves out, so it "
                "would run unscored; list the tools in one place"
            )
        if not self._asks_for_review:
            settings.require_reviewer()
