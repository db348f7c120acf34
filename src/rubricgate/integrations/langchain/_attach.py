"""`GateMiddleware`: its hooks into `create_agent`, its keys in the state, and the input stage."""

import hashlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial, update_wrapper
from itertools import count, takewhile
from typing import Annotated, Any, NotRequired
from weakref import WeakKeyDictionary, finalize

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    hook_config,
)
from langchain.agents.middleware.types import PrivateStateAttr, ToolCallRequest
from langchain.agents.structured_output import AutoStrategy, ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, RemoveMessage
from langchain_core.tools import BaseTool
from langgraph.channels import UntrackedValue
from langgraph.types import Command

from rubricgate import Escalate, Gate, GateSelector, RubricError
from rubricgate.integrations.kit import (
    WITHHELD,
    ExtraContext,
    GateHook,
    Stage,
    Verdict,
    read_messages,
    run_sync,
)

from ._answer_step import actions_of
from ._messages import (
    AgentRun,
    Handler,
    StateUpdate,
    as_schema,
    is_gate_notice,
    scoring,
    turn_start,
    with_every_call_answered,
    with_results,
)
from ._output import DirectToolCall, ModelCall, gate_rewritten_answer, refuse_later_rewrites
from ._private_api import UnsafeSetup, invocation_of, is_pause, not_retried
from ._tools import (
    gate_call,
    gate_result,
    pausable,
    recover_results,
    refusing_hosted_tools,
    require_checkpointer,
    withdraw_abandoned_calls,
)

_EDITED_BY = "rubricgate_edited_by"

# A middleware's name is also a node's, which must be the same in every process.
_selector_numbers = WeakKeyDictionary[GateSelector, int]()


class EndOfGraph(UntrackedValue[None]):
    """A state channel with no value. Only a channel is told that the graph's last node has run."""

    def __init__(self, typ: Any, guard: bool = True) -> None:
        super().__init__(typ, guard)
        self.checks: dict[GateHook, Callable[[], None]] = {}

    def finish(self) -> bool:
        while self.checks:
            self.checks.popitem()[1]()
        return False


class GateState(AgentState[Any]):
    """What the gates keep in a thread. A caller can neither pass these keys in nor get them back.

    Attributes:
        rubricgate_inputs: A digest of each message that the input gates have passed.
        rubricgate_summarized: The id of the history's `summary`, and the `messages` it replaced.
        rubricgate_results: By a reply's id, the results of its calls that had run when a new
            prompt ended a pause. LangGraph drops them from the history.
        rubricgate_end: Never set; see `EndOfGraph`.
    """

    rubricgate_inputs: NotRequired[Annotated[list[str], PrivateStateAttr]]
    rubricgate_summarized: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]
    rubricgate_results: NotRequired[Annotated[dict[str, list[Any]], PrivateStateAttr]]
    rubricgate_end: NotRequired[Annotated[None, EndOfGraph, PrivateStateAttr]]


class RunEnded(Exception):
    """The graph paused, or stopped in a step that the gate does not see."""


