"""The `output` stage: a model's answer, a tool that returns directly, and what hooks rewrite."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import takewhile
from typing import Any, get_args

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage

from rubricgate.integrations.kit import (
    TOOL_TURN,
    WITHHELD,
    Correction,
    GateHook,
    Malformed,
    Verdict,
    answer_in,
    as_text,
    to_plain,
)

from ._answer_step import WRONG_FORMAT, AnswerStep
from ._messages import (
    AgentRun,
    Handler,
    RunRecord,
    StateUpdate,
    as_result,
    as_schema,
    digest,
    for_retry,
    is_gate_notice,
    messages_from_tool,
    messages_in,
    scoring,
    without_reasoning,
    without_text,
)
from ._private_api import UnsafeSetup, is_parse_failure, live_channels, tool_without_streams
from ._tools import PausableGate, pausable


class _AgentAnswer(AnswerStep):
    """A step whose reply can be the agent's answer."""

    def __init__(self, run: AgentRun, hook: GateHook, output_type: Any = None) -> None:
        super().__init__(run.gates, hook, RunRecord())
        self._agent_run, self._output_type = run, output_type
        self.schema = output_type

    def conform(self, substitute: Any) -> Any:
        return as_schema(substitute, self._output_type or str)

    async def verdict(self, pausing: PausableGate) -> Verdict:
        resume = partial(self.run.resume, conform_edit=self.conform, context=self.gates.context)
        return await pausing(self.run, self.decide, resume)


class ModelCall(_AgentAnswer):
    def __init__(
        self, run: AgentRun, hook: GateHook, request: ModelRequest[Any], handler: Handler
    ) -> None:
        super().__init__(run, hook, run.response_format)
        self._request, self._handler = request, handler
        self._agent_name: str | None = None

    async def gated(self) -> ModelResponse[Any]:
        """What the agent gets. Raises `NotAccepted` if there is nothing."""
        try:
            verdict = await self.verdict(PausableGate(False, self._pack, self._unpack))
        finally:
            del self._request, self._handler  # The run must not keep its graph's call alive.
        value, reply = verdict.unwrap(), verdict.reply
        if verdict.action == "substitute":
            message = AIMessage(as_text(value), name=self._agent_name)
            reply = ModelResponse([message], None if self._output_type is None else value)
        elif self.run.is_enforcing and not (verdict.action == "tool_turn" and value):
            reply = _map_replies(reply, without_text)
        if self.run.is_enforcing and verdict.action != "tool_turn":
            texts = [message.text for message in reply.result]
            self._agent_run.mark_delivered(reply.structured_response, *texts)
        return reply  # type: ignore[no-any-return]

    async def request(self, correction: Correction | None) -> ModelResponse[Any]:
        request, self.record.replies = self._request, []
        if correction is not None:
            sent: list[Any] = for_retry(request.messages, correction)
            request = request.override(messages=sent)
        try:
            reply: ModelResponse[Any] = await self._agent_run.call(self._handler, request)
        except Exception as error:
            if self.run.is_enforcing and is_parse_failure(error):
                raise Malformed(f"{error} Answer again.") from None
            raise
        self._note_reply(reply)
        return _map_replies(reply, without_reasoning) if self.follows_feedback else reply

    async def read(self, reply: ModelResponse[Any]) -> Any:
        if reply.structured_response is not None:
            return reply.structured_response
        messages = self.messages(reply)
        # The agent answers a structured-output call at once, and only such a call.
        errors = [message.text for message in reply.result if isinstance(message, ToolMessage)]
        if self._output_type is not None and errors:
            raise Malformed(errors[0])
        if messages and all(message.tool_calls for message in messages):
            return TOOL_TURN
        if self._output_type is not None:
            raise Malformed(WRONG_FORMAT)
        answers = [answer_in(message) for message in messages if not message.tool_calls]
        texts = [as_text(answer) for answer in answers if answer is not TOOL_TURN]
        return TOOL_TURN if answers and not texts else "\n\n".join(texts)

    def messages(self, reply: ModelResponse[Any]) -> list[Any]:
        return [message for message in reply.result if isinstance(message, AIMessage)]

    def _pack(self, reply: ModelResponse[Any]) -> Any:
        value = reply.structured_response
        return [reply.result, to_plain(value), type(value).__name__]

    def _unpack(self, packed: Any) -> ModelResponse[Any]:
        messages, value, type_name = packed
        named = (kind for kind in get_args(self._output_type) if kind.__name__ == type_name)
        typed = None if value is None else as_schema(value, next(named, self._output_type))
        self._note_reply(reply := ModelResponse(messages, typed))
        return reply

    def _note_reply(self, reply: ModelResponse[Any]) -> None:
        self.record.replies = self.messages(reply)
        for message in self.record.replies[:1]:
            self._agent_name = message.name


def _map_replies(reply: ModelResponse[Any], change: Callable[[Any], Any]) -> ModelResponse[Any]:
    messages = [change(each) if isinstance(each, AIMessage) else each for each in reply.result]
    return ModelResponse(messages, reply.structured_response)


