"""The `output` stage: a model's answer, a tool that returns directly, and what hooks rewrite."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from itertools import takewhile
from typing import Any, get_args

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage

from rubricgate import Review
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

from ._answer_step import WRONG_FORMAT, AnswerStep, RunRecord
from ._messages import (
    AgentRun,
    Handler,
    StateUpdate,
    as_result,
    as_schema,
    digest,
    for_retry,
    is_gate_notice,
    json_schema_of,
    messages_from_tool,
    messages_in,
    without_reasoning,
    without_text,
)
from ._private_api import UnsafeSetup, is_parse_failure, live_channels, tool_without_streams
from ._tools import PausableRuling


class _AgentStep(AnswerStep):
    """A step whose reply can be the agent's answer."""

    def __init__(self, run: AgentRun, hook: GateHook, output_type: Any = None) -> None:
        super().__init__(run.gates, hook, RunRecord())
        self._agent_run, self._output_type = run, output_type
        self.schema = json_schema_of(output_type or str)

    def conform(self, substitute: Any) -> Any:
        return as_schema(substitute, self._output_type or str)

    async def verdict(self, pausing: PausableRuling) -> Verdict:
        async def resume(case: dict[str, Any], review: Review | None) -> Verdict:
            context = self.gates.context
            return await self.run.resume(case, review, conform_edit=self.conform, context=context)

        return await pausing(self.run, self.decide, resume)


class ModelCall(_AgentStep):
    def __init__(
        self, run: AgentRun, hook: GateHook, request: ModelRequest[Any], handler: Handler
    ) -> None:
        super().__init__(run, hook, run.response_format)
        self._request, self._handler = request, handler
        self._agent_name: str | None = None

    async def gated(self) -> ModelResponse[Any]:
        """What the agent gets. Raises `NotAccepted` if there is nothing."""
        try:
            verdict = await self.verdict(PausableRuling(False, self._pack, self._unpack))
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
        said = self.messages(reply)
        # The agent answers a structured-output call at once, and only such a call.
        errors = [message.text for message in reply.result if isinstance(message, ToolMessage)]
        if self._output_type is not None and errors:
            raise Malformed(errors[0])
        if said and all(message.tool_calls for message in said):
            return TOOL_TURN
        if self._output_type is not None:
            raise Malformed(WRONG_FORMAT)
        answers = [answer_in(message) for message in said if not message.tool_calls]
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


class DirectToolCall(_AgentStep):
    """A `return_direct` tool writes the answer. It cannot use feedback, and never runs twice."""

    can_retry = False

    def __init__(
        self, run: AgentRun, hook: GateHook, request: ToolCallRequest, handler: Handler
    ) -> None:
        super().__init__(run, hook)
        self._request, self._handler, self.schema = request, handler, None

    async def gated(self) -> Any:
        """What the agent gets. Raises `NotAccepted` if there is nothing."""
        call = self._request.tool_call
        try:
            verdict = await self.verdict(PausableRuling())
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


class RewrittenAnswer(_AgentStep):
    """What the run is about to end with, if no gate has let it out: other code has written it."""

    can_retry = False

    def __init__(self, run: AgentRun, hook: GateHook, state: Mapping[str, Any]) -> None:
        structured = state.get("structured_response")
        self._is_structured = structured is not None and not run.is_delivered(structured)
        output_type = run.response_format or type(structured)
        super().__init__(run, hook, output_type if self._is_structured else None)
        self._structured, self._has_structured = structured, structured is not None
        # Results beside a structured response are no answer, but those of the reply's other calls.
        answer = (m for m in _last_answer(run.messages) if structured is None or m.type == "ai")
        self._messages = [message for message in answer if not run.is_delivered(message.text)]

    async def gated(self) -> StateUpdate:
        """The change to the agent's state that the verdict calls for."""
        if not (self._is_structured or self._messages):
            return None
        answer, history = {id(each) for each in self._messages}, list(self.gates.history())
        self.gates.history = lambda: [each for each in history if id(each) not in answer]
        verdict = await self.verdict(PausableRuling(saves_all=False))
        if verdict.action == "proceed":
            return None
        update: dict[str, Any] = {"messages": [_withdrawn(each) for each in self._messages]}
        if self._has_structured:
            is_replaced = self._is_structured and verdict.action == "substitute"
            update["structured_response"] = verdict.value if is_replaced else None
        if verdict.action == "substitute":
            update["messages"].append(AIMessage(as_text(verdict.value)))
            self._agent_run.mark_delivered(verdict.value, as_text(verdict.value))
            return update
        # A node that raises changes no state, so this one cleans it and the model's node raises.
        self._agent_run.ending = (self.hook, verdict)
        return update | {"jump_to": "model"}

    async def request(self, correction: Correction | None) -> None:
        return None

    async def read(self, reply: None) -> Any:
        if self._is_structured:
            return self._structured
        return "\n\n".join(message.text for message in self._messages)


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