class GateMiddleware(AgentMiddleware[Any, Any]):
    """Gates one stage of an agent: its answer, the user's input, a tool's call or its result.

    Give an agent one for each gate, and list them before other middleware, so that they see
    answers and results last. A retry of an answer repeats the model call alone, never the tools.

    Args:
        gate: A `Gate`, or a `GateSelector` that chooses one for each run.
        stage: `output`, `input`, `tool_call` or `tool_result`. By default the gate's own, or else
            `output`.
        tools: At the two tool stages, the names of the tools to gate. By default the gate's own,
            or else all.
        interrupt: An escalation pauses the graph, which needs a checkpointer, and at `tool_call`
            a store. Once the store has a review, `agent.invoke(None, thread)` resumes the graph.
            So does `Command(resume=review)`.
        context: More context for checks: a mapping, or a function of the context gathered.

    Raises:
        RubricError: The options do not fit each other, or the gate's policy.
    """

    state_schema = GateState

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
        self.gate = gate
        if isinstance(gate, Gate):
            self._require_store(gate)
        elif gate not in _selector_numbers:
            taken = set(_selector_numbers.values())
            _selector_numbers[gate] = next(number for number in count() if number not in taken)

    def __new__(cls, gate: Any = None, *args: Any, **options: Any) -> "GateMiddleware":
        """An agent gains a node for each hook of the class, so pick one with no needless hook."""
        stage = options.get("stage") or getattr(gate, "stage", None)
        if cls is not GateMiddleware or gate is None or stage == "input":  # A copy has no gate yet.
            return super().__new__(cls)
        if isinstance(gate, Gate) and gate.shadow:
            return super().__new__(_WithoutNodes)
        return super().__new__(cls if stage == "tool_call" else _WithoutStartNode)

    # Shows the real signature. `__new__` takes any arguments, since a subclass may have others.
    update_wrapper(__new__, __init__, assigned=())

    @property
    def name(self) -> str:
        """A name that is unique to the gate, since an agent refuses two of one name."""
        gate, stage = self.gate, self._hook.stage
        if isinstance(gate, Gate):
            label = f"{gate.name}@{gate.rubric.fingerprint[:8]}"
        else:
            label = "selector" if stage == "input" else f"selector@{_selector_numbers[gate]}"
        if stage != "output":
            label = ",".join([label, stage, *(self._hook.tools or ())])
        # A node's name may hold neither character.
        return f"GateMiddleware[{label}]".replace(":", "_").replace("|", "_")

    @hook_config(can_jump_to=["end"])
    def before_agent(self, state: Any, runtime: Any) -> StateUpdate:
        """LangChain's hook at the start of a run, where the input is scored."""
        return run_sync(self._start(state, runtime, sync=True))

    @hook_config(can_jump_to=["end"])
    async def abefore_agent(self, state: Any, runtime: Any) -> StateUpdate:
        """`before_agent` for an async run."""
        return await self._start(state, runtime, sync=False)

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: Any, runtime: Any) -> StateUpdate:
        """LangChain's hook at the end of a run, where other middleware's answer is scored."""
        return run_sync(self._end(state, runtime, sync=True))

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: Any, runtime: Any) -> StateUpdate:
        """`after_agent` for an async run."""
        return await self._end(state, runtime, sync=False)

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

    async def _join(self, state: Any, runtime: Any, *, sync: bool) -> AgentRun:
        run = await _find_run(state, runtime, sync=sync)
        run.gates.add(self._hook)
        return run

    async def _start(self, state: Any, runtime: Any, *, sync: bool) -> StateUpdate:
        if self._hook.stage != "input":
            # The run reads the history now, before middleware can summarize it.
            await _find_run(state, runtime, sync=sync)
            return None
        run = await self._join(state, runtime, sync=sync)
        run.ending = None  # A subgraph that keeps its own history can be called again.
        return await _InputGate(run, self._hook, self.name).start(state)

    async def _end(self, state: Any, runtime: Any, *, sync: bool) -> StateUpdate:
        run = await self._join(state, runtime, sync=sync)
        # A node that raises changes no state, so an earlier one has removed what was refused.
        if run.ending is not None and run.ending[0] is self._hook:
            run.ending[1].unwrap()
        if run.ending is not None or not run.gates.run_of(self._hook).is_enforcing:
            return None
        # A `return_direct` tool would end the run with the gate's refusal as the answer.
        results = takewhile(lambda message: message.type == "tool", reversed(run.messages))
        notice = next(filter(is_gate_notice, results), None)
        is_answered = state.get("structured_response") is not None
        if notice is not None and notice.id != run.retried_notice and not is_answered:
            run.retried_notice = notice.id
            return {"jump_to": "model"}
        if self._hook.stage != "output":
            return None
        refuse_later_rewrites(run, self._hook, state)
        return await gate_rewritten_answer(run, self._hook, state)

    async def _step(
        self, work: Callable[..., Awaitable[Any]], request: Any, handler: Handler, *, sync: bool
    ) -> Any:
        run = await self._join(request.state, request.runtime, sync=sync)
        gated = run.gates.run_of(self._hook)
        try:
            with gated.collecting_context():
                return await work(run, request, handler)
        except BaseException as error:
            if not is_pause(error):  # During a pause, parallel calls are still under way.
                await gated.close(error)
            raise

    async def _model_call(self, run: AgentRun, request: ModelRequest[Any], handler: Handler) -> Any:
        wanted = request.response_format
        is_strategy = isinstance(wanted, AutoStrategy | ProviderStrategy | ToolStrategy)
        run.response_format = wanted.schema if wanted and is_strategy else wanted
        system: list[BaseMessage] = [request.system_message] if request.system_message else []
        if system != run.system_prompt:  # An equal copy would make the kit read all again.
            run.system_prompt = system
        update = dict(run.unsaved) if self._hook is run.gates.hooks[0] else {}
        with not_retried():
            if run.ending is not None:
                run.ending[1].unwrap()
            if self._hook.stage == "output":
                reply = await ModelCall(run, self._hook, request, handler).gated()
            elif self._hook.stage == "input":
                stage = _InputGate(run, self._hook, self.name)
                reply = await stage.model_call(request, handler, update)
            else:
                reply = await self._model_call_under_tool_gate(run, request, handler)
        if _is_answer(reply):
            await run.gates.run_of(self._hook).close()
        return ExtendedModelResponse(reply, Command(update=update)) if update else reply

    async def _model_call_under_tool_gate(
        self, run: AgentRun, request: ModelRequest[Any], handler: Handler
    ) -> Any:
        hook, gated = self._hook, run.gates.run_of(self._hook)
        is_first_request = hook not in run.offered_tools
        offered = run.offered_tools.setdefault(hook, set())
        offered.update(tool.name for tool in request.tools if isinstance(tool, BaseTool))
        if not gated.is_enforcing:
            return await run.call(handler, request)
        if self._hook.asks_for_review:
            require_checkpointer()
            self._require_store(gated.gate)
            if is_first_request:
                await withdraw_abandoned_calls(run)
        gated.require_progress()
        messages: list[Any] = with_every_call_answered(
            with_results(request.messages, run.recovered)
        )
        with refusing_hosted_tools(hook, request.tools):
            return await run.call(handler, request.override(messages=messages))

    async def _tool_call(self, run: AgentRun, request: ToolCallRequest, handler: Handler) -> Any:
        hook = self._hook
        if hook.stage == "output" and request.tool is not None and request.tool.return_direct:
            with not_retried():
                return await DirectToolCall(run, hook, request, handler).gated()
        self._require_tools(run, request)
        if hook.stage == "tool_call":
            return await gate_call(run, hook, request, handler)
        if hook.covers(request.tool_call["name"]):
            return await gate_result(run, hook, request, handler)
        return await run.call(handler, request)

    def _require_tools(self, run: AgentRun, request: ToolCallRequest) -> None:
        """Only a tool call shows all the tools, since middleware can offer a model fewer."""
        if (offered := run.offered_tools.get(self._hook)) is None:
            return  # It is a resumed run, which was checked before it paused.
        known = {*offered, *(tool.name for tool in request.runtime.tools)}
        with not_retried():
            run.gates.require_tools(self._hook, known)

    def _require_store(self, gate: Gate) -> None:
        hook = self._hook
        pauses_calls = hook.asks_for_review and hook.stage == "tool_call" and not gate.shadow
        if pauses_calls and gate.store is None and any(map(_escalates, actions_of(gate))):
            raise UnsafeSetup(
                f"gate {gate.name!r} has no store, so an approved tool would run again each time "
                "the graph is resumed; give the Gate store=Store(...)"
            )


