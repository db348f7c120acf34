"""What the two tool stages have in common."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from rubricgate.integrations.kit import GatedRun, Stage, Verdict

from ._evidence import agent_context
from ._messages import as_text, messages_in
from ._schemas import as_schema

FROM_GATE = "rubricgate_stage"
RAN_WITH = "rubricgate_edited_arguments"
_UNANSWERED = "The conversation moved on before this call had a result."


def key_for(runtime: Any, *parts: Any) -> str | None:
    """Names a case in every process. With no thread, nothing can come back to it."""
    if (thread := getattr(getattr(runtime, "execution_info", None), "thread_id", None)) is None:
        return None
    return hashlib.sha256(json.dumps([str(thread), *parts]).encode()).hexdigest()


class ToolStep:
    """One call of a tool.

    Attributes:
        turn: The same for the parallel calls of one reply.
        key: Providers reuse the ids of tool calls and of replies, so it also covers the message
            before the reply, whose id LangGraph drew at random.
    """

    stage: Stage

    def __init__(self, run: GatedRun, request: ToolCallRequest) -> None:
        self.run, self.request, self.name = run, request, request.tool_call["name"]
        self._messages = messages = messages_in(request.state)
        at = max((i for i, m in enumerate(messages) if isinstance(m, AIMessage)), default=0)
        self.turn = tuple(message.id for message in messages[max(at - 1, 0) : at + 1])
        call = request.tool_call
        calls = getattr(messages[at], "tool_calls", ()) if messages else ()
        same_id = [(other["name"], other["args"]) for other in calls if other["id"] == call["id"]]
        place = same_id.index(own) if (own := (self.name, call["args"])) in same_id else 0
        self.key = key_for(request.runtime, self.turn, call["id"], place)

    def context(self) -> Mapping[str, Any]:
        return agent_context(self._messages, self.request.runtime)

    def is_saved(self, verdict: Verdict) -> bool:
        return True  # Another gate may pause this call, and must find the same ruling on resuming.

    def pack(self, reply: Any) -> Any:
        return reply

    def unpack(self, packed: Any) -> Any:
        return packed

    def message(self, text: str, *, is_error: bool = False) -> ToolMessage:
        """The gate's own result for the call."""
        return ToolMessage(
            text,
            name=self.name,
            tool_call_id=self.request.tool_call["id"],
            status="error" if is_error else "success",
            response_metadata={FROM_GATE: self.stage},
        )

    def in_place_of_result(self, verdict: Verdict) -> ToolMessage:
        if verdict.action in ("refuse", "wait"):
            return self.message(verdict.message, is_error=True)
        return self.message(as_result(verdict.value))


def as_result(substitute: Any) -> str:
    return as_text(as_schema(substitute, None))


def with_every_call_explained(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The history for the model, which is told of a reviewer's edit and of an abandoned call.

    A new prompt during a pause leaves a call with no result, which providers refuse.
    """
    sent: list[BaseMessage] = []
    unanswered: dict[Any, str] = {}
    for message in messages:
        if isinstance(message, ToolMessage):
            unanswered.pop(message.tool_call_id, None)
            sent.append(_with_edit_noted(message))
            continue
        sent += [
            ToolMessage(_UNANSWERED, name=name, tool_call_id=id, status="error")
            for id, name in unanswered.items()
        ]
        unanswered = {call["id"]: call["name"] for call in getattr(message, "tool_calls", ())}
        sent.append(message)
    return sent


def _with_edit_noted(message: ToolMessage) -> ToolMessage:
    metadata = dict(message.response_metadata)
    if (arguments := metadata.pop(RAN_WITH, None)) is None:
        return message
    note, content = f"The tool ran with the reviewer's arguments: {arguments}\n", message.content
    noted = (
        note + content if isinstance(content, str) else [{"type": "text", "text": note}, *content]
    )
    return message.model_copy(update={"content": noted, "response_metadata": metadata})
