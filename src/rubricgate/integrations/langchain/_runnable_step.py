"""One call of a `GatedRunnable`, whose runnable may return a message, a state or any value."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage
from pydantic import ValidationError

from ..._gating.episode import Malformed
from ..._gating.shapes import TOOL_TURN, answer_in
from ..._scoring.modes import Mode
from ._evidence import Evidence, Recorder
from ._feedback import AnyRunnable, extended
from ._hiding import inherited, with_handler
from ._messages import as_text, includes_raw, is_agent_state, messages_in, public, turn_start
from ._schemas import as_schema
from ._step import Step, is_misfit

if TYPE_CHECKING:
    from ._runnable import GatedRunnable


class RunnableStep(Step):
    def __init__(
        self, gated: "GatedRunnable[Any, Any]", input: Any, kwargs: dict[str, Any], mode: Mode
    ) -> None:
        super().__init__(gated.gate, gated._context, mode, messages_in(input))
        self._runnable: AnyRunnable = gated.runnable
        self._schema = gated._schema
        self._input, self._kwargs = input, kwargs
        self._evidence = Evidence(input)

    async def ask(self) -> Any:
        is_retry = self.attempt.number > 1
        told = extended(self._runnable, self._input, self.for_retry) if is_retry else None
        reply = await self._invoke(*(told or (self._runnable, self._input)))
        if self.attempt.feedback is not None and not (told or self.attempt._was_read):
            warnings.warn(
                f"{self._runnable.get_name()} was retried without its feedback, since no model was "
                "found in it. Gate the model itself, read current_attempt(), "
                "or choose Retry(feedback=False)",
                stacklevel=1,
            )
        if is_retry and is_agent_state(reply):
            return {**reply, "messages": public(reply["messages"])}
        return reply

    async def _invoke(self, runnable: AnyRunnable, input: Any) -> Any:
        self._evidence = evidence = Evidence(self._input)
        config = with_handler(None, Recorder(evidence))
        try:
            with inherited(config):
                return await self.call(
                    partial(runnable.invoke, **self._kwargs),
                    partial(runnable.ainvoke, **self._kwargs),
                    input,
                    config,
                )
        except Exception as error:
            if self.is_enforcing and _is_about_the_reply(error, evidence):
                raise Malformed(f"The reply could not be parsed. Answer again. {error}") from None
            raise

    def read(self, reply: Any) -> Any:
        if includes_raw(reply) and (error := reply["parsing_error"]):
            raise Malformed(f"The reply could not be parsed. Answer again. {error}")
        value = reply["parsed"] if includes_raw(reply) else reply
        if value is None and (includes_raw(reply) or self._schema is not None):
            raise Malformed("The reply was not in the required format. Answer again, using it.")
        if _calls_tools(reply) and not (is_agent_state(reply) and _structured(reply)):
            return TOOL_TURN
        return reply if self.gate.extract else value

    def context(self) -> dict[str, Any]:
        return self._evidence.context()

    def release(self, reply: Any) -> Any:
        if includes_raw(reply) and _calls_tools(reply["raw"]):
            return {**reply, "raw": self.tool_turn(reply["raw"])}
        if not is_agent_state(reply):
            return self.tool_turn(reply) if _calls_tools(reply) else reply
        messages = reply["messages"]
        start = turn_start(messages)
        turn = [self.tool_turn(m) if _calls_tools(m) else m for m in messages[start:]]
        return reply if turn == messages[start:] else {**reply, "messages": messages[:start] + turn}

    def conform(self, substitute: Any) -> Any:
        """The substitute in the shape of the runnable's own replies."""
        like = self._a_reply()
        if includes_raw(substitute):
            substitute = substitute["parsed"]
        if substitute is None:
            return None
        if isinstance(like, BaseMessage):
            text = as_schema(substitute, str)
            return substitute if isinstance(substitute, BaseMessage) else AIMessage(text)
        answer = as_schema(substitute, self._schema or self._type_of(like))
        return self._around(answer, like) if self.gate.extract or is_agent_state(like) else answer

    def stand_in(self, substitute: Any) -> Any:
        like = self._a_reply()
        is_bare = includes_raw(like) and not includes_raw(substitute)
        return self._around(substitute, like) if is_bare else substitute

    def _around(self, answer: Any, like: Any) -> Any:
        message = AIMessage(as_text(answer))
        if includes_raw(like):
            return {"raw": message, "parsed": answer, "parsing_error": None}
        if not is_agent_state(like):
            return answer
        # The rest of the state was made along with the rejected draft, and may repeat it.
        state = {"messages": [*like["messages"][: turn_start(like["messages"])], message]}
        return state if isinstance(answer, str) else state | {"structured_response": answer}

    def _type_of(self, like: Any) -> Any:
        value = like["parsed"] if includes_raw(like) else answer_in(like)
        if isinstance(value, str):
            return str
        return self.gate.rubric.output_type or (None if value is None else type(value))

    def _a_reply(self) -> Any:
        """The latest reply, or a blank one if every attempt raised."""
        if self.replies:
            return self.replies[max(self.replies)]
        if hasattr(self._runnable, "get_state") and (messages := messages_in(self._input)):
            return {"messages": messages}
        try:
            return AIMessage("") if self._runnable.OutputType in (AnyMessage, AIMessage) else None
        except TypeError:  # It declares no output type.
            return None


def _is_about_the_reply(error: Exception, evidence: Evidence) -> bool:
    if isinstance(error, ValidationError):  # Until a model is called, it is about the input.
        return bool(evidence.messages)
    return is_misfit(error) or isinstance(error, OutputParserException)


def _structured(state: Mapping[str, Any]) -> bool:
    return state.get("structured_response") is not None


def _calls_tools(reply: Any) -> bool:
    """Whether a message, or the last in an agent's state, asks for tools."""
    message = reply["messages"][-1] if is_agent_state(reply) else reply
    return isinstance(message, AIMessage) and bool(message.tool_calls)
