"""A gate around any runnable."""

import copy
import warnings
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, get_args
from uuid import uuid4

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage, BaseMessage
from langchain_core.prompt_values import ChatPromptValueConcrete, PromptValue
from langchain_core.runnables import (
    Runnable,
    RunnableBinding,
    RunnableConfig,
    RunnableLambda,
    RunnableSequence,
    RunnableWithFallbacks,
    ensure_config,
)
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.utils import ConfigurableFieldSpec
from langchain_core.tools import BaseTool, StructuredTool
from pydantic import ValidationError

from rubricgate import Gate, GateSelector, NotAccepted, RubricError
from rubricgate.integrations.kit import (
    TOOL_TURN,
    AgentGates,
    Correction,
    ExtraContext,
    GateHook,
    Malformed,
    Verdict,
    answer_in,
    as_text,
    run_sync,
    to_plain,
)

from ._answer_step import WRONG_FORMAT, AnswerStep, arguments_of, deliverable
from ._callback import GateCallback
from ._messages import (
    RunRecord,
    RunTracker,
    as_schema,
    for_retry,
    includes_raw,
    is_agent_state,
    is_forced,
    messages_in,
    start_gates,
    turn_start,
    with_metadata,
    without_drafts,
    without_reasoning,
    without_text,
)
from ._private_api import OnStart, is_parse_failure, using_config, with_handler

Input = TypeVar("Input")
Output = TypeVar("Output")
AnyRunnable = Runnable[Any, Any]
Extend = Callable[[list[BaseMessage]], list[BaseMessage]]

# A retry that calls tools goes on in the next `invoke`, which would otherwise renew its budget.
_AWAITING_TOOL_RESULTS = OrderedDict[tuple[object, str], AgentGates]()
_MAX_AWAITING = 2000
_RUN_KEY = "rubricgate_runs"

_UNPARSED = "The reply could not be parsed. Answer again."
_SAVES_DRAFTS = (
    "this runnable would save each draft before the gate has scored it. Gate the model inside it, "
    "use GateMiddleware(gate) in create_agent, or give a subgraph checkpointer=False"
)


class _Format(NamedTuple):
    """What `with_structured_output` and `bind_tools` have asked of the model."""

    schema: Any
    tools: dict[str, Any]
    is_call_forced: bool


