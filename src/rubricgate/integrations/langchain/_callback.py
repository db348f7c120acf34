"""A gate as a callback handler, which can watch a run and abort it, but not change it."""

from collections import OrderedDict
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple
from uuid import UUID
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import LLMResult

from rubricgate import Escalate, Fallback, Gate, GateSelector, Rejected, Retry, RubricError
from rubricgate.integrations.kit import (
    TOOL_TURN,
    AgentGates,
    Correction,
    ExtraContext,
    GatedRun,
    GateHook,
    Unscorable,
    answer_in,
)

from ._answer_step import AnswerStep, actions_of, arguments_of, deliverable
from ._messages import RunRecord, RunTracker, includes_raw, is_agent_state, start_gates
from ._private_api import (
    enclosing_run_id,
    is_graph_step,
    is_inside_a_stream,
    is_streamed,
    sync_or_async_hook,
)

_REMEDY = "use GatedRunnable(runnable, gate), or GateMiddleware(gate) in create_agent"
_STREAMS = "GateCallback cannot hold a stream back until it is scored, and this run may be one"
_SAVES = (
    "a checkpointer or a message history saves the answer before GateCallback can score it, and "
    "shows it to the next turn (a graph with no checkpointer must be given no thread_id)"
)
_NO_MEANWHILE = Escalate().meanwhile
_MAX_TEXT_IDS = 2000

# A judge may call the very model that the handler is attached to.
_SCORING = ContextVar[object]("rubricgate.scoring", default=None)


class _TrackedRun(NamedTuple):
    record: RunRecord
    gates: AgentGates
    is_root: bool

    @property
    def gated(self) -> GatedRun:
        return self.gates.run_of(self.gates.hooks[0])


class _TrackedRuns:
    """The unfinished runs. LangChain announces no end for a run that is abandoned.

    A run holds its UUID for as long as it can go on, so its entry lasts exactly that long.
    """

    def __init__(self) -> None:
        self._by_uuid = WeakKeyDictionary[Any, _TrackedRun]()
        self._by_text = OrderedDict[Any, _TrackedRun]()  # Callers do pass run_id="...".

    def add(self, id: Any, run: _TrackedRun) -> None:
        self._table(id)[id] = run
        if len(self._by_text) > _MAX_TEXT_IDS:
            self._by_text.popitem(last=False)

    def get(self, id: Any) -> _TrackedRun | None:
        return self._table(id).get(id)

    def pop(self, id: Any) -> _TrackedRun | None:
        return self._table(id).pop(id, None)

    def _table(
        self, id: Any
    ) -> WeakKeyDictionary[Any, _TrackedRun] | OrderedDict[Any, _TrackedRun]:
        return self._by_uuid if isinstance(id, UUID) else self._by_text


class _FinishedRun(AnswerStep):
    """An output that has been made already, and cannot be changed."""

    can_retry = False

    def __init__(self, run: _TrackedRun, output: Any) -> None:
        super().__init__(run.gates, run.gates.hooks[0], run.record)
        self._output = output

    async def request(self, correction: Correction | None) -> Any:
        return self._output

    async def read(self, reply: Any) -> Any:
        self.require_readable(reply)
        if isinstance(reply, AIMessage) and reply.tool_calls and self.record.is_call_forced:
            return arguments_of(reply.tool_calls)
        if includes_raw(reply) and not self.run.gate.extract:
            return reply["raw"].text if reply["parsed"] is None else reply["parsed"]
        return reply

    def conform(self, substitute: Any) -> Any:
        raise RubricError("a callback cannot change an answer")


