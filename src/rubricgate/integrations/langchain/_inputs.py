"""The `input` stage: the user's text is scored before the agent's first step."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, RemoveMessage

from rubricgate import Review
from rubricgate.integrations.kit import GatedRun, Verdict, to_type

from ._evidence import agent_context
from ._hiding import without_stream_or_context_callbacks
from ._messages import as_text, role_of, turn_start
from ._schemas import as_schema
from ._tool_step import key_for

_WITHHELD = "[withheld]"


class Input:
    """The user's messages that the model has not answered yet, as one text."""

    def __init__(self, run: GatedRun, state: Mapping[str, Any], runtime: Any) -> None:
        self.run, self._state, self._runtime = run, state, runtime
        self.messages = _unanswered(state["messages"])
        self._text = "\n\n".join(message.text for message in self.messages)

    async def decide(self) -> Verdict:
        with without_stream_or_context_callbacks():
            return await self.run.rule(
                self._text,
                lambda: agent_context(self._state["messages"], self._runtime),
                key=key_for(self._runtime, [message.id for message in self.messages], self._text),
                conform=lambda answer: as_schema(answer, None),
                conform_edit=_as_input,
            )

    async def resume(self, case: dict[str, Any], review: Review | None) -> Verdict:
        return await self.run.resume(case, review, value=self._text, conform_edit=_as_input)

    def is_saved(self, verdict: Verdict) -> bool:
        return False

    def pack(self, reply: Any) -> Any:
        return reply

    def unpack(self, packed: Any) -> Any:
        return packed

    def update(self, verdict: Verdict) -> dict[str, Any] | None:
        """The change to the agent's state that a verdict calls for."""
        if verdict.action == "proceed":
            return {"messages": self._replaced(verdict.value)} if verdict.is_edited else None
        ending: dict[str, Any] = {"jump_to": "end"}
        if self._state.get("structured_response") is not None:  # It is the last turn's.
            ending["structured_response"] = None
        if verdict.action != "substitute":
            return ending | {"messages": _removals(self.messages)}
        if not isinstance(verdict.value, str):
            ending["structured_response"] = verdict.value
        # Some providers refuse an answer that follows no question.
        answer = AIMessage(as_text(verdict.value))
        return ending | {"messages": [*self._replaced(_WITHHELD), answer]}

    def _replaced(self, text: str) -> list[BaseMessage]:
        *earlier, last = self.messages
        return [*_removals(earlier), HumanMessage(text, id=last.id)]


def _unanswered(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    asked = messages[: turn_start(messages)]
    start = max((i for i, m in enumerate(asked) if role_of(m) == "assistant"), default=0)
    return [message for message in asked[start:] if role_of(message) == "user"]


def _removals(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    return [RemoveMessage(id=str(message.id)) for message in messages]


def _as_input(edit: Any) -> Any:
    return to_type(edit, str)
