"""One reading of a conversation, shared by every hook, by replay and by `chat_context`."""

from .context import (
    Conversation,
    Entries,
    Instructions,
    Results,
    Sources,
    chat_context,
    is_standard,
    restore_standard,
    result_context,
    sources_in,
)
from .formats import is_answer, read_message, read_messages
from .message import (
    DID_NOT_RUN,
    NOTE_KEY,
    RAN_BUT,
    RAN_WITH,
    STATUS_KEY,
    Message,
    ToolCall,
    ToolResult,
    join_replies,
)

__all__ = [
    "DID_NOT_RUN",
    "NOTE_KEY",
    "RAN_BUT",
    "RAN_WITH",
    "STATUS_KEY",
    "Conversation",
    "Entries",
    "Instructions",
    "Message",
    "Results",
    "Sources",
    "ToolCall",
    "ToolResult",
    "chat_context",
    "is_answer",
    "is_standard",
    "join_replies",
    "read_message",
    "read_messages",
    "restore_standard",
    "result_context",
    "sources_in",
]