class DirectToolCall(_AgentAnswer):
    """A `return_direct` tool writes the answer. It cannot use feedback, and never runs twice."""

    can_retry = False

    def __init__(
        self, run: AgentRun, hook: GateHook, request: ToolCallRequest, handler: Handler
    ) -> None:
        super().__init__(run, hook)
        self._request, self._handler = request, handler

    async def gated(self) -> Any:
        """What the agent gets. Raises `NotAccepted` if there is nothing."""
        call = self._request.tool_call
        try:
            verdict = await self.verdict(pausable)
        finally:
            del self._request, self._handler
        value, reply = verdict.unwrap(), verdict.reply
        if verdict.action == "substitute":
            reply = ToolMessage(value, name=call["name"], tool_call_id=call["id"])
        if self.run.is_enforcing:
            self._agent_run.mark_delivered(*(each.text for each in messages_from_tool(reply)))
        return reply

    async def decide(self) -> Verdict:
        verdict = await super().decide()
        if verdict.action == "refuse":
            verdict.unwrap()  # A saved verdict would lose the decision that this raises.
        return verdict

    async def request(self, correction: Correction | None) -> Any:
        config = self._request.runtime.config
        with tool_without_streams(config) if self.run.is_enforcing else nullcontext():
            return await self._agent_run.call(self._handler, self._request)

    async def read(self, reply: Any) -> Any:
        messages = messages_from_tool(reply)
        if messages and all(map(is_gate_notice, messages)):
            return TOOL_TURN  # It goes back to the model.
        return "\n\n".join(message.text for message in messages)

    def conform(self, substitute: Any) -> str:
        return as_result(substitute)


async def gate_rewritten_answer(
    run: AgentRun, hook: GateHook, state: Mapping[str, Any]
) -> StateUpdate:
    """Score the run's final answer, if other code wrote it and so no gate has passed it."""
    structured = state.get("structured_response")
    is_structured = structured is not None and not run.is_delivered(structured)
    # Tool results beside a structured response belong to the reply's other calls.
    answer = (m for m in _last_answer(run.messages) if structured is None or m.type == "ai")
    messages = [message for message in answer if not run.is_delivered(message.text)]
    if not (is_structured or messages):
        return None
    ids, history = {id(each) for each in messages}, list(run.gates.history())
    run.gates.history = lambda: [each for each in history if id(each) not in ids]
    if is_structured:
        verdict = await _gate_answer(run, hook, structured, run.response_format or type(structured))
    else:
        verdict = await _gate_answer(run, hook, "\n\n".join(each.text for each in messages), str)
    if verdict.action == "proceed":
        return None
    update: dict[str, Any] = {"messages": [_withdrawn(each) for each in messages]}
    if structured is not None:
        is_replaced = is_structured and verdict.action == "substitute"
        update["structured_response"] = verdict.value if is_replaced else None
    if verdict.action == "substitute":
        update["messages"].append(run.answer_message(verdict.value))
        return update
    # A node that raises changes no state, so this one cleans it and the model's node raises.
    run.ending = (hook, verdict)
    return update | {"jump_to": "model"}


async def _gate_answer(run: AgentRun, hook: GateHook, answer: Any, schema: Any) -> Verdict:
    gates, conform = run.gates, partial(as_schema, schema=schema)
    decide = partial(gates.final_answer, answer, conform, schema=schema, hooks=[hook])
    resume = partial(gates.run_of(hook).resume, conform_edit=conform, context=gates.context)
    with scoring():
        return await PausableGate(saves_all=False)(gates.run_of(hook), decide, resume)


def refuse_later_rewrites(run: AgentRun, hook: GateHook, state: Mapping[str, Any]) -> None:
    """`after_agent` hooks that are listed before the gate run after it, and may only look."""
    channels = live_channels()
    if "rubricgate_end" not in channels:  # A test calls the middleware directly.
        return
    seen = {digest(part) for part in _answer_parts(state)}

    def check() -> None:
        keys = channels.keys() & {"messages", "structured_response"}
        final = {key: channels[key].get() for key in keys if channels[key].is_available()}
        if not all(digest(part) in seen or run.is_delivered(part) for part in _answer_parts(final)):
            raise UnsafeSetup(
                "an after_agent hook changed the answer after the gate had scored it; list that "
                "middleware after the gate, which then scores what it writes"
            )

    channels["rubricgate_end"].checks[hook] = check


def _answer_parts(state: Mapping[str, Any]) -> list[Any]:
    texts = [message.text for message in _last_answer(messages_in(state))]
    structured = state.get("structured_response")
    return texts if structured is None else [*texts, structured]


def _last_answer(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The model's closing messages, or the results of tools that return directly."""

    def is_part(message: BaseMessage) -> bool:
        is_same_kind = message.type == messages[-1].type and message.type in ("ai", "tool")
        return is_same_kind and not getattr(message, "tool_calls", None)

    return [each for each in takewhile(is_part, reversed(messages)) if each.text][::-1]


def _withdrawn(message: BaseMessage) -> BaseMessage:
    if isinstance(message, ToolMessage):  # Its call still needs a result.
        return message.model_copy(update={"content": WITHHELD, "artifact": None})
    return RemoveMessage(id=str(message.id))
