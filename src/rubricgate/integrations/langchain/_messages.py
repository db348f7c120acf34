"""Reading LangChain's messages, and adding a retry's own. No message is ever changed in place."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    convert_to_messages,
)
from langchain_core.prompt_values import PromptValue

from ..._scoring.values import to_plain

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


def without_text(message: M) -> M:
    """A tool-calling message less its text. Providers need its other blocks sent back."""
    if not message.text:
        return message
    blocks = [b for b in message.content if isinstance(b, dict) and b.get("type") != "text"]
    return message.model_copy(update={"content": blocks or ""})


def stamped(message: M, key: str, value: Any) -> M:
    """A copy with a note that no provider is sent."""
    return message.model_copy(
        update={"response_metadata": {**message.response_metadata, key: value}}
    )


def private_turns(draft: str, feedback: str) -> list[BaseMessage]:
    """A rejected draft and its feedback, which only the model may see."""
    turns: list[BaseMessage] = [AIMessage(draft)] if draft.strip() else []
    return [stamped(turn, _PRIVATE, True) for turn in [*turns, HumanMessage(feedback)]]


def public(messages: Iterable[BaseMessage]) -> list[BaseMessage]:
    return [message for message in messages if _PRIVATE not in message.response_metadata]
