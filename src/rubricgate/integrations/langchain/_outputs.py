"""The two steps that can end an agent's run: a model call, and a tool that returns directly."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, get_args

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.middleware.types import ToolCallRequest
from langchain.agents.structured_output import AutoStrategy, ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, ToolMessage

from rubricgate import Review
from rubricgate.integrations.kit import (
    TOOL_TURN,
    Correction,
    GatedRun,
    Malformed,
    Verdict,
    answer_in,
    to_plain,
)

from ._evidence import Evidence
from ._hiding import hidden_in
from ._internals import is_parse_failure
from ._messages import as_text, for_retry, messages_from_tool, messages_in
from ._pause import decide
from ._providers import for_history
from ._schemas import as_schema
from ._step import AnswerStep, Handler, call


class _AgentStep(AnswerStep):
    def __init__(self, run: GatedRun, evidence: Evidence, request: Any, handler: Handler) -> None:
        super().__init__(run, evidence)
        self._request, self._handler = request, handler
        self._deps = getattr(request.runtime, "context", None)

    async def gated(self, can_pause: bool) -> Any:
        """What the agent gets. Raises `NotAccepted` if there is nothing."""
        try:
            verdict = await decide(self, can_pause)
            value = verdict.unwrap()
            return self._carrying(value) if verdict.action == "substitute" else verdict.reply
        finally:
            del self._request, self._handler  # The run must not keep its graph's call alive.

    def _carrying(self, substitute: Any) -> Any:
        """The reply that holds a conformed substitute."""
        raise NotImplementedError

    def context(self, reply: Any) -> Mapping[str, Any]:
        return self.evidence.context() | {"deps": self._deps}

    async def resume(self, case: dict[str, Any], review: Review | None) -> Verdict:
        return await self.run.resume(case, review, conform_edit=self.conform)

    def is_saved(self, verdict: Verdict) -> bool:
        return False

    def pack(self, reply: Any) -> Any:
        return reply

    def unpack(self, packed: Any) -> Any:
        return packed


class ModelCall(_AgentStep):
    def __init__(self, run: GatedRun, request: ModelRequest[Any], handler: Handler) -> None:
        system = [request.system_message] if request.system_message else []
        super().__init__(run, Evidence(messages=[*system, *request.messages]), request, handler)
        wanted = request.response_format
        is_strategy = isinstance(wanted, AutoStrategy | ProviderStrategy | ToolStrategy)
        self._schema: Any = wanted.schema if wanted and is_strategy else wanted
        self._agent_name: str | None = None

    async def request(self, correction: Correction | None) -> ModelResponse[Any]:
        request, self.evidence.replies = self._request, []
        if correction is not None:
            request = request.override(messages=for_retry(request.messages, correction))
        try:
            reply: ModelResponse[Any] = await call(self.run, self._handler, request)
        except Exception as error:
            if self.run.is_enforcing and is_parse_failure(error):
                raise Malformed(f"{error} Answer again.") from None
            raise
        self._note_reply(reply)
        if not self.run.is_enforcing:
            return reply
        messages = [
            for_history(m, follows_a_gap=self.follows_feedback) if isinstance(m, AIMessage) else m
            for m in reply.result
        ]
        return ModelResponse(messages, reply.structured_response)

    async def read(self, reply: ModelResponse[Any]) -> Any:
        if reply.structured_response is not None:
            return reply.structured_response
        said = [message for message in reply.result if isinstance(message, AIMessage)]
        # The agent answers a structured-output call at once, and only such a call.
        faults = [message.text for message in reply.result if isinstance(message, ToolMessage)]
        if self._schema is not None and faults:
            raise Malformed(faults[0])
        if said and all(message.tool_calls for message in said):
            return TOOL_TURN
        if self._schema is not None:
            raise Malformed("The reply was not in the required format. Answer again, using it.")
        answers = [answer_in(message) for message in said if not message.tool_calls]
        texts = [as_text(answer) for answer in answers if answer is not TOOL_TURN]
        return TOOL_TURN if answers and not texts else "\n\n".join(texts)

    def conform(self, substitute: Any) -> Any:
        return as_schema(substitute, str if self._schema is None else self._schema)

    def pack(self, reply: ModelResponse[Any]) -> Any:
        value = reply.structured_response
        return [reply.result, to_plain(value), type(value).__name__]

    def unpack(self, packed: Any) -> ModelResponse[Any]:
        messages, value, type_name = packed
        named = (kind for kind in get_args(self._schema) if kind.__name__ == type_name)
        typed = None if value is None else as_schema(value, next(named, self._schema))
        self._note_reply(reply := ModelResponse(messages, typed))
        return reply

    def _note_reply(self, reply: ModelResponse[Any]) -> None:
        self.evidence.replies = [m for m in reply.result if isinstance(m, AIMessage)]
        for message in self.evidence.replies[:1]:
            self._agent_name = message.name

    def _carrying(self, substitute: Any) -> ModelResponse[Any]:
        message = AIMessage(as_text(substitute), name=self._agent_name)
        return ModelResponse([message], None if self._schema is None else substitute)


class DirectToolCall(_AgentStep):
    """The tool is the author of the answer. It has no use for feedback, and never runs twice."""

    can_retry = False

    def __init__(self, run: GatedRun, request: ToolCallRequest, handler: Handler) -> None:
        super().__init__(run, Evidence(messages=messages_in(request.state)), request, handler)

    async def request(self, correction: Correction | None) -> Any:
        with hidden_in(self._request.runtime.config) if self.run.is_enforcing else nullcontext():
            return await call(self.run, self._handler, self._request)

    async def read(self, reply: Any) -> str:
        return "\n\n".join(message.text for message in messages_from_tool(reply))

    def conform(self, substitute: Any) -> str:
        return as_text(as_schema(substitute, None))

    def is_saved(self, verdict: Verdict) -> bool:
        return verdict.action != "refuse"

    def _carrying(self, substitute: str) -> ToolMessage:
        tool_call = self._request.tool_call
        return ToolMessage(substitute, name=tool_call["name"], tool_call_id=tool_call["id"])