class _WithoutStartNode(GateMiddleware):
    before_agent, abefore_agent = AgentMiddleware.before_agent, AgentMiddleware.abefore_agent


class _WithoutNodes(_WithoutStartNode):
    after_agent, aafter_agent = AgentMiddleware.after_agent, AgentMiddleware.aafter_agent


def _is_answer(reply: ModelResponse[Any]) -> bool:
    calls = any(isinstance(message, AIMessage) and message.tool_calls for message in reply.result)
    return reply.structured_response is not None or not calls


def _escalates(action: Any) -> bool:
    return isinstance(action, Escalate) or (hasattr(action, "then") and _escalates(action.then))


_runs = WeakKeyDictionary[object, dict[str, AgentRun]]()
# A finalizer can run while any lock is held, so it only queues the runs for closing.
_ended_runs = deque[dict[str, AgentRun]]()


async def _find_run(state: Mapping[str, Any], runtime: Any, *, sync: bool) -> AgentRun:
    """The run that a step belongs to. It lasts as long as its call of the graph."""
    with suppress(IndexError):
        while True:
            for ended in _ended_runs.popleft().values():
                await ended.gates.close(RunEnded())
    call, namespace = invocation_of(runtime)
    fresh: dict[str, AgentRun] = {}
    if (runs := _runs.setdefault(call, fresh)) is fresh:
        finalize(call, _ended_runs.append, runs)
    if (run := runs.get(namespace)) is None:
        thread = getattr(getattr(runtime, "execution_info", None), "thread_id", None)
        new = AgentRun(None if thread is None else str(thread), namespace)
        run = runs.setdefault(namespace, new)
    run.gates.sync = sync
    await run.update_history(state, runtime)
    await recover_results(run, state.get("rubricgate_results") or {})
    return run