class GateCallback(RunTracker):
    """Scores each root run once, and raises `Rejected` or `Escalated` unless it is accepted.

    Its `on_` methods are LangChain's hooks, and are not for calling directly.

    Args:
        gate: A `Gate`, or a `GateSelector` that chooses one for each root run.
        context: More context for checks: a mapping, or a function of the context gathered.

    Raises:
        RubricError: Outside shadow mode, the policy would change the answer. A stream raises it
            too, before its first token, and so does a graph with a checkpointer.
    """

    def __init__(self, gate: Gate | GateSelector, *, context: ExtraContext = None) -> None:
        self._hook = GateHook(gate, stage="output", context=context)
        if isinstance(gate, Gate):
            _refuse_changed_answers(gate)
        self.gate = gate
        self.raise_error = not (isinstance(gate, Gate) and gate.shadow)
        self._runs = _TrackedRuns()

    def on_chain_start(self, serialized: Any, inputs: Any, **run: Any) -> None:
        """Note a chain's input."""
        super().on_chain_start(serialized, inputs, **run)
        # Only the start of a model shows a checkpointer, and a graph of one's own may have none.
        metadata = run.get("metadata") or {}
        is_agent = metadata.get("ls_integration") == "langchain_create_agent"
        if is_graph_step(run) and "thread_id" in metadata and not is_agent:
            self._refuse(self._known(run), _SAVES)

    def on_retriever_start(self, serialized: Any, query: str, **run: Any) -> None:
        """Note a retriever's query."""
        self._started(query, run)

    def on_llm_new_token(self, token: Any, **run: Any) -> None:
        """Refuse a stream, unless the gate only watches."""
        self._refuse(self._known(run), _STREAMS)

    def on_stream_event(self, event: Any, **run: Any) -> None:
        """Refuse a stream of events, unless the gate only watches."""
        self._refuse(self._known(run), _STREAMS)

    @sync_or_async_hook
    async def on_llm_end(self, result: LLMResult, run: Mapping[str, Any], sync: bool) -> None:
        """Score a model's reply, if the model is the root run."""
        RunTracker.on_llm_end(self, result, **run)
        replies = [getattr(one, "message", one.text) for one in result.generations[0]]
        if len(replies) > 1:  # The caller can read every choice, so every choice is scored.
            replies = ["\n\n".join(one.text for one in result.generations[0])]
        await self._finished(replies[0] if replies else "", run, sync)

    @sync_or_async_hook
    async def on_chain_end(self, output: Any, run: Mapping[str, Any], sync: bool) -> None:
        """Score a chain's output, if the chain is the root run."""
        await self._finished(output, run, sync)

    def on_chain_error(self, error: BaseException, **run: Any) -> None:
        """Forget a run that failed."""
        self._ended(run)

    on_llm_error = on_tool_error = on_retriever_error = on_chain_error

    def _started(self, input: Any, run: Mapping[str, Any]) -> RunRecord:
        parent = self._runs.get(run.get("parent_run_id")) or self._runs.get(enclosing_run_id())
        started = self._root(input, run) if parent is None else parent._replace(is_root=False)
        if parent is None and (is_streamed() or is_inside_a_stream()):
            self._refuse(started, _STREAMS)
        if started.record.is_saved(run):
            self._refuse(started, _SAVES)
        self._runs.add(run["run_id"], started)
        return started.record

    def _root(self, input: Any, run: Mapping[str, Any]) -> _TrackedRun:
        record = RunRecord(input)
        root = _TrackedRun(record, start_gates(self._hook, record, run.get("metadata") or {}), True)
        _refuse_changed_answers(root.gated.gate)
        return root

    def _known(self, run: Mapping[str, Any]) -> _TrackedRun:
        """A run whose start was not heard counts as a root, unless its parent's was."""
        if known := self._runs.get(run["run_id"]):
            return known
        parent = self._runs.get(run.get("parent_run_id"))
        return self._root(None, run) if parent is None else parent._replace(is_root=False)

    def _record_of(self, run: Mapping[str, Any]) -> RunRecord:
        known = self._runs.get(run["run_id"])
        return RunRecord() if known is None else known.record

    def _ended(self, run: Mapping[str, Any]) -> RunRecord:
        known = self._runs.pop(run["run_id"])
        return RunRecord() if known is None else known.record

    async def _finished(self, output: Any, run: Mapping[str, Any], sync: bool) -> None:
        known = self._known(run)
        self._ended(run)
        if not known.is_root or _SCORING.get() is self:
            return
        is_forced = isinstance(output, AIMessage) and known.record.is_call_forced
        if not is_forced and _has_no_answer(output):
            return
        if "inputs" in run:  # A streamed chain learns its input last.
            known.record.input = run["inputs"]
        known.gates.sync = sync
        token = _SCORING.set(self)
        try:
            verdict = await _FinishedRun(known, output).decide()
        finally:
            _SCORING.reset(token)
        review = verdict.ticket and verdict.ticket.review
        if verdict.decision and review and review.action == "edit":
            reason = f"a callback cannot apply an edit; {_REMEDY}"
            raise Rejected(replace(verdict.decision, reason=reason))
        deliverable(verdict)

    def _refuse(self, run: _TrackedRun, reason: str) -> None:
        if run.gated.is_enforcing and _SCORING.get() is not self:
            raise RubricError(f"{reason}; {_REMEDY}. To only watch, give the Gate shadow=True")


def _has_no_answer(output: Any) -> bool:
    """Whether it only calls tools, or is the state of an agent that paused before answering."""
    if is_agent_state(output) and output.get("structured_response") is None:
        last = output["messages"][-1]
        return not isinstance(last, AIMessage | ToolMessage) or _has_no_answer(last)
    try:
        return isinstance(output, AIMessage) and answer_in(output) is TOOL_TURN
    except Unscorable:
        return False


def _refuse_changed_answers(gate: Gate) -> None:
    for action in () if gate.shadow else actions_of(gate):
        has_meanwhile = isinstance(action, Escalate) and action.meanwhile is not _NO_MEANWHILE
        if has_meanwhile or isinstance(action, Retry | Fallback):
            name = "Escalate(meanwhile=)" if has_meanwhile else type(action).__name__
            raise RubricError(
                f"a callback cannot change an answer, as {name} in gate {gate.name!r} would; "
                f"{_REMEDY}. To only watch, give the Gate shadow=True"
            )
