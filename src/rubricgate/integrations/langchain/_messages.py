"""Reading LangChain's messages, and adding a retry's own. No message is ever changed in place."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar
from uuid import uuid4

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    convert_to_messages,
)
from langchain_core.prompt_values import PromptValue

from rubricgate.integrations.kit import Correction, to_plain

M = TypeVar("M", bound=BaseMessage)

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
_PRIVATE = "rubricgate_private"


def messages_in(value: Any) -> list[BaseMessage]:
    """The conversation in a model's or an agent's input; empty if it is something else."""
    if isinstance(value, Mapping):
        value = value.get("messages")
    if isinstance(value, PromptValue):
        return value.to_messages()
    if isinstance(value, tuple) and value and isinstance(value[0], str):
        value = [value]  # One (role, text) pair.
    try:
        return convert_to_messages(value if isinstance(value, list | tuple) else [value])
    except (ValueError, TypeError, NotImplementedError):
        return []


def is_agent_state(value: Any) -> bool:
    messages = value.get("messages") if isinstance(value, Mapping) else None
    if not isinstance(messages, list) or not messages:
        return False
    return all(isinstance(message, BaseMessage) for message in messages)


def includes_raw(value: Any) -> bool:
    """Whether it comes from `with_structured_output(include_raw=True)`."""
    return isinstance(value, Mapping) and value.keys() == {"raw", "parsed", "parsing_error"}


def role_of(message: BaseMessage) -> str:
    return getattr(message, "role", None) or _ROLES.get(message.type, message.type)


def turn_start(messages: Sequence[BaseMessage]) -> int:
    """The position after the user's last message."""
    positions = reversed(range(len(messages)))
    return next((i + 1 for i in positions if role_of(messages[i]) == "user"), 0)


def as_text(answer: Any) -> str:
    plain = to_plain(answer)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def stamped(message: M, key: str, value: Any) -> M:
    """A copy with a note that no provider is sent."""
    return message.model_copy(
        update={"response_metadata": {**message.response_metadata, key: value}}
    )


def for_retry(messages: Sequence[BaseMessage], correction: Correction) -> list[BaseMessage]:
    """What the model is sent after a failed attempt."""
    sent = list(messages)
    if correction.feedback is not None:
        draft = [AIMessage(correction.draft)] if (correction.draft or "").strip() else []
        private: list[BaseMessage] = [*draft, HumanMessage(correction.feedback)]
        # Ahead of any tool turns that this feedback has already led to.
        turns = [i for i in range(turn_start(sent), len(sent)) if isinstance(sent[i], AIMessage)]
        at = turns[-correction.tool_turns :][0] if turns and correction.tool_turns else len(sent)
        sent[at:at] = [stamped(message, _PRIVATE, True) for message in private]
    # Model caches key on this metadata, so no retry is served a draft from before.
    return [*sent[:-1], *(stamped(last, "rubricgate", uuid4().hex) for last in sent[-1:])]


def public(messages: Iterable[BaseMessage]) -> list[BaseMessage]:
    """Without rejected drafts and their feedback, which only the model may see."""
    return [message for message in messages if _PRIVATE not in message.response_metadata]


def messages_from_tool(result: Any) -> list[BaseMessage]:
    """The messages in what a tool gave: a message, a `Command`, or a list of them."""
    parts = result if isinstance(result, list) else [result]
    return [message for part in parts for message in messages_in(getattr(part, "update", part))]