class _InputGate:
    """One input gate's work in a run. `name` is that of its middleware."""

    def __init__(self, run: AgentRun, hook: GateHook, name: str) -> None:
        self._run, self._hook, self._name = run, hook, name

    async def start(self, state: Mapping[str, Any]) -> StateUpdate:
        """Score the input before the agent's first step, and return the state update."""
        run = self._run
        verdict, replaced = await self._decide(set(state.get("rubricgate_inputs") or ()))
        if verdict.action == "proceed":
            return {"messages": list(replaced.values())} if replaced else None
        update: dict[str, Any] = {"jump_to": "end"}
        if state.get("structured_response") is not None:  # It is the last turn's.
            update["structured_response"] = None
        latest = reversed(run.messages[: turn_start(run.messages)])
        removed = [m.id for m in takewhile(lambda m: m.type != "ai", latest) if m.id in replaced]
        if verdict.action == "substitute":
            if not isinstance(verdict.value, str):
                update["structured_response"] = verdict.value
            removed = removed[1:]  # Some providers refuse an answer that follows no question.
            replaced[None] = run.answer_message(verdict.value)
        else:
            run.ending = (self._hook, verdict)
        replaced |= {id: RemoveMessage(id=str(id)) for id in removed}
        return update | {"messages": list(replaced.values())}

    async def model_call(
        self, request: ModelRequest[Any], handler: Handler, update: dict[str, Any]
    ) -> Any:
        """Make a model call, and add any change of the state to `update`."""
        run, enforcing = self._run, self._run.gates.enforcing("input")
        last = run.messages[-1] if run.messages else None
        if last is None or last.type != "human" or self._hook not in enforcing:
            return await run.call(handler, request)
        state: Mapping[str, Any] = request.state
        inputs = (_input_digest(message) for message in run.messages if message.type == "human")
        passed = dict.fromkeys([*(state.get("rubricgate_inputs") or ()), *inputs])
        if last.response_metadata.get(_EDITED_BY, self._name) != self._name:  # By another gate.
            verdict, replaced = await self._decide(passed.keys() - {_input_digest(last)})
            verdict.unwrap()
            if replaced:
                update["messages"] = list(replaced.values())
            if verdict.action == "substitute":
                typed = None if isinstance(verdict.value, str) else verdict.value
                return ModelResponse([run.answer_message(verdict.value)], typed)
            sent: list[Any] = [replaced.get(message.id, message) for message in request.messages]
            request = request.override(messages=sent)
        # Without this record, each process would score the whole history again. One gate writes it
        # for all, since LangGraph refuses a key that is written twice in a step.
        if run.thread is not None and self._hook is enforcing[0]:
            update["rubricgate_inputs"] = list(passed)
        return await run.call(handler, request)

    async def _decide(self, passed: set[str]) -> tuple[Verdict, dict[str | None, BaseMessage]]:
        """The verdict, and the replacements for the state's messages by id."""
        run, history = self._run, list(self._run.gates.history())
        last = run.messages[start - 1] if (start := turn_start(run.messages)) else None
        with scoring():
            verdict = await run.gates.input(
                conform=partial(as_schema, schema=None),
                key=None if last is None else run.key([last.id], last.text),
                is_cleared=lambda m: bool(passed) and _input_digest(history[m.position]) in passed,
                hooks=[self._hook],
                around=pausable,
            )
        ids = {message.id for message in run.messages}
        changes = ((history[message.position], text) for message, text in run.gates.replacements())
        edited = (_with_text(m, text, self._name) for m, text in changes if m.id in ids)
        return verdict, {message.id: message for message in edited}


def _input_digest(message: BaseMessage) -> str:
    """It covers the content, since a caller can send other text under a known id."""
    data = f"{message.id} {message.content}".encode(errors="backslashreplace")
    return hashlib.blake2b(data, digest_size=12).hexdigest()


def _with_text(message: BaseMessage, text: str, editor: str) -> BaseMessage:
    """A user's message with other text. After a mask or an edit, its images and audio stay."""
    if text == WITHHELD:
        return HumanMessage(text, id=message.id)
    blocks = message.content if isinstance(message.content, list) else []
    media = [each for each in blocks if not read_messages([("user", [each])])[0].full_text]
    content: Any = [{"type": "text", "text": text}, *media] if media else text
    stamp = {_EDITED_BY: editor}
    return HumanMessage(content, id=message.id, name=message.name, response_metadata=stamp)
