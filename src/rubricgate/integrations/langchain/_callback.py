"""A gate as a callback handler, which can watch a run and abort it, but not change it."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple
from uuid import UUID
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import ensure_config

from ..._gating.actions import UNSET, Escalate, Fallback, Retry
from ..._gating.decision import Rejected
from ..._gating.episode import Episode
from ..._gating.gate import Gate
from ..._gating.scope import SCOPE
from ..._gating.shapes import TOOL_TURN, answer_in
from ..._scoring.errors import RubricError
from ..._scoring.modes import Mode
from .._context import ExtraContext, build_context
from ._dispatch import in_either_mode, is_streamed
from ._evidence import Evidence, Recorder
from ._hiding import backstage, is_overheard
from ._messages import includes_raw, is_agent_state
from ._recent import Recent
from ._step import is_enforcing, require_gate

_REMEDY = "use GatedRunnable(runnable, gate), or GateMiddleware(gate) in create_agent"

# A judge may call the very model that the handler is attached to.
_SCORING = ContextVar[object]("rubricgate.scoring", default=None)


class _Run(NamedTuple):
    evidence: Evidence
    is_root: bool


class _Runs:
    """The unfinished runs. LangChain announces no end for a run that is abandoned.

    A run holds its UUID for as long as it can go on, so its entry lasts exactly that long.
    """

    def __init__(self) -> None:
        self._by_uuid = WeakKeyDictionary[Any, _Run]()
        self._by_text = Recent[_Run](2000)  # Callers do pass run_id="...".

    def add(self, id: Any, run: _Run) -> None:
        self._table(id)[id] = run

    def get(self, id: Any) -> _Run | None:
        return self._table(id).get(id)

    def pop(self, id: Any) -> _Run | None:
        return self._table(id).pop(id, None)

    def _table(self, id: Any) -> WeakKeyDictionary[Any, _Run] | Recent[_Run]:
        return self._by_uuid if isinstance(id, UUID) else self._by_text


class GateCallback(Recorder):
    """Scores each root run once, and raises `Rejected` or `Escalated` unless it is accepted.

    Outside shadow mode it refuses policies that change the answer, and streams.

    Args:
        context: More context for checks: a mapping, or a function of the context gathered.
    """

    def __init__(self, gate: Gate, *, context: ExtraContext = None) -> None:
        require_gate(gate)._require_reviewer()
        if not gate.shadow:
            _refuse_changed_answers(gate)
        self.gate = gate
        self.raise_error = not gate.shadow
        self._context = context
        self._runs = _Runs()

    def on_chain_start(self, serialized: Any, inputs: Any, **run: Any) -> None:
        self._started(inputs, run)

    def on_retriever_start(self, serialized: Any, query: str, **run: Any) -> None:
        self._started(query, run)

    def on_llm_new_token(self, token: Any, **run: Any) -> None:
        self._refuse_stream()

    def on_stream_event(self, event: Any, **run: Any) -> None:
        self._refuse_stream()

    @in_either_mode
    async def on_llm_end(self, mode: Mode, result: LLMResult, run: Mapping[str, Any]) -> None:
        replies = [getattr(one, "message", one.text) for one in result.generations[0]]
        if len(replies) > 1:  # The caller can read every choice, so every choice is scored.
            replies = ["\n\n".join(one.text for one in result.generations[0])]
        await self._finished(replies[0] if replies else "", run, mode)

    @in_either_mode
    async def on_chain_end(self, mode: Mode, output: Any, run: Mapping[str, Any]) -> None:
        await self._finished(output, run, mode)

    def on_chain_error(self, error: BaseException, **run: Any) -> None:
        self._ended(run)

    on_llm_error = on_tool_error = on_retriever_error = on_chain_error

    def _started(self, input: Any, run: Mapping[str, Any]) -> Evidence:
        parent = self._runs.get(run.get("parent_run_id")) or self._runs.get(_enclosing_run())
        if parent is None and (is_streamed() or is_overheard()):
            self._refuse_stream()
        evidence = Evidence(input) if parent is None else parent.evidence
        self._runs.add(run["run_id"], _Run(evidence, is_root=parent is None))
        return evidence

    def _ended(self, run: Mapping[str, Any]) -> Evidence:
        known = self._runs.pop(run["run_id"])
        return Evidence() if known is None else known.evidence

    async def _finished(self, output: Any, run: Mapping[str, Any], mode: Mode) -> None:
        known = self._runs.pop(run["run_id"])
        is_root = known.is_root if known else self._runs.get(run.get("parent_run_id")) is None
        if not is_root or SCOPE.get().off or _SCORING.get() is self or _has_no_answer(output):
            return
        if known and "inputs" in run:  # A streamed chain learns its input last.
            known.evidence.input = run["inputs"]
        if includes_raw(output) and not self.gate.extract:
            output = output["raw"].text if output["parsed"] is None else output["parsed"]
        context = build_context(known.evidence.context() if known else {}, self._context)
        token = _SCORING.set(self)
        try:
            with backstage():
                episode = Episode(self.gate, context, conform=_refuse_edit)
                decision = await episode._submit(output, mode, last=True)
        finally:
            _SCORING.reset(token)
        if decision.ticket and decision.ticket.review and decision.ticket.review.action == "edit":
            raise Rejected(replace(decision, reason=f"a callback cannot apply an edit; {_REMEDY}"))
        decision.unwrap()

    def _refuse_stream(self) -> None:
        if is_enforcing(self.gate) and _SCORING.get() is not self:
            raise RubricError(
                f"GateCallback cannot hold a stream back until it is scored; {_REMEDY}. "
                "To only watch, give the Gate shadow=True"
            )


def _enclosing_run() -> Any:
    """`with_fallbacks` announces its parts with no parent, but runs them in its own context."""
    return getattr(ensure_config().get("callbacks"), "parent_run_id", None)


def _has_no_answer(output: Any) -> bool:
    """Whether it only calls tools, or is the state of an agent that paused before answering."""
    if is_agent_state(output) and output.get("structured_response") is None:
        last = output["messages"][-1]
        return not isinstance(last, AIMessage | ToolMessage) or _has_no_answer(last)
    return isinstance(output, AIMessage) and answer_in(output) is TOOL_TURN


def _refuse_edit(edit: Any) -> Any:
    raise RubricError("a callback cannot change an answer")


def _refuse_changed_answers(gate: Gate) -> None:
    for action in gate._router.actions:
        has_stand_in = isinstance(action, Escalate) and action.meanwhile is not UNSET
        if has_stand_in or isinstance(action, Retry | Fallback):
            name = "Escalate(meanwhile=)" if has_stand_in else type(action).__name__
            raise RubricError(
                f"a callback cannot change an answer, as {name} in gate {gate.name!r} would; "
                f"{_REMEDY}. To only watch, give the Gate shadow=True"
            )
