"""Finds the answer inside what an SDK or a framework returned, without importing either.

Each SDK has a module whose `read` adds a reply or a chunk to a `Turn`.
"""

from .dispatch import read_into
from .replies import (
    Extract,
    Reply,
    answer_in,
    is_users_own,
    read_reply,
    reply_text,
    tool_arguments,
    usage_in,
)
from .turn import TOOL_TURN, StreamText, Turn

__all__ = [
    "TOOL_TURN",
    "Extract",
    "Reply",
    "StreamText",
    "Turn",
    "answer_in",
    "is_users_own",
    "read_into",
    "read_reply",
    "reply_text",
    "tool_arguments",
    "usage_in",
]