# Not a RunnableBinding: its stream, batch and bind_tools go straight to the bound runnable.
class GatedRunnable(Runnable[Input, Output]):
    """Gates a model, a chain or an agent. A retry runs all of it again.

    It is called as any runnable is. A stream is held, and yields the answer as one chunk. A call
    that ends with no answer raises `Rejected` or `Escalated`.

    Args:
        runnable: What to gate.
        gate: A `Gate`, or a `GateSelector` that chooses one for each call.
        context: More context for checks: a mapping, or a function of the context gathered.

    Raises:
        RubricError: The runnable would save drafts, or nobody would get the gate's tickets.
    """

    def __init__(
        self,
        runnable: Runnable[Input, Output],
        gate: Gate | GateSelector,
        *,
        context: ExtraContext = None,
    ) -> None:
        if not isinstance(runnable, Runnable):
            raise RubricError(
                f"GatedRunnable(runnable, gate) takes a Runnable first, not "
                f"{type(runnable).__name__}; a plain function takes @gate"
            )
        self._hook = GateHook(gate, stage="output", context=context)
        self.runnable, self.gate = runnable, gate
        self._context = context
        self._format = _Format(None, {}, False)
        self._refuse_saved_drafts(runnable)

    def invoke(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> Output:
        """Return the gated output. The arguments go to the runnable's `invoke`."""

        def call(input: Input) -> Any:
            return run_sync(self._answer(self._start(input, config, sync=True), input, kwargs))

        return self._call_with_config(call, input, config)

    async def ainvoke(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Output:
        """Return the gated output. The arguments go to the runnable's `ainvoke`."""

        async def call(input: Input) -> Any:
            return await self._answer(self._start(input, config, sync=False), input, kwargs)

        return await self._acall_with_config(call, input, config)

    def stream(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Output]:
        """Yield what `invoke` would return, as one chunk. In shadow mode the stream stays live."""
        gates = self._start(input, config, sync=True)
        if not (run := gates.run_of(gates.hooks[0])).is_enforcing:
            return self.runnable.stream(input, self._watched(run.gate, config), **kwargs)

        def held(inputs: Iterator[Input]) -> Iterator[Output]:
            for input in inputs:
                yield _as_chunk(run_sync(self._answer(gates, input, kwargs)))

        return self._transform_stream_with_config(iter([input]), held, config)

    def astream(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Output]:
        """Yield what `ainvoke` would return, as one chunk. In shadow mode the stream stays live."""
        gates = self._start(input, config, sync=False)
        if not (run := gates.run_of(gates.hooks[0])).is_enforcing:
            return self.runnable.astream(input, self._watched(run.gate, config), **kwargs)

        async def inputs() -> AsyncIterator[Input]:
            yield input

        async def held(inputs: AsyncIterator[Input]) -> AsyncIterator[Output]:
            async for input in inputs:
                yield _as_chunk(await self._answer(gates, input, kwargs))

        return self._atransform_stream_with_config(inputs(), held, config)

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Input, Output]:
        """Give the model tools, under the same gate.

        Args:
            tools: As for the model's own `bind_tools`.
            **kwargs: Likewise.

        Returns:
            A gated runnable. Its tool calls pass unscored, except that a forced call of a schema
            with no code behind it is an answer.
        """
        model: Any = self.runnable
        by_name = {_name_of(tool): tool for tool in tools}
        requested = _Format(None, by_name, is_forced(kwargs.get("tool_choice")))
        return self._wrapping(model.bind_tools(tools, **kwargs), _format=requested)

    def with_structured_output(self, schema: Any = None, **kwargs: Any) -> Runnable[Input, Any]:
        """Have the model answer in a schema, under the same gate.

        Args:
            schema: As for the model's own `with_structured_output`. A fallback must fit it too.
            **kwargs: Likewise.

        Returns:
            A gated runnable, whose checks get the parsed value.
        """
        model: Any = self.runnable
        requested = self._format._replace(schema=schema)
        return self._wrapping(model.with_structured_output(schema, **kwargs), _format=requested)

    def bind(self, **kwargs: Any) -> Runnable[Input, Output]:
        """Bind `kwargs` to the runnable, under the same gate."""
        return self._wrapping(self.runnable.bind(**kwargs))

    def with_config(
        self, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Runnable[Input, Output]:
        """Bind a `config`, or its keys as `kwargs`, as for any runnable."""
        return _rebound(super().with_config(config, **kwargs))

    def with_types(self, **types: Any) -> Runnable[Input, Output]:
        """Bind input and output `types`, as for any runnable."""
        return _rebound(super().with_types(**types))

    def with_listeners(self, **listeners: Any) -> Runnable[Input, Output]:
        """Bind `listeners`, as for any runnable."""
        return _rebound(super().with_listeners(**listeners))

    def with_alisteners(self, **listeners: Any) -> Runnable[Input, Output]:
        """Bind async `listeners`, as for any runnable."""
        return _rebound(super().with_alisteners(**listeners))

    def with_retry(self, **kwargs: Any) -> Runnable[Input, Output]:
        """Retry the runnable's errors inside the gate, so that a rejection is never retried.

        Args:
            **kwargs: As for any runnable. If `retry_if_exception_type` names `Rejected` or
                `Escalated`, the retries go outside the gate.
        """
        if _includes_not_accepted(kwargs.get("retry_if_exception_type", ())):
            return super().with_retry(**kwargs)
        return self._wrapping(self.runnable.with_retry(**kwargs))

    def with_fallbacks(  # type: ignore[override]
        self, fallbacks: Sequence[Runnable[Input, Output]], **kwargs: Any
    ) -> Runnable[Input, Output]:
        """Fall back on the runnable's errors inside the gate, so that every answer is scored.

        Args:
            fallbacks: The runnables to try next.
            **kwargs: As for any runnable. If `exceptions_to_handle` names `Rejected` or
                `Escalated`, the fallbacks go outside the gate.
        """
        if _includes_not_accepted(kwargs.get("exceptions_to_handle", ())):
            return super().with_fallbacks(fallbacks, **kwargs)
        ungated = [
            each.runnable if isinstance(each, GatedRunnable) and each.gate is self.gate else each
            for each in fallbacks
        ]
        for each in ungated:
            self._refuse_saved_drafts(each)
        return self._wrapping(self.runnable.with_fallbacks(ungated, **kwargs))

    @property
    def InputType(self) -> type[Input]:
        """The runnable's input type."""
        return self.runnable.InputType

    @property
    def OutputType(self) -> type[Output]:
        """The runnable's output type."""
        return self.runnable.OutputType

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        """The runnable's input schema under `config`."""
        return self.runnable.get_input_schema(config)

    def get_output_schema(self, config: RunnableConfig | None = None) -> Any:
        """The runnable's output schema under `config`."""
        return self.runnable.get_output_schema(config)

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        """The runnable's configurable fields."""
        return self.runnable.config_specs

    def _wrapping(self, runnable: Runnable[Input, Any], **changes: Any) -> Runnable[Input, Any]:
        gated = copy.copy(self)
        vars(gated).update(runnable=runnable, **changes)
        return gated

    def _refuse_saved_drafts(self, runnable: AnyRunnable) -> None:
        if not (isinstance(self.gate, Gate) and self.gate.shadow) and _keeps_history(runnable):
            raise RubricError(_SAVES_DRAFTS)

    def _start(self, input: Input, config: RunnableConfig | None, *, sync: bool) -> AgentGates:
        messages, gates = messages_in(input), None
        turns = [m for m in messages[turn_start(messages) :] if isinstance(m, AIMessage)]
        for key in turns[-1].response_metadata.get(_RUN_KEY, ()) if turns else ():
            gates = gates or _AWAITING_TOOL_RESULTS.pop((self.gate, key), None)
        if gates is None:
            gates = start_gates(self._hook, RunRecord(input), ensure_config(config)["configurable"])
        gates.sync = sync
        return gates

    async def _answer(self, gates: AgentGates, input: Input, kwargs: dict[str, Any]) -> Any:
        step = _RunnableStep(gates, self.runnable, self._format, input, kwargs)
        try:
            verdict = await step.decide()
        except BaseException as error:
            await gates.close(error)
            raise
        if verdict.action == "tool_turn" and step.is_retry and isinstance(verdict.reply, AIMessage):
            _AWAITING_TOOL_RESULTS[self.gate, key := uuid4().hex] = gates
            if len(_AWAITING_TOOL_RESULTS) > _MAX_AWAITING:
                await _AWAITING_TOOL_RESULTS.popitem(last=False)[1].close(TimeoutError())
            keys = [*verdict.reply.response_metadata.get(_RUN_KEY, ()), key]
            return with_metadata(step.deliver(verdict), _RUN_KEY, keys)
        await gates.close()
        return step.deliver(verdict)

    def _watched(self, gate: Gate, config: RunnableConfig | None) -> RunnableConfig | None:
        """In shadow mode a stream stays live, and is scored when it ends."""
        if not gate.shadow:
            return config
        return with_handler(config, GateCallback(gate, context=self._context))


class _Binding(RunnableBinding[Any, Any]):
    """A `GatedRunnable` with a config. LangChain's own binding would put fallbacks outside."""

    def with_fallbacks(self, fallbacks: Sequence[AnyRunnable], **kwargs: Any) -> Any:
        return self.model_copy(update={"bound": self.bound.with_fallbacks(fallbacks, **kwargs)})


def _rebound(binding: Any) -> _Binding:
    return _Binding(**dict(binding))


class _RunnableStep(AnswerStep):
    """One call of a `GatedRunnable`, whose runnable may return a message, a state or any value."""

    def __init__(
        self, gates: AgentGates, runnable: AnyRunnable, requested: _Format, input: Any, kwargs: Any
    ) -> None:
        super().__init__(gates, gates.hooks[0], RunRecord(input))
        self._runnable, self._input, self._kwargs = runnable, input, kwargs
        self.schema, self._tools, self._is_call_forced = requested
        self._latest_reply: list[Any] = []
        self._answer_calls: list[Any] = []

    async def request(self, correction: Correction | None) -> Any:
        retry = correction and _with_feedback(
            self._runnable, self._input, lambda messages: for_retry(messages, correction)
        )
        reply = await self._invoke(*(retry or (self._runnable, self._input)))
        if correction and correction.feedback and not (retry or self.run.feedback_was_read):
            warnings.warn(
                f"{self._runnable.get_name()} was retried without its feedback, since no model was "
                "found in it. Gate the model itself, read current_attempt(), "
                "or choose Retry(feedback=False)",
                stacklevel=1,
            )
        if correction and is_agent_state(reply):
            reply = {**reply, "messages": without_drafts(reply["messages"])}
        self._latest_reply = [reply]
        return _map_replies(reply, without_reasoning) if self.follows_feedback else reply

    async def _invoke(self, runnable: AnyRunnable, input: Any) -> Any:
        self.record = record = RunRecord(self._input)
        record.attach(self.gates)
        config = with_handler(None, RunTracker(record))
        opts_out = any(getattr(step, "checkpointer", None) is False for step in _steps_of(runnable))
        if self.run.is_enforcing and not opts_out:
            config = with_handler(config, OnStart(self._refuse_saved_drafts))
        try:
            with using_config(config):
                if self.run.sync:
                    return runnable.invoke(input, config, **self._kwargs)
                return await runnable.ainvoke(input, config, **self._kwargs)
        except Exception as error:
            if self.run.is_enforcing and _is_malformed_reply(error, record):
                raise Malformed(f"{_UNPARSED} {error}") from None
            raise

    def _refuse_saved_drafts(self, run: Mapping[str, Any]) -> None:
        """Stop a history or a checkpointer that is deep in a chain, or inherited from a parent."""
        if self.record.is_saved(run):
            raise RubricError(_SAVES_DRAFTS)

    async def read(self, reply: Any) -> Any:
        self.require_readable(reply)
        if includes_raw(reply) and (error := reply["parsing_error"]):
            raise Malformed(f"{_UNPARSED} {error}")
        value = reply["parsed"] if includes_raw(reply) else reply
        if value is None and (includes_raw(reply) or self.schema is not None):
            raise Malformed(WRONG_FORMAT)
        if isinstance(reply, AIMessage) and (calls := self._answers_in(reply)):
            self._answer_calls = calls
            return self._parsed(calls)
        if _calls_tools(reply):
            return TOOL_TURN
        return reply if self.run.gate.extract else value

    def _answers_in(self, reply: AIMessage) -> list[Any]:
        """The calls that are answers: the model had to make one, and no code will run for them."""
        if not (self._is_call_forced or self.record.is_call_forced):
            return []
        return [call for call in reply.tool_calls if not _has_code(self._tools.get(call["name"]))]

    def _parsed(self, calls: list[Any]) -> Any:
        try:
            return arguments_of([{"args": self._validated(call, call["args"])} for call in calls])
        except ValueError as error:
            raise Malformed(f"{_UNPARSED} {error}") from None

    def _validated(self, call: Mapping[str, Any], answer: Any) -> Any:
        tool = self._tools.get(call["name"])
        schema = tool.args_schema if isinstance(tool, BaseTool) else tool
        return as_schema(answer, dict if isinstance(tool, Mapping | None) else schema)

    def deliver(self, verdict: Verdict) -> Any:
        """What the caller gets. Raises `NotAccepted` if there is nothing."""
        value = deliverable(verdict)
        if verdict.action != "substitute":
            is_kept = verdict.action == "tool_turn" and value and not is_agent_state(verdict.reply)
            if is_kept or not self.run.is_enforcing:
                return verdict.reply
            return _map_replies(verdict.reply, without_text)
        if self._answer_calls:
            call = {**self._answer_calls[0], "args": to_plain(value)}
            return AIMessage("", tool_calls=[call])
        example = self._example_reply()
        is_bare = includes_raw(example) and not includes_raw(value)
        return self._as_reply(value, example) if is_bare else value

    def conform(self, substitute: Any) -> Any:
        """The substitute in the shape of the runnable's own replies."""
        if self._answer_calls:
            return self._validated(self._answer_calls[0], substitute)
        example = self._example_reply()
        if includes_raw(substitute):
            substitute = substitute["parsed"]
        if substitute is None:
            return None
        if isinstance(example, BaseMessage):
            text = as_schema(substitute, str)
            return substitute if isinstance(substitute, BaseMessage) else AIMessage(text)
        answer = as_schema(substitute, self.schema or self._type_of(example))
        is_whole = self.run.gate.extract or is_agent_state(example)
        return self._as_reply(answer, example) if is_whole else answer

    def _as_reply(self, answer: Any, example: Any) -> Any:
        message = AIMessage(as_text(answer))
        if includes_raw(example):
            return {"raw": message, "parsed": answer, "parsing_error": None}
        if not is_agent_state(example):
            return answer
        # The rest of the state was made along with the rejected draft, and may repeat it.
        state = {"messages": [*example["messages"][: turn_start(example["messages"])], message]}
        return state if isinstance(answer, str) else state | {"structured_response": answer}

    def _type_of(self, example: Any) -> Any:
        value = example["parsed"] if includes_raw(example) else answer_in(example)
        if isinstance(value, str):
            return str
        return self.run.gate.rubric.output_type or (None if value is None else type(value))

    def _example_reply(self) -> Any:
        """The latest reply, or a blank one if every attempt raised."""
        if self._latest_reply:
            return self._latest_reply[0]
        if hasattr(self._runnable, "get_state") and (messages := messages_in(self._input)):
            return {"messages": messages}
        try:
            return AIMessage("") if self._runnable.OutputType in (AnyMessage, AIMessage) else None
        except TypeError:  # It declares no output type.
            return None


def _map_replies(reply: Any, change: Callable[[AIMessage], AIMessage]) -> Any:
    """A reply with `change` applied to each message that the model wrote for it."""
    if includes_raw(reply):
        return {**reply, "raw": _map_replies(reply["raw"], change)}
    if not is_agent_state(reply):
        return change(reply) if isinstance(reply, AIMessage) else reply
    messages, turn = reply["messages"], []
    start = turn_start(messages)
    for message in messages[start:]:
        turn.append(_map_replies(message, change))
        if turn[-1] is not message and change is without_text:
            # The agent sent this message whole, so later reasoning is signed over the dropped text.
            change = _without_text_or_reasoning
    return reply if turn == messages[start:] else {**reply, "messages": messages[:start] + turn}


def _without_text_or_reasoning(message: AIMessage) -> AIMessage:
    return without_reasoning(without_text(message))


def _is_malformed_reply(error: Exception, record: RunRecord) -> bool:
    if isinstance(error, ValidationError):  # Until a model is called, it is about the input.
        return bool(record.messages)
    return is_parse_failure(error) or isinstance(error, OutputParserException)


def _calls_tools(reply: Any) -> bool:
    """Whether a message, or an agent's state that has no answer yet, asks for tools."""
    if is_agent_state(reply):
        return reply.get("structured_response") is None and _calls_tools(reply["messages"][-1])
    return isinstance(reply, AIMessage) and bool(reply.tool_calls)


def _name_of(tool: Any) -> str:
    if isinstance(tool, Mapping):
        tool = tool.get("function", tool)
        return str(tool.get("name") or tool.get("title"))
    return str(tool.name if isinstance(tool, BaseTool) else getattr(tool, "__name__", tool))


def _has_code(tool: Any) -> bool:
    """`create_agent` offers a `response_format` as a `StructuredTool` with no function."""
    if isinstance(tool, StructuredTool):
        return bool(tool.func or tool.coroutine)
    return isinstance(tool, BaseTool) or (callable(tool) and not isinstance(tool, type))


def _includes_not_accepted(exceptions: Any) -> bool:
    """`exceptions` is a class, a tuple of classes, or a function of the exception."""
    kinds = exceptions if isinstance(exceptions, Sequence) else [exceptions]
    return any(isinstance(kind, type) and issubclass(kind, NotAccepted) for kind in kinds)


def _steps_of(runnable: AnyRunnable) -> Sequence[AnyRunnable]:
    return runnable.steps if isinstance(runnable, RunnableSequence) else [runnable]


def _keeps_history(runnable: AnyRunnable) -> bool:
    """Whether it has a graph with a checkpointer, or a `RunnableWithMessageHistory`."""
    names = ("checkpointer", "get_session_history")
    return any(getattr(step, name, None) for step in _steps_of(runnable) for name in names)


def _as_chunk(output: Any) -> Any:
    """Consumers of a chat model's stream expect chunks, which add up."""
    if type(output) is not AIMessage:
        return output
    fields = {name: value for name, value in output if name != "type"}
    return AIMessageChunk(**fields, chunk_position="last")


def _with_feedback(
    runnable: AnyRunnable, input: Any, extend: Extend
) -> tuple[AnyRunnable, Any] | None:
    """A runnable and an input that apply `extend` to the last model's messages, if any can."""
    if rebuilt := _with_step_inside(runnable, extend):
        return rebuilt, input
    if not (messages := messages_in(input)):
        return None
    if isinstance(input, Mapping):
        return runnable, {**input, "messages": extend(messages)}
    is_chat = isinstance(input, list) and not any(isinstance(part, str) for part in input)
    if is_chat or isinstance(input, PromptValue) or _takes_messages(runnable):
        return runnable, extend(messages)
    return None


def _with_step_inside(runnable: AnyRunnable, extend: Extend) -> AnyRunnable | None:
    """A chain with `extend` as a step before its last model, unless it starts with that model."""
    if isinstance(runnable, RunnableBindingBase | RunnableWithFallbacks):
        part = "bound" if isinstance(runnable, RunnableBindingBase) else "runnable"
        inner = _with_step_inside(getattr(runnable, part), extend)
        return inner and runnable.model_copy(update={part: inner})
    steps = runnable.steps if isinstance(runnable, RunnableSequence) else []
    for index, step in reversed(list(enumerate(steps))):
        rebuilt = _with_step_inside(step, extend)
        if rebuilt is None and index > 0 and _takes_messages(step):
            rebuilt = RunnableLambda(lambda sent: extend(messages_in(sent)), name="feedback") | step
        if rebuilt is not None:
            return RunnableSequence(*steps[:index], rebuilt, *steps[index + 1 :])
    return None


def _takes_messages(runnable: AnyRunnable) -> bool:
    try:
        return ChatPromptValueConcrete in get_args(runnable.InputType)
    except TypeError:  # It declares no input type.
        return False
