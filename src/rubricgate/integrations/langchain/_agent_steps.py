"""The two steps that can end an agent's run: a model call, and a tool that returns directly."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, get_args

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.middleware.types import ToolCallRequest
from langchain.agents.structured_output import (
    AutoStrategy,
    ProviderStrategy,
    ToolStrategy,
)
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from ..._gating.episode import Malformed
from ..._gating.gate import Gate
from ..._gating.shapes import TOOL_TURN
from ..._scoring.modes import Mode
from ..._scoring.values import to_plain
from .._context import ExtraContext
from ._evidence import Evidence
from ._hiding import hidden_in
from ._messages import as_text, messages_in
from ._schemas import as_schema
from ._step import Step, is_misfit


class AgentStep(Step):
    """A step whose reply can wait in a checkpoint."""

    @abstractmethod
    def pack(self, reply: Any) -> Any:
        """The reply as messages and plain data."""

    @abstractmethod
    def unpack(self, packed: Any) -> Any: ...


class ModelStep(AgentStep):
    def __init__(
        self,
        gate: Gate,
        extra: ExtraContext,
        mode: Mode,
        request: ModelRequest[Any],
        handler: Callable[..., Any],
    ) -> None:
        super().__init__(gate, extra, mode, list(request.messages))
        self._request, self._handler = request, handler
        wanted = request.response_format
        is_strategy = isinstance(wanted, AutoStrategy | ProviderStrategy | ToolStrategy)
        self._schema: Any = wanted.schema if wanted and is_strategy else wanted

    async def ask(self) -> Any:
        request = self._request
        if self.attempt.number > 1:
            messages: list[Any] = self.for_retry(list(request.messages))
            request = request.override(messages=messages)
        try:
            return await self.call(self._handler, self._handler, request)
        except Exception as error:
            if self.is_enforcing and is_misfit(error):
                raise Malformed(f"{error} Answer again.") from None
            raise

    def read(self, reply: ModelResponse[Any]) -> Any:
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
        return "\n\n".join(message.text for message in said if not message.tool_calls)

    def context(self) -> dict[str, Any]:
        request = self._request
        system = [request.system_message] if request.system_message else []
        return _context([*system, *request.messages], request.runtime)

    def release(self, reply: ModelResponse[Any]) -> ModelResponse[Any]:
        messages = [
            self.tool_turn(m) if isinstance(m, AIMessage) and m.tool_calls else m
            for m in reply.result
        ]
        return ModelResponse(messages, reply.structured_response)

    def conform(self, substitute: Any) -> Any:
        return as_schema(substitute, str if self._schema is None else self._schema)

    def stand_in(self, substitute: Any) -> ModelResponse[Any]:
        names = [message.name for reply in self.replies.values() for message in reply.result[:1]]
        message = AIMessage(as_text(substitute), name=names[-1] if names else None)
        return ModelResponse([message], None if self._schema is None else substitute)

    def pack(self, reply: ModelResponse[Any]) -> Any:
        value = reply.structured_response
        return [reply.result, to_plain(value), type(value).__name__]

    def unpack(self, packed: Any) -> ModelResponse[Any]:
        messages, value, type_name = packed
        named = (kind for kind in get_args(self._schema) if kind.__name__ == type_name)
        typed = None if value is None else as_schema(value, next(named, self._schema))
        return ModelResponse(messages, typed)


class ToolStep(AgentStep):
    """The tool is the author of the answer. It has no use for feedback, and never runs twice."""

    can_retry = False

    def __init__(
        self,
        gate: Gate,
        extra: ExtraContext,
        mode: Mode,
        request: ToolCallRequest,
        handler: Callable[..., Any],
    ) -> None:
        super().__init__(gate, extra, mode, [])
        self._request, self._handler = request, handler

    async def ask(self) -> Any:
        with hidden_in(self._request.runtime.config) if self.is_enforcing else nullcontext():
            return await self.call(self._handler, self._handler, self._request)

    def read(self, reply: Any) -> str:
        parts = reply if isinstance(reply, list) else [reply]
        messages = [m for part in parts for m in messages_in(getattr(part, "update", part))]
        return "\n\n".join(message.text for message in messages)

    def context(self) -> dict[str, Any]:
        return _context(messages_in(self._request.state), self._request.runtime)

    def release(self, reply: Any) -> Any:
        return reply

    def conform(self, substitute: Any) -> str:
        return as_text(as_schema(substitute, None))

    def stand_in(self, substitute: str) -> ToolMessage:
        call = self._request.tool_call
        return ToolMessage(substitute, name=call["name"], tool_call_id=call["id"])

    def pack(self, reply: Any) -> Any:
        return reply

    def unpack(self, packed: Any) -> Any:
        return packed


def _context(messages: list[BaseMessage], runtime: Any) -> dict[str, Any]:
    return Evidence(messages=messages).context() | {"deps": getattr(runtime, "context", None)}
