"""One call of a `GatedRunnable`, whose runnable may return a message, a state or any value."""

import warnings
from collections.abc import Mapping
from typing import Any

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage
from pydantic import ValidationError

from rubricgate.integrations.kit import (
    TOOL_TURN,
    Correction,
    GatedRun,
    Malformed,
    Verdict,
    answer_in,
)

from ._evidence import Evidence, Recorder
from ._feedback import AnyRunnable, extended
from ._hiding import inherited, with_handler
from ._internals import is_parse_failure
from ._messages import (
    as_text,
    for_retry,
    includes_raw,
    is_agent_state,
    messages_in,
    public,
    turn_start,
)
from ._providers import for_history
from ._schemas import as_schema
from ._step import AnswerStep


class RunnableStep(AnswerStep):
    def __init__(
        self, run: GatedRun, runnable: AnyRunnable, schema: Any, input: Any, kwargs: dict[str, Any]
    ) -> None:
        super().__init__(run, Evidence(input))
        self._runnable, self._schema = runnable, schema
        self._input, self._kwargs = input, kwargs
        self._latest_reply: list[Any] = []

    async def request(self, correction: Correction | None) -> Any:
        told = correction and extended(
            self._runnable, self._input, lambda messages: for_retry(messages, correction)
        )
        reply = await self._invoke(*(told or (self._runnable, self._input)))
        if correction and correction.feedback and not (told or self.run.feedback_was_read):
            warnings.warn(
                f"{self._runnable.get_name()} was retried without its feedback, since no model was "
                "found in it. Gate the model itself, read current_attempt(), "
                "or choose Retry(feedback=False)",
                stacklevel=1,
            )
        if correction and is_agent_state(reply):
            reply = {**reply, "messages": public(reply["messages"])}
        self._latest_reply = [reply]
        return _for_history(reply, self.follows_feedback) if self.run.is_enforcing else reply

    async def _invoke(self, runnable: AnyRunnable, input: Any) -> Any:
        self.evidence = evidence = Evidence(self._input)
        config = with_handler(None, Recorder(evidence))
        try:
            with inherited(config):
                if self.run.sync:
                    return runnable.invoke(input, config, **self._kwargs)
                return await runnable.ainvoke(input, config, **self._kwargs)
        except Exception as error:
            if self.run.is_enforcing and _is_about_the_reply(error, evidence):
                raise Malformed(f"The reply could not be parsed. Answer again. {error}") from None
            raise

    async def read(self, reply: Any) -> Any:
        self.require_readable(reply)
        if includes_raw(reply) and (error := reply["parsing_error"]):
            raise Malformed(f"The reply could not be parsed. Answer again. {error}")
        value = reply["parsed"] if includes_raw(reply) else reply
        if value is None and (includes_raw(reply) or self._schema is not None):
            raise Malformed("The reply was not in the required format. Answer again, using it.")
        if _calls_tools(reply) and not (is_agent_state(reply) and _structured(reply)):
            return TOOL_TURN
        return reply if self.run.gate.extract else value

    def deliver(self, verdict: Verdict) -> Any:
        """What the caller gets. Raises `NotAccepted` if there is nothing."""
        value = verdict.unwrap()
        if verdict.action != "substitute":
            return verdict.reply
        like = self._a_reply()
        is_bare = includes_raw(like) and not includes_raw(value)
        return self._around(value, like) if is_bare else value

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
        return (
            self._around(answer, like) if self.run.gate.extract or is_agent_state(like) else answer
        )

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
        return self.run.gate.rubric.output_type or (None if value is None else type(value))

    def _a_reply(self) -> Any:
        """The latest reply, or a blank one if every attempt raised."""
        if self._latest_reply:
            return self._latest_reply[0]
        if hasattr(self._runnable, "get_state") and (messages := messages_in(self._input)):
            return {"messages": messages}
        try:
            return AIMessage("") if self._runnable.OutputType in (AnyMessage, AIMessage) else None
        except TypeError:  # It declares no output type.
            return None


def _for_history(reply: Any, follows_a_gap: bool) -> Any:
    if includes_raw(reply):
        return {**reply, "raw": _for_history(reply["raw"], follows_a_gap)}
    if isinstance(reply, AIMessage):
        return for_history(reply, follows_a_gap=follows_a_gap)
    if not is_agent_state(reply):
        return reply
    messages, turn = reply["messages"], []
    start = turn_start(messages)
    for message in messages[start:]:
        turn.append(kept := _for_history(message, follows_a_gap))
        # The agent sent this message whole, so the later ones are signed over the dropped text.
        follows_a_gap = follows_a_gap or kept is not message
    return reply if turn == messages[start:] else {**reply, "messages": messages[:start] + turn}


def _is_about_the_reply(error: Exception, evidence: Evidence) -> bool:
    if isinstance(error, ValidationError):  # Until a model is called, it is about the input.
        return bool(evidence.messages)
    return is_parse_failure(error) or isinstance(error, OutputParserException)


def _structured(state: Mapping[str, Any]) -> bool:
    return state.get("structured_response") is not None


def _calls_tools(reply: Any) -> bool:
    """Whether a message, or the last in an agent's state, asks for tools."""
    message = reply["messages"][-1] if is_agent_state(reply) else reply
    return isinstance(message, AIMessage) and bool(message.tool_calls)
